#include "coll/segment.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Processors prefetch cache lines in aligned pairs. */
#define LINE_PAIR (2 * IBRES_CACHE_LINE)
#define PAGE_ALIGNMENT 4096
#define RING_SIZE (4 * IBRES_SEGMENT_MAX_PAYLOAD)

struct cell {
	alignas(LINE_PAIR) _Atomic uint64_t round; /* stored last */
	_Atomic uint32_t signature;
	_Atomic uint32_t offset; /* of the payload, in the writer's area */
	char payload[IBRES_SEGMENT_INLINE_LENGTH];
};

/* On its own pages, which its writer's first access allocates locally. */
struct area {
	/* The member has finished reading all earlier rounds. */
	alignas(PAGE_ALIGNMENT) _Atomic uint64_t round;
	struct cell cells[IBRES_SEGMENT_CELL_COUNT];
	char ring[RING_SIZE];
};

struct ibres_segment_memory {
	uint64_t cookie; /* reserved for the creator of the mapping */
	_Atomic uint32_t armed_count;
	/* By member: 1 + the index of the member that must wake it, or 0. */
	alignas(LINE_PAIR) _Atomic uint16_t wakers[IBRES_SEGMENT_MAX_MEMBERS];
	struct area areas[];
};

static_assert(sizeof(struct cell) == LINE_PAIR);

size_t ibres_segment_get_size(uint32_t member_count)
{
	return sizeof(struct ibres_segment_memory) +
	       member_count * sizeof(struct area);
}

static struct area *get_area(const struct ibres_segment *segment,
			     uint32_t index)
{
	return &segment->memory->areas[index];
}

static void set_own_round(struct ibres_segment *segment, uint64_t round)
{
	if (segment->known_rounds[segment->index] == round)
		return;
	segment->known_rounds[segment->index] = round;
	atomic_store_explicit(&get_area(segment, segment->index)->round, round,
			      memory_order_release);
}

struct ibres_segment *ibres_segment_create(void *memory, uint32_t member_count,
					   uint32_t index)
{
	struct ibres_segment *segment =
		calloc(1, sizeof(*segment) + member_count * sizeof(uint64_t));

	if (!segment)
		return NULL;
	segment->memory = memory;
	segment->member_count = member_count;
	segment->index = index;
	segment->base_round = 1; /* a cell that was never written has 0 */
	set_own_round(segment, segment->base_round);
	return segment;
}

static bool has_passed_round(struct ibres_segment *segment, uint32_t index,
			     uint64_t round)
{
	uint64_t *known_round = &segment->known_rounds[index];

	if (*known_round <= round)
		*known_round = atomic_load_explicit(
			&get_area(segment, index)->round, memory_order_acquire);
	segment->awaited_index = index;
	return *known_round > round;
}

static bool is_consumed(struct ibres_segment *segment,
			const struct ibres_publication *publication)
{
	uint64_t min_round = UINT64_MAX;

	if (segment->min_known_round > publication->round)
		return true;
	if (publication->reader != IBRES_ALL_READERS)
		return has_passed_round(segment, publication->reader,
					publication->round);
	for (uint32_t i = 0; i < segment->member_count; i++) {
		if (!has_passed_round(segment, i, publication->round))
			return false;
		min_round = MIN(min_round, segment->known_rounds[i]);
	}
	segment->min_known_round = min_round;
	return true;
}

static struct ibres_publication *get_publication(struct ibres_segment *segment,
						 uint32_t number)
{
	return &segment->publications[number % IBRES_SEGMENT_CELL_COUNT];
}

/* Returns whether round's cell, and the ring up to ring_end, are free. */
static bool reclaim_space(struct ibres_segment *segment, uint64_t round,
			  uint64_t ring_end)
{
	for (; segment->first_publication != segment->end_publication;
	     segment->first_publication++) {
		const struct ibres_publication *oldest =
			get_publication(segment, segment->first_publication);

		if (round - oldest->round < IBRES_SEGMENT_CELL_COUNT &&
		    ring_end - oldest->ring_position <= RING_SIZE)
			break;
		if (!is_consumed(segment, oldest))
			return false;
	}
	return true;
}

