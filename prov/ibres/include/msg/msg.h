/*
 * Sends and receives, tagged or not. Flags are libfabric's, and results are as
 * core/worker.h describes.
 *
 * A message of up to the link's eager_limit travels in its frames, and its send
 * may complete at once. A longer one announces itself by RTS, and moves by
 * rendezvous (rndv/source.h) once a receive has matched it.
 */
#ifndef IBRES_MSG_MSG_H
#define IBRES_MSG_MSG_H

#include "core/peer.h"
#include "msg/match.h"

/* A message of this length fits one frame of any transport. */
#define IBRES_MAX_INLINE_SIZE 256
#define IBRES_MAX_INJECT_SIZE (16 << 10)

/* The queues of one receive context. Workers that share it share their lock. */
struct ibres_match_context {
	struct ibres_match_queue posted[IBRES_MSG_KIND_COUNT];
	struct ibres_match_queue unexpected[IBRES_MSG_KIND_COUNT];
	struct ibres_match_queue claimed; /* by FI_CLAIM */
	struct ibres_free_list recv_free_list;
	/* Where a receive completes if no message has matched it. */
	struct ibres_completion_target completion_target;
	struct ibres_completion_queue *collective_queue;
	size_t min_multi_recv;

	/* The senders of unexpected messages, up to these sequence numbers. */
	struct ibres_hash_table senders; /* by IP address and port */
	uint64_t indexed_sequence[IBRES_MSG_KIND_COUNT];
};

/* The arguments of a send or receive. No call keeps a pointer to it or to iov.
 */
struct ibres_msg_request {
	const struct iovec *iov;
	size_t iov_count; /* at least 1 */
	size_t length;
	uint64_t flags; /* with FI_MSG, FI_TAGGED, or FI_TAGGED | FI_COLLECTIVE
			 */
	uint64_t tag, ignore, data;
	void *context;
};

int ibres_post_send(struct ibres_worker *worker, struct ibres_peer *peer,
		    const struct ibres_msg_request *request);

/*
 * A NULL peer matches any source. Otherwise it may belong to any worker that
 * shares the context, and matches that endpoint's messages to all of them.
 */
int ibres_post_recv(struct ibres_match_context *match_context,
		    struct ibres_peer *peer,
		    const struct ibres_msg_request *request);

/* The same for a request with FI_PEEK or FI_CLAIM. */
int ibres_peek_or_claim(struct ibres_match_context *match_context,
			struct ibres_peer *peer,
			const struct ibres_msg_request *request);

/* Fast paths for one buffer. They may return IBRES_USE_SLOW_PATH. */
int ibres_post_send_fast(struct ibres_peer *peer,
			 const struct ibres_msg_request *request);
int ibres_post_recv_fast(struct ibres_match_context *match_context,
			 struct ibres_peer *peer,
			 const struct ibres_msg_request *request);

/* Returns false unless an unmatched receive has that context. */
bool ibres_cancel_recv(struct ibres_match_context *match_context,
		       void *context);

/*
 * Completes a partial address from the sender of an unexpected message, and
 * returns whether there is one.
 */
bool ibres_unexpected_find_sender(struct ibres_match_context *match_context,
				  struct ibres_addr *addr);

void ibres_match_context_init(struct ibres_match_context *match_context);

/* After its workers' cleanup. Posted receives get no completion. */
void ibres_match_context_cleanup(struct ibres_match_context *match_context);

static inline enum ibres_msg_kind ibres_get_msg_kind(uint64_t flags)
{
	if (unlikely(flags & FI_COLLECTIVE))
		return IBRES_COLLECTIVE;
	return flags & FI_TAGGED ? IBRES_TAGGED : IBRES_UNTAGGED;
}

#endif
