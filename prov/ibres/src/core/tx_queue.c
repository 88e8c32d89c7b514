/* The stages of an operation, and the fences and limits that delay it. */
#include "core/tx_queue.h"
#include "core/liveness.h"

/* Bounds the memory that one initiator's RMA operations take at a target. */
#define MAX_TARGET_CREDIT_BYTES (128 << 10)

int ibres_tx_prepare(struct ibres_peer *peer)
{
	struct ibres_worker *worker = peer->worker;
	int ret = ibres_transport_connect(peer);

	if (ret == -ECONNRESET)
		ibres_liveness_note_refused_send(peer);
	/* Unresponsive peers may fill the total, so each peer is allowed one.
	 */
	if (ret || !peer->tx.queued_count)
		return ret;
	if (peer->tx.queued_count >= worker->config.tx_size ||
	    worker->tx_totals.queued_count >= IBRES_MAX_TX_SIZE)
		return -FI_EAGAIN;
	return 0;
}

/* change is 1 when op enters its stage, and -1 when it leaves. */
static void update_counts(struct ibres_tx_op *op, int change)
{
	struct ibres_tx_queue *tx = &op->peer->tx;

	if (op->stage == IBRES_TX_QUEUED) {
		tx->queued_count += change;
		op->peer->worker->tx_totals.queued_count += change;
	} else if (!op->is_response && !op->is_parked) {
		tx->active_count += change;
		tx->target_credit_bytes += change * op->target_credit_bytes;
		tx->has_blocking_op ^= op->blocks_later_ops;
	}
	ibres_tx_update_bypass(op->peer);
}

static void enter_stage(struct ibres_tx_op *op, enum ibres_tx_stage stage)
{
	op->stage = stage;
	TAILQ_INSERT_TAIL(&op->peer->tx.ops[stage], op, link);
	update_counts(op, 1);
}

static void leave_stage(struct ibres_tx_op *op)
{
	TAILQ_REMOVE(&op->peer->tx.ops[op->stage], op, link);
	update_counts(op, -1);
	if (op->stage == IBRES_TX_QUEUED && op->flags & FI_FENCE)
		ibres_transport_mark_fence(op->peer);
	ibres_tx_note_progress(op);
}

void ibres_tx_enqueue(struct ibres_tx_op *op, enum ibres_tx_stage stage)
{
	ibres_worker_resume(op->peer->worker);
	op->peer->worker->tx_totals.unflushed_count += op->flush_on_close;
	enter_stage(op, stage);
	ibres_liveness_begin_wait(op->peer);
}

int ibres_tx_submit(struct ibres_tx_op *op)
{
	struct ibres_peer *peer = op->peer;

	ibres_tx_enqueue(op, IBRES_TX_QUEUED);
	/* Whatever blocks an earlier operation blocks this one too. */
	if (peer->tx.queued_count == 1)
		ibres_tx_progress(peer);
	if (!ibres_transport_flush(peer) || peer->tx.queued_count ||
	    ibres_tx_has_pending_frames(peer) || peer->worker->bulk.has_work)
		return IBRES_DEFERRED;
	return 0;
}

void ibres_tx_set_stage(struct ibres_tx_op *op, enum ibres_tx_stage stage)
{
	leave_stage(op);
	enter_stage(op, stage);
}

void ibres_tx_await_ack(struct ibres_tx_op *op)
{
	op->ack_position = ibres_transport_request_ack(op->peer);
	ibres_tx_set_stage(op, IBRES_TX_AWAITING_ACK);
}

void ibres_tx_complete(struct ibres_tx_op *op, int error)
{
	struct ibres_peer *peer = op->peer;

	leave_stage(op);
	peer->worker->tx_totals.unflushed_count -= op->flush_on_close;
	op->type->complete(op, error);
	ibres_liveness_end_wait(peer);
}

void ibres_tx_complete_acked(struct ibres_peer *peer)
{
	struct ibres_tx_op *op;

	while ((op = TAILQ_FIRST(&peer->tx.ops[IBRES_TX_AWAITING_ACK])) &&
	       ibres_transport_is_acked(peer, op->ack_position))
		ibres_tx_complete(op, op->error);
}

/* Whether a queued operation must wait for earlier ones to complete. */
static bool is_blocked(const struct ibres_tx_op *op)
{
	const struct ibres_tx_queue *tx = &op->peer->tx;

	return !op->is_started &&
	       (tx->has_blocking_op ||
		(op->flags & FI_FENCE && tx->active_count) ||
		tx->target_credit_bytes + op->target_credit_bytes >
			MAX_TARGET_CREDIT_BYTES);
}

/* Returns false if the transport filled. */
static bool write_frames(struct ibres_peer *peer)
{
	struct ibres_tx_op *op;
	bool has_space = true;

	while (has_space && ibres_tx_write_pending_frames(peer)) {
		op = TAILQ_FIRST(&peer->tx.ops[IBRES_TX_QUEUED]);
		if (op && !is_blocked(op))
			has_space = op->type->write_request(op);
		else if ((op = TAILQ_FIRST(&peer->tx.ops[IBRES_TX_STREAMING])))
			has_space = op->type->write_data(op);
		else
			return true;
	}
	return false;
}

void ibres_tx_progress(struct ibres_peer *peer)
{
	if (peer->is_resetting)
		return;
	ibres_tx_complete_acked(peer);
	if (!write_frames(peer) ||
	    ibres_tx_has_ops(peer, IBRES_TX_AWAITING_ACK))
		ibres_transport_request_ack_event(peer);
}

void ibres_tx_set_throttle(struct ibres_peer *peer,
			   enum ibres_throttle_level level)
{
	enum ibres_throttle_level old_level = peer->tx.throttle;

	/* Only the peer can lift a stop, so its death must be noticed. */
	if (level >= IBRES_THROTTLE_STOPPED)
		ibres_liveness_begin_wait(peer);
	if (old_level >= IBRES_THROTTLE_STOPPED)
		ibres_liveness_end_wait(peer);
	if (level)
		ibres_peer_acquire(peer);
	if (old_level)
		ibres_peer_release(peer);
	peer->tx.throttle = level;
	ibres_tx_update_bypass(peer);
}

void ibres_tx_reset_peer(struct ibres_peer *peer, int error)
{
	struct ibres_tx_op *op;

	ibres_tx_drop_pending_frames(peer);
	for (int stage = IBRES_TX_STAGE_COUNT - 1; stage >= 0; stage--) {
		while ((op = TAILQ_FIRST(&peer->tx.ops[stage])))
			ibres_tx_complete(op, error);
	}
	ibres_tx_set_throttle(peer, IBRES_THROTTLE_NONE);
}
