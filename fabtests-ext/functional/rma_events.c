/* Notification of RMA operations: counters and remote CQ data. */
#include "access.h"

SUITE(rma_events);

enum {
	WRITES,
	READS,
	REMOTE_WRITES,
	REMOTE_READS,
	REGION,
	COUNTER_COUNT
};

static struct fid_cntr *counters[COUNTER_COUNT];
static uint64_t expected[COUNTER_COUNT];

static struct fid *open_counter(struct test_ep *endpoint, int index)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};

	MUST(fi_cntr_open(endpoint->domain, &attr, &counters[index], NULL));
	test_ep_adopt(endpoint, &counters[index]->fid);
	return &counters[index]->fid;
}

static struct test_ep *open_counted(int writes, uint64_t write_event, int reads,
				    uint64_t read_event)
{
	struct test_ep *endpoint =
		OPEN_ENDPOINT(.caps = ONE_SIDED, .disabled = true,
			      .cq_bind_flags = FI_SELECTIVE_COMPLETION);

	MUST(fi_ep_bind(endpoint->ep, open_counter(endpoint, writes),
			write_event));
	MUST(fi_ep_bind(endpoint->ep, open_counter(endpoint, reads),
			read_event));
	test_ep_enable(endpoint);
	return endpoint;
}

/* Waits until the counters in set increase by 1. No other may change. */
static void expect_counted(unsigned int set)
{
	for (int i = 0; i < COUNTER_COUNT; i++) {
		expected[i] += set >> i & 1;
		WAIT_UNTIL(fi_cntr_read(counters[i]) >= expected[i]);
	}
	for (int i = 0; i < COUNTER_COUNT; i++)
		cr_assert_eq(fi_cntr_read(counters[i]), expected[i],
			     "counter %d is not %lu", i, expected[i]);
}

#define WRITE_COUNTERS (1 << WRITES | 1 << REMOTE_WRITES)
#define READ_COUNTERS (1 << READS | 1 << REMOTE_READS)
#define REGION_COUNTER (1 << REGION)

static void count_rma(struct op *memory, size_t size, uint64_t seed)
{
	struct op *write = WRITE(make_pattern_op(size, seed), .key = KEY),
		  *read;

	REPEAT_UNTIL(fi_cntr_read(counters[REGION]) > expected[REGION],
		     poll_endpoints());
	pattern_check(memory->buf, size, seed);
	expect_counted(WRITE_COUNTERS | REGION_COUNTER);
	read = READ(make_op(size), .key = KEY);
	MUST(fi_cntr_wait(counters[READS], expected[READS] + 1,
			  TEST_TIMEOUT_MS));
	pattern_check(read->buf, size, seed);
	expect_counted(READ_COUNTERS);
	expect_success(WRITE(make_pattern_op(size, seed), .key = KEY,
			     .remote.segment = size / 3,
			     .flags = FI_COMPLETION));
	expect_counted(WRITE_COUNTERS | REGION_COUNTER);
	WRITE(make_pattern_op(size, seed), .key = 0);
	expect_counted(WRITE_COUNTERS);
	cr_assert(!write->done && !read->done);
}

static void count_atomics_and_injects(void)
{
	struct rma_attr access = {.key = KEY};
	uint64_t word = 1;

	post_atomic_add(make_op(8), NULL, access);
	expect_counted(WRITE_COUNTERS | REGION_COUNTER);
	post_atomic_add(make_op(8), make_op(8), access);
	expect_counted(READ_COUNTERS | REGION_COUNTER);
	POST(fi_fetch_atomic(sender->ep, NULL, 1, NULL, &word, NULL,
			     forward.dest, 0, KEY, FI_UINT64, FI_ATOMIC_READ,
			     NULL));
	expect_counted(READ_COUNTERS);
	POST(fi_inject_write(sender->ep, &word, 8, forward.dest, 0, KEY));
	expect_counted(WRITE_COUNTERS | REGION_COUNTER);
	POST(fi_inject_atomic(sender->ep, &word, 1, forward.dest, 0, KEY,
			      FI_UINT64, FI_SUM));
	expect_counted(WRITE_COUNTERS | REGION_COUNTER);
}

