/* Writing packet headers, and sending control packets and fragments. */
#ifndef IBRES_CHANNEL_OUTPUT_H
#define IBRES_CHANNEL_OUTPUT_H

#include "channel/connection.h"

/* Fills in all but packet_number and seq. Every header piggybacks an ack. */
static inline void ibres_output_fill_header(const struct ibres_channel *channel,
					    struct ibres_header *header,
					    uint8_t kind)
{
	header->version = IBRES_WIRE_VERSION;
	header->kind = kind;
	header->epoch = channel->epoch;
	header->last_rx_packet_number =
		channel->path_state.last_rx_packet_number;
	header->ack = channel->rx.expected;
	header->key = channel->key;
}

/*
 * Writes a header, and the source address if it is needed, into the
 * IBRES_HEADROOM bytes before payload. Returns the start of the packet.
 */
static inline struct ibres_header *
ibres_output_prepend_header(struct ibres_channel *channel, char *payload,
			    uint8_t kind)
{
	const struct ibres_addr *addr = &channel->set->self->addr;
	struct ibres_header *header;

	if (unlikely(!channel->is_established))
		kind |= IBRES_PACKET_HAS_SRC_ADDR;
	if (unlikely(kind & IBRES_PACKET_HAS_SRC_ADDR)) {
		payload -= sizeof(*addr);
		memcpy(payload, addr, sizeof(*addr));
	}
	header = (struct ibres_header *) payload - 1;
	ibres_output_fill_header(channel, header, kind);
	return header;
}

/* Call it after sending a packet that acknowledges all that was received. */
static inline void ibres_output_clear_pending_ack(struct ibres_channel *channel)
{
	channel->rx.ack_flags = 0;
}

/*
 * Sends an ACK, DISCONNECT or DISCONNECT_ACK, with a SACK bitmap. Returns false
 * if the rail is full.
 */
bool ibres_output_send_control_on_path(struct ibres_channel *channel,
				       struct ibres_path *path, uint8_t kind);

static inline bool ibres_output_send_control(struct ibres_channel *channel,
					     uint8_t kind)
{
	return ibres_output_send_control_on_path(channel, &channel->path, kind);
}

/*
 * Sends a packet that was built for a larger MTU, as FRAGMENT packets with the
 * next packet number. One that the rail refuses is treated as lost.
 */
void ibres_output_send_fragments(struct ibres_channel *channel,
				 const struct ibres_packet *packet,
				 uint8_t flags);

#endif
