/* Shared by the examples: two endpoints in one process, with one AV and CQ. */
#ifndef SETUP_H
#define SETUP_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENDPOINT_COUNT 2

#define CHECK(call) check_status(call, #call)

static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_eq *eq;
static struct fid_ep
	*endpoints[ENDPOINT_COUNT]; /* whose addresses are 0 and 1 */

static inline void check_status(ssize_t ret, const char *call)
{
	if (ret >= 0)
		return;
	fprintf(stderr, "%s: %s\n", call, fi_strerror((int) -ret));
	exit(EXIT_FAILURE);
}

/* Separate processes would exchange the names through their launcher. */
static inline void open_endpoint(struct fi_info *info, struct fid_ep **ep)
{
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);

	CHECK(fi_endpoint(domain, info, ep, NULL));
	CHECK(fi_ep_bind(*ep, &av->fid, 0));
	CHECK(fi_ep_bind(*ep, &eq->fid, 0));
	CHECK(fi_ep_bind(*ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(*ep));
	CHECK(fi_getname(&(*ep)->fid, name, &length));
	CHECK(fi_av_insert(av, name, 1, NULL, 0, NULL));
}

static inline void open_endpoints(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;

	CHECK(hints ? 0 : -FI_ENOMEM);
	hints->caps = caps;
	hints->fabric_attr->prov_name = strdup("ibres");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_eq_open(fabric,
			 &(struct fi_eq_attr) {.wait_obj = FI_WAIT_UNSPEC}, &eq,
			 NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr) {.type = FI_AV_TABLE},
			 &av, NULL));
	CHECK(fi_cq_open(domain,
			 &(struct fi_cq_attr) {.format = FI_CQ_FORMAT_CONTEXT,
					       .wait_obj = FI_WAIT_UNSPEC},
			 &cq, NULL));
	for (int i = 0; i < ENDPOINT_COUNT; i++)
		open_endpoint(info, &endpoints[i]);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static inline void wait_for_completions(int count)
{
	struct fi_cq_entry entry;

	while (count--)
		CHECK(fi_cq_sread(cq, &entry, 1, NULL, 60000));
}

/* fi_close() waits for completed sends that are not yet delivered. */
static inline void close_endpoints(void)
{
	for (int i = 0; i < ENDPOINT_COUNT; i++)
		CHECK(fi_close(&endpoints[i]->fid));
}

#endif
