/*
 * Uses libfabric as Sandia OpenSHMEM does: one endpoint that is only a target,
 * another for each context, counters instead of completions, and no call into
 * the provider while it waits for its own memory to change.
 */
#include "jobs.h"
#include "support/pattern.h"
#include "support/process_group.h"
#include "support/test_ep.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define HEAP_KEY 1
#define ADDRESS_SPACE_KEY 0
#define LARGE (256 * KiB)
#define LOCKED_ROUNDS 5

static struct test_ep *target, *context;
static struct fid_cntr *remote_writes, *puts_done, *gets_done;
static uint64_t puts_issued, gets_issued;

/* The ranks are forks, so a variable has one address in all of them. */
static struct {
	_Atomic uint64_t barrier, signal;
	uint64_t lock, guarded;
	char block[LARGE];
} heap;
static uint64_t global_variable;

#define IN_HEAP(member) (char *) &heap.member - (char *) &heap, HEAP_KEY

#define ISSUE(count, call)                                                     \
	do {                                                                   \
		ssize_t ret;                                                   \
		REPEAT_UNTIL((ret = (call)) != -FI_EAGAIN,                     \
			     fi_cntr_read(puts_done));                         \
		must_succeed(ret, #call);                                      \
		(count)++;                                                     \
	} while (0)

/* Returns the attributes for one endpoint: the target's if op_flags is 0. */
static struct fi_info *get_shmem_info(uint64_t caps, uint64_t op_flags,
				      size_t tx_context_count)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	REQUIRE(hints);
	hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->tx_attr->inject_size = sizeof(long double);
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_key_size = 1;
	info = get_provider_info(FI_VERSION(1, 5), hints);
	REQUIRE(!(info->domain_attr->mr_mode &
		  (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_LOCAL)));

	info->caps = info->tx_attr->caps = FI_RMA | FI_ATOMIC | caps;
	info->mode = info->tx_attr->mode = info->rx_attr->mode = 0;
	info->rx_attr->caps = op_flags ? FI_RECV : info->caps;
	info->tx_attr->op_flags = op_flags;
	info->ep_attr->tx_ctx_cnt = tx_context_count;
	return info;
}

static struct fid_cntr *open_counter(struct test_ep *owner)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fid_cntr *counter;

	MUST(fi_cntr_open(owner->domain, &attr, &counter, NULL));
	test_ep_adopt(owner, &counter->fid);
	return counter;
}

static void open_region(void *start, size_t size, uint64_t key)
{
	struct fid_mr *mr = test_ep_register_memory(
		target, start, size, FI_REMOTE_READ | FI_REMOTE_WRITE, key);

	MUST(fi_mr_bind(mr, &remote_writes->fid, FI_REMOTE_WRITE));
}

static void open_target(void)
{
	uint64_t caps = FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT;

	target = OPEN_ENDPOINT(.info = get_shmem_info(caps, 0, 0));
	remote_writes = open_counter(target);
	open_region(&heap, sizeof(heap), HEAP_KEY);
	open_region(NULL, UINT64_MAX, ADDRESS_SPACE_KEY);
}

static void open_context(void)
{
	struct fi_info *info =
		get_shmem_info(FI_READ | FI_WRITE | FI_RECV,
			       FI_DELIVERY_COMPLETE, FI_SHARED_CONTEXT);
	struct fid_stx *stx;

	context = OPEN_ENDPOINT(.info = info, .sibling = target,
				.cq.format = FI_CQ_FORMAT_CONTEXT,
				.cq_bind_flags = FI_SELECTIVE_COMPLETION,
				.disabled = true);
	MUST(fi_stx_context(context->domain, NULL, &stx, NULL));
	test_ep_adopt(context, &stx->fid);
	MUST(fi_ep_bind(context->ep, &stx->fid, 0));
	test_ep_enable(context);
	puts_done = open_counter(context);
	gets_done = open_counter(context);
	MUST(fi_ep_bind(context->ep, &puts_done->fid, FI_WRITE));
	MUST(fi_ep_bind(context->ep, &gets_done->fid, FI_READ));
}

static void open_endpoints(void)
{
	char *names = must_allocate(process_count, MAX_NAME_SIZE);

	open_target();
	open_context();
	process_allgather(target->name, target->name_size, names);
	REQUIRE(fi_av_insert(target->av, names, process_count, NULL, 0, NULL) ==
		process_count);
	free(names);
}

