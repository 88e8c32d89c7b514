/* Reads the provider's counters, and captures what it prints. */
#ifndef SUPPORT_COUNTERS_H
#define SUPPORT_COUNTERS_H

#include "test_ep.h"

/* Sums a counter over the endpoint's rails and groups. Fails if it has none. */
uint64_t read_counter(struct test_ep *endpoint, const char *name);

/* Redirects standard error. */
void capture_start(void);

/* Returns the captured text, which is valid until the next capture_stop(). */
const char *capture_stop(void);

/* Closes all endpoints, and returns their output under FI_IBRES_STATS=1. */
const char *close_and_capture_stats(void);

/* Sums a counter in that output over all rails and endpoints. */
uint64_t sum_counter(const char *stats, const char *name);

#endif
