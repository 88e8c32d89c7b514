/*
 * Reassembles one DATA packet from FRAGMENT packets. Bytes are kept in any
 * order and across retransmissions, so that each one makes progress.
 */
#ifndef IBRES_CHANNEL_REASSEMBLY_H
#define IBRES_CHANNEL_REASSEMBLY_H

#include "channel/packet.h"

struct ibres_packet_reassembly {
	uint32_t seq, length;
	char bytes[]; /* the frames, then an "is received" flag for each byte */
};

/* Returns NULL if out of memory. The caller frees the result with free(). */
static inline struct ibres_packet_reassembly *
ibres_reassembly_create(uint32_t seq, size_t length)
{
	struct ibres_packet_reassembly *reassembly =
		calloc(1, sizeof(*reassembly) + 2 * length);

	if (reassembly)
		*reassembly = (struct ibres_packet_reassembly) {seq, length};
	return reassembly;
}

/* The range must be within the packet. Returns true if that is now complete. */
static inline bool
ibres_reassembly_add_fragment(struct ibres_packet_reassembly *reassembly,
			      size_t offset, const void *data, size_t length)
{
	char *is_received = reassembly->bytes + reassembly->length;

	memcpy(reassembly->bytes + offset, data, length);
	memset(is_received + offset, true, length);
	return !memchr(is_received, false, reassembly->length);
}

#endif
