#include "test_ep.h"

#include "op.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define POLL_BATCH 16

static LIST_HEAD(, test_ep) endpoints;

static const char *get_provider_name(void)
{
	const char *name = getenv("FI_PROVIDER");

	return name ? name : "ibres";
}

struct fi_info *allocate_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	REQUIRE(hints);
	hints->fabric_attr->prov_name = strdup(get_provider_name());
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV |
		      FI_SOURCE | FI_FENCE;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	return hints;
}

static struct fi_info *find_provider(uint32_t api_version, const char *service,
				     struct fi_info *hints)
{
	const char *name = get_provider_name();
	struct fi_info *list, *info;

	if (!hints->fabric_attr->prov_name)
		hints->fabric_attr->prov_name = strdup(name);
	MUST(fi_getinfo(api_version, service ? LOOPBACK : NULL, service,
			service ? FI_SOURCE : 0, hints, &list));
	/* FI_PROVIDER=tcp also lists the providers layered on tcp. */
	info = list;
	while (info && strcmp(info->fabric_attr->prov_name, name) != 0)
		info = info->next;
	if (!info)
		fail("fi_getinfo returned no provider named %s", name);
	info = fi_dupinfo(info);
	REQUIRE(info);
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return info;
}

struct fi_info *get_provider_info(uint32_t api_version, struct fi_info *hints)
{
	return find_provider(api_version, NULL, hints);
}

static struct fi_info *get_messaging_info(const struct test_ep_attr *attr)
{
	struct fi_info *hints = allocate_hints();

	hints->caps = (hints->caps | attr->caps) & ~attr->omitted_caps;
	hints->tx_attr->msg_order |= attr->order;
	hints->rx_attr->msg_order |= attr->order;
	hints->addr_format = attr->addr_format;
	hints->domain_attr->threading =
		attr->threading ? attr->threading : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress =
		attr->progress ? attr->progress : FI_PROGRESS_MANUAL;
	hints->tx_attr->op_flags = attr->op_flags;
	hints->rx_attr->op_flags = attr->op_flags & FI_COMPLETION;
	if (attr->shared_tx)
		hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	if (attr->auth_key) {
		hints->ep_attr->auth_key = (uint8_t *) strdup(attr->auth_key);
		hints->ep_attr->auth_key_size = strlen(attr->auth_key);
	}
	return find_provider(attr->api_version ? attr->api_version :
						 API_VERSION,
			     attr->service, hints);
}

static void open_domain(struct test_ep *endpoint,
			const struct test_ep_attr *attr)
{
	struct fi_av_attr av_attr = {
		.type = attr->av_type ? attr->av_type : FI_AV_TABLE,
		.count = attr->av_count,
		.name = attr->av_name,
		.flags = attr->av_flags,
	};

	if (attr->sibling) {
		endpoint->has_sibling = true;
		endpoint->fabric = attr->sibling->fabric;
		endpoint->domain = attr->sibling->domain;
		endpoint->av = attr->sibling->av;
		return;
	}
	MUST(fi_fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL));
	MUST(fi_domain(endpoint->fabric, endpoint->info, &endpoint->domain,
		       NULL));
	MUST(fi_av_open(endpoint->domain, &av_attr, &endpoint->av, NULL));
}

struct test_ep *test_ep_open(const struct test_ep_attr *attr)
{
	struct test_ep *endpoint = must_allocate(1, sizeof(*endpoint));
	struct fi_cq_attr cq_attr = attr->cq;

	if (!cq_attr.format)
		cq_attr.format = FI_CQ_FORMAT_TAGGED;
	endpoint->info = attr->info ? attr->info : get_messaging_info(attr);
	open_domain(endpoint, attr);
	MUST(fi_cq_open(endpoint->domain, &cq_attr, &endpoint->cq, NULL));
	MUST(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep,
			 NULL));
	MUST(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0));
	MUST(fi_ep_bind(endpoint->ep, &endpoint->cq->fid,
			FI_TRANSMIT | FI_RECV | attr->cq_bind_flags));
	endpoint->skip_polling = true;
	LIST_INSERT_HEAD(&endpoints, endpoint, link);
	if (!attr->disabled)
		test_ep_enable(endpoint);
	return endpoint;
}

