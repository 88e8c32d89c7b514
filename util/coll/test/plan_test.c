#include "coll/algorithms.h"
#include "coll/tree.h"
#include "reference.h"
#include "simulator.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MAX_SMALL_COUNT 20
#define LARGE_COUNT 128
#else
#define MAX_SMALL_COUNT 70
#define LARGE_COUNT 1024
#endif

static bool has_expected_buffers(const struct simulator *simulator,
				 uint32_t rank)
{
	const struct ibres_operands *operands =
		&simulator->members[rank].operands;
	const uint32_t *input = operands->input, *output = operands->output;
	const struct ibres_call *call = simulator->call;
	struct reference reference = {call->collective, call->topology->count,
				      call->root, call->size / 4};

	for (size_t i = 0; i < ibres_output_size(call, rank) / 4; i++) {
		if (output[i] != reference_output(&reference, rank, i))
			return false;
	}
	for (size_t i = 0; i < ibres_input_size(call, rank) / 4; i++) {
		if (input[i] != reference_input(rank, i))
			return false;
	}
	return true;
}

/* Uses a random topology, root, radix and max_sge_count. */
static void check_algorithm(enum fi_collective_op collective,
			    uint32_t algorithm, uint32_t count, size_t words)
{
	struct ibres_model model = ibres_default_model;
	struct ibres_topology topology;
	struct ibres_call call = {
		&topology,
		&model,
		collective,
		ibres_has_root(collective) ? lrand48() % count : 0,
		collective == FI_BARRIER ? 0 : 4 * words,
		4,
		NULL};
	struct ibres_plan plan = {algorithm, lrand48() % 10, lrand48() % 5};
	struct simulator simulator;
	bool is_correct = true;

	model.limits.max_sge_count = 1 << lrand48() % 7;
	model.limits.has_segments = algorithm == IBRES_SHARED || lrand48() % 2;
	generate_topology(&topology, count,
			  algorithm == IBRES_SHARED && lrand48() % 2 ?
				  IBRES_LEVEL_HOST :
				  IBRES_LEVEL_TOP);
	if (algorithm == IBRES_SHARED && !ibres_can_share(&call))
		algorithm = IBRES_AUTO;
	plan = ibres_plan_choose(&call, plan);
	simulator_init(&simulator, &call, plan);
	if (collective == FI_BARRIER) {
		struct simulated_member *late =
			&simulator.members[lrand48() % count];

		late->is_running = false;
		is_correct = !simulator_run(&simulator);
		late->is_running = true;
	}
	is_correct &= simulator_run(&simulator) == count;
	for (uint32_t rank = 0; rank < count; rank++)
		is_correct &= has_expected_buffers(&simulator, rank);
	if (!is_correct || (algorithm && plan.algorithm != algorithm))
		cr_assert_fail("%s by %s:%u, %u members, %zu words, root %u",
			       ibres_collective_name(collective),
			       ibres_algorithm_name(plan.algorithm), plan.radix,
			       count, words, call.root);
	simulator_cleanup(&simulator);
	ibres_topology_cleanup(&topology);
}

static void check_all_algorithms(uint32_t count, size_t min_words,
				 size_t max_words)
{
	for (int collective = 0; collective < IBRES_COLLECTIVES; collective++) {
		for (enum ibres_algorithm i = 0; i < IBRES_ALGORITHMS; i++) {
			if (ibres_algorithm_supports(i, collective))
				check_algorithm(collective, i, count,
						min_words +
							lrand48() % (max_words -
								     min_words +
								     1));
		}
	}
}

Test(plan, every_algorithm_equals_the_reference_for_few_members)
{
	srand48(1);
	for (uint32_t count = 1; count <= MAX_SMALL_COUNT; count++) {
		check_all_algorithms(count, 1, 4);
		check_all_algorithms(count, 0, 90);
	}
}

Test(plan, every_algorithm_equals_the_reference_for_many_members)
{
	srand48(2);
	check_all_algorithms(LARGE_COUNT, 2, 2);
}

Test(plan, every_algorithm_equals_the_reference_in_chunks)
{
	srand48(3);
	check_all_algorithms(7, IBRES_CHUNK_SIZE / 12, IBRES_CHUNK_SIZE / 8);
	check_all_algorithms(4, IBRES_CHUNK_SIZE / 2, IBRES_CHUNK_SIZE * 3 / 5);
}

/* The lengths exceed a member's ring, and give a host several leaders. */
Test(plan, shared_segments_are_reused_within_a_collective)
{
	srand48(5);
	for (uint32_t count = 2; count < 20; count += 1 + count / 3) {
		for (int i = 0; i < 2 * IBRES_COLLECTIVES; i++)
			check_algorithm(i / 2, IBRES_SHARED, count,
					150000 / count + lrand48() % 1000);
	}
}

