/* A worker's counters and state, for the user. Each call needs its lock. */
#ifndef IBRES_WORKER_STATS_H
#define IBRES_WORKER_STATS_H

#include "core/worker.h"
#include "fi_ext_ibres.h"

/* Fills in up to capacity counters, and returns how many exist. */
size_t ibres_worker_read_stats(const struct ibres_worker *worker,
			       struct fi_ibres_counter *counters,
			       size_t capacity);

/* Prints one line for each rail and each other group, after the prefix. */
void ibres_worker_print_stats(const struct ibres_worker *worker, FILE *file,
			      const char *prefix);

/* Prints its rails, peers, pending operations and queues, but no key or
 * payload. */
void ibres_worker_dump(struct ibres_worker *worker, FILE *file);

#endif
