/*
 * A single-producer, single-consumer queue of records in shared memory.
 *
 * A record starts on a cache line with a header that holds its generation and
 * length, so a small record moves between cores as one line. The generation
 * counts how often the ring has wrapped. The reader releases space through a
 * counter that the writer reads only when it runs out. The peer is not trusted:
 * offsets and lengths are checked against private copies.
 */
#ifndef IBRES_LINK_RING_H
#define IBRES_LINK_RING_H

#include "base.h"
#include <stdatomic.h>

#define IBRES_RING_LINE 64
#define IBRES_RING_PREFETCH_DISTANCE (8 * IBRES_RING_LINE)
#define IBRES_RING_CLAIM_TOKENS 128

/* The bounds of a ring's size, including struct ibres_ring_shared. */
#define IBRES_RING_MIN_BYTES (8 << 10)
#define IBRES_RING_MAX_BYTES (16 << 20)

/* In place of a length: the next record is at offset 0 of the next generation.
 */
#define IBRES_RING_WRAP 0xffff

typedef _Atomic uint32_t ibres_record_header;

struct ibres_ring_shared {
	/* Read after every record, and seldom written. */
	alignas(128) atomic_bool reader_asleep;
	atomic_bool writer_asleep;
	_Atomic uint8_t closed; /* the reason, as an errno value */

	alignas(128) _Atomic uint64_t consumed;

	/* The reader is in a CMA copy to or from the writer's memory. */
	alignas(128) atomic_bool cma_active;
	_Atomic uint32_t writer_heartbeats, reader_heartbeats;
	atomic_bool accepted; /* the reader has mapped the ring */

	/* For CMA: see shm/cma.c. The addresses are the writer's. */
	_Atomic uint64_t copy_started, copy_finished;
	uint64_t ring_address, guard_page_address;
	uint64_t guard; /* the writer's incarnation */

	alignas(128) _Atomic uint32_t claim_tokens[IBRES_RING_CLAIM_TOKENS];
	alignas(128) char lines[];
};

/* One side's private view. */
struct ibres_ring {
	struct ibres_ring_shared *shared; /* NULL until there is one */
	uint32_t offset;
	uint32_t generation;	   /* in the high 16 bits, as in a header */
	uint64_t generation_start; /* the position at offset 0 */
	uint32_t size;
	uint32_t limit; /* the offset at which known free space ends */
	uint64_t stale_payload_end; /* see clear_stale_header() */
	bool is_on_heap;
};

/* Creates a ring of that total size, and returns its sealed memfd. */
int ibres_ring_create(struct ibres_ring *ring, size_t bytes);

/* Allocates a ring on the heap, for ibres_ring_share() to move later. */
int ibres_ring_allocate(struct ibres_ring *ring, size_t bytes);

/*
 * Moves a ring that no reader has mapped into a new sealed memfd, and returns
 * that. On failure the ring is unchanged.
 */
int ibres_ring_share(struct ibres_ring *ring);

int ibres_ring_map(struct ibres_ring *ring, int fd);
void ibres_ring_unmap(struct ibres_ring *ring);

/* For the writer: calls visit() for each record that the reader still holds. */
void ibres_ring_visit_unreleased(const struct ibres_ring *ring,
				 void (*visit)(void *context,
					       const char *record,
					       size_t length),
				 void *context);

bool ibres_ring_reclaim_space(struct ibres_ring *ring, uint32_t record_size);
void ibres_ring_clear_stale_header(struct ibres_ring *ring,
				   uint32_t record_size);
void ibres_ring_prefetch_next_record(const struct ibres_ring *ring,
				     uint32_t record_size);

/* Whether the writer has closed it. Earlier loads precede the check. */
static inline bool ibres_ring_is_closed(const struct ibres_ring *ring)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load(&ring->shared->closed);
}

static inline uint64_t ibres_ring_get_position(const struct ibres_ring *ring)
{
	return ring->generation_start + ring->offset;
}

