/* Choosing an algorithm for a collective, and building its schedules. */
#ifndef IBRES_COLL_PLAN_H
#define IBRES_COLL_PLAN_H

#include "coll/model.h"
#include "coll/schedule.h"

#define IBRES_COLLECTIVES (FI_GATHER + 1)

enum ibres_algorithm : uint32_t {
	IBRES_AUTO,
	IBRES_LINEAR,
	IBRES_BINOMIAL,
	IBRES_HOSTS,
	IBRES_SWITCHES,
	IBRES_RING,
	IBRES_DOUBLING,
	IBRES_BRUCK_ROTATED,
	IBRES_BRUCK_INDEXED,
	IBRES_BRUCK_RUNS,
	IBRES_AGGREGATED,
	IBRES_PAIRWISE,
	IBRES_KNOMIAL,
	IBRES_SHARED,
	IBRES_ALGORITHMS,
};

/* In a requested plan, the model selects each field that is 0. */
struct ibres_plan {
	enum ibres_algorithm algorithm;
	uint32_t radix;
	uint32_t host_radix; /* of a tree, within a host */
};

/* Bytes of a buffer. */
struct ibres_block {
	size_t offset, length;
};

#define IBRES_SIZE_CLASSES 12

/* Of the blocks that cross between members. Summaries add up word by word. */
struct ibres_summary {
	uint64_t sent_bytes, received_bytes;
	uint64_t class_counts[IBRES_SIZE_CLASSES];
};

/*
 * One member's blocks in an irregular scatter, gather, allgather, all-to-all or
 * reduce-scatter. In the last, they are adjacent and start at offset 0.
 */
struct ibres_layout {
	/* By rank. NULL if the buffer is unused, or is one block. */
	const struct ibres_block *input, *output;
	size_t own_length; /* of a buffer that is one block */
	/* The sum over all members if ibres_needs_summary(); otherwise zero. */
	struct ibres_summary summary;
};

/* The parameters of a call. All but layout are the same at every member. */
struct ibres_call {
	const struct ibres_topology *topology;
	const struct ibres_model *model;
	enum fi_collective_op collective;
	uint32_t root;	     /* a rank; 0 if the collective has none */
	size_t size;	     /* of one member's block, or of the whole vector */
	size_t element_size; /* divides size */
	const struct ibres_layout *layout; /* if irregular; size is then 0 */
};

const char *ibres_collective_name(enum fi_collective_op collective);
const char *ibres_algorithm_name(enum ibres_algorithm algorithm);
bool ibres_algorithm_supports(enum ibres_algorithm algorithm,
			      enum fi_collective_op collective);

static inline bool ibres_has_root(enum fi_collective_op collective)
{
	return collective == FI_BROADCAST || collective == FI_REDUCE ||
	       collective == FI_SCATTER || collective == FI_GATHER;
}

/* Whether only the two ends of a block know its length. */
static inline bool ibres_has_private_lengths(const struct ibres_call *call)
{
	return call->layout && call->collective != FI_ALLGATHER &&
	       call->collective != FI_REDUCE_SCATTER;
}

/* A rank's block of the divided buffer, in a call with no private lengths. */
static inline struct ibres_block ibres_get_block(const struct ibres_call *call,
						 uint32_t rank)
{
	const struct ibres_layout *layout = call->layout;

	if (!layout)
		return (struct ibres_block) {rank * call->size, call->size};
	return (layout->input ? layout->input : layout->output)[rank];
}

/* Whether a rank's buffer has a block for each member. */
bool ibres_is_input_divided(const struct ibres_call *call, uint32_t rank);
bool ibres_is_output_divided(const struct ibres_call *call, uint32_t rank);

/*
 * The sizes of a rank's buffers in bytes, without the gaps between blocks. A
 * broadcast has only an output.
 */
size_t ibres_input_size(const struct ibres_call *call, uint32_t rank);
size_t ibres_output_size(const struct ibres_call *call, uint32_t rank);

/* Parses "alltoall=bruck-runs:4,scatter=hosts". Modifies the text. */
bool ibres_plans_parse(char *text, struct ibres_plan plans[IBRES_COLLECTIVES]);

/* Returns the cheapest plan that matches the requested one. */
struct ibres_plan ibres_plan_choose(const struct ibres_call *call,
				    struct ibres_plan requested);

/* The duration of a regular call under a chosen plan, in nanoseconds. */
double ibres_plan_estimate(const struct ibres_call *call,
			   struct ibres_plan plan);

/*
 * Whether the members of an irregular call should first sum their summaries.
 * The result depends on neither the lengths nor the root.
 */
bool ibres_needs_summary(const struct ibres_call *call,
			 struct ibres_plan requested);
struct ibres_summary ibres_summarize_blocks(const struct ibres_call *call,
					    uint32_t rank);

/*
 * Takes a plan from ibres_plan_choose(). Returns 0, or -ENOMEM and no schedule.
 */
int ibres_plan_build(const struct ibres_call *call, struct ibres_plan plan,
		     uint32_t rank, struct ibres_schedule *schedule);

#endif
