/* Opening an adapter port, and choosing its GID, P_Key and QoS attributes. */
#include "port.h"
#include <arpa/inet.h>
#include <limits.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FULL_MEMBER 0x8000

/* DSCP 26 with ECN, which RoCE fabrics commonly make lossless. */
#define ROCE_TRAFFIC_CLASS 106

/* The most that libibverbs opens at once, to list or to open devices. */
#define MIN_FREE_DESCRIPTORS 4

static int describe_query_error(const struct ibres_port *port, int error,
				struct ibres_error_message *message)
{
	ibres_set_error_message(message, "cannot query %s: %s", port->name,
				ibres_describe_error(error).text);
	return error;
}

/* Higher is better. */
static int score_gid(const struct ibres_port *port,
		     const struct ibv_gid_entry *entry)
{
	struct in6_addr ip;

	memcpy(&ip, entry->gid.raw, sizeof(ip));
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return 1;
	if (!memcmp(&entry->gid, &port->first_gid, sizeof(entry->gid)))
		return 6;
	if (IN6_IS_ADDR_V4MAPPED(&ip))
		return ip.s6_addr[12] == 169 && ip.s6_addr[13] == 254 ? 3 : 5;
	return IN6_IS_ADDR_LINKLOCAL(&ip) ? 2 : 4;
}

/* Whether the entry is the port's previous GID, at any index. */
static bool is_previous_gid(const struct ibres_port *port,
			    const struct ibv_gid_entry *entry)
{
	return entry->gid_type == port->gid.gid_type &&
	       !memcmp(&entry->gid, &port->gid.gid, sizeof(entry->gid));
}

/*
 * An address that is removed and added again returns at another index, if an
 * address handle still holds its old one.
 */
static bool gid_is_allowed(const struct ibres_verbs_options *options,
			   const struct ibres_port *port,
			   const struct ibv_gid_entry *entry)
{
	if (options->gid_index >= 0)
		return entry->gid_index == (uint32_t) options->gid_index ||
		       is_previous_gid(port, entry);
	return IN6_IS_ADDR_UNSPECIFIED(&options->gid) ||
	       !memcmp(entry->gid.raw, options->gid.s6_addr,
		       sizeof(entry->gid.raw));
}

static int choose_gid(const struct ibres_verbs_options *options,
		      struct ibres_port *port,
		      struct ibres_error_message *message)
{
	struct ibv_gid_entry entry, best = port->gid;
	int best_score = 0;

	for (int i = 0; i < port->attr.gid_tbl_len; i++) {
		int ret = -ibv_query_gid_ex(port->context, port->id.number, i,
					    &entry, 0);

		if (ibres_is_exhaustion(ret))
			return describe_query_error(port, ret, message);
		if (ret || !gid_is_allowed(options, port, &entry) ||
		    score_gid(port, &entry) <= best_score)
			continue;
		best_score = score_gid(port, &entry);
		best = entry;
	}
	port->gid = best;
	if (best_score)
		return 0;
	ibres_set_error_message(
		message, "%s has no usable GID; %s", port->name,
		options->gid_index >= 0 ||
				!IN6_IS_ADDR_UNSPECIFIED(&options->gid) ?
			"none matches FI_IBRES_GID" :
			"give its network interface an IP address");
	return -EADDRNOTAVAIL;
}

static bool pkey_is_allowed(int requested_pkey, uint16_t pkey)
{
	uint16_t partition = pkey & ~FULL_MEMBER;

	/* Two limited members cannot talk to each other. */
	return pkey & FULL_MEMBER && partition &&
	       (requested_pkey < 0 ||
		partition == (requested_pkey & ~FULL_MEMBER));
}

static int choose_pkey(const struct ibres_verbs_options *options,
		       struct ibres_port *port,
		       struct ibres_error_message *message)
{
	__be16 pkey;

	for (int i = 0; i < port->attr.pkey_tbl_len; i++) {
		int ret;

		errno = 0;
		ret = ibv_query_pkey(port->context, port->id.number, i, &pkey);
		if (ret && ibres_is_exhaustion(-errno))
			return describe_query_error(port, -errno, message);
		if (!ret && pkey_is_allowed(options->pkey, ntohs(pkey))) {
			port->pkey = ntohs(pkey);
			port->pkey_index = i;
			return 0;
		}
	}
	ibres_set_error_message(
		message, "%s is not a full member of %s; %s", port->name,
		options->pkey >= 0 ? "the partition in FI_IBRES_PKEY" :
				     "any partition",
		port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ?
			"RoCE has only the default partition" :
			"check the subnet manager");
	return -EADDRNOTAVAIL;
}

static int choose_qos(const struct ibres_verbs_options *options,
		      struct ibres_port *port,
		      struct ibres_error_message *message)
{
	bool is_roce_v2 = port->gid.gid_type == IBV_GID_TYPE_ROCE_V2;

	port->service_level = MAX(options->service_level, 0);
	port->traffic_class = is_roce_v2 ? ROCE_TRAFFIC_CLASS : 0;
	if (options->traffic_class >= 0)
		port->traffic_class = options->traffic_class;
	if (port->attr.link_layer != IBV_LINK_LAYER_ETHERNET ||
	    port->service_level <= 7)
		return 0;
	ibres_set_error_message(message,
				"%s is RoCE, so FI_IBRES_SL must be 0 to 7",
				port->name);
	return -EINVAL;
}

int ibres_port_query(const struct ibres_verbs_options *options,
		     struct ibres_port *port,
		     struct ibres_error_message *message)
{
	int ret = -ibv_query_port(port->context, port->id.number, &port->attr);

