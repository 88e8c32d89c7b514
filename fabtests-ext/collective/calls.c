/* The results and the argument checks of the nine collectives. */
#include "fi_ext_ibres.h"
#include "test_group.h"

GROUP_SUITE(calls);

Test(calls, all_nine_are_correct_at_any_size)
{
	static const size_t sizes[] = {0, 1, 1500, LARGE_WORD_COUNT, 1};
	static const uint32_t groups[] = {1, 2, 5};

	open_members(5);
	for (size_t t = 0; t < ARRAY_SIZE(groups); t++) {
		struct test_group group = make_group(groups[t]);

		group_join(&group);
		for (size_t s = 0; s < ARRAY_SIZE(sizes); s++) {
			for (int c = 0; c < COLLECTIVE_COUNT; c++)
				run_collective(&group, c, (s + c) % group.size,
					       sizes[s]);
		}
	}
}

Test(calls, many_are_in_flight_in_overlapping_groups)
{
	struct test_group groups[] = {
		make_group(4), make_group(4), {.size = 3, .member = {4, 1, 3}}};
	struct collective_call calls[60];

	open_members(5);
	for (size_t t = 0; t < ARRAY_SIZE(groups); t++)
		group_join(&groups[t]);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		calls[i] = make_call(&groups[i / 20], i % COLLECTIVE_COUNT,
				     i % 3, i % 4 ? i : 6000);
	/* Odd ranks take the groups in the opposite order. */
	for (uint32_t rank = 0; rank < 4; rank++) {
		for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
			size_t t = rank % 2 ? 2 - i / 20 : i / 20;

			if (rank < groups[t].size)
				call_post(&calls[t * 20 + i % 20], rank);
		}
		poll_endpoints();
	}
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		call_wait_all(&calls[i]);
}

Test(calls, application_receives_match_no_collective_message)
{
	struct test_group group = make_group(2);
	struct op *any;

	open_members(2);
	any = post_recv(members[1].endpoint, make_op(SMALL), ANY_SOURCE, 0,
			ANY_TAG, 0);
	group_join(&group);
	run_collective(&group, FI_ALLTOALL, 0, 2);
	cr_assert_not(any->done);
	post_send((struct route){members[0].endpoint, members[1].endpoint, 1},
		  make_pattern_op(SMALL, 1), 7, 0);
	WAIT_UNTIL(any->done);
	cr_assert_eq(any->result.tag, 7);
}

Test(calls, a_barrier_waits_for_the_last_member)
{
	struct test_group group = make_group(4), others = make_group(3);
	struct collective_call barrier = make_call(&group, FI_BARRIER, 0, 0);

	open_members(4);
	group_join(&group);
	group_join(&others);
	for (uint32_t rank = 0; rank < 3; rank++)
		call_post(&barrier, rank);
	for (int i = 0; i < 5; i++)
		run_collective(&others, FI_BARRIER, 0, 0);
	for (uint32_t rank = 0; rank < 3; rank++)
		cr_assert_not(barrier.output[rank]->done);
	call_post(&barrier, 3);
	call_wait_all(&barrier);
}

Test(calls, members_progress_without_polling)
{
	struct test_group group = make_group(5);
	struct collective_call call =
		make_call(&group, FI_ALLREDUCE, 0, LARGE_WORD_COUNT);

	open_members(5);
	for (uint32_t rank = 1; rank < 5; rank++)
		members[rank].endpoint->skip_polling = true;
	group_join(&group);
	call_post_all(&call);
	cr_assert_eq(call_wait(&call, 0), 0);
}

Test(calls, input_and_result_may_be_one_buffer)
{
	struct test_group group = make_group(3);
	double values[3][3];
	struct op *ops[3];

	open_members(3);
	group_join(&group);
	for (int rank = 0; rank < 3; rank++) {
		for (int i = 0; i < 3; i++)
			values[rank][i] = 10 * rank + i;
		ops[rank] = make_op(0);
		MUST(fi_alltoall(members[rank].endpoint->ep, values[rank], 1,
				 NULL, values[rank], NULL,
				 fi_mc_addr(group.mc[rank]), FI_DOUBLE, 0,
				 ops[rank]));
	}
	for (int rank = 0; rank < 3; rank++) {
		WAIT_UNTIL(ops[rank]->done);
		for (int i = 0; i < 3; i++)
			cr_assert_eq(values[rank][i], 10 * i + rank);
	}
}

Test(calls, selective_completions_still_count)
{
	struct test_group group = make_group(1);
	struct op *unreported = make_op(0), *reported = make_op(0);
	struct fid_cntr *counter;
	struct test_ep *endpoint;

	open_member(0, &(struct test_ep_attr){.cq_bind_flags =
						      FI_SELECTIVE_COMPLETION});
	insert_member_names(1);
	endpoint = members[0].endpoint;
	MUST(fi_cntr_open(endpoint->domain, &(struct fi_cntr_attr){}, &counter,
			  NULL));
	MUST(fi_ep_bind(endpoint->ep, &counter->fid, FI_SEND));
	group_join(&group);
	MUST(fi_barrier(endpoint->ep, fi_mc_addr(group.mc[0]), unreported));
	MUST(fi_barrier2(endpoint->ep, fi_mc_addr(group.mc[0]), FI_COMPLETION,
			 reported));
	WAIT_UNTIL(reported->done);
	cr_assert_not(unreported->done);
	cr_assert_eq(fi_cntr_read(counter), 2);
	group_leave(&group, 0);
	test_ep_close_fid(endpoint);
	MUST(fi_close(&counter->fid));
}

