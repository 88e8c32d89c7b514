#include "coll/algorithms.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#define COLLECTIVE_BIT(collective) (1U << (collective))
#define ALL_BUT_ALLTOALL (~COLLECTIVE_BIT(FI_ALLTOALL))
#define RING_COLLECTIVES                                                       \
	(ALL_BUT_ALLTOALL &                                                    \
	 ~(COLLECTIVE_BIT(FI_BARRIER) | COLLECTIVE_BIT(FI_SCATTER) |           \
	   COLLECTIVE_BIT(FI_GATHER)))
#define DOUBLING_COLLECTIVES                                                   \
	(COLLECTIVE_BIT(FI_BARRIER) | COLLECTIVE_BIT(FI_ALLGATHER) |           \
	 COLLECTIVE_BIT(FI_ALLREDUCE))

#define MAX_RADIX 1024

/* In a near tie the earlier plan wins, as it tends to need less memory. */
#define TIE_MARGIN 0.99

static const struct algorithm {
	const char *name;
	unsigned collectives;
	int radix_count; /* 0, 1 for radix, or 2 for host_radix too */
	void (*build)(struct ibres_builder *builder);
	double (*cost)(const struct ibres_call *call, struct ibres_plan plan);
} algorithms[IBRES_ALGORITHMS] = {
	[IBRES_AUTO] = {.name = "auto", .collectives = ~0U},
	[IBRES_LINEAR] = {"linear", ALL_BUT_ALLTOALL, 0, ibres_build_on_tree,
			  ibres_cost_on_tree},
	[IBRES_BINOMIAL] = {"binomial", ALL_BUT_ALLTOALL, 0,
			    ibres_build_on_tree, ibres_cost_on_tree},
	[IBRES_HOSTS] = {"hosts", ALL_BUT_ALLTOALL, 2, ibres_build_on_tree,
			 ibres_cost_on_tree},
	[IBRES_SWITCHES] = {"switches", ALL_BUT_ALLTOALL, 2,
			    ibres_build_on_tree, ibres_cost_on_tree},
	[IBRES_RING] = {"ring", RING_COLLECTIVES, 0, ibres_build_ring,
			ibres_cost_ring},
	[IBRES_DOUBLING] = {"doubling", DOUBLING_COLLECTIVES, 0,
			    ibres_build_doubling, ibres_cost_doubling},
	[IBRES_BRUCK_ROTATED] = {"bruck-rotated", COLLECTIVE_BIT(FI_ALLTOALL),
				 1, ibres_build_bruck_rotated,
				 ibres_cost_bruck},
	[IBRES_BRUCK_INDEXED] = {"bruck-indexed", COLLECTIVE_BIT(FI_ALLTOALL),
				 1, ibres_build_bruck_indexed,
				 ibres_cost_bruck},
	[IBRES_BRUCK_RUNS] = {"bruck-runs", COLLECTIVE_BIT(FI_ALLTOALL), 1,
			      ibres_build_bruck_runs, ibres_cost_bruck},
	[IBRES_AGGREGATED] = {"aggregated", COLLECTIVE_BIT(FI_ALLTOALL), 1,
			      ibres_build_aggregated, ibres_cost_aggregated},
	[IBRES_PAIRWISE] = {"pairwise", COLLECTIVE_BIT(FI_ALLTOALL), 0,
			    ibres_build_pairwise, ibres_cost_pairwise},
	[IBRES_KNOMIAL] = {"knomial",
			   COLLECTIVE_BIT(FI_SCATTER) |
				   COLLECTIVE_BIT(FI_GATHER),
			   1, ibres_build_on_tree, ibres_cost_on_tree},
	[IBRES_SHARED] = {"shared", ~0U, 0, ibres_build_shared,
			  ibres_cost_shared},
};

enum buffer_shape {
	NO_BUFFER,
	BLOCK,
	BLOCKS, /* one for each member */
	ROOT_BLOCK,
	ROOT_BLOCKS,
};

static const struct {
	const char *name;
	enum buffer_shape input, output;
} collectives[IBRES_COLLECTIVES] = {
	[FI_BARRIER] = {"barrier", NO_BUFFER, NO_BUFFER},
	[FI_BROADCAST] = {"broadcast", NO_BUFFER, BLOCK},
	[FI_ALLTOALL] = {"alltoall", BLOCKS, BLOCKS},
	[FI_ALLREDUCE] = {"allreduce", BLOCK, BLOCK},
	[FI_ALLGATHER] = {"allgather", BLOCK, BLOCKS},
	[FI_REDUCE_SCATTER] = {"reduce_scatter", BLOCKS, BLOCK},
	[FI_REDUCE] = {"reduce", BLOCK, ROOT_BLOCK},
	[FI_SCATTER] = {"scatter", ROOT_BLOCKS, BLOCK},
	[FI_GATHER] = {"gather", BLOCK, ROOT_BLOCKS},
};

const char *ibres_collective_name(enum fi_collective_op collective)
{
	return collectives[collective].name;
}

const char *ibres_algorithm_name(enum ibres_algorithm algorithm)
{
	return algorithms[algorithm].name;
}

bool ibres_algorithm_supports(enum ibres_algorithm algorithm,
			      enum fi_collective_op collective)
{
	return (unsigned) algorithm < IBRES_ALGORITHMS &&
	       algorithms[algorithm].collectives & COLLECTIVE_BIT(collective);
}

static bool is_divided(enum buffer_shape shape, const struct ibres_call *call,
		       uint32_t rank)
{
	return shape == BLOCKS || (shape == ROOT_BLOCKS && rank == call->root);
}

