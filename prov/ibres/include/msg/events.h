/* What worker/ calls in msg/. */
#ifndef IBRES_MSG_EVENTS_H
#define IBRES_MSG_EVENTS_H

#include "msg/msg.h"

/* The worker's life: lifecycle.c. */

void ibres_msg_init(struct ibres_worker *worker);

/* Call it when worker->rx has changed. */
void ibres_msg_update_fast_path(struct ibres_worker *worker);

/* Adjusts the soft limits and trims the free lists, in each slow-path poll. */
void ibres_msg_run_timers(struct ibres_worker *worker, ibres_time now);
ibres_time ibres_msg_get_deadline(const struct ibres_worker *worker);

/* Drops the unexpected messages, once the channel set is draining. */
void ibres_msg_stop(struct ibres_worker *worker);
void ibres_msg_cleanup(struct ibres_worker *worker);

/* The end of a peer's epoch, in this order. */

/* Before the transport disconnects: reports the completed sends that are lost.
 */
void ibres_msg_report_undelivered(struct ibres_peer *peer, int error);

/* Fails a message that has partly arrived, and lifts our throttle. */
void ibres_msg_reset_peer(struct ibres_peer *peer, int error);

/*
 * Fails the posted receives that name the peer. ESHUTDOWN spares the
 * application's own, which it may be about to cancel.
 */
void ibres_msg_fail_directed_recvs(struct ibres_peer *peer, int error);

/* The peers that posted receives name: recv_sources.c. */

/* Takes a reference to each. Call it before freeing idle peers. */
void ibres_msg_hold_recv_sources(struct ibres_worker *worker);

/* Periodically checks the liveness of those whose receives stay posted. */
void ibres_msg_check_recv_sources(struct ibres_worker *worker, ibres_time now);

/* Frame handlers: see worker/dispatch.c. */

int ibres_msg_handle_eager(struct ibres_peer *peer, const void *frame,
			   size_t length);
int ibres_msg_handle_eager_first(struct ibres_peer *peer, const void *frame,
				 size_t length);
int ibres_msg_handle_eager_middle(struct ibres_peer *peer, const void *frame,
				  size_t length);
int ibres_msg_handle_rts(struct ibres_peer *peer, const void *frame,
			 size_t length);
int ibres_msg_handle_throttle(struct ibres_peer *peer, const void *frame,
			      size_t length);

/*
 * The fast path of ibres_msg_handle_eager(), for a message that the oldest
 * receive takes. It sends nothing. Returns false if it has changed nothing.
 */
bool ibres_msg_handle_eager_fast(struct ibres_peer *peer,
				 const struct ibres_eager_frame *eager,
				 size_t length);

/* Prints up to max_lines entries of each queue, with no payload. */
void ibres_msg_dump(struct ibres_worker *worker, int max_lines, FILE *file);

#endif
