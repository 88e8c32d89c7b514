/*
 * The cost model: the durations of messages and copies, in nanoseconds. All
 * members of a group use the same model, so they select the same algorithm
 * without communicating.
 */
#ifndef IBRES_COLL_MODEL_H
#define IBRES_COLL_MODEL_H

#include "coll/topology.h"
#include <stddef.h>

/* Between two members whose distance is this level. */
struct ibres_level_cost {
	double latency;
	double per_byte;
	double contention; /* slowdown when all hosts send at this level */
};

/* What the transport supports. The provider fills it for each group. */
struct ibres_model_limits {
	/* The CPU copies messages up to these; longer ones use a rendezvous. */
	size_t intra_host_eager_limit, inter_host_eager_limit;
	uint32_t max_sge_count; /* per message; 1 disables SGE lists */
	bool has_segments; /* every host with several members has a segment */
};

struct ibres_model {
	struct ibres_level_cost levels[IBRES_LEVELS];
	double overhead; /* CPU time at each end of a message */
	double copy_per_byte, copy_per_segment; /* CPU time of packing */
	double per_sge; /* of each scatter/gather entry */
	/* A flag in a segment: its first reading, and each of several. */
	double flag_latency, per_flag;
	struct ibres_model_limits limits;
};

/*
 * 100 Gb/s InfiniBand in a fat tree tapered 2:1 at each level. Its limits are
 * those of the simulated network; the provider replaces them with its own.
 */
extern const struct ibres_model ibres_default_model;

bool ibres_is_eager(const struct ibres_model *model, enum ibres_level level,
		    double length);

double ibres_copy_cost(const struct ibres_model *model, double length,
		       double segment_count);

/* The time from flag_count members' setting a flag until one has read all. */
static inline double ibres_flag_cost(const struct ibres_model *model,
				     double flag_count)
{
	return model->flag_latency + flag_count * model->per_flag;
}

/* The CPU time at one end of a message. */
double ibres_cpu_cost(const struct ibres_model *model, enum ibres_level level,
		      double length);

/* The part of a message's delay that is neither CPU nor serialization time. */
double ibres_latency_cost(const struct ibres_model *model,
			  enum ibres_level level, double length);

/* Whether an SGE list is cheaper than packing the segments. */
bool ibres_should_use_sge(const struct ibres_model *model,
			  enum ibres_level level, size_t length,
			  size_t segment_count);

/* What noncontiguous data adds at one end: an SGE list or packing. */
double ibres_segments_cost(const struct ibres_model *model,
			   enum ibres_level level, size_t length,
			   size_t segment_count);

/*
 * A round in which each member sends and receives message_count messages at
 * that level, and ranks_per_host members share each adapter.
 */
double ibres_round_cost(const struct ibres_model *model, enum ibres_level level,
			double ranks_per_host, double message_count,
			double length);

#endif
