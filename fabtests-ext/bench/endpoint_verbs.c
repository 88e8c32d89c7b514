/*
 * endpoint.h on raw verbs: inline UD sends on the first RoCE device, with no
 * reliability and no tag matching.
 */
#include "endpoint.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#define PORT 1
#define IPV4_GID_INDEX 1
#define QKEY 1
#define QUEUE_DEPTH 64
#define INLINE_SIZE 64

struct address {
	union ibv_gid gid;
	uint32_t qp_number;
};

struct endpoint {
	struct ibv_context *device;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_mr *header_mr;
	struct ibv_grh header;
	struct ibv_send_wr send;
	unsigned int send_count;
	size_t pending;
};

static void create_queue_pair(struct endpoint *ep)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_UD,
		.send_cq = ep->cq,
		.recv_cq = ep->cq,
		.cap = {.max_send_wr = QUEUE_DEPTH,
			.max_recv_wr = QUEUE_DEPTH,
			.max_send_sge = 1,
			.max_recv_sge = 2,
			.max_inline_data = INLINE_SIZE},
	};
	struct ibv_qp_attr attr = {.port_num = PORT, .qkey = QKEY};

	REQUIRE(ep->qp = ibv_create_qp(ep->pd, &init));
	attr.qp_state = IBV_QPS_INIT;
	REQUIRE(!ibv_modify_qp(ep->qp, &attr,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				       IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

struct endpoint *endpoint_open(void *memory, size_t size,
			       struct endpoint_name *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct endpoint *ep = calloc(1, sizeof(*ep));
	struct address self = {};

	REQUIRE(ep && devices && devices[0]);
	REQUIRE(ep->device = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	REQUIRE(ep->pd = ibv_alloc_pd(ep->device));
	REQUIRE(ep->cq = ibv_create_cq(ep->device, QUEUE_DEPTH, NULL, NULL, 0));
	ep->mr = ibv_reg_mr(ep->pd, memory, size, IBV_ACCESS_LOCAL_WRITE);
	ep->header_mr = ibv_reg_mr(ep->pd, &ep->header, sizeof(ep->header),
				   IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(ep->mr && ep->header_mr);
	create_queue_pair(ep);

	REQUIRE(!ibv_query_gid(ep->device, PORT, IPV4_GID_INDEX, &self.gid));
	self.qp_number = ep->qp->qp_num;
	memcpy(name->bytes, &self, sizeof(self));
	return ep;
}

void endpoint_connect(struct endpoint *ep, const struct endpoint_name *peer)
{
	struct ibv_ah_attr ah_attr = {
		.is_global = 1,
		.port_num = PORT,
		.grh = {.sgid_index = IPV4_GID_INDEX, .hop_limit = 1},
	};
	struct address address;

	memcpy(&address, peer->bytes, sizeof(address));
	ah_attr.grh.dgid = address.gid;
	REQUIRE(ep->send.wr.ud.ah = ibv_create_ah(ep->pd, &ah_attr));
	ep->send.wr.ud.remote_qpn = address.qp_number;
	ep->send.wr.ud.remote_qkey = QKEY;
	ep->send.opcode = IBV_WR_SEND;
	ep->send.num_sge = 1;
}

void endpoint_close(struct endpoint *ep)
{
	REQUIRE(!ibv_close_device(ep->device));
	free(ep);
}

void endpoint_receive(struct endpoint *ep, void *buffer, size_t size)
{
	struct ibv_sge sg_list[] = {
		{(uintptr_t) &ep->header, sizeof(ep->header),
		 ep->header_mr->lkey},
		{(uintptr_t) buffer, size, ep->mr->lkey},
	};
	struct ibv_recv_wr receive = {.sg_list = sg_list, .num_sge = 2},
			   *bad_wr;

	REQUIRE(!ibv_post_recv(ep->qp, &receive, &bad_wr));
	ep->pending++;
}

bool endpoint_try_send(struct endpoint *ep, const void *buffer, size_t size)
{
	struct ibv_sge sge = {.addr = (uintptr_t) buffer, .length = size};
	struct ibv_send_wr *bad_wr;

	ep->send.sg_list = &sge;
	ep->send.send_flags = IBV_SEND_INLINE;
	/* Selective signaling: two completions per queue depth free the SQ. */
	if (++ep->send_count % (QUEUE_DEPTH / 2) == 0) {
		ep->send.send_flags |= IBV_SEND_SIGNALED;
		ep->pending++;
	}
	REQUIRE(!ibv_post_send(ep->qp, &ep->send, &bad_wr));
	return true;
}

size_t endpoint_poll(struct endpoint *ep)
{
	struct ibv_wc completions[2];
	int count = ibv_poll_cq(ep->cq, 2, completions);

	REQUIRE(count >= 0);
	for (int i = 0; i < count; i++)
		REQUIRE(completions[i].status == IBV_WC_SUCCESS);
	ep->pending -= count;
	return ep->pending;
}