#define MEMBER_COUNT 23

/* Returns the bits that every member got. */
static uint32_t allreduce_floats(const struct ibres_call *call,
				 uint32_t algorithm, enum fi_op op)
{
	struct simulator simulator;
	uint32_t bits;

	simulator_init(
		&simulator, call,
		ibres_plan_choose(call, (struct ibres_plan){algorithm, 0, 0}));
	for (uint32_t rank = 0; rank < MEMBER_COUNT; rank++) {
		struct ibres_operands *operands =
			&simulator.members[rank].operands;
		float sign = rank % 2 ? -1 : 1;

		*(float *) operands->input =
			sign * (op == FI_SUM ? 1e7F / (1 + rank * rank) : 0);
		operands->op = op;
		operands->datatype = FI_FLOAT;
	}
	cr_assert_eq(simulator_run(&simulator), MEMBER_COUNT);
	memcpy(&bits, simulator.members[0].operands.output, sizeof(bits));
	for (uint32_t rank = 1; rank < MEMBER_COUNT; rank++)
		cr_assert_arr_eq(simulator.members[rank].operands.output, &bits,
				 4);
	simulator_cleanup(&simulator);
	return bits;
}

Test(plan, reductions_give_the_same_bits_everywhere_and_every_time)
{
	struct ibres_topology topology;
	struct ibres_model model = ibres_default_model;
	struct ibres_call call = {&topology, &model, FI_ALLREDUCE, 0,
				  4,	     4,	     NULL};

	model.limits.has_segments = true;
	srand48(4);
	generate_topology(&topology, MEMBER_COUNT, IBRES_LEVEL_TOP);
	for (enum ibres_algorithm i = 0; i < IBRES_ALGORITHMS; i++) {
		if (!ibres_algorithm_supports(i, FI_ALLREDUCE))
			continue;
		uint32_t first = allreduce_floats(&call, i, FI_SUM);

		cr_assert_eq(allreduce_floats(&call, i, FI_SUM), first);
		allreduce_floats(&call, i, FI_MIN);
	}
	ibres_topology_cleanup(&topology);
}

/* 64 hosts of 16 ranks under 4 switches, with cyclic rank placement. */
static void init_cyclic_cluster(struct ibres_topology *topology)
{
	static struct ibres_locality localities[1024];

	for (uint32_t rank = 0; rank < 1024; rank++) {
		localities[rank].node[IBRES_LEVEL_HOST] = rank % 64;
		localities[rank].node[IBRES_LEVEL_SWITCH] = rank % 4;
	}
	cr_assert_eq(ibres_topology_init(topology, localities, 1024), 0);
}

Test(plan, leaders_cross_each_level_once_for_each_node)
{
	struct ibres_topology topology;
	struct ibres_call call = {
		&topology, &ibres_default_model, FI_SCATTER, 77, 8, 4, NULL};
	uint32_t messages[IBRES_LEVELS] = {};
	struct simulator simulator;

	init_cyclic_cluster(&topology);
	simulator_init(&simulator, &call,
		       (struct ibres_plan){IBRES_SWITCHES, 4, 4});
	for (uint32_t rank = 0; rank < topology.count; rank++) {
		const struct ibres_schedule *schedule =
			&simulator.members[rank].schedule;

		for (uint32_t i = 0; i < schedule->step_count; i++) {
			if (schedule->steps[i].kind == IBRES_STEP_SEND)
				messages[ibres_topology_distance(
					&topology, rank,
					schedule->steps[i].peer)]++;
		}
	}
	cr_assert_eq(messages[IBRES_LEVEL_SWITCH + 1], 3);
	cr_assert_eq(messages[IBRES_LEVEL_SWITCH], 60);
	simulator_cleanup(&simulator);
	ibres_topology_cleanup(&topology);
}

/* The cache lines that a member reads from others, by the writer's distance. */
static void count_fetched_lines(const struct ibres_call *call, uint32_t rank,
				size_t line_counts[IBRES_LEVELS])
{
	struct ibres_schedule schedule;

	cr_assert(!ibres_plan_build(call,
				    (struct ibres_plan){IBRES_SHARED, 0, 0},
				    rank, &schedule));
	for (uint32_t i = 0; i < schedule.step_count; i++) {
		const struct ibres_step *step = &schedule.steps[i];
		struct ibres_extent extent;

		if (step->kind < IBRES_STEP_FETCH)
			continue;
		extent = schedule.extents[step->first_extent];
		for (uint32_t j = 0; j < extent.segment_count; j++)
			line_counts[ibres_topology_distance(
				call->topology, rank,
				step->shared.member + j)] +=
				1 + extent.length / IBRES_CACHE_LINE;
	}
	ibres_schedule_cleanup(&schedule);
}

