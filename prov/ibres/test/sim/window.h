/*
 * Regions, and accesses that check themselves. Each read or write has a range
 * of its own, which is poisoned once it completes, so that any late byte shows.
 * Atomics count on one word, and must each see a different value.
 */
#ifndef SIM_WINDOW_H
#define SIM_WINDOW_H

#include "ops.h"

#define SIM_WINDOW_BYTES (1 << 20)
#define SIM_MAX_COUNT 1024

struct sim_window {
	struct ibres_region region;
	struct sim_node *node;
	struct ibres_counter counter;
	size_t used;
	bool is_removed, is_closed;
	bool is_cleared_by_test; /* which then checks the written data itself */
	unsigned update_count;	 /* that have succeeded */

	bool seen[SIM_MAX_COUNT];
};

struct sim_window *sim_window_open(struct sim_node *node, bool counted);

/* The caller's memory, which RDMA may only read. */
struct sim_window *sim_window_open_over(struct sim_node *node,
					struct iovec memory);

/* Waits that long for leases and accesses, as fi_close() does. */
void sim_window_close(struct sim_window *window, ibres_time timeout);

/* The target's range is cut into segments. Returns as sim_try_send() does. */
struct sim_op *sim_try_access(struct sim_node *from, struct sim_window *window,
			      enum ibres_rma_opcode opcode,
			      struct sim_spec spec, size_t segments);

struct sim_op *sim_access(struct sim_node *from, struct sim_window *window,
			  enum ibres_rma_opcode opcode, size_t length);

/* For ops.c. Returns the error, unless a closing window explains it. */
int sim_access_check(struct sim_op *op, int error);

/* Once every access has succeeded: each took effect exactly once. */
void sim_windows_check(void);

/* For the nodes. */
void sim_windows_close(struct sim_node *node);
void sim_windows_finish(void);

#endif
