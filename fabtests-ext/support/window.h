/*
 * An RMA window: memory of the same size on every rank, accessed through the
 * provider that FI_PROVIDER names, with manual progress. A remote address is
 * given as the pointer to the same offset in the local window. Local buffers
 * must be in the window too, for providers that require FI_MR_LOCAL.
 */
#ifndef SUPPORT_WINDOW_H
#define SUPPORT_WINDOW_H

#include "process_group.h"

#include <stdint.h>

#define MAX_WINDOW_RANKS 8

/* Collective over all ranks. The memory is zeroed. */
void *window_open(size_t size);
void window_close(void);

/* count segments of size bytes. A count of 0 means 1. */
struct transfer {
	int rank;
	void *remote, *local;
	size_t size, count, remote_stride, local_stride;
};

/* These post an operation with FI_DELIVERY_COMPLETE. */
void window_write(const struct transfer *transfer);
void window_read(const struct transfer *transfer);

/* Adds the uint64_t local[0] to *remote, and fetches into local[1]. */
void window_fetch_add(const struct transfer *transfer);

void window_poll(void);

/*
 * Polls until every operation has completed. Returns 0, the negative error of a
 * failed operation, or -FI_EAGAIN after timeout_s.
 */
int window_wait(double timeout_s);

/* Like window_wait(), but fails on an error or after TEST_TIMEOUT_S. */
void window_flush(void);

#endif