/* Two packages of four NUMA nodes. */
Test(plan, a_short_allreduce_of_128_members_crosses_packages_twice)
{
	static struct ibres_locality localities[128];
	struct ibres_topology topology;
	struct ibres_call call = {
		&topology, &ibres_default_model, FI_ALLREDUCE, 0, 8, 8, NULL};
	size_t line_counts[IBRES_LEVELS] = {};

	for (uint32_t rank = 0; rank < 128; rank++) {
		localities[rank].node[IBRES_LEVEL_NUMA] = rank / 16;
		localities[rank].node[IBRES_LEVEL_PACKAGE] = rank / 64;
	}
	cr_assert_eq(ibres_topology_init(&topology, localities, 128), 0);
	for (uint32_t rank = 0; rank < 128; rank++)
		count_fetched_lines(&call, rank, line_counts);
	cr_expect_eq(line_counts[IBRES_LEVEL_HOST], 2);
	cr_expect_eq(line_counts[IBRES_LEVEL_NUMA] +
			     line_counts[IBRES_LEVEL_PACKAGE],
		     2 * 126);
	ibres_topology_cleanup(&topology);
}

static uint32_t choose_algorithm(enum fi_collective_op collective, size_t size)
{
	struct ibres_topology topology;
	struct ibres_call call = {
		&topology, &ibres_default_model, collective, 0, size, 4, NULL};
	struct ibres_plan plan;

	init_cyclic_cluster(&topology);
	plan = ibres_plan_choose(&call, (struct ibres_plan){});
	ibres_topology_cleanup(&topology);
	return plan.algorithm;
}

Test(plan, the_choice_follows_the_size)
{
	cr_expect_geq(choose_algorithm(FI_SCATTER, 8), IBRES_HOSTS);
	cr_expect_eq(choose_algorithm(FI_SCATTER, 1 << 20), IBRES_LINEAR);
	cr_expect_eq(choose_algorithm(FI_ALLTOALL, 8), IBRES_AGGREGATED);
	cr_expect_eq(choose_algorithm(FI_ALLTOALL, 1 << 16), IBRES_PAIRWISE);
	cr_expect_neq(choose_algorithm(FI_ALLREDUCE, 8), IBRES_RING);
	cr_expect_eq(choose_algorithm(FI_ALLREDUCE, 1 << 28), IBRES_RING);
}

Test(plan, each_eager_limit_applies_to_its_own_levels)
{
	struct ibres_model model = ibres_default_model;

	model.limits = (struct ibres_model_limits){100, 200, 8, false};
	cr_expect(ibres_is_eager(&model, IBRES_LEVEL_HOST, 100));
	cr_expect_not(ibres_is_eager(&model, IBRES_LEVEL_HOST, 101));
	cr_expect(ibres_is_eager(&model, IBRES_LEVEL_SWITCH, 200));
	cr_expect_not(ibres_is_eager(&model, IBRES_LEVEL_SWITCH, 201));
	/* A short eager message is gathered; a rendezvous packs it. */
	cr_expect(ibres_should_use_sge(&model, IBRES_LEVEL_SWITCH, 150, 4));
	cr_expect_not(ibres_should_use_sge(&model, IBRES_LEVEL_HOST, 150, 4));
}

static bool parse_plans(const char *text, struct ibres_plan *plans)
{
	char *copy = strdup(text);
	bool valid = ibres_plans_parse(copy, plans);

	free(copy);
	return valid;
}

Test(plan, settings_must_name_a_supported_algorithm)
{
	static const char *const invalid_settings[] = {"ring",
						       "scatter=ring",
						       "scatter=",
						       "scatter=hosts:1",
						       "scatter=hosts:4x",
						       "scatter=linear:4",
						       "scan=linear",
						       "=",
						       "gather=hosts:"};
	struct ibres_plan plans[IBRES_COLLECTIVES] = {};

	cr_assert(parse_plans("AllToAll=Bruck-Runs:04, scatter=hosts,", plans));
	cr_assert_eq(plans[FI_ALLTOALL].algorithm, IBRES_BRUCK_RUNS);
	cr_assert_eq(plans[FI_ALLTOALL].radix, 4);
	cr_assert_eq(plans[FI_SCATTER].algorithm, IBRES_HOSTS);
	cr_assert_eq(plans[FI_GATHER].algorithm, IBRES_AUTO);
	for (size_t i = 0;
	     i < sizeof(invalid_settings) / sizeof(*invalid_settings); i++)
		cr_expect_not(parse_plans(invalid_settings[i], plans), "%s",
			      invalid_settings[i]);
}
