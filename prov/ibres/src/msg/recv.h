/* What the files of the receive side share. */
#ifndef IBRES_MSG_RECV_H
#define IBRES_MSG_RECV_H

#include "msg/events.h"

/* A message's header. */
struct ibres_envelope {
	struct ibres_peer *peer;
	uint64_t tag, data;
	size_t length;
	uint8_t flags; /* the frame's */
};

struct ibres_recv {
	struct ibres_match_entry entry;
	uint64_t flags;
	size_t capacity;
	struct ibres_recv *parent; /* the FI_MULTI_RECV buffer of this slice */
	int error;		   /* why it was unposted without a match */

	/* An FI_MULTI_RECV buffer gives each message a slice. */
	uint32_t slice_count; /* that have not completed */
	bool is_retired;      /* it is no longer posted */
	size_t min_capacity;

	struct ibres_envelope envelope; /* while the payload is in transit */
	struct iovec iov[IBRES_IOV_LIMIT];
	struct ibres_staging staging; /* set only with IBRES_DEVICE_BUFFER */
};

/* A message that has arrived before its receive. */
struct ibres_unexpected_msg {
	struct ibres_match_entry entry;
	struct ibres_envelope envelope;
	uint64_t source_id;  /* of an RTS; 0 for an eager message */
	uint32_t generation; /* the peer's, at arrival */
	uint32_t size;	     /* of body */
	bool is_incomplete;  /* the epoch ended before its last frame */
	char body[];	     /* the payload, or the RTS's ibres_rma_iov array */
};

static inline struct ibres_recv *ibres_recv_of(struct ibres_match_entry *entry)
{
	return container_of(entry, struct ibres_recv, entry);
}

static inline struct ibres_unexpected_msg *
ibres_unexpected_msg_of(struct ibres_match_entry *entry)
{
	return container_of(entry, struct ibres_unexpected_msg, entry);
}

static inline enum ibres_msg_kind
ibres_envelope_get_kind(const struct ibres_envelope *envelope)
{
	return envelope->flags & IBRES_FRAME_KIND;
}

static inline struct ibres_selector
ibres_envelope_get_selector(const struct ibres_envelope *envelope)
{
	return (struct ibres_selector) {
		envelope->tag, 0, ibres_peer_get_incarnation(envelope->peer)};
}

/* recv.c */

/*
 * Unposts the receive that a new message matches. Returns 0, with NULL in *recv
 * if there is none, or -ENOMEM.
 */
int ibres_recv_match(const struct ibres_envelope *envelope,
		     struct ibres_recv **recv);

/* Copies payload into the receive at offset, truncating it to the capacity. */
static inline void ibres_recv_copy(struct ibres_peer *peer,
				   struct ibres_recv *recv, size_t offset,
				   const void *payload, size_t length)
{
	if (unlikely(offset >= recv->capacity))
		return;
	length = MIN(length, recv->capacity - offset);
	if (unlikely(recv->flags & IBRES_DEVICE_BUFFER))
		ibres_stage_payload(peer->worker, &recv->staging, recv->iov,
				    offset, payload, length);
	else
		ibres_iov_scatter(recv->iov, offset, payload, length);
}

/* Reports and frees a receive that has matched. */
void ibres_recv_complete(struct ibres_recv *recv,
			 const struct ibres_envelope *envelope, int error);

/* The fast path for those three. Returns false if it has changed nothing. */
bool ibres_recv_deliver_fast(const struct ibres_envelope *envelope,
			     const void *payload);

/* rx.c */

/* Runs the rendezvous of an RTS that has matched, and completes the receive. */
void ibres_recv_start_rndv(struct ibres_recv *recv,
			   const struct ibres_envelope *envelope,
			   uint64_t source_id, const void *remote_iov,
			   size_t remote_iov_size);

/* unexpected.c */

void ibres_unexpected_init(struct ibres_worker *worker);

/* Queues a message with size bytes of body. NULL without memory. */
struct ibres_unexpected_msg *
ibres_unexpected_add(const struct ibres_envelope *envelope, size_t size);

/*
 * Delivers and frees a message that has left its queue. Returns IBRES_DEFERRED
 * if that may have queued a frame, and otherwise 0.
 */
int ibres_unexpected_deliver(struct ibres_unexpected_msg *message,
			     struct ibres_recv *recv);
void ibres_unexpected_drop_all(struct ibres_worker *worker);

/* throttle.c */

/* Call these after counting a message in, and out, of the unexpected totals. */
void ibres_throttle_raise(struct ibres_peer *peer);
void ibres_throttle_lower(struct ibres_peer *peer, size_t freed_bytes);

void ibres_throttle_run_timer(struct ibres_worker *worker, ibres_time now);
void ibres_throttle_reset(struct ibres_peer *peer);

#endif