static inline size_t ibres_ring_get_max_record(const struct ibres_ring *ring)
{
	return MIN(ring->size / 4 - sizeof(ibres_record_header),
		   IBRES_RING_WRAP - 1);
}

static inline uint32_t ibres_ring_get_record_size(size_t length)
{
	return roundup(sizeof(ibres_record_header) + length, IBRES_RING_LINE);
}

static inline ibres_record_header *
ibres_ring_get_header(const struct ibres_ring *ring)
{
	return (ibres_record_header *) (ring->shared->lines + ring->offset);
}

static inline void ibres_ring_wrap(struct ibres_ring *ring)
{
	ring->generation_start += ring->size;
	ring->generation += 1 << 16;
	ring->offset = ring->limit = 0;
}

/* Whether a record fits without reading shared->consumed. */
static inline bool ibres_ring_has_room(const struct ibres_ring *ring,
				       size_t length)
{
	return ring->offset + ibres_ring_get_record_size(length) <= ring->limit;
}

/* Returns where to write a record, or NULL while the ring is full. */
static inline void *ibres_ring_reserve(struct ibres_ring *ring, size_t length)
{
	if (unlikely(!ibres_ring_has_room(ring, length)) &&
	    !ibres_ring_reclaim_space(ring, ibres_ring_get_record_size(length)))
		return NULL;
	return (void *) (ibres_ring_get_header(ring) + 1);
}

/*
 * The reader's cache holds each free line from the previous generation.
 * Prefetching it for writing keeps that invalidation out of the writer's next
 * stores and fences.
 */
static inline void ibres_ring_prefetch(const struct ibres_ring *ring,
				       uint32_t distance)
{
	if (ring->offset + distance < ring->limit)
		__builtin_prefetch(
			ring->shared->lines + ring->offset + distance, 1);
}

static inline void ibres_ring_commit(struct ibres_ring *ring, size_t length)
{
	uint32_t record_size = ibres_ring_get_record_size(length);

	if (record_size > IBRES_RING_LINE ||
	    ibres_ring_get_position(ring) < ring->stale_payload_end)
		ibres_ring_clear_stale_header(ring, record_size);
	atomic_store_explicit(ibres_ring_get_header(ring),
			      ring->generation | length, memory_order_release);
	ring->offset += record_size;
	ibres_ring_prefetch(ring, IBRES_RING_PREFETCH_DISTANCE);
	if (record_size > IBRES_RING_LINE)
		ibres_ring_prefetch_next_record(ring, record_size);
}

/* Returns the length of the next record, or 0 if there is none. */
static inline size_t ibres_ring_peek(struct ibres_ring *ring)
{
	for (;;) {
		uint32_t length =
			atomic_load_explicit(ibres_ring_get_header(ring),
					     memory_order_acquire) ^
			ring->generation;

		if (length > IBRES_RING_WRAP)
			return 0;
		if (likely(length != IBRES_RING_WRAP))
			return ring->offset + ibres_ring_get_record_size(
						      length) <
					       ring->size ?
				       length :
				       0;
		ibres_ring_wrap(ring);
	}
}

static inline const void *ibres_ring_get_record(const struct ibres_ring *ring)
{
	return (const void *) (ibres_ring_get_header(ring) + 1);
}

static inline void ibres_ring_consume(struct ibres_ring *ring, size_t length)
{
	ring->offset += ibres_ring_get_record_size(length);
}

/* Lets the writer reuse all that has been consumed. */
static inline void ibres_ring_release(struct ibres_ring *ring)
{
	atomic_store_explicit(&ring->shared->consumed,
			      ibres_ring_get_position(ring),
			      memory_order_release);
}

static inline uint64_t ibres_ring_get_released(const struct ibres_ring *ring)
{
	return atomic_load_explicit(&ring->shared->consumed,
				    memory_order_acquire);
}

#endif
