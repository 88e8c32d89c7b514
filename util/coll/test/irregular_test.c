/* Collectives whose blocks differ in length, under every algorithm. */
#include "reference.h"
#include "simulator.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define MAX_MEMBERS 24

/* Indexed by source and destination, or by rank and then by the other rank. */
struct trial {
	struct ibres_call call;
	size_t lengths[MAX_MEMBERS][MAX_MEMBERS];
	struct ibres_block inputs[MAX_MEMBERS][MAX_MEMBERS];
	struct ibres_block outputs[MAX_MEMBERS][MAX_MEMBERS];
	struct ibres_layout layouts[MAX_MEMBERS];
};

static void generate_lengths(struct trial *trial, uint32_t count,
			     long max_words)
{
	for (uint32_t from = 0; from < count; from++) {
		for (uint32_t to = 0; to < count; to++) {
			size_t *length = &trial->lengths[from][to];

			*length =
				lrand48() % 4 ? 4 * (lrand48() % max_words) : 0;
			if (trial->call.collective == FI_ALLGATHER)
				*length = trial->lengths[from][0];
			if (trial->call.collective == FI_REDUCE_SCATTER)
				*length = trial->lengths[0][to];
		}
	}
}

/* The output's blocks are in reverse rank order. */
static void init_layout(struct trial *trial, uint32_t count, uint32_t rank)
{
	const struct ibres_call *call = &trial->call;
	struct ibres_block *input = trial->inputs[rank];
	struct ibres_block *output = trial->outputs[rank];
	bool has_input = ibres_is_input_divided(call, rank);
	bool has_output = ibres_is_output_divided(call, rank);
	size_t input_size = 0, output_size = 0;

	for (uint32_t i = 0, source = count - 1; i < count; i++, source--) {
		input[i] = (struct ibres_block){input_size,
						trial->lengths[rank][i]};
		output[source] = (struct ibres_block){
			output_size, trial->lengths[source][rank]};
		input_size += has_input ? input[i].length : 0;
		output_size += has_output ? output[source].length : 0;
	}
	trial->layouts[rank] = (struct ibres_layout){
		.input = has_input ? input : NULL,
		.output = has_output ? output : NULL,
		.own_length = call->collective == FI_GATHER ||
					      call->collective == FI_ALLGATHER ?
				      input[call->root].length :
				      output[call->root].length};
}

static void sum_summaries(struct trial *trial, uint32_t count)
{
	struct ibres_summary sum = {};
	struct ibres_call call = trial->call;

	for (uint32_t rank = 0; rank < count; rank++) {
		struct ibres_summary summary;

		call.layout = &trial->layouts[rank];
		summary = ibres_summarize_blocks(&call, rank);
		ibres_reduce(FI_SUM, FI_UINT64, &sum, &summary,
			     sizeof(sum) / 8);
	}
	for (uint32_t rank = 0; rank < count; rank++)
		trial->layouts[rank].summary = sum;
}

static bool has_expected_block(const struct trial *trial, const char *output,
			       uint32_t from, uint32_t to)
{
	const struct ibres_call *call = &trial->call;
	size_t first = trial->inputs[from][to].offset / 4;
	const uint32_t *words;

	if (!trial->lengths[from][to] ||
	    (call->collective == FI_SCATTER && from != call->root) ||
	    (call->collective == FI_GATHER && to != call->root))
		return true;
	words = (const void *) (output + trial->outputs[to][from].offset);
	for (size_t i = 0; i < trial->lengths[from][to] / 4; i++) {
		if (words[i] !=
		    (call->collective == FI_REDUCE_SCATTER ?
			     reference_sum(call->topology->count, first + i) :
			     reference_input(from, first + i)))
			return false;
	}
	return true;
}

/* Returns the algorithm that was used. */
static enum ibres_algorithm check_trial(enum fi_collective_op collective,
					struct ibres_plan plan, uint32_t count,
					long max_words)
{
	static struct trial trial;
	struct ibres_model model = ibres_default_model;
	struct ibres_topology topology;
	struct simulator simulator;
	bool is_correct;

	model.limits.has_segments = count > 1;
	generate_topology(&topology, count,
			  lrand48() % 2 ? IBRES_LEVEL_HOST : IBRES_LEVEL_TOP);
	trial.call = (struct ibres_call){
		.topology = &topology,
		.model = &model,
		.collective = collective,
		.root = ibres_has_root(collective) ? lrand48() % count : 0,
		.element_size = 4,
		.layout = trial.layouts};
	generate_lengths(&trial, count, max_words);
	for (uint32_t rank = 0; rank < count; rank++)
		init_layout(&trial, count, rank);
	if (ibres_needs_summary(&trial.call, plan))
		sum_summaries(&trial, count);
	plan = ibres_plan_choose(&trial.call, plan);
	simulator_init(&simulator, &trial.call, plan);
	is_correct = simulator_run(&simulator) == count;
	for (uint32_t i = 0; i < count * count; i++)
		is_correct &= has_expected_block(
			&trial, simulator.members[i % count].operands.output,
			i / count, i % count);
	if (!is_correct)
		cr_assert_fail("%s by %s, %u members, up to %ld words",
			       ibres_collective_name(collective),
			       ibres_algorithm_name(plan.algorithm), count,
			       max_words);
	simulator_cleanup(&simulator);
	ibres_topology_cleanup(&topology);
	return plan.algorithm;
}

static void check_collective(enum fi_collective_op collective)
{
	for (enum ibres_algorithm i = 0; i < IBRES_ALGORITHMS; i++) {
		struct ibres_plan plan = {i, 0, 0};
		bool was_used = i == IBRES_AUTO;

		if (!ibres_algorithm_supports(i, collective))
			continue;
		for (uint32_t count = 1; count <= MAX_MEMBERS; count++)
			was_used |=
				check_trial(collective, plan, count, 40) == i;
		for (uint32_t count = 2; count <= 5; count++)
			check_trial(collective, plan, count, 20000);
		cr_expect(was_used, "%s never used %s",
			  ibres_collective_name(collective),
			  ibres_algorithm_name(i));
	}
}

Test(irregular, every_algorithm_equals_the_reference)
{
	srand48(1);
	check_collective(FI_SCATTER);
	check_collective(FI_GATHER);
	check_collective(FI_ALLGATHER);
	check_collective(FI_ALLTOALL);
	check_collective(FI_REDUCE_SCATTER);
}