Test(calls, invalid_arguments_leave_the_group_usable)
{
	struct test_group group = make_group(2);
	struct fid_ep *ep;
	fi_addr_t group_addr;
	double x[2];

	open_members(3);
	ep = members[0].endpoint->ep;
	MUST(group_start_join(&group, 0));
	group_addr = fi_mc_addr(group.mc[0]);
	assert_returns(fi_barrier(ep, group_addr, NULL), -FI_EOPBADSTATE);
	MUST(group_start_join(&group, 1));
	cr_assert(!group_wait_for_join(&group, 0) &&
		  !group_wait_for_join(&group, 1));

#define REDUCE(in, count, root, datatype, op, flags)                           \
	fi_reduce(ep, in, count, NULL, x, NULL, group_addr, root, datatype,    \
		  op, flags, NULL)
	assert_returns(fi_barrier(ep, group_addr + 1, NULL), -FI_EINVAL);
	assert_returns(REDUCE(x, 1, 2, FI_DOUBLE, FI_SUM, 0), -FI_EINVAL);
	assert_returns(REDUCE(NULL, 1, 0, FI_DOUBLE, FI_SUM, 0), -FI_EINVAL);
	assert_returns(REDUCE(x, SIZE_MAX / 8 + 2, 0, FI_DOUBLE, FI_SUM, 0),
		       -FI_EMSGSIZE);
	assert_returns(REDUCE(x, 1, 0, FI_DOUBLE, FI_BOR, 0), -FI_EOPNOTSUPP);
	assert_returns(REDUCE(x, 1, 0, FI_INT8, FI_CSWAP, 0), -FI_EOPNOTSUPP);
	assert_returns(REDUCE(x, 1, 0, FI_VOID, FI_SUM, 0), -FI_EOPNOTSUPP);
	assert_returns(REDUCE(x, 1, 0, FI_DOUBLE, FI_SUM, FI_INJECT),
		       -FI_EBADFLAGS);
	assert_returns(fi_close(&ep->fid), -FI_EBUSY);
	run_collective(&group, FI_REDUCE, 0, 1);
}

Test(calls, irregular_blocks_are_validated)
{
	struct test_group group = make_group(2);
	struct fi_ibres_block blocks[] = {{0, 4}, {8, 4}};
	struct fi_ibres_ops_collective *ops;
	uint32_t words[4] = {};
	struct fi_ibres_collective call = {.collective = FI_REDUCE_SCATTER,
					   .buf = words,
					   .result = words + 3,
					   .count = 1,
					   .datatype = FI_UINT32,
					   .op = FI_SUM};
	struct fid_ep *ep;

	open_members(2);
	group_join(&group);
	ep = members[0].endpoint->ep;
	call.coll_addr = fi_mc_addr(group.mc[0]);
	MUST(fi_open_ops(&ep->fid, FI_IBRES_OPS_COLLECTIVE, 0, (void **) &ops,
			 NULL));
	/* No blocks, then a gap between the blocks of a reduction. */
	assert_returns(ops->post(ep, &call, FI_IBRES_IRREGULAR), -FI_EINVAL);
	call.buf_blocks = call.result_blocks = blocks;
	assert_returns(ops->post(ep, &call, FI_IBRES_IRREGULAR), -FI_EINVAL);
	call.collective = FI_ALLREDUCE;
	assert_returns(ops->post(ep, &call, FI_IBRES_IRREGULAR), -FI_EINVAL);
	call.collective = FI_ALLTOALL;
	blocks[1].length = SIZE_MAX;
	assert_returns(ops->post(ep, &call, FI_IBRES_IRREGULAR), -FI_EINVAL);
	assert_returns(
		ops->post(ep, &call, FI_IBRES_IMMEDIATE | FI_IBRES_BACKGROUND),
		-FI_EBADFLAGS);
	run_collective(&group, FI_ALLREDUCE, 0, 1);
}

Test(calls, query_reports_the_supported_operations)
{
	struct fi_collective_attr attr = {.op = FI_MAX, .datatype = FI_INT16};
	struct fid_domain *domain;

	open_members(1);
	domain = members[0].endpoint->domain;
	for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
		MUST(fi_query_collective(domain, collective, &attr, 0));
	cr_assert_eq(attr.datatype_attr.size, 2);
	cr_assert(attr.datatype_attr.count > INT32_MAX &&
		  attr.max_members >= 1 << 20);
	assert_returns(fi_query_collective(domain, COLLECTIVE_COUNT, &attr, 0),
		       -FI_EOPNOTSUPP);
	attr.datatype = FI_FLOAT_COMPLEX;
	assert_returns(fi_query_collective(domain, FI_REDUCE, &attr, 0),
		       -FI_EOPNOTSUPP);
}
