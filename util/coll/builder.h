/*
 * Builds a schedule step by step. The caller first adds segments, and the next
 * step consumes them. A failed allocation sets `failed`, which
 * ibres_builder_finish() reports.
 */
#ifndef IBRES_COLL_BUILDER_H
#define IBRES_COLL_BUILDER_H

#include "coll/plan.h"
#include <sys/param.h>

/* How much ibres_build_throttle() leaves in flight. */
#define IBRES_WINDOW_BYTES (512 << 10)
#define IBRES_WINDOW_STEPS 128

struct ibres_builder {
	const struct ibres_call *call;
	struct ibres_plan plan;
	uint32_t rank;

	struct ibres_schedule schedule;
	struct ibres_step next_step;
	/* Deferred until their receives into scratch have completed. */
	struct ibres_step *unpacks;
	uint32_t unpack_count, unpacks_emitted;
	/* Of the transfers that next_step does not depend on. */
	size_t in_flight_bytes;
	bool failed;
};

ibres_location ibres_build_scratch(struct ibres_builder *builder,
				   size_t length);
void ibres_build_add_segment(struct ibres_builder *builder,
			     ibres_location start, size_t length);

/* These pack into scratch, unless the model prefers an SGE list. */
void ibres_build_send(struct ibres_builder *builder, uint32_t peer);
void ibres_build_recv(struct ibres_builder *builder, uint32_t peer);

void ibres_build_pack(struct ibres_builder *builder, ibres_location to);
void ibres_build_unpack(struct ibres_builder *builder, ibres_location from);

/* These take one contiguous buffer instead of added segments. */
void ibres_build_send_from(struct ibres_builder *builder, uint32_t peer,
			   ibres_location start, size_t length);
void ibres_build_recv_into(struct ibres_builder *builder, uint32_t peer,
			   ibres_location start, size_t length);
void ibres_build_copy(struct ibres_builder *builder, ibres_location to,
		      ibres_location from, size_t length);
void ibres_build_reduce(struct ibres_builder *builder, ibres_location to,
			ibres_location from, size_t length);

/* The shared steps belong to the current round, which this ends. */
static inline void ibres_build_end_round(struct ibres_builder *builder)
{
	builder->schedule.round_count++;
}

/* Publishes the added segments for one member's index, or IBRES_ALL_READERS. */
void ibres_build_publish(struct ibres_builder *builder, uint32_t reader);

/* The same for blocks, which may be empty. Without any, it adds no step. */
void ibres_build_add_published_block(struct ibres_builder *builder,
				     ibres_location start, size_t length,
				     size_t stride);
void ibres_build_publish_blocks(struct ibres_builder *builder, uint32_t reader,
				size_t stride);

/* These read at offset in the payload of the member whose index is writer. */
void ibres_build_fetch(struct ibres_builder *builder, uint32_t writer,
		       size_t offset, ibres_location to, size_t length);
/* to = left op the payload. If left is 0, to = the payload. */
void ibres_build_fetch_reduce(struct ibres_builder *builder, uint32_t writer,
			      size_t offset, ibres_location to,
			      ibres_location left, size_t length);

/* Receives a published block of up to length bytes. */
void ibres_build_recv_block(struct ibres_builder *builder, uint32_t peer,
			    struct ibres_shared_operand source,
			    ibres_location to, size_t length);

/* A collective that is one phase of another. */
struct ibres_nested_call {
	const struct ibres_call *call;
	struct ibres_plan plan;
	uint32_t rank;
	const uint32_t *outer_ranks; /* by rank; NULL if they are the same */
	ibres_location input, output;
};

/* Its steps depend on all earlier ones, and all later ones depend on them. */
void ibres_build_nested(struct ibres_builder *builder,
			const struct ibres_nested_call *nested);

/* In plan.c: adds the steps of builder->call under builder->plan. */
void ibres_build_call(struct ibres_builder *builder);

/* Makes later steps depend on all the steps so far. */
void ibres_build_wait(struct ibres_builder *builder);

/* Makes later steps depend on the first count steps, but not their unpacks. */
void ibres_build_wait_for(struct ibres_builder *builder, uint32_t count);

/* Makes later steps depend on the oldest, until the rest fit the window. */
void ibres_build_throttle(struct ibres_builder *builder);

int ibres_builder_finish(struct ibres_builder *builder,
			 struct ibres_schedule *schedule);

static inline ibres_location
ibres_locate_block(const struct ibres_builder *builder, ibres_location buffer,
		   size_t index)
{
	return buffer + index * builder->call->size;
}

static inline void ibres_build_add_block(struct ibres_builder *builder,
					 ibres_location buffer, size_t index)
{
	ibres_build_add_segment(builder,
				ibres_locate_block(builder, buffer, index),
				builder->call->size);
}

#endif