Test(rma_events, each_access_counts_once_at_origin_target_and_region)
{
	struct op *memory = make_op(LARGE + KiB);
	struct fid *region_counter;
	struct fid_mr *mr;

	set_pair(open_counted(WRITES, FI_WRITE, READS, FI_READ),
		 open_counted(REMOTE_WRITES, FI_REMOTE_WRITE, REMOTE_READS,
			      FI_REMOTE_READ));
	region_counter = open_counter(receiver, REGION);
	MUST(fi_mr_reg(receiver->domain, memory->buf, memory->size, READ_WRITE,
		       0, KEY, FI_RMA_EVENT, &mr, NULL));
	test_ep_adopt(receiver, &mr->fid);
	MUST(fi_mr_bind(mr, region_counter, FI_REMOTE_WRITE));
	MUST(fi_mr_enable(mr));
	assert_returns(fi_close(region_counter), -FI_EBUSY);
	expose_memory(make_op(LARGE), 0, READ_WRITE);

	for (uint64_t round = 0; round < 3; round++)
		FOR_EACH_PROTOCOL(size)
			count_rma(memory, size, round + size);
	count_atomics_and_injects();

	/* An error has a CQ entry even without FI_COMPLETION. */
	expect_error(WRITE(make_op(SMALL), .key = 1), FI_EACCES);
	expect_error(READ(make_op(LARGE), .key = 1), FI_EACCES);
	expect_counted(0);
	assert_returns(fi_cntr_readerr(counters[WRITES]), 1);
	assert_returns(fi_cntr_readerr(counters[READS]), 1);
}

static struct op *prepare_for_event(void)
{
	return receiver->null_context_op = make_op(0);
}

static void expect_event(struct op *event, uint64_t kind, uint64_t data)
{
	expect_success(event);
	assert_returns(event->result.flags,
		       kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_returns(event->result.data, data);
	assert_returns(event->source, reverse.dest);
}

static void write_with_data(struct op *memory, size_t size, uint64_t seed)
{
	struct op *event = prepare_for_event(),
		  *write = make_pattern_op(size, seed);

	POST(fi_writedata(sender->ep, write->buf, size, NULL, ~seed,
			  forward.dest, 0, KEY, write));
	expect_event(event, FI_RMA, ~seed);
	pattern_check(memory->buf, size, seed);
	assert_returns(event->result.len, size);
	expect_success(write);
}

Test(rma_events, cq_data_arrives_after_the_data_and_consumes_no_receive)
{
	struct rma_attr with_data = {.key = KEY, .flags = FI_REMOTE_CQ_DATA};
	struct op *memory, *recv = make_op(SMALL), *event;

	OPEN_PAIR(.caps = ONE_SIDED);
	memory = expose_memory(make_op(2 * MiB), KEY, READ_WRITE);
	POST(fi_recv(receiver->ep, recv->buf, SMALL, NULL, ANY_SOURCE, recv));
	for (uint64_t seed = 0; seed < 15; seed++)
		write_with_data(memory, get_mixed_size(seed), seed);

	event = prepare_for_event();
	POST(fi_inject_writedata(sender->ep, make_pattern_op(256, 1)->buf, 256,
				 0, forward.dest, 0, KEY));
	expect_event(event, FI_RMA, 0);
	pattern_check(memory->buf, 256, 1);

	event = prepare_for_event();
	expect_success(post_atomic_add(make_op(8), NULL, with_data));
	expect_event(event, FI_ATOMIC, ~KEY);

	event = prepare_for_event();
	with_data.remote.segment = 4 * KiB;
	expect_success(post_rma(FI_WRITE, make_op(MiB), with_data));
	expect_event(event, FI_RMA, ~KEY);

	/* A rejected write generates no entry at the target. */
	with_data.offset = memory->size;
	expect_error(post_rma(FI_WRITE, make_op(SMALL), with_data), FI_EACCES);
	flush_route(forward);
	cr_assert_not(recv->done);
}
