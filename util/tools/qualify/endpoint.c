/* An endpoint of any provider, with one peer. Every error fails the task. */
#include "task.h"

#include <rdma/fi_cm.h>

#define MAX_ADDRESS_SIZE 256
#define MAX_COUNTERS 512
#define COMPLETION_BATCH 16

#define CHECK(function, ...) check_result(function(__VA_ARGS__), #function)

static void check_result(ssize_t result, const char *call)
{
	if (result < 0)
		fail_task("%s: %s", call, fi_strerror((int) -result));
}

struct fi_info *find_provider(const char *provider, const char *domain)
{
	struct fi_info *hints = require_memory(fi_allocinfo()), *info = NULL;

	hints->caps = FI_MSG | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	hints->domain_attr->name = domain ? strdup(domain) : NULL;
	hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	return info;
}

void open_endpoint(struct endpoint *endpoint, const char *provider,
		   const char *domain, size_t buffer_size)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_MSG,
				     .size = 4 * MAX_WINDOW};
	struct fi_info *info = find_provider(provider, domain);
	size_t page_size = 4096;

	if (!info)
		fail_task("fi_getinfo does not offer %s", provider);
	endpoint->info = info;
	endpoint->buffer = require_memory(
		aligned_alloc(page_size, roundup(buffer_size, page_size)));
	memset(endpoint->buffer, 1, buffer_size);
	CHECK(fi_fabric, info->fabric_attr, &endpoint->fabric, NULL);
	CHECK(fi_domain, endpoint->fabric, info, &endpoint->domain, NULL);
	CHECK(fi_av_open, endpoint->domain, &(struct fi_av_attr){},
	      &endpoint->av, NULL);
	CHECK(fi_cq_open, endpoint->domain, &cq_attr, &endpoint->cq, NULL);
	CHECK(fi_endpoint, endpoint->domain, info, &endpoint->ep, NULL);
	CHECK(fi_ep_bind, endpoint->ep, &endpoint->av->fid, 0);
	CHECK(fi_ep_bind, endpoint->ep, &endpoint->cq->fid, FI_SEND | FI_RECV);
	CHECK(fi_enable, endpoint->ep);
	if (info->domain_attr->mr_mode & FI_MR_LOCAL)
		CHECK(fi_mr_reg, endpoint->domain, endpoint->buffer,
		      buffer_size, FI_SEND | FI_RECV, 0, 0, 0, &endpoint->mr,
		      NULL);
}

void close_endpoint(struct endpoint *endpoint)
{
	fi_close(&endpoint->ep->fid);
	if (endpoint->mr)
		fi_close(&endpoint->mr->fid);
	fi_close(&endpoint->cq->fid);
	fi_close(&endpoint->av->fid);
	fi_close(&endpoint->domain->fid);
	fi_close(&endpoint->fabric->fid);
	fi_freeinfo(endpoint->info);
	free(endpoint->buffer);
}

const char *get_address(const struct endpoint *endpoint)
{
	static char text[2 * MAX_ADDRESS_SIZE + 1];
	unsigned char address[MAX_ADDRESS_SIZE];
	size_t length = sizeof(address);

	CHECK(fi_getname, &endpoint->ep->fid, address, &length);
	for (size_t i = 0; i < length; i++)
		sprintf(text + 2 * i, "%02x", address[i]);
	return text;
}

void set_peer(struct endpoint *endpoint, const char *address)
{
	unsigned char bytes[MAX_ADDRESS_SIZE] = {};

	for (size_t i = 0; i < MIN(strlen(address) / 2, sizeof(bytes)); i++) {
		char digits[] = {address[2 * i], address[2 * i + 1], '\0'};

		bytes[i] = strtoul(digits, NULL, 16);
	}
	if (fi_av_insert(endpoint->av, bytes, 1, &endpoint->peer, 0, NULL) != 1)
		fail_task("fi_av_insert refuses the peer's address");
}

void poll_completions(struct endpoint *endpoint)
{
	struct fi_cq_msg_entry entries[COMPLETION_BATCH];
	ssize_t count = fi_cq_read(endpoint->cq, entries, COMPLETION_BATCH);
	struct fi_cq_err_entry error = {};

	if (count == -FI_EAVAIL && fi_cq_readerr(endpoint->cq, &error, 0) > 0)
		fail_task("a transfer failed: %s", fi_strerror(error.err));
	if (count != -FI_EAGAIN)
		check_result(count, "fi_cq_read");
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_RECV) {
			endpoint->pending_recvs--;
			endpoint->received_bytes += entries[i].len;
		} else {
			endpoint->pending_sends--;
		}
	}
}

static void *get_descriptor(const struct endpoint *endpoint)
{
	return endpoint->mr ? fi_mr_desc(endpoint->mr) : NULL;
}

void post_send(struct endpoint *endpoint, size_t offset, size_t length)
{
	void *context =
		&endpoint->send_contexts[endpoint->send_count++ % MAX_WINDOW];
	bool is_inject = length <= endpoint->info->tx_attr->inject_size;
	const void *data = endpoint->buffer + offset;
	ssize_t ret;

	for (;;) {
		ret = is_inject ? fi_inject(endpoint->ep, data, length,
					    endpoint->peer) :
				  fi_send(endpoint->ep, data, length,
					  get_descriptor(endpoint),
					  endpoint->peer, context);
		if (ret != -FI_EAGAIN)
			break;
		poll_completions(endpoint);
	}
	check_result(ret, "fi_send");
	endpoint->pending_sends += !is_inject;
}

void post_recv(struct endpoint *endpoint, size_t offset, size_t length)
{
	void *context =
		&endpoint->recv_contexts[endpoint->recv_count++ % MAX_WINDOW];
	ssize_t ret;

	while ((ret = fi_recv(endpoint->ep, endpoint->buffer + offset, length,
			      get_descriptor(endpoint), FI_ADDR_UNSPEC,
			      context)) == -FI_EAGAIN)
		poll_completions(endpoint);
	check_result(ret, "fi_recv");
	endpoint->pending_recvs++;
}

size_t read_counters(const struct endpoint *endpoint,
		     const struct fi_ibres_counter **counters)
{
	static struct fi_ibres_counter values[MAX_COUNTERS];
	struct fi_ibres_ops_counters *ops;
	size_t count;

	*counters = values;
	if (strcmp(endpoint->info->fabric_attr->prov_name, "ibres") != 0)
		return 0;
	CHECK(fi_open_ops, &endpoint->ep->fid, FI_IBRES_OPS_COUNTERS, 0,
	      (void **) &ops, NULL);
	count = ops->read(endpoint->ep, values, MAX_COUNTERS);
	return MIN(count, MAX_COUNTERS);
}
