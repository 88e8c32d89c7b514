/* What fi_getinfo() returns for given hints. */
#include "support/counters.h"
#include "support/fixture.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define PRIMARY_CAPS                                                           \
	(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC)

static struct fi_info *hints, *info;

static void set_up(void)
{
	set_up_test();
	hints = allocate_hints();
}

static void tear_down(void)
{
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

TestSuite(getinfo, .init = set_up, .fini = tear_down);

static int get_info(uint32_t version)
{
	fi_freeinfo(info);
	info = NULL;
	return fi_getinfo(version, NULL, NULL, 0, hints, &info);
}

/* Expects -FI_ENODATA, then resets hints to valid ones. */
static void assert_refused(const char *description)
{
	cr_assert_eq(get_info(API_VERSION), -FI_ENODATA, "%s was not refused",
		     description);
	fi_freeinfo(hints);
	hints = allocate_hints();
}

Test(getinfo, reports_its_limits)
{
	MUST(get_info(API_VERSION));
	cr_assert_str_eq(info->fabric_attr->prov_name, "ibres");
	cr_assert_eq(info->ep_attr->type, FI_EP_RDM);
	cr_assert_eq(info->mode, 0);
	cr_assert_eq(info->domain_attr->mr_mode, 0);
	cr_assert_eq(info->domain_attr->cq_data_size, 8);
	cr_assert_eq(info->tx_attr->inject_size, 256);
	cr_assert_eq(info->tx_attr->iov_limit, 256);
	cr_assert_eq(info->tx_attr->rma_iov_limit, 256);
	cr_assert_eq(info->domain_attr->mr_key_size, 8);
	cr_assert_eq(info->rx_attr->iov_limit, 8);
	cr_assert_gt(info->ep_attr->max_msg_size, 4096 * MiB);
	cr_assert(info->ep_attr->mem_tag_format >> 63);
	cr_assert(info->src_addr && info->src_addrlen <= FI_NAME_MAX);
	cr_assert_null(info->dest_addr);
}

Test(getinfo, grants_only_the_requested_primary_capabilities)
{
	hints->caps = FI_TAGGED;
	MUST(get_info(API_VERSION));
	cr_assert_eq(info->caps & PRIMARY_CAPS, FI_TAGGED);
	cr_assert_eq(info->tx_attr->caps & PRIMARY_CAPS, FI_TAGGED);
	cr_assert_eq(info->rx_attr->caps & PRIMARY_CAPS, FI_TAGGED);
}

Test(getinfo, separates_tx_and_rx_capabilities)
{
	uint64_t rx_only = FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV |
			   FI_SOURCE | FI_REMOTE_READ | FI_REMOTE_WRITE |
			   FI_RMA_EVENT;
	uint64_t tx_only = FI_SEND | FI_FENCE | FI_READ | FI_WRITE;

	hints->caps |= FI_RMA | FI_ATOMIC | FI_RMA_EVENT;
	MUST(get_info(API_VERSION));
	cr_assert_eq(info->tx_attr->caps & (tx_only | rx_only), tx_only);
	cr_assert_eq(info->rx_attr->caps & (tx_only | rx_only), rx_only);
}

Test(getinfo, returns_the_attributes_that_mpi_libraries_request)
{
	static const struct {
		uint32_t version;
		enum fi_threading threading;
		enum fi_progress progress;
		enum fi_av_type av_type;
	} choices[] = {
		{FI_VERSION(1, 5), FI_THREAD_SAFE, FI_PROGRESS_AUTO, FI_AV_MAP},
		{API_VERSION, FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL,
		 FI_AV_TABLE},
	};
	uint64_t op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;

	hints->caps |= FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->tx_attr->op_flags = op_flags;
	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		hints->domain_attr->threading = choices[i].threading;
		hints->domain_attr->data_progress = choices[i].progress;
		hints->domain_attr->av_type = choices[i].av_type;
		MUST(get_info(choices[i].version));
		cr_assert_eq(info->domain_attr->threading,
			     choices[i].threading);
		cr_assert_eq(info->domain_attr->data_progress,
			     choices[i].progress);
		cr_assert_eq(info->domain_attr->av_type, choices[i].av_type);
		cr_assert_eq(info->tx_attr->op_flags, op_flags);
		cr_assert_eq(info->caps & hints->caps, hints->caps);
	}
}

