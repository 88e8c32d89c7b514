/* FI_THREAD_SAFE: every thread sends, receives and polls on both endpoints. */
#include "access.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/fi_collective.h>

#define THREAD_COUNT 8
#define ROUNDS 25
#define ACCESS_ROUNDS 10

SUITE(threads);

static void *transfer_messages(void *argument)
{
	size_t thread = *(size_t *) argument;
	struct route route = thread % 2 ? forward : reverse;

	for (size_t round = 0; round < ROUNDS; round++)
		transfer_and_verify(
			route, round ? get_mixed_size(thread + round) : MiB,
			thread * ROUNDS + round);
	return NULL;
}

static void run_in_threads(void *(*work)(void *) )
{
	pthread_t threads[THREAD_COUNT];
	size_t indices[THREAD_COUNT];

	for (size_t i = 0; i < THREAD_COUNT; i++) {
		indices[i] = i;
		MUST(-pthread_create(&threads[i], NULL, work, &indices[i]));
	}
	for (size_t i = 0; i < THREAD_COUNT; i++)
		MUST(-pthread_join(threads[i], NULL));
}

Test(threads, share_two_endpoints)
{
	OPEN_PAIR(.threading = FI_THREAD_SAFE);
	run_in_threads(transfer_messages);
}

Test(threads, share_one_endpoint_that_sends_to_itself)
{
	sender = OPEN_ENDPOINT(.threading = FI_THREAD_SAFE);
	forward = reverse = make_route(sender, sender);
	run_in_threads(transfer_messages);
}

static _Atomic uint64_t counter;

/* Each thread has a region of its own, and all share the counter's. */
static void *access_memory(void *argument)
{
	size_t thread = *(size_t *) argument;
	struct op *memory = make_op(LARGE);
	const uint64_t one = 1;

	for (size_t round = 0; round < ACCESS_ROUNDS; round++) {
		struct fid_mr *mr =
			open_region(memory->buf, LARGE, thread, READ_WRITE);
		size_t size = get_mixed_size(thread + round);
		struct op *add = make_op(0), *read = make_op(size);

		POST(fi_atomic(sender->ep, &one, 1, NULL, forward.dest, 0, KEY,
			       FI_UINT64, FI_SUM, add));
		counter++;
		expect_success(
			WRITE(make_pattern_op(size, round), .key = thread));
		expect_success(READ(read, .key = thread));
		pattern_check(read->buf, size, round);
		expect_success(add);
		MUST(fi_close(&mr->fid));
	}
	return NULL;
}

Test(threads, share_an_origin_and_a_target)
{
	OPEN_PAIR(.caps = ONE_SIDED, .threading = FI_THREAD_SAFE);
	test_ep_register_memory(receiver, (void *) &counter, sizeof(counter),
				READ_WRITE, KEY);
	run_in_threads(access_memory);
	assert_returns(counter, 2 * THREAD_COUNT * ACCESS_ROUNDS);
}

#define INSERTION_COUNT 4000

static atomic_bool is_index_taken[THREAD_COUNT * INSERTION_COUNT + 1];
static struct fid_av_set *shared_set;

static void insert_addresses(size_t thread)
{
	for (size_t i = 0; i < INSERTION_COUNT; i++) {
		fi_addr_t index = test_ep_insert_name(
			sender, &(struct sockaddr_in){
					.sin_family = AF_INET,
					.sin_port = htons(1 + thread),
					.sin_addr.s_addr =
						htonl(INADDR_LOOPBACK + 1 + i),
				});

		REQUIRE(index < ARRAY_SIZE(is_index_taken));
		REQUIRE(!atomic_exchange(&is_index_taken[index], true));
		MUST(fi_av_set_insert(shared_set, index));
	}
}

static void open_and_close_endpoint(void)
{
	struct fid_ep *ep;

	MUST(fi_endpoint(sender->domain, sender->info, &ep, NULL));
	MUST(fi_ep_bind(ep, &sender->av->fid, 0));
	MUST(fi_ep_bind(ep, &sender->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
	MUST(fi_close(&ep->fid));
}

/* Thread 0 makes all the data calls. */
static void *make_control_calls(void *argument)
{
	size_t thread = *(size_t *) argument;

	if (!thread)
		return transfer_messages(argument);
	insert_addresses(thread);
	open_and_close_endpoint();
	return NULL;
}

Test(threads, make_control_calls_in_a_serialised_domain)
{
	struct fi_av_set_attr attr = {.flags = FI_UNIVERSE};

	OPEN_PAIR(.threading = FI_THREAD_DOMAIN, .addr_format = FI_SOCKADDR_IN);
	MUST(fi_av_set(sender->av, &attr, &shared_set, NULL));
	test_ep_adopt(sender, &shared_set->fid);
	run_in_threads(make_control_calls);
}

static struct fid_ep *shared_context;
static atomic_bool has_bound;

static void *bind_objects(void *argument)
{
	struct fid_cntr *cntr;
	struct fid_ep *ep;

	MUST(fi_cntr_open(sender->domain, &(struct fi_cntr_attr){}, &cntr,
			  NULL));
	test_ep_adopt(sender, &cntr->fid);
	MUST(fi_ep_bind(sender->ep, &cntr->fid, FI_RECV));
	MUST(fi_endpoint(sender->domain, sender->info, &ep, NULL));
	test_ep_adopt(sender, &ep->fid);
	MUST(fi_ep_bind(ep, &sender->cq->fid, FI_RECV));
	MUST(fi_ep_bind(ep, &shared_context->fid, 0));
	atomic_store_explicit(&has_bound, true, memory_order_relaxed);
	return NULL;
}

/* For ThreadSanitizer: data calls read their context before they lock. */
Test(threads, binding_writes_to_no_context_in_use)
{
	pthread_t thread;

	sender = OPEN_ENDPOINT(.threading = FI_THREAD_SAFE);
	MUST(fi_srx_context(sender->domain, sender->info->rx_attr,
			    &shared_context, NULL));
	test_ep_adopt(sender, &shared_context->fid);
	MUST(-pthread_create(&thread, NULL, bind_objects, NULL));
	REPEAT_UNTIL(atomic_load_explicit(&has_bound, memory_order_relaxed),
		     sched_yield());
	assert_returns(fi_trecvmsg(sender->ep, NULL, 0), -FI_EINVAL);
	assert_returns(fi_trecvmsg(shared_context, NULL, 0), -FI_EINVAL);
	MUST(-pthread_join(thread, NULL));
}
