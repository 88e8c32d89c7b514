/*
 * Flow control for unexpected messages.
 *
 * Above max_unexpected_bytes, a peer that adds to them is told to send headers
 * only, so that any message can still be matched. Above max_unexpected_count,
 * which is a soft limit, it is told to stop. Messages in flight are always
 * accepted. A throttle is lowered at half the limit, so that it does not flap.
 */
#include "base/log.h"
#include "core/tx_queue.h"
#include "recv.h"

/* A peer with no more unexpected messages than this is never stopped. */
#define MIN_MESSAGES_PER_PEER 64

/* The level that the peer needs if each limit is divided by divisor. */
static inline enum ibres_throttle_level
compute_level(const struct ibres_peer *peer, unsigned divisor)
{
	const struct ibres_msg_state *msg = &peer->worker->msg;

	if (msg->unexpected_count >= msg->unexpected_limit.value / divisor &&
	    peer->msg.unexpected_count > MIN_MESSAGES_PER_PEER / divisor)
		return msg->unexpected_limit.is_exhausted ?
			       IBRES_THROTTLE_REFUSED :
			       IBRES_THROTTLE_STOPPED;
	if (msg->unexpected_bytes >
		    peer->worker->config.max_unexpected_bytes / divisor &&
	    peer->msg.unexpected_count)
		return IBRES_THROTTLE_HEADERS_ONLY;
	return IBRES_THROTTLE_NONE;
}

static void record_level(struct ibres_peer *peer,
			 enum ibres_throttle_level level)
{
	if (level && !peer->msg.throttle) {
		ibres_peer_acquire(peer);
		LIST_INSERT_HEAD(&peer->worker->msg.throttled_peers, peer,
				 msg.throttled_link);
	} else if (!level && peer->msg.throttle) {
		LIST_REMOVE(peer, msg.throttled_link);
		ibres_peer_release(peer);
	}
	peer->msg.throttle = level;
}

static IBRES_OUTLINE void send_level(struct ibres_peer *peer,
				     enum ibres_throttle_level level)
{
	struct ibres_frame frame = {IBRES_FRAME_THROTTLE, level, sizeof(frame)};
	struct ibres_msg_state *msg = &peer->worker->msg;

	ibres_log_info(
		FI_LOG_EP_DATA,
		"peer %s: throttle level %d, with %zu unexpected messages of %zu bytes",
		ibres_peer_get_name(peer).text, level, msg->unexpected_count,
		msg->unexpected_bytes);
	record_level(peer, level);
	msg->unexpected_limit.is_blocking |= level >= IBRES_THROTTLE_STOPPED;
	ibres_tx_send_frame(peer, &frame);
}

void ibres_throttle_raise(struct ibres_peer *peer)
{
	enum ibres_throttle_level level = compute_level(peer, 1);

	if (unlikely(level > peer->msg.throttle))
		send_level(peer, level);
}

static IBRES_OUTLINE void lower_level(struct ibres_peer *peer)
{
	enum ibres_throttle_level level = compute_level(peer, 2);

	if (level < peer->msg.throttle)
		send_level(peer, level);
}

void ibres_throttle_lower(struct ibres_peer *peer, size_t freed_bytes)
{
	struct ibres_msg_state *msg = &peer->worker->msg;
	size_t half_limit = peer->worker->config.max_unexpected_bytes / 2;
	struct ibres_peer *other, *next;

	if (likely(LIST_EMPTY(&msg->throttled_peers)))
		return;
	lower_level(peer);
	/* The other peers' levels can change only as the total crosses this. */
	if (msg->unexpected_bytes > half_limit ||
	    msg->unexpected_bytes + freed_bytes <= half_limit)
		return;
	LIST_FOREACH_SAFE (other, &msg->throttled_peers, msg.throttled_link,
			   next)
		lower_level(other);
}

void ibres_throttle_run_timer(struct ibres_worker *worker, ibres_time now)
{
	struct ibres_msg_state *msg = &worker->msg;
	bool was_blocking = msg->unexpected_limit.is_blocking;
	struct ibres_peer *peer, *next;

	if (!ibres_soft_limit_update(&msg->unexpected_limit,
				     msg->unexpected_count, now) ||
	    !was_blocking)
		return;
	LIST_FOREACH_SAFE (peer, &msg->throttled_peers, msg.throttled_link,
			   next) {
		enum ibres_throttle_level level = compute_level(peer, 1);

		if (peer->msg.throttle >= IBRES_THROTTLE_STOPPED &&
		    level != peer->msg.throttle)
			send_level(peer, level);
	}
}

void ibres_throttle_reset(struct ibres_peer *peer)
{
	record_level(peer, IBRES_THROTTLE_NONE);
}

int ibres_msg_handle_throttle(struct ibres_peer *peer, const void *frame,
			      size_t length)
{
	uint8_t level = ((const struct ibres_frame *) frame)->flags;

	if (level > IBRES_THROTTLE_REFUSED)
		return -EPROTO;
	ibres_tx_set_throttle(peer, level);
	return 0;
}