Test(getinfo, accepts_its_own_result_as_hints)
{
	MUST(get_info(API_VERSION));
	fi_freeinfo(hints);
	hints = fi_dupinfo(info);
	MUST(get_info(API_VERSION));
	cr_assert_eq(info->caps, hints->caps);
	cr_assert_str_eq(info->domain_attr->name, hints->domain_attr->name);
}

Test(getinfo, accepts_hints_without_attributes)
{
	struct fi_info bare = {.fabric_attr = hints->fabric_attr};

	assert_returns(fi_getinfo(API_VERSION, NULL, NULL, 0, &bare, &info), 0);
	cr_assert_eq(info->caps & PRIMARY_CAPS, PRIMARY_CAPS);
}

Test(getinfo, returns_an_open_fabric_and_domain_given_in_hints)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);

	hints->fabric_attr->fabric = endpoint->fabric;
	hints->domain_attr->domain = endpoint->domain;
	MUST(get_info(API_VERSION));
	cr_assert_eq(info->fabric_attr->fabric, endpoint->fabric);
	cr_assert_eq(info->domain_attr->domain, endpoint->domain);
	test_ep_close(endpoint);
}

Test(getinfo, refuses_unsupported_hints)
{
	hints->ep_attr->type = FI_EP_MSG;
	assert_refused("a connected endpoint");
	hints->ep_attr->type = FI_EP_DGRAM;
	assert_refused("a datagram endpoint");
	hints->caps |= FI_TRIGGER;
	assert_refused("triggered operations");
	hints->caps |= FI_MULTICAST;
	assert_refused("multicast");
	hints->addr_format = FI_ADDR_PSMX2;
	assert_refused("another provider's address format");
	hints->domain_attr->name = strdup("no such domain");
	assert_refused("an unknown domain");
	hints->fabric_attr->name = strdup("no such fabric");
	assert_refused("an unknown fabric");
	hints->domain_attr->cq_data_size = 9;
	assert_refused("wider CQ data");
	hints->tx_attr->inject_size = 16385;
	assert_refused("a larger inject");
	hints->tx_attr->rma_iov_limit = 257;
	assert_refused("more remote segments");
	hints->tx_attr->iov_limit = 257;
	assert_refused("more send iovecs");
	hints->rx_attr->iov_limit = 9;
	assert_refused("more receive iovecs");
}

Test(getinfo, refuses_a_node_that_does_not_resolve)
{
	assert_returns(fi_getinfo(API_VERSION, "not an address", "7000",
				  FI_NUMERICHOST, hints, &info),
		       -FI_ENODATA);
}

/* Intel MPI, MVAPICH 4.1 and MPICH 4.3 list providers with version 0. */
Test(getinfo, supports_every_api_version)
{
	MUST(get_info(0));
	assert_returns(info->domain_attr->mr_mode, 0);
	MUST(get_info(FI_VERSION(1, 4)));
	assert_returns(info->domain_attr->mr_mode, 1 << 1); /* scalable */
	MUST(get_info(fi_version()));
}

Test(getinfo, grants_unified_control_progress_in_either_field)
{
	const enum fi_progress unified = FI_PROGRESS_MANUAL + 1;

	hints->domain_attr->data_progress = unified;
	hints->domain_attr->control_progress = unified;
	MUST(get_info(API_VERSION));
	assert_returns(info->domain_attr->data_progress, unified);
	assert_returns(info->domain_attr->control_progress, unified);
	OPEN_PAIR(.progress = unified);
	transfer_and_verify(forward, LARGE, 1);
	close_all_endpoints();
}

