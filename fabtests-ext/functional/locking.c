/* FI_THREAD_SAFE: endpoints of one domain that have different locks. */
#include "access.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREAD_COUNT 4
#define ROUND_COUNT 30

/* More than the provider has locks for one domain. */
#define MANY_ENDPOINTS 70

SUITE(locking);

static struct test_ep *open_sibling(struct test_ep *sibling, uint64_t caps)
{
	return OPEN_ENDPOINT(.threading = FI_THREAD_SAFE, .sibling = sibling,
			     .caps = caps);
}

static struct fid_cntr *open_counter(struct test_ep *owner)
{
	struct fid_cntr *cntr;

	MUST(fi_cntr_open(owner->domain,
			  &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &cntr,
			  NULL));
	test_ep_adopt(owner, &cntr->fid);
	return cntr;
}

/* A thread that is stopped in fi_cq_read() by a fault on its output buffer. */
static struct {
	pthread_t thread;
	void *page;
	sem_t has_faulted, may_continue;
} blocked_reader;

static void handle_fault(int signal_number)
{
	sem_post(&blocked_reader.has_faulted);
	while (sem_wait(&blocked_reader.may_continue))
		;
}

static void *read_into_page(void *cq)
{
	REPEAT_UNTIL(fi_cq_read(cq, blocked_reader.page, 1) == 1,
		     sched_yield());
	return NULL;
}

