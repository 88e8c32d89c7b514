/*
 * The sending side of the stream: every packet that is not yet cumulatively
 * acked. It is independent of the path. The caller allocates and frees packets.
 */
#ifndef IBRES_CHANNEL_SEND_QUEUE_H
#define IBRES_CHANNEL_SEND_QUEUE_H

#include "channel/packet.h"

struct ibres_send_queue {
	struct ibres_packets packets; /* seq from acked to next_seq - 1 */
	struct ibres_packet *unsent;  /* the first never sent, or NULL */
	uint32_t acked, next_seq;
	uint32_t ack_request_seq; /* a caller waits for acked to reach this */
	uint16_t lost_count;	  /* packets that await retransmission */
	bool has_new_frames;	  /* since the channel was last processed */
};

static inline void ibres_send_queue_init(struct ibres_send_queue *queue)
{
	*queue = (struct ibres_send_queue) {};
	TAILQ_INIT(&queue->packets);
}

static inline bool
ibres_send_queue_is_empty(const struct ibres_send_queue *queue)
{
	return queue->acked == queue->next_seq;
}

/* Returns the first seq that has never been sent. */
static inline uint32_t
ibres_send_queue_get_snd_nxt(const struct ibres_send_queue *queue)
{
	return queue->unsent ? queue->unsent->seq : queue->next_seq;
}

/* Gives the packet the next seq. */
static inline void ibres_send_queue_append(struct ibres_send_queue *queue,
					   struct ibres_packet *packet,
					   enum ibres_packet_state state)
{
	TAILQ_INSERT_TAIL(&queue->packets, packet, link);
	packet->seq = queue->next_seq++;
	packet->body = (struct iovec) {};
	packet->state = state;
	packet->is_retransmitted = false;
	packet->policy = packet->flow = 0;
}

#endif
