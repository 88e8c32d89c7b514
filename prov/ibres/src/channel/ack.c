#include "ack.h"
#include "channel/sender.h"
#include "multipath.h"
#include "reroute.h"

/* Returns false if an earlier SACK has already reported the packet. */
static inline bool count_acked(struct ibres_channel *channel,
			       const struct ibres_packet *packet)
{
	if (unlikely(channel->multipath))
		ibres_multipath_handle_ack(channel, packet);
	return ibres_recovery_count_acked(&channel->path_state.recovery,
					  &channel->tx, packet);
}

/*
 * Returns the number of newly acked packets. A receiver never drops a SACKed
 * packet, so none is retransmitted. They stay queued because, after an epoch
 * reset, their frames show which sends were not delivered.
 */
static IBRES_OUTLINE unsigned apply_sack(struct ibres_channel *channel,
					 uint32_t base_seq, const uint8_t *sack,
					 size_t length)
{
	struct ibres_packet *packet;
	unsigned count = 0;

	TAILQ_FOREACH (packet, &channel->tx.packets, link) {
		uint32_t bit = packet->seq - base_seq;

		if (packet->state == IBRES_UNSENT || bit >= 8 * length)
			break;
		if (sack[bit / 8] >> bit % 8 & 1) {
			count += count_acked(channel, packet);
			packet->state = IBRES_SACKED;
		}
	}
	return count;
}

bool ibres_ack_process(struct ibres_channel *channel,
		       const struct ibres_header *header, const uint8_t *sack,
		       size_t sack_length)
{
	struct ibres_recovery *recovery = &channel->path_state.recovery;
	struct ibres_send_queue *tx = &channel->tx;
	int32_t advance = (int32_t) (header->ack - tx->acked);
	uint32_t sent_count = ibres_send_queue_get_snd_nxt(tx) - tx->acked;
	unsigned prior_in_flight = recovery->in_flight, acked_count = 0;
	struct ibres_packet *packet;

	if (unlikely(advance > (int32_t) sent_count))
		return false;
	while (advance > 0 && (packet = TAILQ_FIRST(&tx->packets)) &&
	       (int32_t) (packet->seq - header->ack) < 0) {
		acked_count += count_acked(channel, packet);
		ibres_sender_free_packet(channel, packet);
	}
	if (unlikely(sack_length))
		acked_count +=
			apply_sack(channel, header->ack, sack, sack_length);
	if (advance > 0)
		tx->acked = header->ack;
	if (advance > 0 || acked_count) {
		if (unlikely(recovery->pto_count >= IBRES_FIRST_TRIAL_PTO))
			ibres_reroute_end_trial(channel, header);
		ibres_recovery_handle_new_ack(recovery, acked_count,
					      prior_in_flight);
		/* A sender with nothing unsent is not part of the incast. */
		if ((header->kind & ~IBRES_PACKET_HAS_DUPLICATE) ==
			    IBRES_PACKET_ACK &&
		    header->pacing_delay_ns && tx->unsent)
			ibres_recovery_start_pacing(recovery,
						    &channel->set->tuning,
						    header->pacing_delay_ns);
	}
	if (likely(!(header->kind & IBRES_PACKET_HAS_GAPS)))
		ibres_recovery_update_largest_acked(
			recovery, header->last_rx_packet_number);
	return true;
}

bool ibres_ack_process_fast(struct ibres_channel *channel,
			    const struct ibres_header *header)
{
	struct ibres_recovery *recovery = &channel->path_state.recovery;
	struct ibres_send_queue *tx = &channel->tx;
	struct ibres_packet *packet = TAILQ_FIRST(&tx->packets);

	if (unlikely(header->ack != tx->next_seq))
		return false;
	if (packet) {
		if (unlikely(TAILQ_NEXT(packet, link) ||
			     packet->state != IBRES_IN_FLIGHT))
			return false;
		tx->acked = header->ack;
		ibres_sender_free_packet(channel, packet);
		recovery->in_flight = 0;
		ibres_recovery_handle_new_ack(recovery, 1, 1);
	}
	ibres_recovery_update_largest_acked(recovery,
					    header->last_rx_packet_number);
	return true;
}
