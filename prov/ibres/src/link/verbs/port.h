/* An open adapter port, and the path attributes from it to a remote one. */
#ifndef IBRES_VERBS_PORT_H
#define IBRES_VERBS_PORT_H

#include "base/exhaustion.h"
#include "link/verbs.h"
#include <infiniband/verbs.h>

#define ibres_set_error_message(message, ...)                                  \
	snprintf((message)->text, sizeof((message)->text), __VA_ARGS__)

/* Identifies a port even after its device is renamed or reopened. */
struct ibres_port_id {
	uint64_t device_key; /* from ibres_device_compute_key() */
	uint8_t number;
	/* The rest is for ordering only. */
	uint8_t distance; /* from ibres_device_get_distance() */
	uint16_t rate;	  /* in Gbit/s; 0 if the port is down */
};

struct ibres_port {
	struct ibres_port_id id;
	struct ibv_context *context;
	struct ibv_device_attr device;
	struct ibv_port_attr attr;
	struct ibv_gid_entry gid;
	union ibv_gid first_gid; /* preferred when recovering */
	uint16_t pkey, pkey_index;
	uint8_t service_level;
	uint8_t traffic_class;
	char name[72];
};

/*
 * Sets *devices to a list for ibv_free_device_list(), or to NULL if the host
 * has no RDMA support. Fails only if a resource is exhausted.
 */
int ibres_port_get_devices(struct ibv_device ***devices,
			   struct ibres_error_message *message);

/* Distinguishes a host's devices, even those with equal node GUIDs. */
uint64_t ibres_device_compute_key(struct ibv_device *device);

/* Lists the ports to try, best first. Returns how many, or an error. */
int ibres_port_list(const struct ibres_verbs_options *options,
		    struct ibres_port_id *ids, int capacity,
		    struct ibres_error_message *message);

/* Sets port->context, which the caller closes, from port->id. */
int ibres_port_open(struct ibres_port *port,
		    struct ibres_error_message *message);

/*
 * Reads the port's state, and chooses its GID, P_Key, service level and traffic
 * class.
 */
int ibres_port_query(const struct ibres_verbs_options *options,
		     struct ibres_port *port,
		     struct ibres_error_message *message);

/* Describes why a queue pair ("a UD" or "an RC") was not created. */
void ibres_describe_qp_error(const struct ibres_port *port, const char *type,
			     int error, struct ibres_error_message *message);

/* The approximate data rate in Gbit/s, or 0 if it is unknown. */
int ibres_port_get_rate(const struct ibv_port_attr *attr);

/* Whether queue pairs and address handles created for a are valid for b. */
bool ibres_port_is_same(const struct ibres_port *a, const struct ibres_port *b);

/* The path to a remote port, for an address handle or an RC queue pair. */
struct ibv_ah_attr ibres_port_get_ah_attr(const struct ibres_port *port,
					  const struct ibres_rail_address *to);

static inline int ibres_mtu_to_bytes(enum ibv_mtu mtu)
{
	return 128 << mtu;
}

#endif
