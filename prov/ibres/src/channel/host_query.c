#include "host_query.h"
#include "base/siphash.h"
#include "channel/path_probe.h"

/* Longer than a peer that is computing takes to respond. */
#define MIN_QUERY_INTERVAL (200 * IBRES_MS)
#define MAX_QUERY_BACKOFF 5

#define MIN_FAILED_QUERY_COUNT 3

struct host_query {
	struct ibres_hash_node node; /* by compute_host_key() */
	uint64_t incarnation;	     /* of the peer that was queried last */
	struct ibres_rail_address source; /* of a reply; mtu is 0 if none */
	ibres_time send_time;
	unsigned unanswered_count;
};

struct query_packet {
	struct ibres_header header;
	uint64_t host_key;
} IBRES_PACKED;

/* Hosts that were cloned from one image may differ only in IP address. */
static uint64_t compute_host_key(const struct ibres_addr *addr)
{
	return ibres_hash(addr->host, &addr->ip, sizeof(addr->ip));
}

static struct host_query *find_query(const struct ibres_channel_set *set,
				     uint64_t host_key)
{
	struct ibres_hash_node *node =
		ibres_hash_table_find(&set->host_queries, host_key);

	return node ? container_of(node, struct host_query, node) : NULL;
}

/* incarnation is that of the queried endpoint, for both types. */
static struct query_packet make_packet(const struct ibres_channel_set *set,
				       enum ibres_packet_type type,
				       uint64_t incarnation, uint64_t host_key)
{
	return (struct query_packet){
		.header.version = IBRES_WIRE_VERSION,
		.header.kind = type,
		.header.key = ibres_compute_siphash(
			incarnation, set->self->job_secret + type, host_key),
		.host_key = host_key,
	};
}

/* Returns NULL if queries cannot help to reach the peer. */
static struct ibres_rail *get_query_rail(const struct ibres_channel *channel)
{
	struct ibres_rail *rail =
		ibres_channel_set_get_rail(channel->set, IBRES_UDP_RAIL);

	return rail->ops->broadcast && channel->addr.host !=
					       channel->set->self->addr.host ?
		       rail :
		       NULL;
}

/* The backoff restarts whenever a peer on the host becomes unresponsive. */
static bool is_query_due(const struct host_query *query,
			 ibres_time unresponsive_since, ibres_time now)
{
	unsigned backoff =
		query->send_time < unresponsive_since ?
			0 :
			MIN(query->unanswered_count, MAX_QUERY_BACKOFF);

	return now - query->send_time >= MIN_QUERY_INTERVAL << backoff;
}

void ibres_host_query_send(struct ibres_channel *channel,
			   const struct ibres_rail_address *destinations,
			   int destination_count, ibres_time now)
{
	struct ibres_channel_set *set = channel->set;
	uint64_t host_key = compute_host_key(&channel->addr);
	struct host_query *query = find_query(set, host_key);
	struct ibres_rail *rail = get_query_rail(channel);
	struct query_packet packet;

	if (!rail || !destination_count || !channel->unresponsive_since ||
	    now - channel->unresponsive_since < MIN_QUERY_INTERVAL ||
	    (query && !is_query_due(query, channel->unresponsive_since, now)) ||
	    !ibres_probe_limiter_acquire_class_token(
		    &set->probe_limiter, IBRES_LIMIT_HOST_QUERIES, now))
		return;
	if (!query) {
		query = calloc(1, sizeof(*query));
		if (!query)
			return;
		query->node.key = host_key;
		ibres_hash_table_insert(&set->host_queries, &query->node);
	}
	query->incarnation = channel->addr.incarnation;
	query->send_time = now;
	query->unanswered_count++;
	packet = make_packet(set, IBRES_PACKET_HOST_QUERY, query->incarnation,
			     host_key);
	set->stats.probes++;
	rail->ops->broadcast(
		rail, destinations, destination_count,
		&(struct ibres_datagram){{{&packet, sizeof(packet)}}});
}

struct ibres_channel *
ibres_host_query_handle_packet(struct ibres_channel_set *set,
			       const struct ibres_header *header, size_t length)
{
	const struct query_packet *packet = (const void *) header;
	struct ibres_path path = {
		.rail = ibres_channel_set_get_rail(set, IBRES_UDP_RAIL)};
	uint64_t incarnation = set->self->addr.incarnation;
	struct host_query *query = NULL;
	struct query_packet reply;

	if (length != sizeof(*packet) ||
	    !ibres_channel_set_get_udp_source(set, &path.to)) {
		set->stats.malformed++;
		return NULL;
	}
	if (header->kind == IBRES_PACKET_HOST_REPLY) {
		query = find_query(set, packet->host_key);
		incarnation = query ? query->incarnation : 0;
	}
	if (!incarnation ||
	    header->key != make_packet(set, header->kind, incarnation,
				       packet->host_key)
				   .header.key) {
		set->stats.unknown_key_drops++;
		return NULL;
	}
	if (!query) {
		reply = make_packet(set, IBRES_PACKET_HOST_REPLY, incarnation,
				    packet->host_key);
		ibres_path_send(
			&path,
			&(struct ibres_datagram){{{&reply, sizeof(reply)}}}, 1);
		return NULL;
	}
	/* The first of several replies came by the fastest link. */
	if (!query->unanswered_count)
		return NULL;
	query->source = path.to;
	query->unanswered_count = 0;
	return ibres_channel_set_find(set, incarnation);
}

bool ibres_host_query_get_destination(const struct ibres_channel *channel,
				      struct ibres_rail_address *destination)
{
	const struct host_query *query =
		find_query(channel->set, compute_host_key(&channel->addr));

	if (!query || !query->source.mtu)
		return false;
	*destination = query->source;
	destination->port = channel->addr.port;
	return true;
}

bool ibres_host_query_has_failed(const struct ibres_channel *channel)
{
	const struct host_query *query =
		find_query(channel->set, compute_host_key(&channel->addr));

	return !get_query_rail(channel) ||
	       (query && query->unanswered_count >= MIN_FAILED_QUERY_COUNT);
}

static void free_query(struct ibres_hash_node *node)
{
	free(container_of(node, struct host_query, node));
}

void ibres_host_query_cleanup(struct ibres_channel_set *set)
{
	ibres_hash_table_visit(&set->host_queries, free_query);
	ibres_hash_table_cleanup(&set->host_queries);
}
