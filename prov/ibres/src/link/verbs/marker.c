#include "marker.h"

void ibres_marked_write_init(struct ibres_marked_write *write,
			     const struct ibv_send_wr *flush,
			     uint32_t max_inline)
{
	*write = (struct ibres_marked_write){
		.wrs[IBRES_WR_FLUSH] = *flush,
		.sges[IBRES_WR_BEGIN_MARKER] = {(uintptr_t) &write->begin,
						sizeof(write->begin)},
		.sges[IBRES_WR_END_MARKER] = {(uintptr_t) &write->end,
					      sizeof(write->end)},
		.max_inline = max_inline,
	};
	write->wrs[IBRES_WR_FLUSH].send_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < IBRES_WR_FLUSH; i++)
		write->wrs[i] = (struct ibv_send_wr){
			.next = &write->wrs[i + 1],
			.sg_list = &write->sges[i],
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_INLINE,
			.wr.rdma = flush->wr.rdma,
		};
}

/*
 * Between the two markers, only the adapter knows how many packets it executed.
 * A PSN outside of the data's range shows that it does not report a live value.
 */
struct ibres_write_receipt
ibres_marker_get_receipt(struct ibres_marker marker,
			 struct ibres_expected_psn expected_psn,
			 uint32_t path_mtu)
{
	uint32_t executed_count =
		(expected_psn.value - marker.first_psn) & IBRES_PSN_MASK;
	struct ibres_write_receipt receipt = {marker.write_number,
					      IBRES_WRITE_COMPLETE};

	if (!marker.packet_count)
		return receipt;
	if (!expected_psn.is_known || executed_count > marker.packet_count)
		receipt.executed_length = IBRES_WRITE_IN_DOUBT;
	else if (executed_count < marker.packet_count)
		receipt.executed_length = executed_count * path_mtu;
	return receipt;
}
