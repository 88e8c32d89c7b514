/* When a member fails, each survivor gets a correct result or an error. */
#include "support/process.h"
#include "test_group.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define RANK_COUNT 6
#define VICTIM (RANK_COUNT - 1)

GROUP_SUITE(failures);

typedef char name[FI_NAME_MAX];

[[noreturn]] static void run_victim(int socket_fd, struct test_group *group,
				    bool joins)
{
	struct collective_call call = make_call(group, FI_ALLTOALL, 0, 1);
	name names[RANK_COUNT];

	open_member(VICTIM, &(struct test_ep_attr){});
	REQUIRE(write(socket_fd, members[VICTIM].endpoint->name, sizeof(name)) >
		0);
	REQUIRE(read(socket_fd, names, sizeof(names)) == sizeof(names));
	for (int i = 0; i < RANK_COUNT; i++)
		test_ep_insert_name(members[VICTIM].endpoint, names[i]);
	if (joins) {
		MUST(group_start_join(group, VICTIM));
		REQUIRE(!group_wait_for_join(group, VICTIM));
		call_post(&call, VICTIM);
	}
	for (;;)
		pause();
}

/* The last member is another process. */
static pid_t open_with_victim(struct test_group *group, bool joins)
{
	name names[RANK_COUNT];
	int sockets[2];
	pid_t pid;

	REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	pid = fork_child();
	if (!pid)
		run_victim(sockets[1], group, joins);
	for (int i = 0; i < VICTIM; i++) {
		open_member(i, &(struct test_ep_attr){});
		memcpy(names[i], members[i].endpoint->name, sizeof(name));
	}
	REQUIRE(read(sockets[0], names[VICTIM], sizeof(name)) == sizeof(name));
	REQUIRE(write(sockets[0], names, sizeof(names)) > 0);
	for (int i = 0; i < VICTIM * RANK_COUNT; i++)
		test_ep_insert_name(members[i / RANK_COUNT].endpoint,
				    names[i % RANK_COUNT]);
	for (int i = 0; i < VICTIM; i++)
		MUST(group_start_join(group, i));
	return pid;
}

/* Returns how many survivors got an error. */
static int run_without_victim(const struct test_group *group,
			      enum fi_collective_op collective, size_t words)
{
	struct collective_call call = make_call(group, collective, 0, words);
	int errors = 0;

	for (int rank = 0; rank < VICTIM; rank++)
		call_post(&call, rank);
	for (int rank = 0; rank < VICTIM; rank++)
		errors += !!call_wait(&call, rank);
	return errors;
}

static void check_member_failure(int signal, enum fi_collective_op collective,
				 size_t words)
{
	struct test_group group = make_group(RANK_COUNT),
			  survivors = make_group(VICTIM);
	pid_t pid;

	setenv("FI_IBRES_PEER_TIMEOUT", "4", 1);
	pid = open_with_victim(&group, true);
	for (int rank = 0; rank < VICTIM; rank++)
		cr_assert_eq(group_wait_for_join(&group, rank), 0);
	cr_assert_eq(run_without_victim(&group, FI_ALLTOALL, 1), 0);
	kill(pid, signal);
	cr_assert_geq(run_without_victim(&group, collective, words), 1);
	cr_assert_eq(run_without_victim(&group, FI_BARRIER, 0), VICTIM);
	group_join(&survivors);
	run_collective(&survivors, collective, 0, words);
	kill_child(pid);
}

Test(failures, a_member_is_killed_before_a_large_allreduce)
{
	check_member_failure(SIGKILL, FI_ALLREDUCE, LARGE_WORD_COUNT);
}

Test(failures, a_member_is_killed_before_a_large_gather)
{
	check_member_failure(SIGKILL, FI_GATHER, LARGE_WORD_COUNT);
}

Test(failures, a_member_stops_responding)
{
	check_member_failure(SIGSTOP, FI_REDUCE, 1);
}

Test(failures, a_member_dies_instead_of_joining)
{
	struct test_group group = make_group(RANK_COUNT);

	setenv("FI_IBRES_PEER_TIMEOUT", "4", 1);
	kill_child(open_with_victim(&group, false));
	for (int rank = 0; rank < VICTIM; rank++)
		cr_assert_neq(group_wait_for_join(&group, rank), 0);
}

Test(failures, a_member_has_closed_its_endpoint)
{
	struct test_group group = make_group(RANK_COUNT);

	open_members(RANK_COUNT);
	group_join(&group);
	run_collective(&group, FI_ALLTOALL, 0, 1);
	group_leave(&group, VICTIM);
	test_ep_close_fid(members[VICTIM].endpoint);
	cr_assert_eq(run_without_victim(&group, FI_ALLREDUCE, 1), VICTIM);
}

/* Large sends to members that have left or never posted must complete. */
Test(failures, closing_a_group_cancels_collectives_in_flight)
{
	struct test_group group = make_group(4);
	struct collective_call call =
		make_call(&group, FI_ALLTOALL, 0, LARGE_WORD_COUNT);

	open_members(4);
	group_join(&group);
	group_leave(&group, 3);
	call_post(&call, 0);
	call_post(&call, 1);
	group_leave(&group, 0);
	cr_assert_eq(call_wait(&call, 0), FI_ECANCELED);
	cr_assert_eq(call_wait(&call, 1), FI_ECONNABORTED);
	call_post(&call, 2);
	cr_assert_eq(call_wait(&call, 2), FI_ECONNABORTED);
}

/* A member's failure notification must bypass its full transmit queue. */
Test(failures, a_failure_notification_bypasses_a_full_queue)
{
	struct test_group group = make_group(2);
	struct collective_call call = make_call(&group, FI_BARRIER, 0, 0);
	struct route route = {.dest = 1};
	struct op *fence = make_pattern_op(SMALL, 0);

	setenv("FI_IBRES_COLLECTIVES", "barrier=doubling", 1);
	open_members(2);
	group_join(&group);
	route.sender = members[0].endpoint;
	send_tagged(route, LARGE, 1);
	post_send(route, fence, 2, FI_FENCE);
	while (fi_tinject(route.sender->ep, fence->buf, SMALL, route.dest, 2) !=
	       -FI_EAGAIN)
		;
	call_post(&call, 1);
	call_post(&call, 0);
	group_leave(&group, 0);
	cr_assert_eq(call_wait(&call, 1), FI_ECONNABORTED);
	expect_success(recv_tagged(members[1].endpoint, LARGE, 1));
}

Test(failures, unequal_counts_are_an_error)
{
	struct test_group group = make_group(2);
	struct collective_call smaller = make_call(&group, FI_BROADCAST, 0, 1);
	struct collective_call larger = make_call(&group, FI_BROADCAST, 0, 2);

	open_members(2);
	group_join(&group);
	call_post(&smaller, 0);
	call_post(&larger, 1);
	cr_assert_eq(call_wait(&larger, 1), FI_ETRUNC);
}