static struct cell *get_cell(struct area *area, uint64_t round)
{
	return &area->cells[round % IBRES_SEGMENT_CELL_COUNT];
}

/* Returns where to write the payload, or NULL until readers have advanced. */
static char *reserve_payload(struct ibres_segment *segment, uint64_t round,
			     uint32_t reader, size_t length)
{
	struct area *area = get_area(segment, segment->index);
	size_t ring_length = length > IBRES_SEGMENT_INLINE_LENGTH ?
				     roundup(length, LINE_PAIR) :
				     0;
	uint64_t position = segment->ring_position;

	if (position % RING_SIZE + ring_length > RING_SIZE)
		position = roundup(position, RING_SIZE);
	if (!reclaim_space(segment, round, position + ring_length))
		return NULL;
	*get_publication(segment, segment->end_publication++) =
		(struct ibres_publication){round, position, reader};
	segment->ring_position = position + ring_length;
	return ring_length ? area->ring + position % RING_SIZE :
			     get_cell(area, round)->payload;
}

/* Each block follows its length, unless it does not fit the stride. */
static void write_blocks(char *payload, const struct ibres_schedule *schedule,
			 const struct ibres_step *step,
			 const struct ibres_operands *operands)
{
	for (uint32_t i = step->first_extent; i < step->end_extent;
	     i++, payload += step->shared.stride) {
		const struct ibres_extent *block = &schedule->extents[i];
		uint64_t length = block->length;

		memcpy(payload, &length, sizeof(length));
		if (length && ibres_fits_stride(length, step->shared.stride))
			memcpy(payload + sizeof(length),
			       ibres_resolve_location(operands, block->start),
			       length);
	}
}

static int publish_payload(struct ibres_segment *segment, uint64_t round,
			   const struct ibres_schedule *schedule,
			   const struct ibres_step *step,
			   const struct ibres_operands *operands)
{
	struct area *area = get_area(segment, segment->index);
	struct cell *cell = get_cell(area, round);
	char *payload = reserve_payload(segment, round, step->shared.member,
					step->length);

	if (!payload)
		return -EAGAIN;
	if (step->kind == IBRES_STEP_PUBLISH_BLOCKS)
		write_blocks(payload, schedule, step, operands);
	else
		ibres_step_pack(schedule, step, operands, payload);
	atomic_store_explicit(&cell->signature, schedule->signature,
			      memory_order_relaxed);
	atomic_store_explicit(&cell->offset, payload - (char *) area,
			      memory_order_relaxed);
	atomic_store_explicit(&cell->round, round, memory_order_release);
	return 0;
}

/* Sets *data to length bytes at the step's offset in that member's payload. */
static inline int find_payload(struct ibres_segment *segment, uint32_t index,
			       const struct ibres_schedule *schedule,
			       const struct ibres_step *step, size_t length,
			       const char **data)
{
	uint64_t round = segment->base_round + step->shared.round;
	struct area *area = get_area(segment, index);
	struct cell *cell = get_cell(area, round);
	size_t offset = step->shared.offset;

	if (atomic_load_explicit(&cell->round, memory_order_acquire) != round) {
		segment->awaited_index = index;
		return -EAGAIN;
	}
	segment->known_rounds[index] = MAX(segment->known_rounds[index], round);
	offset += atomic_load_explicit(&cell->offset, memory_order_relaxed);
	if (offset + length > sizeof(*area) ||
	    atomic_load_explicit(&cell->signature, memory_order_relaxed) !=
		    schedule->signature)
		return -EMSGSIZE;
	*data = (const char *) area + offset;
	return 0;
}

