/* The markers of direct writes on an RC queue pair. See link/direct.h. */
#ifndef IBRES_VERBS_MARKER_H
#define IBRES_VERBS_MARKER_H

#include "link/direct.h"
#include <infiniband/verbs.h>

#define IBRES_PSN_MASK 0xffffff

/* One aligned word, which the peer's adapter writes in one bus transaction. */
struct ibres_marker {
	alignas(8) uint32_t write_number;
	uint32_t first_psn : 24;   /* of the data */
	uint32_t packet_count : 8; /* of the data; 0 once it has been written */
};

/* The work requests of one direct write, in the order posted. */
enum {
	IBRES_WR_BEGIN_MARKER,
	IBRES_WR_DATA,
	IBRES_WR_END_MARKER,
	IBRES_WR_FLUSH,
	IBRES_MARKED_WR_COUNT,
};

/* It is reusable once ibv_post_send() returns, as the markers are inline. */
struct ibres_marked_write {
	struct ibv_send_wr wrs[IBRES_MARKED_WR_COUNT];
	struct ibv_sge sges[IBRES_WR_FLUSH];
	struct ibres_marker begin, end;
	uint32_t max_inline;
};

/* flush is a read of the peer's marker. */
void ibres_marked_write_init(struct ibres_marked_write *write,
			     const struct ibv_send_wr *flush,
			     uint32_t max_inline);

/* Builds write->wrs. next_psn is the PSN that its first packet will have. */
static inline void
ibres_marked_write_build(struct ibres_marked_write *write,
			 const struct ibres_direct_request *request,
			 uint32_t next_psn, uint32_t packet_count)
{
	struct ibv_send_wr *data = &write->wrs[IBRES_WR_DATA];

	write->begin = (struct ibres_marker) {request->write_number,
					      next_psn + 1, packet_count};
	write->end.write_number = request->write_number;
	write->sges[IBRES_WR_DATA] = (struct ibv_sge) {
		(uintptr_t) request->local, request->length, request->lkey};
	data->send_flags =
		request->length <= write->max_inline ? IBV_SEND_INLINE : 0;
	data->wr.rdma.remote_addr = request->remote;
	data->wr.rdma.rkey = request->rkey;
}

/* The PSN that a stopped queue pair would have executed next. */
struct ibres_expected_psn {
	bool is_known;
	uint32_t value;
};

/* marker is that of a queue pair that has been destroyed. */
struct ibres_write_receipt
ibres_marker_get_receipt(struct ibres_marker marker,
			 struct ibres_expected_psn expected_psn,
			 uint32_t path_mtu);

#endif
