/* The message protocols' members of struct ibres_worker and ibres_peer. */
#ifndef IBRES_MSG_STATE_H
#define IBRES_MSG_STATE_H

#include "base/free_list.h"
#include "base/hash_table.h"
#include "base/soft_limit.h"
#include "core/completion.h"
#include "core/frame.h"

#define IBRES_UNEXPECTED_SIZE_CLASSES 6

struct ibres_msg_state {
	/* worker->rx.queue, or NULL if receives must take the slow path. */
	struct ibres_completion_queue *fast_rx_queue;
	uint64_t sent_count, received_count, rendezvous_count;

	/* send.c: copies of injects longer than IBRES_MAX_INLINE_SIZE. */
	size_t inject_buffered_bytes;
	struct ibres_soft_limit inject_limit;

	/* unexpected.c */
	size_t unexpected_bytes, unexpected_count;
	struct ibres_free_list free_lists[IBRES_UNEXPECTED_SIZE_CLASSES];
	ibres_time trim_deadline;

	/* throttle.c */
	struct ibres_soft_limit unexpected_limit; /* on unexpected_count */
	LIST_HEAD(, ibres_peer) throttled_peers;

	/* recv_sources.c. Sequence numbers are those of the posted queues. */
	struct {
		SLIST_HEAD(, ibres_peer) peers;
		uint64_t listed_sequence[IBRES_MSG_KIND_COUNT];
		uint64_t checked_sequence[IBRES_MSG_KIND_COUNT];
		ibres_time check_deadline;
	} recv_sources;
};

/* A message whose EAGER_FIRST has arrived, but not its last EAGER_MIDDLE. */
struct ibres_eager_reassembly {
	struct ibres_recv *recv;	      /* once it has matched */
	struct ibres_unexpected_msg *message; /* until then */
	uint32_t received_length, length;     /* length is 0 if there is none */
};

struct ibres_msg_peer {
	struct ibres_eager_reassembly reassembly;
	uint32_t unexpected_count;
	enum ibres_throttle_level throttle; /* the level that we last sent */
	bool is_recv_source;		    /* it is in recv_sources.peers */
	bool is_indexed_sender; /* it is in match_context->senders */
	LIST_ENTRY(ibres_peer) throttled_link;
	SLIST_ENTRY(ibres_peer) recv_source_link;
	struct ibres_hash_node sender_node;
};

#endif