/* Copies or reduces the payload of the step's member number fetched_count. */
static int fetch_next_payload(struct ibres_segment *segment,
			      const struct ibres_schedule *schedule,
			      const struct ibres_step *step,
			      const struct ibres_operands *operands)
{
	const struct ibres_extent *extent =
		&schedule->extents[step->first_extent];
	uint32_t number = segment->fetched_count;
	uint32_t index = step->shared.member + number;
	const char *data, *left;
	char *to;
	int ret = find_payload(segment, index, schedule, step, extent->length,
			       &data);

	if (ret || !extent->length)
		return ret;
	left = to = ibres_resolve_location(
		operands, extent->start + number * extent->stride);
	if (step->kind == IBRES_STEP_FETCH ||
	    (!step->contiguous && extent->segment_count == 1)) {
		memcpy(to, data, extent->length);
		return 0;
	}
	if (!number && !step->contiguous)
		return 0;
	if (!number)
		left = ibres_resolve_location(operands, step->contiguous);
	else if (number == 1 && !step->contiguous)
		ret = find_payload(segment, index - 1, schedule, step,
				   extent->length, &left);
	if (!ret)
		ibres_combine(operands->op, operands->datatype, to, left, data,
			      extent->length);
	return ret;
}

static int fetch_payloads(struct ibres_segment *segment,
			  const struct ibres_schedule *schedule,
			  const struct ibres_step *step,
			  const struct ibres_operands *operands)
{
	size_t count = schedule->extents[step->first_extent].segment_count;

	for (; segment->fetched_count < count; segment->fetched_count++) {
		int ret = fetch_next_payload(segment, schedule, step, operands);

		if (ret)
			return ret;
	}
	segment->fetched_count = 0;
	return 0;
}

static int fetch_block(struct ibres_segment *segment,
		       const struct ibres_schedule *schedule,
		       const struct ibres_step *step,
		       const struct ibres_operands *operands)
{
	ibres_location to = schedule->extents[step->first_extent].start;
	uint64_t length;
	const char *data;
	int ret = find_payload(segment, step->shared.member, schedule, step,
			       sizeof(length), &data);

	if (ret)
		return ret;
	memcpy(&length, data, sizeof(length));
	if (length > step->length)
		return -EMSGSIZE;
	if (!ibres_fits_stride(length, step->shared.stride))
		return IBRES_BLOCK_IN_MESSAGE;
	ret = find_payload(segment, step->shared.member, schedule, step,
			   sizeof(length) + length, &data);
	if (!ret && length)
		memcpy(ibres_resolve_location(operands, to),
		       data + sizeof(length), length);
	return ret;
}

static void disarm_segment(struct ibres_segment *segment)
{
	segment->is_armed = false;
	if (atomic_exchange(&segment->memory->wakers[segment->index], 0))
		segment->memory->armed_count--;
}

int ibres_segment_run_step(struct ibres_segment *segment,
			   const struct ibres_schedule *schedule,
			   const struct ibres_step *step,
			   const struct ibres_operands *operands)
{
	uint64_t round = segment->base_round + step->shared.round;
	int ret;

	set_own_round(segment, round);
	if (step->kind == IBRES_STEP_RECV_BLOCK)
		ret = fetch_block(segment, schedule, step, operands);
	else if (step->kind >= IBRES_STEP_FETCH)
		ret = fetch_payloads(segment, schedule, step, operands);
	else
		ret = publish_payload(segment, round, schedule, step, operands);
	segment->is_waiting = ret == -EAGAIN;
	if (segment->is_armed && !segment->is_waiting)
		disarm_segment(segment);
	return ret;
}

void ibres_segment_finish(struct ibres_segment *segment,
			  const struct ibres_schedule *schedule)
{
	segment->base_round += schedule->round_count;
	set_own_round(segment, segment->base_round);
}

bool ibres_segment_arm(struct ibres_segment *segment)
{
	uint16_t waker = 1 + segment->awaited_index;
	uint16_t previous_waker = atomic_exchange(
		&segment->memory->wakers[segment->index], waker);

	segment->is_armed = true;
	if (!previous_waker)
		segment->memory->armed_count++;
	return previous_waker != waker;
}

void ibres_segment_wake_members(struct ibres_segment *segment,
				void (*wake)(void *context, uint32_t index),
				void *context)
{
	struct ibres_segment_memory *memory = segment->memory;

	if (!atomic_load_explicit(&memory->armed_count, memory_order_relaxed))
		return;
	for (uint32_t i = 0; i < segment->member_count; i++) {
		uint16_t waker = 1 + segment->index;

		if (memory->wakers[i] == waker &&
		    atomic_compare_exchange_strong(&memory->wakers[i], &waker,
						   0)) {
			memory->armed_count--;
			wake(context, i);
		}
	}
}