#define LIMIT(attr, field)                                                     \
	{#attr "." #field, offsetof(struct fi_info, attr),                     \
	 offsetof(struct fi_##attr, field)}

struct limit {
	const char *name;
	size_t attr_offset, field_offset;
};

static size_t *find_limit(struct fi_info *owner, const struct limit *limit)
{
	char *attr;

	memcpy((void *) &attr, (char *) owner + limit->attr_offset,
	       sizeof(attr));
	return (size_t *) (attr + limit->field_offset);
}

Test(getinfo, meets_or_refuses_every_limit)
{
	static const struct limit limits[] = {
		LIMIT(tx_attr, inject_size),
		LIMIT(tx_attr, size),
		LIMIT(tx_attr, iov_limit),
		LIMIT(tx_attr, rma_iov_limit),
		LIMIT(rx_attr, size),
		LIMIT(rx_attr, iov_limit),
		LIMIT(rx_attr, total_buffered_recv),
		LIMIT(ep_attr, max_msg_size),
		LIMIT(ep_attr, msg_prefix_size),
		LIMIT(ep_attr, max_order_raw_size),
		LIMIT(ep_attr, max_order_war_size),
		LIMIT(ep_attr, max_order_waw_size),
		LIMIT(ep_attr, tx_ctx_cnt),
		LIMIT(ep_attr, rx_ctx_cnt),
		LIMIT(ep_attr, auth_key_size),
		LIMIT(domain_attr, mr_key_size),
		LIMIT(domain_attr, cq_data_size),
		LIMIT(domain_attr, cq_cnt),
		LIMIT(domain_attr, ep_cnt),
		LIMIT(domain_attr, tx_ctx_cnt),
		LIMIT(domain_attr, rx_ctx_cnt),
		LIMIT(domain_attr, max_ep_tx_ctx),
		LIMIT(domain_attr, max_ep_rx_ctx),
		LIMIT(domain_attr, max_ep_stx_ctx),
		LIMIT(domain_attr, max_ep_srx_ctx),
		LIMIT(domain_attr, cntr_cnt),
		LIMIT(domain_attr, mr_iov_limit),
		LIMIT(domain_attr, auth_key_size),
		LIMIT(domain_attr, max_err_data),
		LIMIT(domain_attr, mr_cnt),
	};

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		size_t *requested = find_limit(hints, &limits[i]);

		for (*requested = 3; *requested < 1ULL << 50; *requested <<= 10)
			cr_assert(get_info(API_VERSION) == -FI_ENODATA ||
					  *find_limit(info, &limits[i]) >=
						  *requested,
				  "%s is below %zu", limits[i].name,
				  *requested);
		*requested = 0;
	}
}

/* The end of struct fi_domain_attr in libfabric 2.5. */
struct domain_attr_tail {
	uint32_t tclass;
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value, max_err_cntr_value;
};

static struct domain_attr_tail *get_tail(struct fi_info *owner)
{
	return (void *) ((char *) owner->domain_attr +
			 offsetof(struct fi_domain_attr, tclass));
}

Test(getinfo, meets_or_refuses_the_limits_of_libfabric_2)
{
	/* The symbol version that 1.17's headers select drops these fields. */
	typeof(fi_getinfo) *getinfo = dlsym(RTLD_DEFAULT, "fi_getinfo");
	uint32_t version = FI_VERSION(2, 5);

	if (fi_version() < version)
		cr_skip_test("needs the libfabric 2.5 runtime");
	get_tail(hints)->max_group_id = 1;
	assert_returns(getinfo(version, NULL, NULL, 0, hints, &info),
		       -FI_ENODATA);
	*get_tail(hints) = (struct domain_attr_tail){.max_ep_auth_key = 2};
	assert_returns(getinfo(version, NULL, NULL, 0, hints, &info),
		       -FI_ENODATA);
	*get_tail(hints) = (struct domain_attr_tail){0, 1, 0, 1000, 1000};
	MUST(getinfo(version, NULL, NULL, 0, hints, &info));
	cr_assert_geq(get_tail(info)->max_ep_auth_key, 1);
	cr_assert_geq(get_tail(info)->max_cntr_value, 1000);
	cr_assert_geq(get_tail(info)->max_err_cntr_value, 1000);
}

Test(getinfo, restricts_a_context_to_the_directions_in_its_hints)
{
	hints->caps |= FI_RMA;
	hints->tx_attr->caps = FI_RMA | FI_READ;
	hints->rx_attr->caps = FI_TAGGED;
	MUST(get_info(API_VERSION));
	assert_returns(info->tx_attr->caps & (FI_SEND | FI_READ | FI_WRITE),
		       FI_READ);
	assert_returns(info->rx_attr->caps & (FI_RECV | FI_REMOTE_WRITE),
		       FI_RECV);
}

Test(getinfo, refuses_an_unknown_traffic_class)
{
	hints->tx_attr->tclass = FI_TC_NETWORK_CTRL + 1;
	assert_refused("an unknown label");
	hints->domain_attr->tclass = fi_tc_dscp_set(64);
	assert_refused("a DSCP of seven bits");
}

Test(getinfo, resolves_a_node_in_the_form_of_a_uri)
{
	static const char *const valid[] = {"fi_sockaddr://127.0.0.1:7000",
					    "fi_sockaddr_in://127.0.0.1:7000",
					    "ibres://[127.0.0.1]:7000"};
	static const char *const invalid[] = {
		"fi_sockaddr_in6://127.0.0.1:7000",
		"fi_sockaddr_ib://127.0.0.1",
		"fi_sockaddr://127.0.0.1:7000?qos=3",
		"fi_sockaddr://[::1",
		"fi_sockaddr://[::1]7000",
		"fi_sockaddr://127.0.0.1:70000",
		"://"};

	hints->addr_format = FI_SOCKADDR_IN;
	for (size_t i = 0; i < ARRAY_SIZE(valid); i++) {
		const struct sockaddr_in *dest;

		fi_freeinfo(info);
		MUST(fi_getinfo(API_VERSION, valid[i], NULL, FI_NUMERICHOST,
				hints, &info));
		dest = info->dest_addr;
		assert_returns(ntohl(dest->sin_addr.s_addr), INADDR_LOOPBACK);
		assert_returns(ntohs(dest->sin_port), 7000);
	}
	hints->addr_format = FI_FORMAT_UNSPEC;
	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++) {
		struct fi_info *none;

		cr_assert_eq(fi_getinfo(API_VERSION, invalid[i], NULL,
					FI_NUMERICHOST, hints, &none),
			     -FI_ENODATA, "%s was accepted", invalid[i]);
	}
}

