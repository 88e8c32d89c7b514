#include "channel/resolve.h"
#include "channel/path_probe.h"

#define MIN_RETRY_INTERVAL IBRES_MS
#define MAX_RETRY_INTERVAL (200 * IBRES_MS)

/* A query that is not polled for this long restarts its timeout. */
#define QUERY_IDLE_TIMEOUT (5 * IBRES_S)

#define SHORT_TIMEOUT IBRES_S

struct query {
	struct ibres_hash_node address_node; /* by ibres_addr_hash_ip_port() */
	struct ibres_hash_node id_node;	     /* by the seq of its packets */
	struct ibres_addr addr;
	bool is_unreachable; /* the last request caused an ICMP error */
	ibres_time start_time, retry_time;
};

static void send_resolve_packet(struct ibres_channel_set *set,
				const struct ibres_addr *to, uint8_t type,
				uint32_t id)
{
	struct ibres_header header = {
		.version = IBRES_WIRE_VERSION,
		.kind = type | IBRES_PACKET_HAS_SRC_ADDR,
		.seq = id,
		.key = ibres_compute_tx_key(set->self, to->incarnation),
	};
	struct ibres_datagram datagram = {{
		{&header, sizeof(header)},
		{(void *) &set->self->addr, sizeof(set->self->addr)},
	}};
	struct ibres_path path = {
		.rail = ibres_channel_set_get_rail(set, IBRES_UDP_RAIL),
		.to = ibres_addr_get_udp_address(to),
	};

	if (type == IBRES_PACKET_RESOLVE_REPLY)
		path = ibres_path_get_udp_reply_path(set, to);
	if (path.rail)
		ibres_path_send(&path, &datagram, 1);
}

static struct query *find_query_by_id(const struct ibres_channel_set *set,
				      uint32_t id)
{
	struct ibres_hash_node *node =
		ibres_hash_table_find(&set->queries_by_id, id);

	return node ? container_of(node, struct query, id_node) : NULL;
}

static void handle_reply(struct ibres_channel_set *set, uint32_t id,
			 const struct ibres_addr *resolved)
{
	struct query *query = find_query_by_id(set, id);
	struct ibres_rail_address adapter = ibres_addr_get_adapter(resolved);
	struct in6_addr queried_ip;

	if (!query)
		return;
	/* Of the peer's IP addresses, this one is known to work. */
	queried_ip = query->addr.ip;
	query->addr = *resolved;
	query->addr.ip = queried_ip;
	ibres_addr_set_adapter(&query->addr, &adapter);
}

void ibres_resolve_handle_packet(struct ibres_channel_set *set,
				 const struct ibres_header *header,
				 const struct ibres_addr *source)
{
	bool is_request =
		ibres_header_get_type(header) == IBRES_PACKET_RESOLVE_REQUEST;
	uint64_t key =
		ibres_compute_key(source->incarnation,
				  is_request ? 0 : set->self->addr.incarnation,
				  set->self->job_secret);

	if (header->key != key || !source->incarnation ||
	    (is_request && !set->is_listening))
		set->stats.unknown_key_drops++;
	else if (is_request)
		send_resolve_packet(set, source, IBRES_PACKET_RESOLVE_REPLY,
				    header->seq);
	else
		handle_reply(set, header->seq, source);
}

static struct query *find_or_create_query(struct ibres_channel_set *set,
					  const struct ibres_addr *addr)
{
	uint64_t key = ibres_addr_hash_ip_port(addr);
	struct ibres_hash_node *node =
		ibres_hash_table_find(&set->queries_by_address, key);
	struct query *query;

	for (; node; node = node->next) {
		query = container_of(node, struct query, address_node);
		if (query->addr.port == addr->port &&
		    IN6_ARE_ADDR_EQUAL(&query->addr.ip, &addr->ip))
			return query;
	}
	query = calloc(1, sizeof(*query));
	if (!query)
		return NULL;
	query->addr = *addr;
	query->address_node.key = key;
	query->id_node.key = ++set->last_query_id;
	ibres_hash_table_insert(&set->queries_by_address, &query->address_node);
	ibres_hash_table_insert(&set->queries_by_id, &query->id_node);
	return query;
}

void ibres_resolve_handle_unreachable(struct ibres_channel_set *set,
				      const struct ibres_header *header)
{
	struct query *query;

	if (ibres_header_get_type(header) != IBRES_PACKET_RESOLVE_REQUEST ||
	    header->key != ibres_compute_tx_key(set->self, 0))
		return;
	query = find_query_by_id(set, header->seq);
	if (query)
		query->is_unreachable = true;
}

bool ibres_resolve_take_refusal(struct ibres_channel_set *set,
				const struct ibres_addr *addr)
{
	struct query *query = find_or_create_query(set, addr);

	if (!query || !query->is_unreachable)
		return false;
	query->is_unreachable = false;
	return true;
}

static int advance_query(struct ibres_channel_set *set, struct ibres_addr *addr,
			 ibres_time now, bool use_short_timeout)
{
	struct query *query = find_or_create_query(set, addr);
	ibres_time timeout = use_short_timeout ?
				     MIN(set->timeout, SHORT_TIMEOUT) :
				     set->timeout;
	ibres_time idle_timeout =
		use_short_timeout ? MAX_RETRY_INTERVAL : QUERY_IDLE_TIMEOUT;
	ibres_time elapsed;

	if (!query)
		return -ENOMEM;
	if (!query->start_time || now > query->retry_time + idle_timeout) {
		query->start_time = now;
		query->is_unreachable = false;
	}
	elapsed = now - query->start_time;
	if (query->addr.incarnation || elapsed >= timeout ||
	    (use_short_timeout && query->is_unreachable)) {
		*addr = query->addr;
		ibres_hash_table_remove(&set->queries_by_address,
					&query->address_node);
		ibres_hash_table_remove(&set->queries_by_id, &query->id_node);
		free(query);
		if (addr->incarnation)
			return 0;
		return use_short_timeout ? -ECONNRESET : -ETIMEDOUT;
	}
	if (now >= query->retry_time) {
		query->is_unreachable = false;
		send_resolve_packet(set, addr, IBRES_PACKET_RESOLVE_REQUEST,
				    query->id_node.key);
		query->retry_time = now + MIN(MIN_RETRY_INTERVAL + elapsed,
					      MAX_RETRY_INTERVAL);
	}
	return -EAGAIN;
}

int ibres_resolve_address(struct ibres_channel_set *set,
			  struct ibres_addr *addr, ibres_time now)
{
	return advance_query(set, addr, now, false);
}

int ibres_resolve_address_with_timeout(struct ibres_channel_set *set,
				       struct ibres_addr *addr, ibres_time now)
{
	return advance_query(set, addr, now, true);
}

static void free_query(struct ibres_hash_node *node)
{
	free(container_of(node, struct query, id_node));
}

void ibres_resolve_cleanup(struct ibres_channel_set *set)
{
	ibres_hash_table_visit(&set->queries_by_id, free_query);
	ibres_hash_table_cleanup(&set->queries_by_id);
	ibres_hash_table_cleanup(&set->queries_by_address);
}
