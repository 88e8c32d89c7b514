#include "coll/builder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Suits every datatype, and keeps buffers on cache lines of their own. */
#define SCRATCH_ALIGNMENT 64

#define FIRST_CAPACITY 8

/*
 * Returns the array with room for one more element. Capacities are powers of
 * two.
 */
static void *grow_array(struct ibres_builder *builder, void *array,
			uint32_t count, size_t size)
{
	void *larger;

	if (builder->failed ||
	    (count && (count < FIRST_CAPACITY || !powerof2(count))))
		return array;
	larger = count < INT32_MAX ?
			 reallocarray(array, MAX(2 * count, FIRST_CAPACITY),
				      size) :
			 NULL;
	builder->failed = !larger;
	return larger ? larger : array;
}

#define APPEND(builder, array, count, value)                                   \
	do {                                                                   \
		(array) = grow_array(builder, array, count, sizeof(*(array))); \
		if (!(builder)->failed)                                        \
			(array)[(count)++] = (value);                          \
	} while (0)

ibres_location ibres_build_scratch(struct ibres_builder *builder, size_t length)
{
	size_t offset =
		roundup(builder->schedule.scratch_size, SCRATCH_ALIGNMENT);

	builder->schedule.scratch_size = offset + length;
	return IBRES_SCRATCH + offset;
}

/* Appends a segment to an extent if it has the same length and stride. */
static bool try_extend_extent(struct ibres_extent *extent,
			      const struct ibres_extent *segment)
{
	if (segment->length != extent->length ||
	    (segment->start ^ extent->start) >> IBRES_BUFFER_SHIFT)
		return false;
	if (extent->segment_count == 1)
		extent->stride = segment->start - extent->start;
	else if (segment->start !=
		 extent->start + extent->segment_count * extent->stride)
		return false;
	extent->segment_count++;
	return true;
}

/* Until this call, the last extent is a single segment that may still grow. */
static void close_segment(struct ibres_builder *builder)
{
	struct ibres_schedule *schedule = &builder->schedule;
	uint32_t count = schedule->extent_count;

	if (count - builder->next_step.first_extent >= 2 &&
	    try_extend_extent(&schedule->extents[count - 2],
			      &schedule->extents[count - 1]))
		schedule->extent_count--;
}

void ibres_build_add_segment(struct ibres_builder *builder,
			     ibres_location start, size_t length)
{
	struct ibres_schedule *schedule = &builder->schedule;
	struct ibres_extent segment = {start, length, 0, 1};

	if (!length)
		return;
	builder->next_step.length += length;
	if (schedule->extent_count > builder->next_step.first_extent) {
		struct ibres_extent *last =
			&schedule->extents[schedule->extent_count - 1];

		if (start == last->start + last->length) {
			last->length += length;
			return;
		}
		close_segment(builder);
	}
	APPEND(builder, schedule->extents, schedule->extent_count, segment);
}

static struct ibres_step consume_extents(struct ibres_builder *builder,
					 enum ibres_step_kind kind)
{
	struct ibres_step step = builder->next_step;

	step.kind = kind;
	step.end_extent = builder->schedule.extent_count;
	builder->next_step.first_extent = step.end_extent;
	builder->next_step.length = 0;
	return step;
}

static struct ibres_step consume_segments(struct ibres_builder *builder,
					  enum ibres_step_kind kind)
{
	close_segment(builder);
	return consume_extents(builder, kind);
}

static void add_step(struct ibres_builder *builder, struct ibres_step step)
{
	struct ibres_schedule *schedule = &builder->schedule;

	if (ibres_step_is_transfer(&step))
		builder->in_flight_bytes += step.length;
	else if (ibres_step_is_shared(&step))
		schedule->end_shared_step = schedule->step_count + 1;
	else if (!step.length)
		return;
	APPEND(builder, schedule->steps, schedule->step_count, step);
}

static void add_local_step(struct ibres_builder *builder,
			   enum ibres_step_kind kind, ibres_location contiguous)
{
	struct ibres_step step = consume_segments(builder, kind);

	step.contiguous = contiguous;
	add_step(builder, step);
}

static void add_transfer(struct ibres_builder *builder,
			 enum ibres_step_kind kind, uint32_t peer)
{
	struct ibres_step step = consume_segments(builder, kind), copy = step;
	enum ibres_level level = ibres_topology_distance(
		builder->call->topology, builder->rank, peer);

	if (!ibres_should_use_sge(
		    builder->call->model, level, step.length,
		    ibres_step_count_segments(&builder->schedule, &step))) {
		copy.contiguous = ibres_build_scratch(builder, step.length);
		if (kind == IBRES_STEP_SEND) {
			copy.kind = IBRES_STEP_PACK;
			add_step(builder, copy);
		} else {
			copy.kind = IBRES_STEP_UNPACK;
			copy.dependency_count =
				builder->schedule.step_count + 1;
			APPEND(builder, builder->unpacks, builder->unpack_count,
			       copy);
		}
		ibres_build_add_segment(builder, copy.contiguous, step.length);
		step = consume_segments(builder, kind);
	}
	step.peer = peer;
	add_step(builder, step);
}

