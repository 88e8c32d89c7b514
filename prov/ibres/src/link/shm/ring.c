#include "link/ring.h"
#include "base/memfd.h"
#include <sys/mman.h>
#include <unistd.h>

/* Prefetching more than this would compete with the copy of a long record. */
#define MAX_PREFETCH_BYTES 1024

static void init_ring(struct ibres_ring *ring, void *shared, size_t bytes)
{
	*ring = (struct ibres_ring){
		.shared = shared,
		.generation = 1 << 16,
		.size = bytes - sizeof(*ring->shared),
	};
}

int ibres_ring_map(struct ibres_ring *ring, int fd)
{
	size_t bytes = ibres_memfd_get_size(fd);
	void *shared;

	if (bytes <= sizeof(*ring->shared) || bytes > IBRES_RING_MAX_BYTES ||
	    bytes % IBRES_RING_LINE)
		return -EINVAL;
	shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (shared == MAP_FAILED)
		return -errno;
	init_ring(ring, shared, bytes);
	return 0;
}

int ibres_ring_create(struct ibres_ring *ring, size_t bytes)
{
	int fd = ibres_memfd_create(bytes), ret;

	if (fd < 0)
		return fd;
	ret = ibres_ring_map(ring, fd);
	if (!ret)
		return fd;
	close(fd);
	return ret;
}

int ibres_ring_allocate(struct ibres_ring *ring, size_t bytes)
{
	void *memory = aligned_alloc(alignof(struct ibres_ring_shared), bytes);

	if (!memory)
		return -ENOMEM;
	init_ring(ring, memset(memory, 0, bytes), bytes);
	ring->is_on_heap = true;
	return 0;
}

/* Nothing has been consumed, so the ring is in its first generation. */
int ibres_ring_share(struct ibres_ring *ring)
{
	struct ibres_ring copy = {};
	int fd = ibres_ring_create(&copy, sizeof(*ring->shared) + ring->size);

	if (!copy.shared)
		return fd;
	memcpy(copy.shared, ring->shared, sizeof(*ring->shared) + ring->offset);
	ibres_ring_unmap(ring);
	ring->shared = copy.shared;
	return fd;
}

void ibres_ring_unmap(struct ibres_ring *ring)
{
	if (ring->is_on_heap)
		free(ring->shared);
	else if (ring->shared)
		munmap(ring->shared, sizeof(*ring->shared) + ring->size);
	ring->shared = NULL;
	ring->is_on_heap = false;
}

/* The line after a record is always free, for the next header. */
IBRES_OUTLINE bool ibres_ring_reclaim_space(struct ibres_ring *ring,
					    uint32_t record_size)
{
	uint64_t free_end = ibres_ring_get_released(ring) + ring->size;

	if (ring->offset + record_size >= ring->size) {
		if (free_end <
		    ring->generation_start + ring->size + IBRES_RING_LINE)
			return false;
		/*
		 * The skipped lines keep their stale payload for another
		 * generation.
		 */
		if (ring->offset + IBRES_RING_LINE < ring->size)
			ring->stale_payload_end =
				ring->generation_start + 2 * ring->size;
		atomic_store_explicit(ibres_ring_get_header(ring),
				      ring->generation | IBRES_RING_WRAP,
				      memory_order_release);
		ibres_ring_wrap(ring);
	}
	if (free_end <= ring->generation_start + IBRES_RING_LINE)
		return false;
	ring->limit = MIN(free_end - ring->generation_start, ring->size) -
		      IBRES_RING_LINE;
	return ring->offset + record_size <= ring->limit;
}

/*
 * The reader will next poll the line after this record, where payload of an
 * earlier generation could be mistaken for a header. That can happen at
 * positions below stale_payload_end. Clearing the line unconditionally would
 * cost the reader a cache miss.
 */
IBRES_OUTLINE void ibres_ring_clear_stale_header(struct ibres_ring *ring,
						 uint32_t record_size)
{
	ibres_record_header *next =
		(void *) ((char *) ibres_ring_get_header(ring) + record_size);

	if (record_size > IBRES_RING_LINE)
		ring->stale_payload_end = MAX(ring->stale_payload_end,
					      ibres_ring_get_position(ring) +
						      record_size + ring->size);
	if ((atomic_load_explicit(next, memory_order_relaxed) ^
	     ring->generation) <= IBRES_RING_WRAP)
		atomic_store_explicit(next, 0, memory_order_relaxed);
}

/* Prefetches as many lines as the last record used, except the polled one. */
IBRES_OUTLINE void
ibres_ring_prefetch_next_record(const struct ibres_ring *ring,
				uint32_t record_size)
{
	uint32_t prefetch_bytes = MIN(record_size, MAX_PREFETCH_BYTES),
		 end = MAX(prefetch_bytes, IBRES_RING_PREFETCH_DISTANCE);

	for (uint32_t distance = end - prefetch_bytes + IBRES_RING_LINE;
	     distance < end; distance += IBRES_RING_LINE)
		ibres_ring_prefetch(ring, distance);
}

/* The reader can write to the ring, so only our own position ends the loop. */
void ibres_ring_visit_unreleased(const struct ibres_ring *ring,
				 void (*visit)(void *context,
					       const char *record,
					       size_t length),
				 void *context)
{
	uint64_t end = ibres_ring_get_position(ring);
	uint64_t start =
		MAX(ibres_ring_get_released(ring), end - MIN(end, ring->size));
	struct ibres_ring reader = *ring;
	size_t length;

	start -= start % IBRES_RING_LINE;
	reader.offset = start % ring->size;
	reader.generation_start = start - reader.offset;
	reader.generation = (start / ring->size + 1) << 16;
	while (ibres_ring_get_position(&reader) < end &&
	       (length = ibres_ring_peek(&reader))) {
		visit(context, ibres_ring_get_record(&reader), length);
		ibres_ring_consume(&reader, length);
	}
}
