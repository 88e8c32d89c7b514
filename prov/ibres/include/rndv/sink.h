/* The side of a rendezvous that receives the payload. See rndv/source.h. */
#ifndef IBRES_RNDV_SINK_H
#define IBRES_RNDV_SINK_H

#include "core/peer.h"

/* The protocol zeroes it, and sets the fields before the blank line. */
struct ibres_rndv_sink {
	struct ibres_peer *peer;
	const struct iovec *iov;
	size_t length; /* not 0 */
	uint64_t source_id;
	uint8_t bulk_method;
	bool allows_remote_write; /* the source may be given keys to iov */
	/* FIN has been sent, and the protocol owns the sink again. */
	void (*done)(struct ibres_rndv_sink *sink, int error);

	struct ibres_hash_node node; /* key is the ID */
	LIST_ENTRY(ibres_rndv_sink) link;
	size_t next, end; /* requested by CTS, and not yet received */
	size_t unread_start, unread_end; /* no lane could read this range */
	uint32_t claim_token;		 /* for the range from next to end */
	bool is_reading, is_being_written;
	bool has_device_memory;
	struct ibres_staging staging; /* of DATA frames, for device memory */
	struct ibres_rdma_transfer transfer;
};

/* remote_iov is from ibres_rndv_source_describe(), and may be empty. */
void ibres_rndv_sink_start(struct ibres_rndv_sink *sink, const void *remote_iov,
			   size_t remote_iov_size);

/* Sends FIN. No RDMA may be in flight, and the source must be unable to write.
 */
void ibres_rndv_sink_complete(struct ibres_rndv_sink *sink, int error);

/* Fails every sink of a peer whose transport is disconnected. */
void ibres_rndv_reset_peer(struct ibres_peer *peer, int error);

/* The handler of DATA and WRITE_FIN: see worker/dispatch.c. */
int ibres_rndv_handle_data(struct ibres_peer *peer, const void *frame,
			   size_t length);

#endif
