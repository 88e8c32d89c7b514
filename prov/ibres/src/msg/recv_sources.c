/*
 * A receive that names its source would wait for ever on a dead peer. Starting
 * a keepalive for each receive would slow every message. So a periodic check
 * lists the sources of new receives, and has core/liveness.h watch those whose
 * receives have stayed posted since the previous check.
 */
#include "core/liveness.h"
#include "recv.h"

#define CHECK_INTERVAL (250 * IBRES_MS)

static void list_new_sources(struct ibres_worker *worker,
			     enum ibres_msg_kind kind)
{
	auto sources = &worker->msg.recv_sources;
	struct ibres_match_queue *queue = &worker->match_context->posted[kind];

	for (auto entry = ibres_match_find_after(
		     queue, sources->listed_sequence[kind]);
	     entry; entry = TAILQ_NEXT(entry, link)) {
		struct ibres_peer *peer =
			ibres_peer_find(worker, entry->selector.source);

		if (peer && !peer->msg.is_recv_source) {
			ibres_peer_acquire(peer);
			peer->msg.is_recv_source = true;
			SLIST_INSERT_HEAD(&sources->peers, peer,
					  msg.recv_source_link);
		}
	}
	sources->listed_sequence[kind] = queue->last_sequence;
}

void ibres_msg_hold_recv_sources(struct ibres_worker *worker)
{
	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++)
		list_new_sources(worker, kind);
}

/* Returns false if no posted receive names the peer any longer. */
static bool check_source(struct ibres_peer *peer)
{
	struct ibres_worker *worker = peer->worker;
	bool has_recv = false, has_old_recv = false;
	int error;

	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++) {
		const struct ibres_match_entry *oldest =
			ibres_match_find_source(
				&worker->match_context->posted[kind],
				ibres_peer_get_incarnation(peer));

		has_recv |= !!oldest;
		/* coll/ checks the sources of its own receives, and sooner. */
		has_old_recv |=
			oldest && kind != IBRES_COLLECTIVE &&
			oldest->sequence <=
				worker->msg.recv_sources.checked_sequence[kind];
	}
	error = ibres_liveness_check_recv_source(peer, has_old_recv);
	if (error)
		ibres_msg_fail_directed_recvs(peer, error);
	return has_recv;
}

void ibres_msg_check_recv_sources(struct ibres_worker *worker, ibres_time now)
{
	auto sources = &worker->msg.recv_sources;
	struct ibres_peer **link = &SLIST_FIRST(&sources->peers), *peer;

	if (now < sources->check_deadline)
		return;
	sources->check_deadline = now + CHECK_INTERVAL;
	ibres_msg_hold_recv_sources(worker);
	while ((peer = *link)) {
		if (check_source(peer)) {
			link = &SLIST_NEXT(peer, msg.recv_source_link);
			continue;
		}
		*link = SLIST_NEXT(peer, msg.recv_source_link);
		peer->msg.is_recv_source = false;
		ibres_peer_release(peer);
	}
	memcpy(sources->checked_sequence, sources->listed_sequence,
	       sizeof(sources->checked_sequence));
}
