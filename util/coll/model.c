#include "coll/model.h"

#include <sys/param.h>

const struct ibres_model ibres_default_model = {
	.levels =
		{
			[IBRES_LEVEL_MEMBER] = {0, 0.0625, 1},
			[IBRES_LEVEL_NUMA] = {200, 0.0625, 1},
			[IBRES_LEVEL_PACKAGE] = {250, 0.0625, 1},
			[IBRES_LEVEL_HOST] = {400, 0.0625, 1},
			[IBRES_LEVEL_SWITCH] = {1000, 0.08, 1},
			[IBRES_LEVEL_SWITCH + 1] = {1400, 0.08, 2},
			[IBRES_LEVEL_SWITCH + 2] = {1800, 0.08, 4},
			[IBRES_LEVEL_TOP] = {2200, 0.08, 4},
		},
	.overhead = 100,
	.copy_per_byte = 0.0625,
	.copy_per_segment = 1,
	.per_sge = 50,
	.flag_latency = 100,
	.per_flag = 20,
	.limits.intra_host_eager_limit = 32 << 10,
	.limits.inter_host_eager_limit = 32 << 10,
	.limits.max_sge_count = 8,
};

double ibres_copy_cost(const struct ibres_model *model, double length,
		       double segment_count)
{
	return length * model->copy_per_byte +
	       segment_count * model->copy_per_segment;
}

bool ibres_is_eager(const struct ibres_model *model, enum ibres_level level,
		    double length)
{
	size_t limit = level > IBRES_LEVEL_HOST ?
			       model->limits.inter_host_eager_limit :
			       model->limits.intra_host_eager_limit;

	return length <= (double) limit;
}

double ibres_cpu_cost(const struct ibres_model *model, enum ibres_level level,
		      double length)
{
	return model->overhead + (ibres_is_eager(model, level, length) ?
					  ibres_copy_cost(model, length, 0) :
					  0);
}

/* A rendezvous has three one-way trips: the RTS, the read request, the data. */
double ibres_latency_cost(const struct ibres_model *model,
			  enum ibres_level level, double length)
{
	return model->levels[level].latency *
	       (ibres_is_eager(model, level, length) ? 1 : 3);
}

/*
 * An eager message is copied anyway, so a segment adds only a loop iteration.
 */
static double get_sge_cost(const struct ibres_model *model,
			   enum ibres_level level, size_t length,
			   size_t segment_count)
{
	return segment_count * (ibres_is_eager(model, level, length) ?
					model->copy_per_segment :
					model->per_sge);
}

bool ibres_should_use_sge(const struct ibres_model *model,
			  enum ibres_level level, size_t length,
			  size_t segment_count)
{
	return segment_count <= 1 ||
	       (segment_count <= model->limits.max_sge_count &&
		get_sge_cost(model, level, length, segment_count) <
			ibres_copy_cost(model, length, segment_count));
}

double ibres_segments_cost(const struct ibres_model *model,
			   enum ibres_level level, size_t length,
			   size_t segment_count)
{
	if (segment_count <= 1)
		return 0;
	return ibres_should_use_sge(model, level, length, segment_count) ?
		       get_sge_cost(model, level, length, segment_count) :
		       ibres_copy_cost(model, length, segment_count);
}

double ibres_round_cost(const struct ibres_model *model, enum ibres_level level,
			double ranks_per_host, double message_count,
			double length)
{
	const struct ibres_level_cost *cost = &model->levels[level];
	double cpu = ibres_cpu_cost(model, level, length);
	double wire = length * cost->per_byte;

	if (level > IBRES_LEVEL_HOST)
		wire *= ranks_per_host * cost->contention;
	else if (ibres_is_eager(model, level, length))
		wire = 0;
	return ibres_latency_cost(model, level, length) + 2 * cpu + wire +
	       (message_count - 1) * MAX(2 * cpu, wire);
}