/* Returns once another thread holds the endpoint's lock. */
static void block_endpoint(struct test_ep *endpoint)
{
	struct sigaction action = {.sa_handler = handle_fault,
				   .sa_flags = SA_RESETHAND};

	endpoint->skip_polling = true;
	recv_tagged(endpoint, SMALL, 1);
	inject_tagged(make_route(endpoint, endpoint), 1);
	blocked_reader.page = mmap(NULL, getpagesize(), PROT_NONE,
				   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(blocked_reader.page != MAP_FAILED);
	MUST(sem_init(&blocked_reader.has_faulted, 0, 0));
	MUST(sem_init(&blocked_reader.may_continue, 0, 0));
	MUST(sigaction(SIGSEGV, &action, NULL));
	MUST(-pthread_create(&blocked_reader.thread, NULL, read_into_page,
			     endpoint->cq));
	MUST(sem_wait(&blocked_reader.has_faulted));
}

static void unblock_endpoint(void)
{
	MUST(mprotect(blocked_reader.page, getpagesize(),
		      PROT_READ | PROT_WRITE));
	MUST(sem_post(&blocked_reader.may_continue));
	MUST(-pthread_join(blocked_reader.thread, NULL));
}

Test(locking, a_blocked_call_does_not_block_other_endpoints)
{
	struct test_ep *blocked = open_sibling(NULL, 0);
	struct op *memory;

	block_endpoint(blocked);
	set_pair(open_sibling(blocked, ONE_SIDED),
		 open_sibling(blocked, ONE_SIDED));
	memory = expose_memory(make_op(LARGE), KEY, READ_WRITE);
	FOR_EACH_PROTOCOL(size) {
		transfer_and_verify(forward, size, 1);
		transfer_and_verify(reverse, size, 2);
		expect_success(WRITE(make_pattern_op(size, 3), .key = KEY));
		pattern_check(memory->buf, size, 3);
	}
	unblock_endpoint();
}

Test(locking, a_blocked_call_does_not_block_the_progress_thread)
{
	struct test_ep *blocked = open_sibling(NULL, 0);

	set_pair(OPEN_ENDPOINT(0), open_sibling(blocked, 0));
	receiver->skip_polling = true;
	block_endpoint(blocked);
	FOR_EACH_PROTOCOL(size) {
		recv_tagged(receiver, size, 1);
		expect_success(post_send(forward, make_pattern_op(size, 1), 1,
					 FI_DELIVERY_COMPLETE));
	}
	unblock_endpoint();
}

/* Visiting the idle counter would wait for the blocked endpoint's lock. */
Test(locking, a_poll_set_visits_only_members_with_events)
{
	struct test_ep *blocked = open_sibling(NULL, 0);
	struct fid_cntr *idle_cntr = open_counter(blocked);
	struct fid_poll *poll_set;
	void *context;

	set_pair(OPEN_ENDPOINT(0), open_sibling(blocked, 0));
	MUST(fi_ep_bind(blocked->ep, &idle_cntr->fid, FI_READ));
	MUST(fi_poll_open(blocked->domain, &(struct fi_poll_attr){},
			  &poll_set));
	MUST(fi_poll_add(poll_set, &idle_cntr->fid, 0));
	MUST(fi_poll_add(poll_set, &receiver->cq->fid, 0));
	assert_returns(fi_poll(poll_set, &context, 1), 0);
	block_endpoint(blocked);
	for (uint64_t tag = 0; tag < 3; tag++) {
		struct op *recv = recv_tagged(receiver, SMALL, tag);

		receiver->skip_polling = true;
		inject_tagged(forward, tag);
		WAIT_UNTIL(fi_poll(poll_set, &context, 1) == 1);
		receiver->skip_polling = false;
		expect_message(recv, SMALL, tag);
		assert_returns(fi_poll(poll_set, &context, 1), 0);
	}
	unblock_endpoint();
	MUST(fi_close(&poll_set->fid));
}

/* Polls keep the progress thread from taking over, so they must do its work. */
Test(locking, polling_one_endpoint_progresses_all_others)
{
	struct test_ep *polled = open_sibling(NULL, 0);
	struct test_ep *receivers[MANY_ENDPOINTS];

	sender = OPEN_ENDPOINT(0);
	for (size_t i = 0; i < MANY_ENDPOINTS; i++) {
		receivers[i] = open_sibling(polled, 0);
		receivers[i]->skip_polling = true;
	}
	for (size_t i = 0; i < MANY_ENDPOINTS; i += 3) {
		recv_tagged(receivers[i], LARGE, i);
		expect_success(post_send(make_route(sender, receivers[i]),
					 make_pattern_op(LARGE, i), i,
					 FI_DELIVERY_COMPLETE));
	}
}

/* Each endpoint belongs to one thread, and sends to the next in a ring. */
static struct route ring[THREAD_COUNT];
static atomic_uint started_count, finished_count;
static _Atomic uint64_t shared_sum;

static void open_ring(void)
{
	for (size_t i = 0; i < THREAD_COUNT; i++)
		ring[i].sender = open_sibling(ring[0].sender, ONE_SIDED);
	for (size_t i = 0; i < THREAD_COUNT; i++)
		ring[i] = make_route(ring[i].sender,
				     ring[(i + 1) % THREAD_COUNT].sender);
}

static void read_own_cq(struct test_ep *endpoint)
{
	struct fi_cq_err_entry entry = {};
	ssize_t count = fi_cq_read(endpoint->cq, &entry, 1);

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(endpoint->cq, &entry, 0);
	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	MUST(count);
	op_complete(&entry, FI_ADDR_NOTAVAIL);
}

/*
 * Returns the operation's error. Unlike WAIT_UNTIL(), it takes no other
 * endpoint's lock, which would hide races from ThreadSanitizer.
 */
static int wait_for_op(struct test_ep *endpoint, struct op *op)
{
	REPEAT_UNTIL(op->done, read_own_cq(endpoint));
	return op->result.err;
}

static void exchange_message(struct route route, size_t round)
{
	size_t size = get_mixed_size(round);
	struct op *send = make_pattern_op(size, round), *recv = make_op(size);

	MUST(fi_trecv(route.sender->ep, recv->buf, size, NULL, ANY_SOURCE,
		      round, 0, recv));
	MUST(fi_tsend(route.sender->ep, send->buf, size, NULL, route.dest,
		      round, send));
	REQUIRE(!wait_for_op(route.sender, send));
	REQUIRE(!wait_for_op(route.sender, recv));
	pattern_check(recv->buf, size, round);
}

static void add_to_shared_sum(struct route route)
{
	const uint64_t one = 1;
	struct op *op = make_op(0);

	MUST(fi_atomic(route.sender->ep, &one, 1, NULL, route.dest, 0, KEY,
		       FI_UINT64, FI_SUM, op));
	REQUIRE(!wait_for_op(route.sender, op));
}

/* The second write races with the close, and may fail. */
static void write_while_closing_region(struct route route, size_t round)
{
	size_t size = get_mixed_size(round);
	struct op *memory = make_op(size);
	struct op *first = make_pattern_op(size, round);
	struct op *second = make_pattern_op(size, round);
	uint64_t key = route.dest;
	struct fid_mr *mr;
	int error;

	MUST(fi_mr_reg(route.sender->domain, memory->buf, size, READ_WRITE, 0,
		       key, 0, &mr, NULL));
	MUST(fi_write(route.sender->ep, first->buf, size, NULL, route.dest, 0,
		      key, first));
	REQUIRE(!wait_for_op(route.sender, first));
	MUST(fi_write(route.sender->ep, second->buf, size, NULL, route.dest, 0,
		      key, second));
	MUST(fi_close(&mr->fid));
	pattern_check(memory->buf, size, round);
	op_free_buffer(memory);
	error = wait_for_op(route.sender, second);
	REQUIRE(!error || error == FI_EACCES);
}

static void *run_ring_thread(void *argument)
{
	const struct route *route = argument;

	for (size_t round = 0; round < ROUND_COUNT; round++) {
		exchange_message(*route, round);
		started_count += !round;
		add_to_shared_sum(*route);
		write_while_closing_region(*route, round);
	}
	finished_count++;
	return NULL;
}

/* Calls run_main_thread while the ring's threads run. */
static void run_ring(void (*run_main_thread)(struct fid_cntr *sum_cntr))
{
	pthread_t threads[THREAD_COUNT];
	struct fid_cntr *sum_cntr;
	struct fid_mr *mr;

	open_ring();
	sum_cntr = open_counter(ring[0].sender);
	mr = test_ep_register_memory(ring[0].sender, (void *) &shared_sum,
				     sizeof(shared_sum), READ_WRITE, KEY);
	MUST(fi_mr_bind(mr, &sum_cntr->fid, FI_REMOTE_WRITE));
	for (size_t i = 0; i < THREAD_COUNT; i++)
		MUST(-pthread_create(&threads[i], NULL, run_ring_thread,
				     &ring[i]));
	run_main_thread(sum_cntr);
	for (size_t i = 0; i < THREAD_COUNT; i++)
		MUST(-pthread_join(threads[i], NULL));
	assert_returns(shared_sum, THREAD_COUNT * ROUND_COUNT);
	assert_returns(fi_cntr_read(sum_cntr), THREAD_COUNT * ROUND_COUNT);
}

/* With no timeout, a lost wakeup is a hang. */
static void wait_for_each_addition(struct fid_cntr *sum_cntr)
{
	for (int count = 1; count <= THREAD_COUNT * ROUND_COUNT; count++)
		MUST(fi_cntr_wait(sum_cntr, count, -1));
}

Test(locking, a_regions_counter_counts_writes_through_every_endpoint)
{
	run_ring(wait_for_each_addition);
}

/* An addition during a wait that times out must still count as unread. */
static void poll_fd_for_each_addition(struct fid_cntr *sum_cntr)
{
	struct pollfd request = {.events = POLLIN};
	struct fid *fid = &sum_cntr->fid;

	MUST(fi_control(fid, FI_GETWAIT, &request.fd));
	for (int count = 1; count <= THREAD_COUNT * ROUND_COUNT; count++) {
		while (fi_cntr_wait(sum_cntr, count, 0) == -FI_ETIMEDOUT) {
			if (!fi_trywait(ring[0].sender->fabric, &fid, 1))
				assert_returns(
					poll(&request, 1, TEST_TIMEOUT_MS), 1);
		}
	}
}

Test(locking, a_regions_counter_wakes_its_descriptor)
{
	run_ring(poll_fd_for_each_addition);
}

/* Opens an endpoint, sends it a message from source, and closes it. */
static void use_temporary_endpoint(struct test_ep *source)
{
	struct test_ep *endpoint = open_sibling(source, 0);
	fi_addr_t address = test_ep_insert_name(source, endpoint->name);
	struct op *recv = make_op(1);

	MUST(fi_trecv(endpoint->ep, recv->buf, 1, NULL, ANY_SOURCE, 0, 0,
		      recv));
	MUST(fi_tinject(source->ep, "x", 1, address, 0));
	REQUIRE(!wait_for_op(endpoint, recv) && recv->buf[0] == 'x');
	MUST(fi_av_remove(source->av, &address, 1, 0));
	test_ep_close(endpoint);
}

static void use_temporary_endpoints(struct fid_cntr *sum_cntr)
{
	size_t count = 0;

	REPEAT_UNTIL(
		count >= THREAD_COUNT && finished_count == THREAD_COUNT,
		use_temporary_endpoint(ring[count++ % THREAD_COUNT].sender));
}

Test(locking, endpoints_and_addresses_change_during_traffic)
{
	run_ring(use_temporary_endpoints);
}

static void bind_common_counter(struct fid_cntr *sum_cntr)
{
	struct fid_cntr *cntr = open_counter(ring[0].sender);

	REPEAT_UNTIL(started_count == THREAD_COUNT, sched_yield());
	for (size_t i = 0; i < THREAD_COUNT; i++)
		MUST(fi_ep_bind(ring[i].sender->ep, &cntr->fid,
				FI_SEND | FI_RECV));
	REPEAT_UNTIL(finished_count == THREAD_COUNT, fi_cntr_read(cntr));
}

Test(locking, binding_a_common_counter_merges_locks_during_traffic)
{
	run_ring(bind_common_counter);
}
