#include "channel/reorder_queue.h"

/* Returns the last packet whose seq is not above seq, or NULL. */
static struct ibres_packet *find_floor(const struct ibres_reorder_queue *queue,
				       uint32_t seq)
{
	struct ibres_packet *packet =
		TAILQ_LAST(&queue->packets, ibres_packets);

	while (packet && (int32_t) (packet->seq - seq) > 0)
		packet = TAILQ_PREV(packet, ibres_packets, link);
	return packet;
}

bool ibres_reorder_queue_contains(const struct ibres_reorder_queue *queue,
				  uint32_t seq)
{
	const struct ibres_packet *packet = find_floor(queue, seq);

	return packet && packet->seq == seq;
}

void ibres_reorder_queue_insert(struct ibres_reorder_queue *queue,
				struct ibres_packet *packet)
{
	struct ibres_packet *previous = find_floor(queue, packet->seq);

	if (previous)
		TAILQ_INSERT_AFTER(&queue->packets, previous, packet, link);
	else
		TAILQ_INSERT_HEAD(&queue->packets, packet, link);
}

struct ibres_packet *ibres_reorder_queue_pop(struct ibres_reorder_queue *queue)
{
	struct ibres_packet *packet = TAILQ_FIRST(&queue->packets);

	if (packet)
		TAILQ_REMOVE(&queue->packets, packet, link);
	return packet;
}

size_t ibres_reorder_queue_write_sack(const struct ibres_reorder_queue *queue,
				      uint32_t base_seq,
				      uint8_t bitmap[static IBRES_SACK_BYTES])
{
	const struct ibres_packet *packet;
	size_t length = 0;

	TAILQ_FOREACH (packet, &queue->packets, link) {
		uint32_t bit = packet->seq - base_seq;

		if (bit >= IBRES_WINDOW)
			continue;
		bitmap[bit / 8] |= 1 << bit % 8;
		length = bit / 8 + 1;
	}
	return length;
}