static bool lists_ibres(const struct fi_info *query)
{
	struct fi_info *list = NULL;
	bool is_listed = false;

	fi_getinfo(API_VERSION, NULL, NULL, 0, query, &list);
	for (const struct fi_info *entry = list; entry; entry = entry->next)
		is_listed |=
			strcmp(entry->fabric_attr->prov_name, "ibres") == 0;
	fi_freeinfo(list);
	return is_listed;
}

/* libfabric reads FI_PROVIDER only once, so these tests set it only once. */
Test(getinfo, is_selected_by_prov_name_and_not_by_default)
{
	unsetenv("FI_PROVIDER");
	cr_assert(lists_ibres(hints));
	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = NULL;
	cr_assert_not(lists_ibres(hints));
	cr_assert_not(lists_ibres(NULL));
	hints->fabric_attr->prov_name = strdup("^tcp");
	cr_assert_not(lists_ibres(hints));
}

Test(getinfo, is_selected_by_a_list_in_fi_provider)
{
	setenv("FI_PROVIDER", "tcp,IBRES", 1);
	cr_assert(lists_ibres(NULL));
}

Test(getinfo, is_not_selected_by_excluding_another_provider)
{
	setenv("FI_PROVIDER", "^tcp", 1);
	cr_assert_not(lists_ibres(NULL));
}

static void assert_refusal_logs(const char *reason)
{
	const char *output;

	capture_start();
	assert_refused(reason);
	output = capture_stop();
	cr_assert(strstr(output, reason), "\"%s\" is not in: %s", reason,
		  output);
}

Test(getinfo, logs_the_attribute_and_values_that_it_refuses)
{
	setenv("FI_LOG_LEVEL", "info", 1);
	setenv("FI_LOG_PROV", "ibres", 1);
	/* Keeps libfabric's start-up messages out of the later captures. */
	capture_start();
	MUST(get_info(API_VERSION));
	capture_stop();

	hints->tx_attr->inject_size = 16385;
	assert_refusal_logs(
		"tx_attr->inject_size is 16385, but the maximum is 16384");
	hints->caps |= FI_MULTICAST;
	assert_refusal_logs(
		"caps has the unsupported flags 0x20 (FI_MULTICAST)");
	hints->ep_attr->type = FI_EP_MSG;
	assert_refusal_logs(
		"ep_attr->type is FI_EP_MSG, but must be FI_EP_RDM");
	hints->domain_attr->name = strdup("mlx5_0");
	assert_refusal_logs("domain_attr->name is \"mlx5_0\"");
}