void ibres_build_send(struct ibres_builder *builder, uint32_t peer)
{
	add_transfer(builder, IBRES_STEP_SEND, peer);
}

void ibres_build_recv(struct ibres_builder *builder, uint32_t peer)
{
	add_transfer(builder, IBRES_STEP_RECV, peer);
}

void ibres_build_pack(struct ibres_builder *builder, ibres_location to)
{
	add_local_step(builder, IBRES_STEP_PACK, to);
}

void ibres_build_unpack(struct ibres_builder *builder, ibres_location from)
{
	add_local_step(builder, IBRES_STEP_UNPACK, from);
}

void ibres_build_send_from(struct ibres_builder *builder, uint32_t peer,
			   ibres_location start, size_t length)
{
	ibres_build_add_segment(builder, start, length);
	ibres_build_send(builder, peer);
}

void ibres_build_recv_into(struct ibres_builder *builder, uint32_t peer,
			   ibres_location start, size_t length)
{
	ibres_build_add_segment(builder, start, length);
	ibres_build_recv(builder, peer);
}

void ibres_build_copy(struct ibres_builder *builder, ibres_location to,
		      ibres_location from, size_t length)
{
	if (to == from)
		return;
	ibres_build_add_segment(builder, to, length);
	ibres_build_unpack(builder, from);
}

void ibres_build_reduce(struct ibres_builder *builder, ibres_location to,
			ibres_location from, size_t length)
{
	ibres_build_add_segment(builder, to, length);
	add_local_step(builder, IBRES_STEP_REDUCE, from);
}

/* Adds a step whose extents have been added, in the current round. */
static void add_shared_step(struct ibres_builder *builder,
			    struct ibres_step step,
			    struct ibres_shared_operand operand)
{
	step.shared = operand;
	step.shared.round = builder->schedule.round_count;
	add_step(builder, step);
}

void ibres_build_publish(struct ibres_builder *builder, uint32_t reader)
{
	add_shared_step(builder, consume_segments(builder, IBRES_STEP_PUBLISH),
			(struct ibres_shared_operand){.member = reader});
}

/* Unlike a segment, it is kept if empty, and is merged with no other. */
static void add_extent(struct ibres_builder *builder, ibres_location start,
		       size_t length)
{
	struct ibres_schedule *schedule = &builder->schedule;
	struct ibres_extent extent = {start, length, 0, 1};

	builder->next_step.length += length;
	APPEND(builder, schedule->extents, schedule->extent_count, extent);
}

void ibres_build_add_published_block(struct ibres_builder *builder,
				     ibres_location start, size_t length,
				     size_t stride)
{
	size_t offset = stride * (builder->schedule.extent_count -
				  builder->next_step.first_extent);

	add_extent(builder, start, length);
	builder->next_step.length =
		offset + sizeof(uint64_t) +
		(ibres_fits_stride(length, stride) ? length : 0);
}

void ibres_build_publish_blocks(struct ibres_builder *builder, uint32_t reader,
				size_t stride)
{
	if (builder->next_step.length)
		add_shared_step(
			builder,
			consume_extents(builder, IBRES_STEP_PUBLISH_BLOCKS),
			(struct ibres_shared_operand){.member = reader,
						      .stride = stride});
}

/* Adds the next member to the last step, if that reads it in the same way. */
static bool try_extend_fetch(struct ibres_builder *builder,
			     enum ibres_step_kind kind, uint32_t writer,
			     size_t offset, struct ibres_extent segment)
{
	struct ibres_schedule *schedule = &builder->schedule;
	struct ibres_extent *extent;
	struct ibres_step *last;

	if (builder->failed || !schedule->step_count)
		return false;
	last = &schedule->steps[schedule->step_count - 1];
	if (last->kind != kind || last->shared.round != schedule->round_count ||
	    last->shared.offset != offset)
		return false;
	extent = &schedule->extents[last->first_extent];
	if (writer != last->shared.member + extent->segment_count ||
	    !try_extend_extent(extent, &segment))
		return false;
	last->length += segment.length;
	return true;
}

static void add_fetch(struct ibres_builder *builder, enum ibres_step_kind kind,
		      uint32_t writer, size_t offset,
		      struct ibres_extent segment, ibres_location left)
{
	struct ibres_step step;

	if (left == segment.start &&
	    try_extend_fetch(builder, kind, writer, offset, segment))
		return;
	add_extent(builder, segment.start, segment.length);
	step = consume_extents(builder, kind);
	step.contiguous = left;
	add_shared_step(builder, step,
			(struct ibres_shared_operand){.member = writer,
						      .offset = offset});
}