	if (ret) {
		describe_query_error(port, ret, message);
		return ibres_is_exhaustion(ret) ? ret : -ENODEV;
	}
	if (port->attr.state != IBV_PORT_ACTIVE) {
		ibres_set_error_message(
			message,
			"%s is down (state: %s); %s, or name another port in FI_IBRES_DEVICES",
			port->name, ibv_port_state_str(port->attr.state),
			port->attr.state == IBV_PORT_INIT ?
				"start a subnet manager" :
				"bring it up");
		return -ENODEV;
	}
	if (port->attr.active_mtu < IBV_MTU_512) {
		ibres_set_error_message(
			message,
			"%s has an MTU under 512; raise its interface's MTU, or name another port in FI_IBRES_DEVICES",
			port->name);
		return -ENODEV;
	}
	ret = choose_gid(options, port, message);
	if (!ret)
		ret = choose_pkey(options, port, message);
	return ret ? ret : choose_qos(options, port, message);
}

static int check_free_descriptors(int count)
{
	int fd = eventfd(0, EFD_CLOEXEC), ret;

	if (fd < 0)
		return -errno;
	ret = count > 1 ? check_free_descriptors(count - 1) : 0;
	close(fd);
	return ret;
}

/* libibverbs omits, with no error, a device whose files it cannot open. */
int ibres_port_get_devices(struct ibv_device ***devices,
			   struct ibres_error_message *message)
{
	int ret = check_free_descriptors(MIN_FREE_DESCRIPTORS);

	if (!ibres_is_exhaustion(ret)) {
		*devices = ibv_get_device_list(NULL);
		ret = *devices ? 0 : -errno;
	}
	if (!ibres_is_exhaustion(ret))
		return 0;
	ibres_set_error_message(message, "cannot list the adapters: %s",
				ibres_describe_error(ret).text);
	return ret;
}

/* Virtual functions often all have GUID 0, but differ in their PCI address. */
uint64_t ibres_device_compute_key(struct ibv_device *device)
{
	uint64_t guid = ibv_get_device_guid(device);
	char link[PATH_MAX], parent[PATH_MAX];
	const char *location = guid ? "" : ibv_get_device_name(device);

	snprintf(link, sizeof(link), "%s/device", device->ibdev_path);
	if (realpath(link, parent))
		location = parent;
	return ibres_hash(guid, location, strlen(location));
}

static int open_context(struct ibres_port *port, struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	int ret = context ? -ibv_query_device(context, &port->device) : -errno;

	snprintf(port->name, sizeof(port->name), "%s:%u",
		 ibv_get_device_name(device), port->id.number);
	if (!ret)
		port->context = context;
	else if (context)
		ibv_close_device(context);
	return ret;
}

int ibres_port_open(struct ibres_port *port,
		    struct ibres_error_message *message)
{
	struct ibv_device **devices;
	int ret = ibres_port_get_devices(&devices, message);

	port->context = NULL;
	if (ret)
		return ret;
	ret = -ENODEV;
	for (int i = 0; devices && devices[i] && !port->context; i++) {
		if (ibres_device_compute_key(devices[i]) == port->id.device_key)
			ret = open_context(port, devices[i]);
	}
	if (devices)
		ibv_free_device_list(devices);
	if (port->context)
		return 0;
	ibres_set_error_message(
		message, "cannot open %s: %s",
		port->name[0] ? port->name : "an adapter that was just removed",
		ibres_describe_error(ret).text);
	return ibres_is_exhaustion(ret) ? ret : -ENODEV;
}

void ibres_describe_qp_error(const struct ibres_port *port, const char *type,
			     int error, struct ibres_error_message *message)
{
	ibres_set_error_message(
		message,
		"cannot create %s queue pair on %s, which allows %d (max_qp) among all processes: %s",
		type, port->name, port->device.max_qp,
		ibres_describe_pin_error(error).text);
}

/* The tables are indexed by the bit that active_width or active_speed sets. */
int ibres_port_get_rate(const struct ibv_port_attr *attr)
{
	static const uint8_t lane_counts[] = {1, 4, 8, 12, 2};
	static const uint8_t lane_rates[] = {2, 4, 8, 10, 14, 25, 50, 100};
	size_t width = __builtin_ctzg(attr->active_width, UINT8_WIDTH);
	size_t speed = __builtin_ctzg(attr->active_speed, UINT8_WIDTH);

	if (width >= ARRAY_SIZE(lane_counts) || speed >= ARRAY_SIZE(lane_rates))
		return 0;
	return lane_counts[width] * lane_rates[speed];
}

bool ibres_port_is_same(const struct ibres_port *a, const struct ibres_port *b)
{
	return a->attr.lid == b->attr.lid &&
	       a->attr.active_mtu == b->attr.active_mtu &&
	       a->pkey_index == b->pkey_index &&
	       !memcmp(&a->gid, &b->gid, sizeof(a->gid));
}

struct ibv_ah_attr ibres_port_get_ah_attr(const struct ibres_port *port,
					  const struct ibres_rail_address *to)
{
	struct ibv_ah_attr path = {
		.grh.sgid_index = port->gid.gid_index,
		.grh.hop_limit = UINT8_MAX,
		.grh.traffic_class = port->traffic_class,
		.dlid = to->lid,
		.sl = port->service_level,
		.port_num = port->id.number,
	};

	memcpy(path.grh.dgid.raw, to->gid, sizeof(to->gid));
	path.is_global = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ||
			 port->attr.flags & IBV_QPF_GRH_REQUIRED ||
			 path.grh.dgid.global.subnet_prefix !=
				 port->gid.gid.global.subnet_prefix;
	return path;
}
