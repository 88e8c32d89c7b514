/*
 * What waits for space in a peer's transport, or for the peer's reply.
 *
 * Pending frames are sent first, then queued operations in the order posted,
 * and then rendezvous payloads, so that no long transfer delays a short one.
 */
#ifndef IBRES_CORE_TX_QUEUE_H
#define IBRES_CORE_TX_QUEUE_H

#include "core/transport.h"

struct ibres_tx_op;

struct ibres_tx_op_type {
	const char *name;
	/*
	 * These write the frames of an operation in IBRES_TX_QUEUED and in
	 * IBRES_TX_STREAMING, and move it to a later stage. They return false
	 * if the transport filled first, and are then called again.
	 */
	bool (*write_request)(struct ibres_tx_op *op);
	bool (*write_data)(struct ibres_tx_op *op);
	/* Reports and frees an operation that has left the queue. */
	void (*complete)(struct ibres_tx_op *op, int error);
};

/*
 * A send, an RMA operation, or the response to an RMA read. Its protocol
 * allocates it; the queue owns it from submission until complete().
 */
struct ibres_tx_op {
	TAILQ_ENTRY(ibres_tx_op) link;
	const struct ibres_tx_op_type *type;
	struct ibres_peer *peer;
	uint64_t flags; /* libfabric's */
	size_t length;
	uint64_t ack_position;
	uint32_t target_credit_bytes; /* the memory that it takes at the peer */
	uint16_t error;		      /* to complete with, after the ack */
	enum ibres_tx_stage stage;
	bool flush_on_close; /* the application does not wait for it; close does
			      */
	bool blocks_later_ops; /* no later operation starts until it completes
				*/
	bool is_started;       /* some of its frames have been written */
	/* Fences wait for neither of these. */
	bool is_parked;	  /* an inject that waits for a match */
	bool is_response; /* the peer requested it */
};

/* Operations: tx_queue.c. */

/* Connects, and returns 0 if the peer's queue takes one more operation. */
int ibres_tx_prepare(struct ibres_peer *peer);

/* Queues the operation, and starts it if it can. Returns 0 or IBRES_DEFERRED.
 */
int ibres_tx_submit(struct ibres_tx_op *op);

/* These append a new operation, and a queued one, to that stage's queue. */
void ibres_tx_enqueue(struct ibres_tx_op *op, enum ibres_tx_stage stage);
void ibres_tx_set_stage(struct ibres_tx_op *op, enum ibres_tx_stage stage);

/* Completes the operation once the peer has processed all frames so far. */
void ibres_tx_await_ack(struct ibres_tx_op *op);
void ibres_tx_complete(struct ibres_tx_op *op, int error);

/* Completes the operations whose acks have arrived. */
void ibres_tx_complete_acked(struct ibres_peer *peer);

/* Does that, and writes as many frames as the transport takes. */
void ibres_tx_progress(struct ibres_peer *peer);

/* Drops the pending frames, fails every operation, and lifts the throttle. */
void ibres_tx_reset_peer(struct ibres_peer *peer, int error);

/* Applies the level of a THROTTLE frame. */
void ibres_tx_set_throttle(struct ibres_peer *peer,
			   enum ibres_throttle_level level);

/* Extends the timeout of a close. Responses do not, as they may never end. */
static inline void ibres_tx_note_progress(const struct ibres_tx_op *op)
{
	op->peer->worker->tx_totals.has_progressed |= !op->is_response;
}

static inline bool ibres_tx_has_ops(const struct ibres_peer *peer,
				    enum ibres_tx_stage stage)
{
	return !TAILQ_EMPTY(&peer->tx.ops[stage]);
}

static inline bool ibres_tx_has_pending_frames(const struct ibres_peer *peer)
{
	return !STAILQ_EMPTY(&peer->tx.pending_frames);
}

/* Call it after changing anything that it reads. */
static inline void ibres_tx_update_bypass(struct ibres_peer *peer)
{
	struct ibres_tx_queue *tx = &peer->tx;
	bool must_queue = tx->throttle || tx->queued_count ||
			  tx->has_blocking_op ||
			  ibres_tx_has_pending_frames(peer);

	tx->bypass = must_queue ? IBRES_TRANSPORT_NONE : peer->transport.type;
}

/* Frames that cannot be refused: tx_frames.c. */

/*
 * Starts a frame of header.length bytes, which is buffered and fragmented if it
 * must be. Returns its start, with the header written, or NULL if the epoch is
 * ending or has to be aborted. Send nothing else before ibres_tx_end_frame().
 */
void *ibres_tx_begin_frame(struct ibres_peer *peer, struct ibres_frame header,
			   enum ibres_send_policy policy);
void ibres_tx_end_frame(struct ibres_peer *peer, size_t length);

/* Both steps, for a frame that is already complete. */
void ibres_tx_send_frame(struct ibres_peer *peer,
			 const struct ibres_frame *frame);

/* The same for FIN. The first returns where its payload goes. */
void *ibres_tx_begin_fin(struct ibres_peer *peer, uint64_t source_id, int error,
			 size_t payload_length);
void ibres_tx_send_fin(struct ibres_peer *peer, uint64_t source_id, int error);

/* For tx_queue.c. The first returns false if the transport filled. */
bool ibres_tx_write_pending_frames(struct ibres_peer *peer);
void ibres_tx_drop_pending_frames(struct ibres_peer *peer);

#endif