void ibres_build_fetch(struct ibres_builder *builder, uint32_t writer,
		       size_t offset, ibres_location to, size_t length)
{
	add_fetch(builder, IBRES_STEP_FETCH, writer, offset,
		  (struct ibres_extent){to, length, 0, 1}, to);
}

void ibres_build_fetch_reduce(struct ibres_builder *builder, uint32_t writer,
			      size_t offset, ibres_location to,
			      ibres_location left, size_t length)
{
	add_fetch(builder, IBRES_STEP_FETCH_REDUCE, writer, offset,
		  (struct ibres_extent){to, length, 0, 1}, left);
}

void ibres_build_recv_block(struct ibres_builder *builder, uint32_t peer,
			    struct ibres_shared_operand source,
			    ibres_location to, size_t length)
{
	struct ibres_step step;

	add_extent(builder, to, length);
	step = consume_extents(builder, IBRES_STEP_RECV_BLOCK);
	step.peer = peer;
	add_shared_step(builder, step, source);
}

static void relocate(ibres_location *location,
		     const struct ibres_nested_call *nested)
{
	ibres_location offset = *location % IBRES_INPUT;

	if (*location - offset == IBRES_INPUT)
		*location = nested->input + offset;
	else if (*location - offset == IBRES_OUTPUT)
		*location = nested->output + offset;
}

void ibres_build_nested(struct ibres_builder *builder,
			const struct ibres_nested_call *nested)
{
	struct ibres_schedule *schedule = &builder->schedule;
	struct ibres_builder outer;

	ibres_build_wait(builder);
	outer = *builder;
	builder->call = nested->call;
	builder->plan = nested->plan;
	builder->rank = nested->rank;
	ibres_build_call(builder);
	ibres_build_wait(builder);
	builder->call = outer.call;
	builder->plan = outer.plan;
	builder->rank = outer.rank;
	schedule->allows_in_place = outer.schedule.allows_in_place;

	for (uint32_t i = outer.schedule.extent_count;
	     i < schedule->extent_count; i++)
		relocate(&schedule->extents[i].start, nested);
	for (uint32_t i = outer.schedule.step_count; i < schedule->step_count;
	     i++) {
		struct ibres_step *step = &schedule->steps[i];

		if (!ibres_step_is_transfer(step))
			relocate(&step->contiguous, nested);
		else if (nested->outer_ranks)
			step->peer = nested->outer_ranks[step->peer];
	}
}

void ibres_build_wait_for(struct ibres_builder *builder, uint32_t count)
{
	count = MIN(count, builder->schedule.step_count);
	while (builder->next_step.dependency_count < count) {
		const struct ibres_step *step =
			&builder->schedule
				 .steps[builder->next_step.dependency_count++];

		if (ibres_step_is_transfer(step))
			builder->in_flight_bytes -= step->length;
	}
}

/* Emits the deferred unpacks that add no dependency, or all of them. */
static void emit_unpacks(struct ibres_builder *builder, bool emits_all)
{
	while (builder->unpacks_emitted < builder->unpack_count) {
		struct ibres_step step =
			builder->unpacks[builder->unpacks_emitted];

		if (!emits_all &&
		    step.dependency_count > builder->next_step.dependency_count)
			break;
		add_step(builder, step);
		builder->unpacks_emitted++;
	}
}

void ibres_build_wait(struct ibres_builder *builder)
{
	emit_unpacks(builder, true);
	ibres_build_wait_for(builder, builder->schedule.step_count);
}

/*
 * Senders that share the root's link finish at the same time, and the link is
 * idle until the next ones start. A large gather therefore needs a larger
 * window.
 */
static size_t get_window_bytes(const struct ibres_call *call)
{
	size_t scaled_bytes = call->size * call->topology->count / 16;

	return call->collective == FI_GATHER ?
		       MIN(MAX(scaled_bytes, IBRES_WINDOW_BYTES),
			   16 * IBRES_WINDOW_BYTES) :
		       IBRES_WINDOW_BYTES;
}

void ibres_build_throttle(struct ibres_builder *builder)
{
	uint32_t count = builder->schedule.step_count;

	while (builder->next_step.dependency_count < count &&
	       (builder->in_flight_bytes > get_window_bytes(builder->call) ||
		count - builder->next_step.dependency_count >
			IBRES_WINDOW_STEPS))
		ibres_build_wait_for(builder,
				     builder->next_step.dependency_count + 1);
	emit_unpacks(builder, false);
}

int ibres_builder_finish(struct ibres_builder *builder,
			 struct ibres_schedule *schedule)
{
	ibres_build_wait(builder);
	free(builder->unpacks);
	*schedule = builder->schedule;
	if (!builder->failed)
		return 0;
	ibres_schedule_cleanup(schedule);
	return -ENOMEM;
}
