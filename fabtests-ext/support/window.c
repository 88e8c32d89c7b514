#include "window.h"

#include "test_ep.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define MAX_SEGMENTS 256
#define POLL_BATCH 16
#define POLLS_PER_CLOCK 64

/* Posting to a peer that is known to be dead returns -FI_ECONNRESET. */
#define START(call)                                                            \
	do {                                                                   \
		ssize_t ret;                                                   \
		REPEAT_UNTIL((ret = (call)) != -FI_EAGAIN, window_poll());     \
		if (ret == -FI_ECONNRESET)                                     \
			error_status = (int) ret;                              \
		else                                                           \
			pending_count += !must_succeed(ret, #call);            \
	} while (0)

static struct test_ep *endpoint;

static char *memory;
static size_t memory_size, pending_count;
static int error_status;
static void *descriptors[MAX_SEGMENTS];

static struct window_address {
	uint64_t base, key;
	char name[MAX_NAME_SIZE];
} addresses[MAX_WINDOW_RANKS];

static struct fi_info *get_rma_info(void)
{
	struct fi_info *hints = fi_allocinfo();

	REQUIRE(hints);
	hints->caps = FI_RMA | FI_ATOMIC;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR |
				      FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	return get_provider_info(API_VERSION, hints);
}

static void exchange_addresses(struct fid_mr *mr)
{
	struct window_address local = {.key = fi_mr_key(mr)};

	REQUIRE(process_count <= MAX_WINDOW_RANKS);
	if (endpoint->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		local.base = (uintptr_t) memory;
	memcpy(local.name, endpoint->name, sizeof(local.name));
	process_allgather(&local, sizeof(local), addresses);
	for (int rank = 0; rank < process_count; rank++)
		test_ep_insert_name(endpoint, addresses[rank].name);
}

void *window_open(size_t size)
{
	struct fid_mr *mr;

	memory_size = size;
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	REQUIRE(memory != MAP_FAILED);
	endpoint = OPEN_ENDPOINT(.info = get_rma_info(),
				 .av_count = MAX_WINDOW_RANKS,
				 .cq.format = FI_CQ_FORMAT_CONTEXT);
	endpoint->skip_polling = true;
	mr = test_ep_register_memory(
		endpoint, memory, size,
		FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
	for (size_t i = 0; i < MAX_SEGMENTS; i++)
		descriptors[i] = fi_mr_desc(mr);
	exchange_addresses(mr);
	return memory;
}

void window_close(void)
{
	test_ep_close(endpoint);
	munmap(memory, memory_size);
}

static uint64_t get_remote_address(const struct transfer *transfer)
{
	return addresses[transfer->rank].base +
	       ((char *) transfer->remote - memory);
}

/* Makes as few calls as the provider's iov limits allow. */
static void start_rma(const struct transfer *transfer,
		      ssize_t (*call)(struct fid_ep *,
				      const struct fi_msg_rma *, uint64_t))
{
	const struct fi_tx_attr *tx_attr = endpoint->info->tx_attr;
	size_t limit = MIN(MIN(tx_attr->iov_limit, MAX_SEGMENTS),
			   tx_attr->rma_iov_limit);
	size_t count = MAX(transfer->count, 1);
	struct fi_rma_iov remote[MAX_SEGMENTS];
	struct iovec local[MAX_SEGMENTS];
	struct fi_msg_rma msg = {
		.msg_iov = local,
		.desc = descriptors,
		.addr = transfer->rank,
		.rma_iov = remote,
	};

	for (size_t i = 0; i < count; i++) {
		bool is_contiguous =
			i % limit && transfer->local_stride == transfer->size;

		if (!(i % limit))
			msg.iov_count = 0;
		if (is_contiguous)
			local[0].iov_len += transfer->size;
		else
			local[msg.iov_count++] = (struct iovec){
				(char *) transfer->local +
					i * transfer->local_stride,
				transfer->size};
		remote[i % limit] = (struct fi_rma_iov){
			get_remote_address(transfer) +
				i * transfer->remote_stride,
			transfer->size, addresses[transfer->rank].key};
		msg.rma_iov_count = i % limit + 1;
		if (msg.rma_iov_count == limit || i == count - 1)
			START(call(endpoint->ep, &msg,
				   FI_COMPLETION | FI_DELIVERY_COMPLETE));
	}
}

void window_write(const struct transfer *transfer)
{
	start_rma(transfer, fi_writemsg);
}

void window_read(const struct transfer *transfer)
{
	start_rma(transfer, fi_readmsg);
}

void window_fetch_add(const struct transfer *transfer)
{
	START(fi_fetch_atomic(endpoint->ep, transfer->local, 1, descriptors[0],
			      (uint64_t *) transfer->local + 1, descriptors[0],
			      transfer->rank, get_remote_address(transfer),
			      addresses[transfer->rank].key, FI_UINT64, FI_SUM,
			      NULL));
}

void window_poll(void)
{
	struct fi_cq_entry entries[POLL_BATCH];
	ssize_t count = fi_cq_read(endpoint->cq, entries, POLL_BATCH);

	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry error = {};

		count = fi_cq_readerr(endpoint->cq, &error, 0);
		error_status = -error.err;
	}
	if (count == -FI_EAGAIN)
		return;
	REQUIRE((size_t) MUST(count) <= pending_count);
	pending_count -= count;
}

int window_wait(double timeout_s)
{
	double deadline = 0;
	int ret;

	for (size_t polls = 1; pending_count; polls++) {
		window_poll();
		if (polls % POLLS_PER_CLOCK)
			continue;
		if (deadline == 0)
			deadline = get_time_s() + timeout_s;
		else if (get_time_s() > deadline)
			return -FI_EAGAIN;
	}
	ret = error_status;
	error_status = 0;
	return ret;
}

void window_flush(void)
{
	MUST(window_wait(TEST_TIMEOUT_S));
}
