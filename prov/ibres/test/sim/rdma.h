/*
 * Simulated RC connections, with the worst behaviour that verbs allows. Reads
 * and writes advance in steps, and may fail at any. Requests outstanding at a
 * failure or a close reach the target's memory much later, unless its QP has
 * closed too. Keys stay valid after deregistration, as they would in a cache.
 */
#ifndef SIM_RDMA_H
#define SIM_RDMA_H

#include "fabric.h"

struct ibres_conn *sim_rdma_open(struct ibres_rail *rail,
				 struct ibres_conn_params *local);
struct ibres_regcache *sim_rdma_open_regcache(struct sim_rail *rail);

/* Does what is due, as adapters do with no help from their hosts. */
void sim_rdma_run(void);
ibres_time sim_rdma_get_deadline(void);

/* After every rail has closed. */
void sim_rdma_cleanup(void);

#endif
