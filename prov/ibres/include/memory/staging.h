/*
 * Moves a payload between device memory and frames, through a pinned host
 * buffer of two chunks. The device copies one chunk while the CPU uses the
 * other, so the cost of a device copy is shared by many frames.
 *
 * One staging serves one iovec list in one direction, under its owner's lock.
 * Zero-initialize it. It holds a buffer from its first use until it finishes.
 */
#ifndef IBRES_MEMORY_STAGING_H
#define IBRES_MEMORY_STAGING_H

#include "memory/device.h"

/* Framing a chunk takes longer than the device needs to copy the next. */
#define IBRES_STAGING_CHUNK_SIZE ((size_t) 256 << 10)

struct ibres_staging {
	struct ibres_staging_buffer *buffer;
	int error; /* the first, as a negative errno */
};

/*
 * Returns a host copy of iov from offset to end or to the end of a chunk, and
 * prefetches the next. It is valid until the next call, and empty after an
 * error.
 */
struct iovec ibres_staging_read(struct ibres_staging *staging,
				const struct iovec *iov, size_t offset,
				size_t end);

/* The bytes reach iov by the time that ibres_staging_finish() returns. */
void ibres_staging_write(struct ibres_staging *staging, const struct iovec *iov,
			 size_t offset, const void *from, size_t length);

void ibres_staging_release_buffer(struct ibres_staging *staging);

/* Waits for every copy. Returns 0, or the first error as a positive value. */
static inline int ibres_staging_finish(struct ibres_staging *staging)
{
	if (unlikely(staging->buffer))
		ibres_staging_release_buffer(staging);
	return -staging->error;
}

#endif