static void quiet(void)
{
	MUST(fi_cntr_wait(puts_done, puts_issued, -1));
	MUST(fi_cntr_wait(gets_done, gets_issued, -1));
	REQUIRE(fi_cntr_read(puts_done) == puts_issued);
	REQUIRE(fi_cntr_read(gets_done) == gets_issued);
}

/* Blocks on the regions' counter between reads of *word. */
static void wait_until(_Atomic uint64_t *word, uint64_t threshold)
{
	uint64_t seen = fi_cntr_read(remote_writes);

	for (; *word < threshold; seen = fi_cntr_read(remote_writes))
		MUST(fi_cntr_wait(remote_writes, seen + 1, -1));
}

static void barrier_all(void)
{
	static uint64_t expected_count;
	const uint64_t one = 1;

	quiet();
	for (int pe = 0; pe < process_count; pe++)
		ISSUE(puts_issued,
		      fi_inject_atomic(context->ep, &one, 1, pe,
				       IN_HEAP(barrier), FI_UINT64, FI_SUM));
	expected_count += process_count;
	wait_until(&heap.barrier, expected_count);
}

static void put_with_signal(int right, int left)
{
	static char block[LARGE];
	const uint64_t one = 1;

	pattern_fill(block, LARGE, process_rank);
	ISSUE(puts_issued, fi_write(context->ep, block, LARGE, NULL, right,
				    IN_HEAP(block), NULL));
	quiet();
	ISSUE(puts_issued,
	      fi_inject_atomic(context->ep, &one, 1, right, IN_HEAP(signal),
			       FI_UINT64, FI_ATOMIC_WRITE));
	REPEAT_UNTIL(heap.signal, sched_yield());
	pattern_check(heap.block, LARGE, left);
	barrier_all();
	ISSUE(gets_issued, fi_read(context->ep, block, LARGE, NULL, left,
				   IN_HEAP(block), NULL));
	quiet();
	pattern_check(block, LARGE, (left + process_count - 1) % process_count);
}

static void put_by_address(int right, int left)
{
	uint64_t value = process_rank + 1;

	ISSUE(puts_issued,
	      fi_inject_write(context->ep, &value, sizeof(value), right,
			      (uintptr_t) &global_variable, ADDRESS_SPACE_KEY));
	barrier_all();
	REQUIRE(global_variable == (uint64_t) left + 1);
}

static uint64_t swap_lock(uint64_t expected, uint64_t desired)
{
	uint64_t found;

	ISSUE(gets_issued,
	      fi_compare_atomic(context->ep, &desired, 1, NULL, &expected, NULL,
				&found, NULL, 0, IN_HEAP(lock), FI_UINT64,
				FI_CSWAP, NULL));
	quiet();
	return found;
}

static void increment_under_lock(void)
{
	uint64_t holder = process_rank + 1, count;

	for (int round = 0; round < LOCKED_ROUNDS; round++) {
		REPEAT_UNTIL(swap_lock(0, holder) == 0, sched_yield());
		ISSUE(gets_issued,
		      fi_fetch_atomic(context->ep, NULL, 1, NULL, &count, NULL,
				      0, IN_HEAP(guarded), FI_UINT64,
				      FI_ATOMIC_READ, NULL));
		quiet();
		count++;
		ISSUE(puts_issued,
		      fi_inject_write(context->ep, &count, sizeof(count), 0,
				      IN_HEAP(guarded)));
		quiet();
		REQUIRE(swap_lock(holder, 0) == holder);
	}
	barrier_all();
	REQUIRE(process_rank != 0 ||
		heap.guarded == (uint64_t) process_count * LOCKED_ROUNDS);
}

void run_shmem(void)
{
	int right = (process_rank + 1) % process_count;
	int left = (process_rank + process_count - 1) % process_count;

	open_endpoints();
	put_with_signal(right, left);
	put_by_address(right, left);
	increment_under_lock();
	quiet();
	process_barrier(NULL);
	REQUIRE(fi_cq_read(context->cq, &(struct fi_cq_entry){}, 1) ==
		-FI_EAGAIN);
	close_all_endpoints();
}
