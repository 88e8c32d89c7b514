/* The memory that groups hold while open, and after they close or fail. */
#include "support/counters.h"
#include "test_group.h"

#include <limits.h>
#include <malloc.h>
#include <pthread.h>

GROUP_SUITE(resources);

/* Under a sanitizer, mallinfo2() sees no allocation. */
[[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes(void);

static long get_heap_size(void)
{
	struct mallinfo2 info = mallinfo2();

	return (long) (__sanitizer_get_current_allocated_bytes ?
			       __sanitizer_get_current_allocated_bytes() :
			       info.uordblks + info.hblkhd);
}

static struct fid_mc *start_keyed_join(uint32_t index, uint64_t key)
{
	struct fi_av_set_attr attr = {.end_addr = 1,
				      .stride = 1,
				      .comm_key = (uint8_t *) &key,
				      .comm_key_size = sizeof(key)};
	struct test_ep *endpoint = members[index].endpoint;
	struct fid_av_set *set;
	struct fid_mc *mc;

	MUST(fi_av_set(endpoint->av, &attr, &set, NULL));
	MUST(fi_join_collective(endpoint->ep, FI_ADDR_NOTAVAIL, set, 0, &mc,
				NULL));
	MUST(fi_close(&set->fid));
	return mc;
}

/* Returns the join's error, or 0. */
static int wait_for_join(uint32_t index)
{
	struct fi_eq_err_entry entry = {};
	uint32_t event;
	ssize_t ret;

	WAIT_UNTIL((ret = fi_eq_read(members[index].eq, &event, &entry,
				     sizeof(entry), 0)) != -FI_EAGAIN);
	if (ret == -FI_EAVAIL)
		MUST(fi_eq_readerr(members[index].eq, &entry, 0));
	return entry.err;
}

static void join_pair(struct fid_mc *groups[2], uint64_t key)
{
	for (int i = 0; i < 2; i++)
		groups[i] = start_keyed_join(i, key);
	for (int i = 0; i < 2; i++)
		REQUIRE(!wait_for_join(i));
}

static void close_pair(struct fid_mc *groups[2])
{
	for (int i = 0; i < 2; i++)
		MUST(fi_close(&groups[i]->fid));
}

/* A pool may grow in any one batch, but a leak shows in every batch. */
static void expect_no_leak(void (*use_group)(uint64_t key))
{
	const int batch_size = 300;
	long min_growth = LONG_MAX;

	for (int batch = 0; batch < 6; batch++) {
		long before = get_heap_size(), growth;

		for (int i = 0; i < batch_size; i++)
			use_group(batch * batch_size + i);
		growth = get_heap_size() - before;
		if (growth < min_growth)
			min_growth = growth;
	}
	cr_assert_lt(min_growth, 16 * batch_size);
}

static void join_and_leave(uint64_t key)
{
	struct fid_mc *groups[2];

	join_pair(groups, key);
	close_pair(groups);
}

Test(resources, a_closed_group_leaks_no_memory)
{
	open_members(2);
	expect_no_leak(join_and_leave);
}

static void cancel_barrier(uint64_t key)
{
	static struct op *op;
	struct fid_mc *groups[2];

	op = op ? op : make_op(0);
	op->done = false;
	join_pair(groups, key);
	MUST(fi_barrier(members[0].endpoint->ep, fi_mc_addr(groups[0]), op));
	close_pair(groups);
	WAIT_UNTIL(op->done);
	REQUIRE(op->result.err == FI_ECANCELED);
}

Test(resources, failed_groups_keep_bounded_memory)
{
	open_members(2);
	expect_no_leak(cancel_barrier);
}

static void join_closed_member(uint64_t key)
{
	struct fid_mc *mc = start_keyed_join(0, key);

	REQUIRE(wait_for_join(0));
	MUST(fi_close(&mc->fid));
}

Test(resources, failed_joins_keep_bounded_memory)
{
	open_members(2);
	join_and_leave(0);
	test_ep_close_fid(members[1].endpoint);
	expect_no_leak(join_closed_member);
}

Test(resources, scratch_memory_is_capped_for_the_endpoint)
{
	enum {
		GROUP_COUNT = 24,
		BYTE_COUNT = 2 << 20
	};
	struct op *buffers[2] = {make_op(BYTE_COUNT), make_op(BYTE_COUNT)};
	struct fid_mc *groups[GROUP_COUNT][2];
	long before;

	open_members(2);
	before = get_heap_size();
	for (int key = 0; key < GROUP_COUNT; key++) {
		join_pair(groups[key], key);
		/* The root of an in-place reduction copies its input. */
		for (int i = 0; i < 2; i++) {
			buffers[i]->done = false;
			MUST(fi_reduce(members[i].endpoint->ep, buffers[i]->buf,
				       BYTE_COUNT / 8, NULL, buffers[i]->buf,
				       NULL, fi_mc_addr(groups[key][i]), 0,
				       FI_UINT64, FI_BOR, 0, buffers[i]));
		}
		WAIT_UNTIL(buffers[0]->done && buffers[1]->done);
		REQUIRE(!buffers[0]->result.err && !buffers[1]->result.err);
	}
	cr_assert_lt(get_heap_size() - before,
		     GROUP_COUNT * BYTE_COUNT - (8 << 20));
	for (int key = 0; key < GROUP_COUNT; key++)
		close_pair(groups[key]);
}

Test(resources, shared_segments_are_capped_for_the_endpoint)
{
	struct test_group groups[20];
	uint64_t expected_count = is_link("shm") ? 16 : 0;

	open_members(2);
	for (int pass = 1; pass <= 2; pass++) {
		for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
			groups[i] = make_group(2);
			group_join(&groups[i]);
			run_collective(&groups[i], FI_ALLREDUCE, 0, 100);
		}
		cr_assert_eq(read_counter(members[1].endpoint, "segments"),
			     pass * expected_count);
		for (size_t i = 0; i < 2 * ARRAY_SIZE(groups); i++)
			group_leave(&groups[i / 2], i % 2);
	}
}

/* A fence holds the send back until the receiver's failure record expires. */
Test(resources, a_send_completes_after_the_failure_record_expires)
{
	struct test_group group = {.size = 2, .member = {2, 0}};
	struct collective_call call =
		make_call(&group, FI_BROADCAST, 0, LARGE_WORD_COUNT);
	struct route route = {.dest = 0};

	setenv("FI_IBRES_COLLECTIVES", "broadcast=linear", 1);
	open_members(3);
	group_join(&group);
	route.sender = members[2].endpoint;
	send_tagged(route, LARGE, 1);
	post_send(route, make_pattern_op(SMALL, 0), 2, FI_FENCE);
	call_post(&call, 0);
	group_leave(&group, 0);
	group_leave(&group, 1);
	for (int key = 0; key < 100; key++)
		cancel_barrier(key);
	expect_success(recv_tagged(members[0].endpoint, LARGE, 1));
	cr_assert_eq(call_wait(&call, 0), FI_ECANCELED);
}

Test(resources, joins_of_one_set_match_in_order)
{
	struct test_group groups[12];

	open_members(3);
	for (uint32_t rank = 0; rank < 3; rank++) {
		for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
			if (!rank)
				groups[i] = make_group(3);
			MUST(group_start_join(&groups[i], rank));
			/* Rank 0 cancels before the others start. */
			if (!rank && i % 3 == 1)
				group_leave(&groups[i], 0);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
		struct collective_call barrier =
			make_call(&groups[i], FI_BARRIER, 0, 0);
		bool is_cancelled = i % 3 == 1;

		for (uint32_t rank = is_cancelled; rank < 3; rank++)
			cr_assert(!group_wait_for_join(&groups[i], rank) ||
				  is_cancelled);
		if (!is_cancelled) {
			run_collective(&groups[i], FI_ALLTOALL, 0, i + 1);
			continue;
		}
		call_post(&barrier, 1);
		cr_assert_eq(call_wait(&barrier, 1), FI_ECONNABORTED);
	}
}

/* More sends than the transmit queue holds, so that most collectives stall. */
Test(resources, stalled_collectives_all_complete)
{
	enum {
		CALL_COUNT = 5000,
		WORD_COUNT = 1024
	};
	static struct collective_call calls[CALL_COUNT];
	struct test_group group = make_group(2);

	open_members(2);
	group_join(&group);
	for (int i = 0; i < CALL_COUNT; i++) {
		calls[i] = make_call(&group, FI_BROADCAST, 0, WORD_COUNT);
		call_post(&calls[i], 0);
	}
	for (int i = 0; i < CALL_COUNT; i++)
		call_post(&calls[i], 1);
	for (int i = 0; i < CALL_COUNT; i++)
		call_wait_all(&calls[i]);
}

static void *join_repeatedly(void *set)
{
	for (int i = 0; i < 2000; i++) {
		struct fid_mc *mc;

		MUST(fi_join_collective(members[0].endpoint->ep,
					FI_ADDR_NOTAVAIL, set, 0, &mc, NULL));
		MUST(fi_close(&mc->fid));
	}
	return NULL;
}

Test(resources, threads_may_join_at_once_under_thread_domain)
{
	struct fid_av_set *set;
	pthread_t thread;

	open_member(0, &(struct test_ep_attr){.threading = FI_THREAD_DOMAIN});
	insert_member_names(1);
	set = open_av_set(&members[0], (fi_addr_t[]){0}, 1);
	REQUIRE(!pthread_create(&thread, NULL, join_repeatedly, set));
	join_repeatedly(set);
	pthread_join(thread, NULL);
	for (int i = 0; i < 2 * 2000; i++)
		REQUIRE(!wait_for_join(0));
	MUST(fi_close(&set->fid));
}
