/* Whether hints select this provider, and whether it supports them. */
#include "base/log.h"
#include "format.h"
#include "info.h"
#include "msg/msg.h"
#include <inttypes.h>
#include <stdarg.h>

#define SUPPORTED_CAPS                                                         \
	(DEFAULT_CAPS | OPTIONAL_RX_CAPS | FI_HMEM | FI_AV_USER_ID)
#define SUPPORTED_ORDERS                                                       \
	(IBRES_DEFAULT_ORDERS | IBRES_FI_ORDER_STRICT | FI_ORDER_RMA_RAR |     \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

#define TEXT_SIZE 512
#define FORMAT_VALUE(value, type)                                              \
	fi_tostr_r((char[TEXT_SIZE]){}, TEXT_SIZE, &(value), type)

/* Evaluates to condition, and logs the reason if that is false. */
#define CHECK(condition, ...) ((condition) || refuse_hints(__VA_ARGS__))

#define CHECK_FLAGS(field, supported, type)                                    \
	check_flags(#field, (field) & ~(supported), type)

/* Always returns false. */
[[gnu::format(printf, 1, 2)]] static bool refuse_hints(const char *format, ...)
{
	char reason[2 * TEXT_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	ibres_log_info(FI_LOG_CORE, "hints refused: %s", reason);
	return false;
}

/* A list that starts with '^' names the providers to exclude. */
static bool lists_provider(const char *list)
{
	if (!list || *list == '^')
		return false;
	while (*list) {
		size_t length = strcspn(list, ",;");

		if (length == strlen(IBRES_NAME) &&
		    !strncasecmp(list, IBRES_NAME, length))
			return true;
		list += length + strspn(list + length, ",;");
	}
	return false;
}

/*
 * An MPI library takes the best provider that fi_getinfo() returns, so a
 * provider that answered every query would capture jobs by being installed.
 * MPICH queries with no hints, exactly as fi_info does, so only the program's
 * name tells the two apart.
 */
bool ibres_is_selected(const struct fi_info *hints)
{
	char *provider_list = NULL;

	if (hints->fabric_attr && lists_provider(hints->fabric_attr->prov_name))
		return true;
	fi_param_get(NULL, "provider", &provider_list);
	return CHECK(
		lists_provider(provider_list) ||
			!strcmp(program_invocation_short_name, "fi_info"),
		"neither FI_PROVIDER nor fabric_attr->prov_name names " IBRES_NAME);
}

bool ibres_check_hint_max(const char *name, uint64_t value, uint64_t max)
{
	return CHECK(value <= max,
		     "%s is %" PRIu64 ", but the maximum is %" PRIu64, name,
		     value, max);
}

static bool check_flags(const char *name, uint64_t unsupported,
			enum fi_type type)
{
	return CHECK(!unsupported,
		     "%s has the unsupported flags %#" PRIx64 " (%s)", name,
		     unsupported, FORMAT_VALUE(unsupported, type));
}

static bool check_name(const char *name, const char *value)
{
	return CHECK(!value || !strcmp(value, IBRES_NAME),
		     "%s is \"%s\", but must be \"" IBRES_NAME "\"", name,
		     value);
}

static bool check_tclass(const char *name, uint32_t tclass)
{
	return CHECK(!tclass || (tclass & ~0x3fU) == FI_TC_DSCP ||
			     (tclass >= FI_TC_BEST_EFFORT &&
			      tclass <= FI_TC_NETWORK_CTRL),
		     "%s is %#x, which is not a traffic class", name, tclass);
}

static bool check_tx_attr(const struct fi_tx_attr *tx_attr)
{
	const struct fi_tx_attr *limits = &ibres_default_tx_attr;

	return check_tclass("tx_attr->tclass", tx_attr->tclass) &&
	       CHECK_FLAGS(tx_attr->op_flags, IBRES_TX_FLAGS,
			   FI_TYPE_OP_FLAGS) &&
	       CHECK_FLAGS(tx_attr->msg_order, SUPPORTED_ORDERS,
			   FI_TYPE_MSG_ORDER) &&
	       CHECK_MAX(tx_attr->comp_order, 0) &&
	       CHECK_MAX(tx_attr->inject_size, IBRES_MAX_INJECT_SIZE) &&
	       CHECK_MAX(tx_attr->size, IBRES_MAX_TX_SIZE) &&
	       CHECK_MAX(tx_attr->iov_limit, limits->iov_limit) &&
	       CHECK_MAX(tx_attr->rma_iov_limit, limits->rma_iov_limit);
}

static bool check_rx_attr(const struct fi_rx_attr *rx_attr)
{
	return CHECK_FLAGS(rx_attr->op_flags, IBRES_RX_FLAGS,
			   FI_TYPE_OP_FLAGS) &&
	       CHECK_FLAGS(rx_attr->msg_order, SUPPORTED_ORDERS,
			   FI_TYPE_MSG_ORDER) &&
	       CHECK_MAX(rx_attr->comp_order, 0) &&
	       CHECK_MAX(rx_attr->iov_limit, ibres_default_rx_attr.iov_limit);
}

/* Refusing the other types also keeps rxm and rxd from layering over us. */
static bool check_ep_attr(const struct fi_ep_attr *ep_attr)
{
	const struct fi_ep_attr *limits = &ibres_default_ep_attr;

	return CHECK(!ep_attr->type || ep_attr->type == limits->type,
		     "ep_attr->type is %s, but must be FI_EP_RDM",
		     FORMAT_VALUE(ep_attr->type, FI_TYPE_EP_TYPE)) &&
	       CHECK(!ep_attr->protocol ||
			     ep_attr->protocol == limits->protocol,
		     "ep_attr->protocol is %#x, but must be %#x",
		     ep_attr->protocol, limits->protocol) &&
	       CHECK_MAX(ep_attr->protocol_version, limits->protocol_version) &&
	       CHECK_MAX(ep_attr->max_msg_size, limits->max_msg_size) &&
	       CHECK_MAX(ep_attr->msg_prefix_size, 0) &&
	       (ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT ||
		CHECK_MAX(ep_attr->tx_ctx_cnt, 1)) &&
	       (ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT ||
		CHECK_MAX(ep_attr->rx_ctx_cnt, 1)) &&
	       CHECK_MAX(ep_attr->auth_key_size, IBRES_MAX_AUTH_KEY);
}

static bool check_domain_attr(const struct fi_domain_attr *domain_attr)
{
	const struct fi_domain_attr *limits = &ibres_default_domain_attr;

	return CHECK_MAX(domain_attr->threading, FI_THREAD_ENDPOINT) &&
	       CHECK_MAX(domain_attr->control_progress,
			 IBRES_FI_PROGRESS_CONTROL_UNIFIED) &&
	       CHECK_MAX(domain_attr->data_progress,
			 IBRES_FI_PROGRESS_CONTROL_UNIFIED) &&
	       check_tclass("domain_attr->tclass", domain_attr->tclass) &&
	       CHECK_MAX(domain_attr->resource_mgmt, FI_RM_ENABLED) &&
	       CHECK_MAX(domain_attr->av_type, FI_AV_TABLE) &&
	       CHECK_MAX(domain_attr->mr_key_size, limits->mr_key_size) &&
	       CHECK_MAX(domain_attr->cq_data_size, limits->cq_data_size) &&
	       CHECK_MAX(domain_attr->ep_cnt, limits->ep_cnt) &&
	       CHECK_MAX(domain_attr->max_ep_tx_ctx, limits->max_ep_tx_ctx) &&
	       CHECK_MAX(domain_attr->max_ep_rx_ctx, limits->max_ep_rx_ctx) &&
	       CHECK_MAX(domain_attr->mr_iov_limit, limits->mr_iov_limit) &&
	       CHECK_FLAGS(domain_attr->caps, limits->caps | FI_AV_USER_ID,
			   FI_TYPE_CAPS) &&
	       CHECK_MAX(domain_attr->auth_key_size, IBRES_MAX_AUTH_KEY);
}

static bool check_fabric_attr(const struct fi_fabric_attr *fabric_attr)
{
	return check_name("fabric_attr->name", fabric_attr->name) &&
	       CHECK_MAX(fabric_attr->prov_version, IBRES_PROVIDER_VERSION);
}

static bool check_caps(uint32_t api_version, const struct fi_info *hints)
{
	uint64_t caps = hints->caps | get_tx_caps(hints) | get_rx_caps(hints);
	uint64_t supported = SUPPORTED_CAPS;

	/* Before API 2.0 this bit is FI_VARIABLE_MSG. */
	if (api_version < FI_VERSION(2, 0))
		supported &= ~IBRES_FI_EXACT_DIRECTED_RECV;
	return CHECK_FLAGS(caps, supported, FI_TYPE_CAPS) &&
	       CHECK(!(caps & FI_SOURCE_ERR) || caps & FI_SOURCE,
		     "caps has FI_SOURCE_ERR without FI_SOURCE");
}

int ibres_check_hints(uint32_t api_version, const struct fi_info *hints)
{
	bool are_supported =
		check_caps(api_version, hints) &&
		CHECK(!hints->handle, "handle is set, but must be NULL") &&
		CHECK(ibres_format_is_known(hints->addr_format),
		      "addr_format is %s, which is unsupported",
		      FORMAT_VALUE(hints->addr_format, FI_TYPE_ADDR_FORMAT)) &&
		(!hints->tx_attr || check_tx_attr(hints->tx_attr)) &&
		(!hints->rx_attr || check_rx_attr(hints->rx_attr)) &&
		(!hints->ep_attr || check_ep_attr(hints->ep_attr)) &&
		(!hints->domain_attr ||
		 check_domain_attr(hints->domain_attr)) &&
		(!hints->fabric_attr || check_fabric_attr(hints->fabric_attr));

	return are_supported ? 0 : -FI_ENODATA;
}
