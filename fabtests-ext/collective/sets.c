/* Address vector sets, and joining them. */
#include "test_group.h"

#define ENDPOINTS 5

#define LIST(...)                                                              \
	(fi_addr_t[]){__VA_ARGS__},                                            \
		sizeof((fi_addr_t[]){__VA_ARGS__}) / sizeof(fi_addr_t)

GROUP_SUITE(sets);

/* A join completes only if all members pass the same list. */
static void expect_list(struct fid_av_set *set, const fi_addr_t *list,
			size_t count)
{
	struct test_group group = {.size = count};
	uint32_t own = 0;

	memcpy(group.member, list, count * sizeof(*list));
	for (uint32_t rank = 0; rank < count; rank++) {
		if (list[rank])
			MUST(group_start_join(&group, rank));
		else
			own = rank;
	}
	MUST(fi_join_collective(members[0].endpoint->ep, FI_ADDR_NOTAVAIL, set,
				0, &group.mc[own], &group.mc[own]));
	for (uint32_t rank = 0; rank < count; rank++)
		cr_assert_eq(group_wait_for_join(&group, rank), 0);
	run_collective(&group, FI_GATHER, count - 1, 1);
	MUST(fi_close(&group.mc[own]->fid));
}

static int open_range(struct fid_av_set **set, struct fi_av_set_attr attr)
{
	return fi_av_set(members[0].endpoint->av, &attr, set, NULL);
}

#define RANGE(set, ...) open_range(set, (struct fi_av_set_attr){__VA_ARGS__})

Test(sets, operations_keep_the_order)
{
	struct fid_av_set *set, *other, *all;

	open_members(ENDPOINTS);
	MUST(RANGE(&all, .flags = FI_UNIVERSE));
	expect_list(all, LIST(0, 1, 2, 3, 4));
	MUST(RANGE(&set, .end_addr = 5, .stride = 2));
	expect_list(set, LIST(0, 2, 4));
	other = open_av_set(&members[0], LIST(3, 2, 1));
	MUST(fi_av_set_union(set, other));
	expect_list(set, LIST(0, 2, 4, 3, 1));
	MUST(fi_av_set_diff(all, other));
	expect_list(all, LIST(0, 4));
	MUST(fi_av_set_remove(other, 2));
	MUST(fi_av_set_insert(other, 0));
	expect_list(other, LIST(3, 1, 0));
	MUST(fi_av_set_intersect(set, other));
	MUST(fi_av_set_union(set, set));
	expect_list(set, LIST(0, 3, 1));
	MUST(fi_close(&set->fid));
	MUST(fi_close(&other->fid));
	MUST(fi_close(&all->fid));
}

Test(sets, invalid_sets_are_rejected)
{
	struct fid_av_set *set, *other_av_set;
	struct fid_mc *mc;

	open_members(2);
	assert_returns(RANGE(&set, .end_addr = 1), -FI_EINVAL);
	assert_returns(RANGE(&set, .end_addr = -2, .stride = 1), -FI_EINVAL);
	assert_returns(RANGE(&set, .start_addr = 1, .stride = 1), -FI_EINVAL);
	assert_returns(RANGE(&set, .count = 1, .end_addr = 1, .stride = 1),
		       -FI_EINVAL);
	set = open_av_set(&members[0], LIST(1));
	other_av_set = open_av_set(&members[1], LIST(0, 1));
	assert_returns(fi_av_set_insert(set, 1), -FI_EINVAL);
	assert_returns(fi_av_set_insert(set, 2), -FI_EINVAL);
	assert_returns(fi_av_set_remove(set, 0), -FI_EINVAL);
	assert_returns(fi_av_set_union(set, other_av_set), -FI_EINVAL);
	assert_returns(fi_join_collective(members[0].endpoint->ep, 0,
					  other_av_set, 0, &mc, NULL),
		       -FI_EINVAL);
	MUST(fi_av_set_diff(set, set));
	assert_returns(fi_join_collective(members[0].endpoint->ep, 0, set, 0,
					  &mc, NULL),
		       -FI_EINVAL);
	test_ep_close_fid(members[0].endpoint);
	assert_returns(fi_close(&members[0].endpoint->av->fid), -FI_EBUSY);
	MUST(fi_close(&set->fid));
	MUST(fi_close(&other_av_set->fid));
}

Test(sets, non_members_may_call_the_join_of_a_subgroup)
{
	struct test_group parent = make_group(3), non_member = make_group(1);
	struct test_group child = {.size = 2, .member = {2, 1}};
	struct fid_av_set *set;

	open_members(3);
	group_join(&parent);
	set = open_av_set(&members[0], child.member, child.size);
	MUST(fi_join_collective(members[0].endpoint->ep,
				fi_mc_addr(parent.mc[0]), set, 0,
				&non_member.mc[0], &non_member.mc[0]));
	group_join(&child);
	cr_assert_eq(group_wait_for_join(&non_member, 0), 0);
	assert_returns(fi_barrier(members[0].endpoint->ep,
				  fi_mc_addr(non_member.mc[0]), NULL),
		       -FI_EINVAL);
	run_collective(&child, FI_SCATTER, 0, 3);
	run_collective(&parent, FI_SCATTER, 0, 3);
	MUST(fi_close(&non_member.mc[0]->fid));
	MUST(fi_close(&set->fid));
}
