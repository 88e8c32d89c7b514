/* What an endpoint is waiting for, as text for ibres_info --pid. */
#include "core/liveness.h"
#include "core/tx_queue.h"
#include "msg/events.h"
#include "worker/stats.h"

/* Of each list. It bounds the time for which the lock is held. */
#define MAX_LINES 100

static void dump_tx_ops(const struct ibres_peer *peer, FILE *file)
{
	static const char *const stage_names[] = {
		[IBRES_TX_QUEUED] = "queued",
		[IBRES_TX_AWAITING_REPLY] = "waiting for the peer",
		[IBRES_TX_STREAMING] = "being copied",
		[IBRES_TX_AWAITING_ACK] = "waiting for the ack",
	};
	const struct ibres_tx_op *op;
	int line_count = 0;

	for (int stage = 0; stage < IBRES_TX_STAGE_COUNT; stage++) {
		TAILQ_FOREACH (op, &peer->tx.ops[stage], link) {
			if (line_count++ == MAX_LINES)
				return;
			fprintf(file, "    %s of %zu bytes, %s\n",
				op->type->name, op->length, stage_names[stage]);
		}
	}
}

static void dump_peer(const struct ibres_peer *peer, FILE *file)
{
	fprintf(file,
		"  peer %s: %s%s, %u transfers pending, %u packets unacknowledged, %u messages unexpected\n",
		ibres_peer_get_name(peer).text, ibres_transport_get_name(peer),
		peer->transport.rc.entry ? " and RC" : "",
		peer->liveness.wait_count, ibres_transport_count_unacked(peer),
		peer->msg.unexpected_count);
	dump_tx_ops(peer, file);
}

/* Prints the busy peers, or the others. Returns how many more may be printed.
 */
static int dump_peers(struct ibres_worker *worker, bool is_busy, int max_count,
		      FILE *file)
{
	struct ibres_hash_table *table = &worker->channels.channels;

	for (auto node = ibres_hash_table_next(table, NULL); node && max_count;
	     node = ibres_hash_table_next(table, node)) {
		const struct ibres_peer *peer =
			container_of(node, struct ibres_peer, channel.node);

		if (is_busy != (ibres_liveness_has_waits(peer) ||
				ibres_transport_count_unacked(peer)))
			continue;
		dump_peer(peer, file);
		max_count--;
	}
	return max_count;
}

void ibres_worker_dump(struct ibres_worker *worker, FILE *file)
{
	const struct ibres_channel_set *set = &worker->channels;

	fprintf(file,
		"endpoint %s, with %zu peers and %zu unexpected messages\n",
		ibres_addr_format(&set->self->addr).text,
		set->channels.count + set->idle_records.count,
		worker->msg.unexpected_count);
	for (int i = 0; i < set->rail_count; i++)
		fprintf(file, "  rail %s: %s\n", set->rails[i]->name,
			set->rails[i]->address.mtu ? "up" : "down");
	dump_peers(worker, false, dump_peers(worker, true, MAX_LINES, file),
		   file);
	ibres_msg_dump(worker, MAX_LINES, file);
	ibres_worker_print_stats(worker, file, "  ");
}