bool ibres_is_input_divided(const struct ibres_call *call, uint32_t rank)
{
	return is_divided(collectives[call->collective].input, call, rank);
}

bool ibres_is_output_divided(const struct ibres_call *call, uint32_t rank)
{
	return is_divided(collectives[call->collective].output, call, rank);
}

/* blocks is NULL unless the buffer is divided irregularly. */
static size_t get_buffer_size(enum buffer_shape shape,
			      const struct ibres_block *blocks,
			      const struct ibres_call *call, uint32_t rank)
{
	size_t size = 0;

	if (shape == NO_BUFFER || (shape >= ROOT_BLOCK && rank != call->root))
		return 0;
	if (!is_divided(shape, call, rank))
		return call->layout ? call->layout->own_length : call->size;
	if (!blocks)
		return call->size * call->topology->count;
	for (uint32_t i = 0; i < call->topology->count; i++)
		size += blocks[i].length;
	return size;
}

size_t ibres_input_size(const struct ibres_call *call, uint32_t rank)
{
	return get_buffer_size(collectives[call->collective].input,
			       call->layout ? call->layout->input : NULL, call,
			       rank);
}

size_t ibres_output_size(const struct ibres_call *call, uint32_t rank)
{
	return get_buffer_size(collectives[call->collective].output,
			       call->layout ? call->layout->output : NULL, call,
			       rank);
}

static bool parse_plan(char *text, struct ibres_plan plans[IBRES_COLLECTIVES])
{
	const char *collective_name = strsep(&text, "="),
		   *name = strsep(&text, ":");
	unsigned collective = 0, algorithm = 0;
	long radix = 0;

	while (collective < IBRES_COLLECTIVES &&
	       strcasecmp(collective_name, collectives[collective].name) != 0)
		collective++;
	if (collective == IBRES_COLLECTIVES || !name)
		return false;
	while (algorithm < IBRES_ALGORITHMS &&
	       strcasecmp(name, algorithms[algorithm].name) != 0)
		algorithm++;
	if (!ibres_algorithm_supports(algorithm, collective))
		return false;
	if (text) {
		radix = strtol(text, &text, 10);
		if (*text || radix < 2 || radix > MAX_RADIX ||
		    !algorithms[algorithm].radix_count)
			return false;
	}
	plans[collective] = (struct ibres_plan){algorithm, radix, 0};
	return true;
}

bool ibres_plans_parse(char *text, struct ibres_plan plans[IBRES_COLLECTIVES])
{
	char *entry;

	while ((entry = strtok_r(NULL, ", \t", &text))) {
		if (!parse_plan(entry, plans))
			return false;
	}
	return true;
}

struct search {
	const struct ibres_call *call;
	struct ibres_plan requested, best;
	double best_cost;
};

double ibres_plan_estimate(const struct ibres_call *call,
			   struct ibres_plan plan)
{
	return algorithms[plan.algorithm].cost(call, plan);
}

static void evaluate_plan(struct search *search, struct ibres_plan plan)
{
	double cost = ibres_plan_estimate(search->call, plan);

	if (cost < TIE_MARGIN * search->best_cost) {
		search->best = plan;
		search->best_cost = cost;
	}
}

static void evaluate_radix(struct search *search, uint32_t algorithm,
			   uint32_t radix)
{
	struct ibres_plan plan = {algorithm, radix,
				  search->requested.host_radix};
	static const uint32_t host_radices[] = {2, 4, MAX_RADIX};

	if (algorithms[algorithm].radix_count < 2 || plan.host_radix >= 2) {
		evaluate_plan(search, plan);
		return;
	}
	for (size_t i = 0; i < sizeof(host_radices) / sizeof(uint32_t); i++) {
		plan.host_radix = host_radices[i];
		evaluate_plan(search, plan);
	}
}

static void evaluate_algorithm(struct search *search, uint32_t algorithm)
{
	uint32_t max_radix = MIN(MAX_RADIX, 2 * search->call->topology->count);

	if (!algorithms[algorithm].radix_count ||
	    search->requested.radix >= 2) {
		evaluate_radix(search, algorithm, search->requested.radix);
		return;
	}
	for (uint32_t radix = 2; radix <= max_radix; radix *= 2)
		evaluate_radix(search, algorithm, radix);
}

static bool is_available(enum ibres_algorithm algorithm,
			 const struct ibres_call *call)
{
	return ibres_algorithm_supports(algorithm, call->collective) &&
	       (algorithm != IBRES_SHARED || ibres_can_share(call));
}

struct ibres_plan ibres_plan_choose(const struct ibres_call *call,
				    struct ibres_plan requested)
{
	struct search search = {call, requested, .best_cost = DBL_MAX};
	bool is_forced =
		requested.algorithm && is_available(requested.algorithm, call);

	if (call->layout)
		return ibres_choose_irregular(call, requested);
	for (uint32_t i = IBRES_AUTO + 1; i < IBRES_ALGORITHMS; i++) {
		if (is_forced ? i == requested.algorithm :
				is_available(i, call))
			evaluate_algorithm(&search, i);
	}
	return search.best;
}

void ibres_build_call(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;

	if (call->layout)
		ibres_build_irregular(builder);
	else if (call->size || call->collective == FI_BARRIER)
		algorithms[builder->plan.algorithm].build(builder);
}

int ibres_plan_build(const struct ibres_call *call, struct ibres_plan plan,
		     uint32_t rank, struct ibres_schedule *schedule)
{
	struct ibres_builder builder = {
		.call = call, .plan = plan, .rank = rank};

	builder.schedule.signature = call->size;
	ibres_build_call(&builder);
	return ibres_builder_finish(&builder, schedule);
}
