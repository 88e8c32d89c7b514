/* A shm pair's cross-memory attach, as a group of one lane. */
#ifndef IBRES_CORE_CMA_LANE_H
#define IBRES_CORE_CMA_LANE_H

#include "core/peer.h"

/* Fails the lane's transfers, if the peer has one. */
void ibres_cma_lane_close(struct ibres_peer *peer);

#endif
