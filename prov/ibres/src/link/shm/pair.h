/* Operations on a pair that are private to the shm link. */
#ifndef IBRES_SHM_PAIR_H
#define IBRES_SHM_PAIR_H

#include "link/shm.h"
#include "socket.h"

/* Appends the pair to a list, unless it is already there. */
static inline void ibres_shm_list_add(struct ibres_shm_pair *pair,
				      enum ibres_shm_list list)
{
	if (!pair->is_listed[list])
		TAILQ_INSERT_TAIL(&pair->shm->lists[list], pair, links[list]);
	pair->is_listed[list] = true;
}

static inline void ibres_shm_list_remove(struct ibres_shm_pair *pair,
					 enum ibres_shm_list list)
{
	if (pair->is_listed[list])
		TAILQ_REMOVE(&pair->shm->lists[list], pair, links[list]);
	pair->is_listed[list] = false;
}

/* pair.c */

/* Reserves an entry of shm->readers for one more incoming ring. */
int ibres_shm_reserve_reader(struct ibres_shm *shm);

/* Starts and stops polling pair->in. */
void ibres_shm_add_reader(struct ibres_shm_pair *pair);
void ibres_shm_remove_reader(struct ibres_shm_pair *pair);

/* handshake.c */

/* Rings the doorbell if *asleep is set, which it clears. */
void ibres_shm_wake(struct ibres_shm_pair *pair, atomic_bool *asleep);

/* Returns an error if the message must stay queued and be handled again. */
int ibres_shm_handle_message(struct ibres_shm *shm,
			     const struct ibres_socket_message *message);

/* Sends the pair's pending hello or doorbell again, if it has one. */
void ibres_shm_retry(struct ibres_shm_pair *pair);

/* The same for each pair whose retry_time has come. */
void ibres_shm_run_retries(struct ibres_shm *shm);

/* Releases what the handshake holds, once it is over or the pair closes. */
void ibres_shm_end_handshake(struct ibres_shm_pair *pair);

/* liveness.c */

/* Schedules the lost() callback. An earlier pair->error takes precedence. */
void ibres_shm_mark_lost(struct ibres_shm_pair *pair, int error);

/* Handles a doorbell: advances the heartbeats and reads the peer's state. */
void ibres_shm_service_pair(struct ibres_shm_pair *pair);

/* Checks the monitored peers that are due, and some of the idle ones. */
void ibres_shm_check_peers(struct ibres_shm *shm);

/* When ibres_shm_check_peers() is next needed. */
ibres_time ibres_shm_get_check_deadline(struct ibres_shm *shm);

/* Calls lost() for the pairs that are ready to close, and returns how many. */
int ibres_shm_report_lost(struct ibres_shm *shm);

#endif