void test_ep_enable(struct test_ep *endpoint)
{
	MUST(fi_enable(endpoint->ep));
	endpoint->name_size = sizeof(endpoint->name);
	MUST(fi_getname(&endpoint->ep->fid, endpoint->name,
			&endpoint->name_size));
	endpoint->skip_polling = false;
}

void test_ep_close_fid(struct test_ep *endpoint)
{
	MUST(fi_close(&endpoint->ep->fid));
	endpoint->ep = NULL;
	endpoint->skip_polling = true;
}

void test_ep_close(struct test_ep *endpoint)
{
	LIST_REMOVE(endpoint, link);
	if (endpoint->ep)
		test_ep_close_fid(endpoint);
	while (endpoint->adopted_count)
		MUST(fi_close(endpoint->adopted[--endpoint->adopted_count]));
	MUST(fi_close(&endpoint->cq->fid));
	if (!endpoint->has_sibling) {
		MUST(fi_close(&endpoint->av->fid));
		MUST(fi_close(&endpoint->domain->fid));
		MUST(fi_close(&endpoint->fabric->fid));
	}
	fi_freeinfo(endpoint->info);
	free(endpoint);
}

void close_all_endpoints(void)
{
	struct test_ep *endpoint, *next;

	for (endpoint = LIST_FIRST(&endpoints); endpoint; endpoint = next) {
		next = LIST_NEXT(endpoint, link);
		test_ep_close(endpoint);
	}
}

void test_ep_adopt(struct test_ep *endpoint, struct fid *fid)
{
	REQUIRE(endpoint->adopted_count < MAX_ADOPTED);
	endpoint->adopted[endpoint->adopted_count++] = fid;
}

struct fid_mr *test_ep_register_memory(struct test_ep *endpoint, void *start,
				       size_t size, uint64_t access,
				       uint64_t key)
{
	struct fid_mr *mr;

	MUST(fi_mr_reg(endpoint->domain, start, size, access, 0, key, 0, &mr,
		       NULL));
	test_ep_adopt(endpoint, &mr->fid);
	return mr;
}

fi_addr_t test_ep_insert_name(struct test_ep *endpoint, const void *name)
{
	fi_addr_t addr;

	REQUIRE(MUST(fi_av_insert(endpoint->av, name, 1, &addr, 0, NULL)) == 1);
	return addr;
}

static void dispatch_completion(struct test_ep *endpoint,
				struct fi_cq_err_entry *result,
				fi_addr_t source)
{
	if (!result->op_context) {
		result->op_context = endpoint->null_context_op;
		endpoint->null_context_op = NULL;
	}
	op_complete(result, source);
}

static void read_error_entry(struct test_ep *endpoint)
{
	struct fi_cq_err_entry error = {};
	ssize_t count = fi_cq_readerr(endpoint->cq, &error, 0);

	/* Another thread may have read the entry. */
	if (count == -FI_EAGAIN)
		return;
	REQUIRE(count == 1 && error.err > 0);
	dispatch_completion(endpoint, &error, FI_ADDR_NOTAVAIL);
}

static bool poll_cq(struct test_ep *endpoint)
{
	struct fi_cq_tagged_entry entries[POLL_BATCH];
	fi_addr_t sources[POLL_BATCH];
	ssize_t count =
		fi_cq_readfrom(endpoint->cq, entries, POLL_BATCH, sources);

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL)
		read_error_entry(endpoint);
	else
		must_succeed(count, "fi_cq_readfrom");
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_err_entry result = {};

		/* An error entry begins with the fields of a tagged one. */
		memcpy(&result, &entries[i], sizeof(entries[i]));
		dispatch_completion(endpoint, &result, sources[i]);
	}
	return true;
}

void poll_endpoints(void)
{
	struct test_ep *endpoint;
	bool busy = false;

	LIST_FOREACH(endpoint, &endpoints, link)
		if (!endpoint->skip_polling)
			busy |= poll_cq(endpoint);
	if (!busy)
		sched_yield();
}

void synchronize_rma_targets(void)
{
#ifdef __SANITIZE_THREAD__
	struct test_ep *endpoint;

	/* It matches no operation, so it only takes the endpoint's lock. */
	LIST_FOREACH(endpoint, &endpoints, link)
		if (endpoint->ep && endpoint->info->caps & (FI_RMA | FI_ATOMIC))
			fi_cancel(&endpoint->ep->fid, endpoint);
#endif
}
