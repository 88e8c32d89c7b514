/*
 * Packets that were received out of order, sorted by seq. The caller allocates
 * and frees them. Searches start at the tail, where most insertions are.
 */
#ifndef IBRES_CHANNEL_REORDER_QUEUE_H
#define IBRES_CHANNEL_REORDER_QUEUE_H

#include "channel/packet.h"

struct ibres_reorder_queue {
	struct ibres_packets packets;
};

static inline void ibres_reorder_queue_init(struct ibres_reorder_queue *queue)
{
	TAILQ_INIT(&queue->packets);
}

/* Returns the packet with the lowest seq, or NULL. */
static inline struct ibres_packet *
ibres_reorder_queue_peek(const struct ibres_reorder_queue *queue)
{
	return TAILQ_FIRST(&queue->packets);
}

static inline bool
ibres_reorder_queue_is_empty(const struct ibres_reorder_queue *queue)
{
	return TAILQ_EMPTY(&queue->packets);
}

/* Removes the packet with the lowest seq and returns it, or returns NULL. */
struct ibres_packet *ibres_reorder_queue_pop(struct ibres_reorder_queue *queue);

bool ibres_reorder_queue_contains(const struct ibres_reorder_queue *queue,
				  uint32_t seq);

/* The queue must not contain packet->seq. */
void ibres_reorder_queue_insert(struct ibres_reorder_queue *queue,
				struct ibres_packet *packet);

/*
 * Sets bit n of the zeroed bitmap if the queue contains base_seq + n. Returns
 * the number of bytes up to the last bit set.
 */
size_t ibres_reorder_queue_write_sack(const struct ibres_reorder_queue *queue,
				      uint32_t base_seq,
				      uint8_t bitmap[static IBRES_SACK_BYTES]);

#endif
