#include "idle_record.h"

/* The records of this many closed or dead peers never expire. */
#define MAX_CLOSED_RECORDS 256

/* After this long, no packet of a closed peer is still in the network. */
#define MAX_PACKET_LIFETIME (60 * IBRES_S)

/* The fields are named after those of the channel. */
struct ibres_idle_record {
	struct ibres_hash_node node;
	struct ibres_addr addr;
	struct ibres_udp_discovery *udp_discovery;
	uint16_t epoch, last_sent, last_rx_packet_number;
	uint8_t close_status, pending_probes;
	bool is_established, udp_worked;

	union {
		struct { /* unless close_status is set */
			struct ibres_adapters *remote_adapters;
			uint32_t next_seq, expected, smoothed_rtt;
		};
		struct {
			TAILQ_ENTRY(ibres_idle_record) closed_link;
			ibres_time
				close_time; /* 0 until the next expiry pass */
		};
	};
};

static struct ibres_idle_record *
get_record_of_node(struct ibres_hash_node *node)
{
	return node ? container_of(node, struct ibres_idle_record, node) : NULL;
}

static struct ibres_idle_record *find_record(struct ibres_channel_set *set,
					     uint64_t key)
{
	return get_record_of_node(
		ibres_hash_table_find(&set->idle_records, key));
}

int ibres_idle_record_save(struct ibres_channel *channel)
{
	const struct ibres_path_state *path_state = &channel->path_state;
	struct ibres_idle_record *record = malloc(sizeof(*record));
	struct ibres_channel_set *set = channel->set;

	if (!record)
		return -ENOMEM;
	*record = (struct ibres_idle_record){
		.node.key = channel->node.key,
		.addr = channel->addr,
		.udp_discovery = channel->udp_discovery,
		.remote_adapters = channel->remote_adapters,
		.next_seq = channel->tx.next_seq,
		.expected = channel->rx.expected,
		.smoothed_rtt = path_state->recovery.rtt.smoothed_rtt,
		.epoch = channel->epoch,
		.last_sent = path_state->recovery.last_sent,
		.last_rx_packet_number = path_state->last_rx_packet_number,
		.close_status = channel->close_status,
		.is_established = channel->is_established,
		.pending_probes = channel->pending_probes,
		.udp_worked = channel->udp_worked,
	};
	channel->udp_discovery = NULL;
	ibres_hash_table_insert(&set->idle_records, &record->node);
	if (record->close_status) {
		TAILQ_INSERT_TAIL(&set->closed_records, record, closed_link);
		record->close_time = 0;
		set->closed_record_count++;
	} else {
		channel->remote_adapters = NULL;
	}
	return 0;
}

static void free_record(struct ibres_hash_node *node)
{
	struct ibres_idle_record *record = get_record_of_node(node);

	if (!record->close_status)
		free(record->remote_adapters);
	free(record->udp_discovery);
	free(record);
}

static void remove_record(struct ibres_channel_set *set,
			  struct ibres_idle_record *record)
{
	if (record->close_status) {
		TAILQ_REMOVE(&set->closed_records, record, closed_link);
		set->closed_record_count--;
	}
	ibres_hash_table_remove(&set->idle_records, &record->node);
	free_record(&record->node);
}

bool ibres_idle_record_restore(struct ibres_channel *channel)
{
	struct ibres_path_state *path_state = &channel->path_state;
	struct ibres_channel_set *set = channel->set;
	struct ibres_idle_record *record = find_record(set, channel->node.key);

	if (!record)
		return false;
	channel->addr = record->addr;
	channel->udp_discovery = record->udp_discovery;
	record->udp_discovery = NULL;
	ibres_recovery_init(&path_state->recovery, &set->tuning,
			    record->last_sent);
	if (!record->close_status) {
		channel->remote_adapters = record->remote_adapters;
		record->remote_adapters = NULL;
		channel->tx.acked = channel->tx.next_seq = record->next_seq;
		channel->rx.expected = record->expected;
		ibres_rtt_init(&path_state->recovery.rtt, record->smoothed_rtt);
	}
	path_state->last_rx_packet_number = record->last_rx_packet_number;
	channel->epoch = record->epoch;
	channel->close_status = record->close_status;
	channel->is_established = record->is_established;
	channel->pending_probes = record->pending_probes;
	channel->udp_worked = record->udp_worked;
	remove_record(set, record);
	return true;
}

static struct ibres_channel *
activate_record(struct ibres_channel_set *set,
		const struct ibres_idle_record *record)
{
	/* A copy, because accept_peer() frees the record. */
	struct ibres_addr addr = record->addr;

	return set->listener->accept_peer(set, &addr);
}

IBRES_OUTLINE struct ibres_channel *
ibres_idle_record_activate(struct ibres_channel_set *set, uint64_t key)
{
	const struct ibres_idle_record *record = find_record(set, key);

	return record ? activate_record(set, record) : NULL;
}

void ibres_idle_record_activate_all(struct ibres_channel_set *set)
{
	struct ibres_hash_node *node, *next;

	for (node = ibres_hash_table_next(&set->idle_records, NULL); node;
	     node = next) {
		const struct ibres_idle_record *record =
			get_record_of_node(node);

		next = ibres_hash_table_next(&set->idle_records, node);
		if (!record->close_status)
			activate_record(set, record);
	}
}

/* Without the record, a late duplicate of a first packet would be delivered. */
static bool may_have_packets_in_flight(const struct ibres_channel_set *set,
				       const struct ibres_idle_record *record,
				       ibres_time now)
{
	return (record->pending_probes != IBRES_INITIAL_PROBES ||
		record->udp_worked ||
		record->addr.host != set->self->addr.host) &&
	       now - record->close_time < MAX_PACKET_LIFETIME;
}

void ibres_channel_set_expire_closed_records(struct ibres_channel_set *set,
					     ibres_time now)
{
	struct ibres_idle_record *record;

	for (record = TAILQ_LAST(&set->closed_records, ibres_idle_records);
	     record && !record->close_time;
	     record = TAILQ_PREV(record, ibres_idle_records, closed_link))
		record->close_time = now;
	while (set->closed_record_count > MAX_CLOSED_RECORDS) {
		record = TAILQ_FIRST(&set->closed_records);
		if (may_have_packets_in_flight(set, record, now))
			break;
		remove_record(set, record);
	}
}

void ibres_idle_record_free_all(struct ibres_channel_set *set)
{
	ibres_hash_table_visit(&set->idle_records, free_record);
	ibres_hash_table_cleanup(&set->idle_records);
}
