/* What the members of a group agree on when they join. */
#include "coll/group.h"
#include "sim/node.h"

#define MEMBER_COUNT 3

SIM_SUITE(join);

static void count_join(void *join_count, int error)
{
	cr_assert_eq(error, 0);
	++*(int *) join_count;
}

/* Joins the nodes, and checks the limits of each member's cost model. */
static void expect_eager_limits(struct sim_node **nodes, size_t intra_host,
				size_t inter_host)
{
	struct ibres_group *groups[MEMBER_COUNT];
	int join_count = 0;

	for (uint32_t rank = 0; rank < MEMBER_COUNT; rank++) {
		struct ibres_peer *peers[MEMBER_COUNT];
		struct ibres_join join = {.peers = peers,
					  .count = MEMBER_COUNT,
					  .rank = rank,
					  .joined = count_join,
					  .owner = &join_count};

		for (uint32_t i = 0; i < MEMBER_COUNT; i++)
			peers[i] = sim_peer(nodes[rank], nodes[i]);
		cr_assert_geq(ibres_group_join(&nodes[rank]->worker, &join,
					       &groups[rank]),
			      0);
		sim_wake(nodes[rank]);
	}
	sim_run_for(IBRES_S);
	cr_assert_eq(join_count, MEMBER_COUNT);
	for (uint32_t rank = 0; rank < MEMBER_COUNT; rank++) {
		cr_expect_eq(groups[rank]->model.limits.intra_host_eager_limit,
			     intra_host);
		cr_expect_eq(groups[rank]->model.limits.inter_host_eager_limit,
			     inter_host);
		ibres_group_leave(groups[rank]);
	}
}

Test(join, the_model_uses_the_eager_limit_of_the_link_in_use)
{
	size_t copy_limit = ibres_default_tuning.protocol.copy.eager_limit;
	size_t verbs_limit = ibres_default_tuning.protocol.verbs.eager_limit;
	struct sim_node *without_rc[MEMBER_COUNT], *with_rc[MEMBER_COUNT];

	for (int i = 0; i < MEMBER_COUNT; i++) {
		without_rc[i] = sim_open(.config.max_rc = 0);
		with_rc[i] = sim_open(.config.max_rc = 4);
	}
	expect_eager_limits(without_rc, copy_limit, copy_limit);
	expect_eager_limits(with_rc, verbs_limit, verbs_limit);
}

Test(join, members_with_different_eager_limits_use_the_lowest)
{
	struct sim_node *nodes[MEMBER_COUNT];

	for (int i = 0; i < MEMBER_COUNT; i++)
		nodes[i] = sim_open(.links = i ? IBRES_VERBS :
						 IBRES_VERBS | IBRES_SHM);
	nodes[0]->worker.tuning.protocol.shm.eager_limit = 2 << 10;
	nodes[1]->worker.tuning.protocol.copy.eager_limit = (5 << 10) + 1;
	nodes[2]->worker.tuning.protocol.copy.eager_limit = (size_t) 1 << 30;
	expect_eager_limits(nodes, 2 << 10, 5 << 10);
}
