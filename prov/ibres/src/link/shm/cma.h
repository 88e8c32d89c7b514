#ifndef IBRES_LINK_SHM_CMA_H
#define IBRES_LINK_SHM_CMA_H

#include "link/shm.h"

/* Sets up pair->conn, and sets pair->pid if CMA reaches the peer at pid. */
void ibres_cma_open(struct ibres_shm_pair *pair, pid_t pid,
		    uint64_t cookie_address);

/* Maps the guard page, which enables the peer's CMA. ring_fd is pair->out's. */
void ibres_cma_allow(struct ibres_shm_pair *pair, int ring_fd);

/* Whether the peer is inside a process_vm_writev() to this process. */
bool ibres_cma_is_copying(const struct ibres_shm_pair *pair);

/*
 * Call it after setting closed in pair->out. Returns once the peer can no
 * longer write this process's memory, which it waits for only while
 * ibres_cma_is_copying(). It may take over the mapping of pair->out.
 */
void ibres_cma_revoke(struct ibres_shm_pair *pair);

#endif
