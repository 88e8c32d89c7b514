/* FI_IBRES_COLLECTIVES, FI_IBRES_TOPOLOGY and FI_IBRES_COLLECTIVE_SGE. */
#include "support/counters.h"
#include "test_group.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define RANK_COUNT 8
#define HOST_COUNT 4

GROUP_SUITE(algorithms);

static void set_topology(const char *text)
{
	int fd = memfd_create("topology.conf", 0);
	char path[32];

	REQUIRE(write(fd, text, strlen(text)) > 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("FI_IBRES_TOPOLOGY", path, 1);
}

/*
 * Assigns ranks to hosts, and hosts to two switches, round-robin. On shm all
 * ranks are on one host.
 */
static struct test_group open_cluster(uint32_t ranks, uint32_t hosts,
				      const char *forced)
{
	struct test_group group = make_group(ranks);
	char host[16];

	setenv("FI_IBRES_COLLECTIVES", forced, 1);
	set_topology("SwitchName=even Nodes=n[0,2,4,6,8,10,12,14]\n"
		     "SwitchName=odd Nodes=n[1,3,5,7,9,11,13,15]\n"
		     "SwitchName=top Switches=even,odd\n");
	for (uint32_t rank = 0; rank < ranks; rank++) {
		snprintf(host, sizeof(host), "n%u",
			 is_link("shm") ? 0 : rank % hosts);

		setenv("FI_IBRES_HOST", host, 1);
		open_member(rank, &(struct test_ep_attr){});
	}
	insert_member_names(ranks);
	group_join(&group);
	return group;
}

static uint64_t sum_member_counter(const struct test_group *group,
				   const char *name)
{
	uint64_t sum = 0;

	for (uint32_t rank = 0; rank < group->size; rank++)
		sum += read_counter(members[rank].endpoint, name);
	return sum;
}

/* The messages of one collective, which identify its algorithm. */
struct traffic {
	uint64_t message_count;
	uint64_t max_degree; /* the most that one rank sends, or receives */
};

static struct traffic measure_traffic(const struct test_group *group,
				      enum fi_collective_op collective,
				      uint32_t root)
{
	uint64_t sent[RANK_COUNT], received[RANK_COUNT];
	struct traffic traffic = {};

	for (uint32_t rank = 0; rank < RANK_COUNT; rank++) {
		sent[rank] = read_counter(members[rank].endpoint, "sent");
		received[rank] =
			read_counter(members[rank].endpoint, "received");
	}
	/* No block is empty, and none is large enough to be pipelined. */
	run_collective(group, collective, root, RANK_COUNT);
	for (uint32_t rank = 0; rank < RANK_COUNT; rank++) {
		struct test_ep *endpoint = members[rank].endpoint;
		uint64_t send_count =
			read_counter(endpoint, "sent") - sent[rank];
		uint64_t recv_count =
			read_counter(endpoint, "received") - received[rank];

		traffic.message_count += send_count;
		traffic.max_degree =
			MAX(traffic.max_degree, MAX(send_count, recv_count));
	}
	return traffic;
}

struct forced_algorithm {
	const char *name; /* NULL if the collective is not tested */
	struct traffic expected;
	bool needs_hosts; /* so on shm only the results are checked */
};

static void check_forced(const struct forced_algorithm forced[COLLECTIVE_COUNT])
{
	static const char *const names[COLLECTIVE_COUNT] = {
		[FI_BARRIER] = "barrier",
		[FI_BROADCAST] = "broadcast",
		[FI_ALLTOALL] = "alltoall",
		[FI_ALLREDUCE] = "allreduce",
		[FI_ALLGATHER] = "allgather",
		[FI_REDUCE_SCATTER] = "reduce_scatter",
		[FI_REDUCE] = "reduce",
		[FI_SCATTER] = "scatter",
		[FI_GATHER] = "gather",
	};
	char setting[512], *end = setting;
	struct test_group group;

	for (int c = 0; c < COLLECTIVE_COUNT; c++)
		end += sprintf(end, "%s%s=%s", c ? "," : "", names[c],
			       forced[c].name ? forced[c].name : "auto");
	group = open_cluster(RANK_COUNT, HOST_COUNT, setting);
	for (int c = 0; c < COLLECTIVE_COUNT; c++) {
		struct traffic actual, expected = forced[c].expected;

		if (!forced[c].name)
			continue;
		actual = measure_traffic(&group, c, 3);
		run_collective(&group, c, 6, 5000);
		if (forced[c].needs_hosts && is_link("shm"))
			continue;
		cr_expect(
			actual.message_count == expected.message_count &&
				actual.max_degree == expected.max_degree,
			"%s=%s: %lu messages with max_degree %lu, expected %lu with %lu",
			names[c], forced[c].name, actual.message_count,
			actual.max_degree, expected.message_count,
			expected.max_degree);
	}
	cr_assert_eq(sum_member_counter(&group, "failed_groups"), 0);
	close_members();
}

/* A tree has 7 edges. A collective without a root crosses each twice. */
#define TREE(name, degree, needs_hosts)                                        \
	[FI_BROADCAST] = {name, {7, degree}, needs_hosts},                     \
	[FI_REDUCE] = {name, {7, degree}, needs_hosts},                        \
	[FI_SCATTER] = {name, {7, degree}, needs_hosts},                       \
	[FI_GATHER] = {name, {7, degree}, needs_hosts},                        \
	[FI_BARRIER] = {name, {14, degree}, needs_hosts},                      \
	[FI_ALLREDUCE] = {name, {14, degree}, needs_hosts},                    \
	[FI_ALLGATHER] = {name, {14, degree}, needs_hosts},                    \
	[FI_REDUCE_SCATTER] = {name, {14, degree}, needs_hosts}

/* Each of the 8 ranks sends and receives one message in each step. */
#define STEPS(count) {8 * (count), count}

/*
 * Every collective appears with at least two different traffic patterns, so no
 * single choice of the cost model can satisfy the table.
 */
Test(algorithms, each_can_be_forced)
{
	static const struct forced_algorithm cases[][COLLECTIVE_COUNT] = {
		{
			TREE("linear", 7, false),
			[FI_ALLTOALL] = {"bruck-rotated:2", STEPS(3)},
		},
		{
			TREE("binomial", 3, false),
			[FI_ALLTOALL] = {"bruck-indexed:3", STEPS(2 + 2)},
		},
		{
			TREE("hosts:8", HOST_COUNT - 1 + 1, true),
			[FI_ALLTOALL] = {"bruck-runs:2", STEPS(3)},
		},
		{
			TREE("switches:8", 1 + 1 + 1, true),
			/* One step within a host, and two among the hosts. */
			[FI_ALLTOALL] = {"aggregated:2", STEPS(1 + 2), true},
		},
		{
			/* A linear scatter or gather, and 7 ring steps. */
			[FI_BROADCAST] = {"ring", {7 + 8 * 7, 7 + 7}},
			[FI_REDUCE] = {"ring", {7 + 8 * 7, 7 + 7}},
			[FI_ALLREDUCE] = {"ring", STEPS(2 * 7)},
			[FI_REDUCE_SCATTER] = {"ring", STEPS(7)},
			[FI_ALLGATHER] = {"ring", STEPS(7)},
			[FI_ALLTOALL] = {"pairwise", STEPS(7)},
		},
		{
			[FI_BARRIER] = {"doubling", STEPS(3)},
			[FI_ALLREDUCE] = {"doubling", STEPS(3)},
			[FI_ALLGATHER] = {"doubling", STEPS(3)},
			[FI_SCATTER] = {"knomial:3", {7, 2 + 2}},
			[FI_GATHER] = {"knomial:3", {7, 2 + 2}},
		},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		check_forced(cases[i]);
}

static void gather_in_place(const char *forced, size_t words)
{
	struct test_group group = open_cluster(RANK_COUNT, HOST_COUNT, forced);
	struct collective_call call = make_call(&group, FI_ALLGATHER, 0, words);

	call.in_place = true;
	call_post_all(&call);
	call_wait_all(&call);
	close_members();
}

Test(algorithms, an_allgather_may_be_in_place)
{
	gather_in_place("allgather=hosts", LARGE_WORD_COUNT);
	gather_in_place("allgather=ring", 5000);
	gather_in_place("allgather=doubling", 2);
}

static uint64_t count_root_sends(const char *forced)
{
	struct test_group group = open_cluster(RANK_COUNT, HOST_COUNT, forced);
	uint64_t count = read_counter(members[0].endpoint, "sent");

	run_collective(&group, FI_BROADCAST, 0, 1);
	count = read_counter(members[0].endpoint, "sent") - count;
	close_members();
	return count;
}

Test(algorithms, leaders_follow_the_topology_file)
{
	if (is_link("shm"))
		cr_skip_test("shm cannot connect several hosts");
	cr_expect_eq(count_root_sends("broadcast=linear"), RANK_COUNT - 1);
	cr_expect_eq(count_root_sends("broadcast=hosts:8"), HOST_COUNT - 1 + 1);
	cr_expect_eq(count_root_sends("broadcast=switches:8"), 1 + 1 + 1);
}

struct test_case {
	uint32_t ranks, hosts;
	const char *forced;
	enum fi_collective_op collective;
	size_t words;
	unsigned min_copy_ratio; /* of copied_bytes without SGE lists to with */
};

/* Leaves the members open. */
static struct test_group run_repeatedly(struct test_case test_case)
{
	struct test_group group = open_cluster(test_case.ranks, test_case.hosts,
					       test_case.forced);

	for (int i = 0; i < 3; i++)
		run_collective(&group, test_case.collective, 0,
			       test_case.words);
	return group;
}

/* RDMA begins only once the RC connections are set up. */
static void repeat_until_counted(const struct test_group *group,
				 struct test_case test_case,
				 const char *adapter_counter)
{
	REPEAT_UNTIL(sum_member_counter(group, adapter_counter) > 0,
		     run_collective(group, test_case.collective, 0,
				    test_case.words));
}

/* counter counts the messages with a list; adapter_counter may be NULL. */
static void expect_lists_to_save(struct test_case test_case,
				 const char *counter,
				 const char *adapter_counter)
{
	struct test_group group = run_repeatedly(test_case);
	uint64_t with_lists = sum_member_counter(&group, "copied_bytes");

	cr_expect_gt(sum_member_counter(&group, counter), 0);
	if (adapter_counter && is_link("verbs"))
		repeat_until_counted(&group, test_case, adapter_counter);
	close_members();

	setenv("FI_IBRES_COLLECTIVE_SGE", "0", 1);
	group = run_repeatedly(test_case);
	unsetenv("FI_IBRES_COLLECTIVE_SGE");
	cr_expect_eq(sum_member_counter(&group, "list_sends"), 0);
	cr_expect_eq(sum_member_counter(&group, "list_recvs"), 0);
	cr_expect_gt(sum_member_counter(&group, "copied_bytes"),
		     test_case.min_copy_ratio * with_lists);
	close_members();
}

static void expect_adapter_lists(struct test_case test_case,
				 const char *adapter_counter)
{
	struct test_group group = run_repeatedly(test_case);

	repeat_until_counted(&group, test_case, adapter_counter);
	close_members();
}

Test(algorithms, sge_lists_save_copies_in_bruck_alltoall)
{
	struct test_case test_case = {
		16,	     HOST_COUNT, "alltoall=bruck-indexed:2",
		FI_ALLTOALL, 2048,	 2};

	expect_lists_to_save(test_case, "list_sends", "gathers");
	test_case.ranks = RANK_COUNT;
	expect_lists_to_save(test_case, "list_recvs", NULL);
}

Test(algorithms, sge_lists_save_copies_by_default)
{
	struct test_case alltoall = {16, 16, "", FI_ALLTOALL, 2, 1};

	if (is_link("shm"))
		cr_skip_test("shm cannot connect several hosts");
	expect_lists_to_save(alltoall, "list_sends", NULL);
	expect_lists_to_save(alltoall, "list_recvs", NULL);
}

Test(algorithms, large_blocks_use_the_adapters_sge_lists_by_default)
{
	struct test_case scatter = {12, 12, "", FI_SCATTER, 16384, 0};
	struct test_case gather = {12, 12, "", FI_GATHER, 16384, 0};

	if (!is_link("verbs"))
		cr_skip_test("needs an adapter");
	expect_adapter_lists(scatter, "gathers");
	expect_adapter_lists(gather, "scatters");
	expect_lists_to_save(
		(struct test_case){8, 8, "", FI_ALLGATHER, 4096, 1},
		"list_sends", NULL);
}

Test(algorithms, an_invalid_topology_file_fails_the_join_with_its_line_number)
{
	struct test_group group = make_group(1);

	set_topology("SwitchName=a Nodes=n1\nName=b\n");
	open_members(1);
	capture_start();
	assert_returns(group_start_join(&group, 0), -FI_EINVAL);
	cr_assert(strstr(capture_stop(), ", line 2: "));
}

Test(algorithms, members_whose_settings_differ_fail_the_join)
{
	struct test_group group = make_group(3);

	for (uint32_t rank = 0; rank < 3; rank++) {
		setenv("FI_IBRES_COLLECTIVES", rank ? "" : "gather=linear", 1);
		open_member(rank, &(struct test_ep_attr){});
	}
	insert_member_names(3);
	capture_start();
	for (uint32_t rank = 0; rank < 3; rank++)
		MUST(group_start_join(&group, rank));
	for (uint32_t rank = 0; rank < 3; rank++)
		REQUIRE(group_wait_for_join(&group, rank));
	cr_assert(strstr(capture_stop(), "differ in FI_IBRES_COLLECTIVES"));
}
