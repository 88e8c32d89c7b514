/*
 * The memory that a group's members on one host share, and the steps that use
 * it. This file makes no system call.
 *
 * Each member has an area that only it writes. A schedule's shared steps are
 * numbered in rounds, and a member publishes at most one payload in each. A
 * cell announces the payload, and holds it if it is short. A member reuses that
 * memory once the payload's readers have advanced to a later round.
 *
 * Every member runs the shared steps of a group's schedules in the same order,
 * one schedule at a time. The other members are not trusted: offsets are read
 * once and checked.
 */
#ifndef IBRES_COLL_SEGMENT_H
#define IBRES_COLL_SEGMENT_H

#include "coll/schedule.h"

#define IBRES_SEGMENT_MAX_MEMBERS 1024
#define IBRES_SEGMENT_CELL_COUNT 32
#define IBRES_SEGMENT_INLINE_LENGTH 112
#define IBRES_SEGMENT_MAX_PAYLOAD ((size_t) 64 << 10)
#define IBRES_CACHE_LINE 64

/* The result of a RECV_BLOCK step whose block was too long to be published. */
#define IBRES_BLOCK_IN_MESSAGE 1

/* One member's private view. */
struct ibres_segment {
	struct ibres_segment_memory *memory;
	uint32_t member_count, index;
	uint64_t base_round;	/* of the current schedule */
	uint32_t fetched_count; /* members that the current step has read */
	bool is_waiting;	/* the last step returned -EAGAIN */
	uint32_t awaited_index; /* the member that caused that */
	bool is_armed;

	/* Payloads that may have unfinished readers, as a circular queue. */
	struct ibres_publication {
		uint64_t round, ring_position;
		uint32_t reader;
	} publications[IBRES_SEGMENT_CELL_COUNT];
	uint32_t first_publication, end_publication;
	uint64_t ring_position;

	/* Lower bounds of the members' rounds: of all, and by index. */
	uint64_t min_known_round, known_rounds[];
};

size_t ibres_segment_get_size(uint32_t member_count);

/* memory is page-aligned and initially zero. free() releases the result. */
struct ibres_segment *ibres_segment_create(void *memory, uint32_t member_count,
					   uint32_t index);

/*
 * Returns 0, IBRES_BLOCK_IN_MESSAGE, -EMSGSIZE if the members' lengths differ,
 * or -EAGAIN. After -EAGAIN, the next call must pass the same step.
 */
int ibres_segment_run_step(struct ibres_segment *segment,
			   const struct ibres_schedule *schedule,
			   const struct ibres_step *step,
			   const struct ibres_operands *operands);

/* Ends the schedule's rounds. Call it after its last shared step. */
void ibres_segment_finish(struct ibres_segment *segment,
			  const struct ibres_schedule *schedule);

/*
 * Asks awaited_index for a wake-up after its next step. Steps use no fence, so
 * that member may miss a request that is being made. Returns false if the
 * request already existed.
 */
bool ibres_segment_arm(struct ibres_segment *segment);

/* Calls wake() for each member that asked this one for a wake-up. */
void ibres_segment_wake_members(struct ibres_segment *segment,
				void (*wake)(void *context, uint32_t index),
				void *context);

#endif
