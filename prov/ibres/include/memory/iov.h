/*
 * Access to an iovec list as one sequence of bytes. The caller keeps every
 * range within the list's total length, so no count is needed; a list has at
 * least one entry, and entries may be empty.
 */
#ifndef IBRES_MEMORY_IOV_H
#define IBRES_MEMORY_IOV_H

#include "base.h"
#include <sys/uio.h>

/* Entries in a receive or a region, and on either side of a send or RMA. */
#define IBRES_IOV_LIMIT 8
#define IBRES_MAX_SEGMENTS 256

/* Returns the contiguous segment at offset, of at most limit bytes. */
static inline struct iovec ibres_iov_get_segment(const struct iovec *iov,
						 size_t offset, size_t limit)
{
	for (; offset >= iov->iov_len; iov++)
		offset -= iov->iov_len;
	return (struct iovec) {(void *) ((uintptr_t) iov->iov_base + offset),
			       MIN(iov->iov_len - offset, limit)};
}

void ibres_iov_gather_segments(void *to, const struct iovec *iov, size_t offset,
			       size_t length);
void ibres_iov_scatter_segments(const struct iovec *iov, size_t offset,
				const void *from, size_t length);

/* For a word or two, calling memcpy() would cost more than the copy. */
static inline void ibres_copy(void *to, const void *from, size_t length)
{
	size_t tail = length - sizeof(uint64_t);

	if (likely(tail <= sizeof(uint64_t))) {
		memcpy(to, from, sizeof(uint64_t));
		memcpy((char *) to + tail, (const char *) from + tail,
		       sizeof(uint64_t));
	} else if (length) {
		memcpy(to, from, length);
	}
}

static inline void ibres_iov_gather(void *to, const struct iovec *iov,
				    size_t offset, size_t length)
{
	if (likely(!offset && length <= iov->iov_len))
		ibres_copy(to, iov->iov_base, length);
	else
		ibres_iov_gather_segments(to, iov, offset, length);
}

static inline void ibres_iov_scatter(const struct iovec *iov, size_t offset,
				     const void *from, size_t length)
{
	if (likely(!offset && length <= iov->iov_len))
		ibres_copy(iov->iov_base, from, length);
	else
		ibres_iov_scatter_segments(iov, offset, from, length);
}

/* The number of entries that the first length bytes occupy. */
static inline size_t ibres_iov_count_entries(const struct iovec *iov,
					     size_t length)
{
	size_t count = 0;

	for (; length; count++)
		length -= MIN(iov[count].iov_len, length);
	return count;
}

#endif
