/* Coalescing frames into packets, and transmitting them. */
#include "channel/sender.h"
#include "multipath.h"
#include "output.h"
#include "reroute.h"

/* Packets that may be queued beyond cwnd, to coalesce frames meanwhile. */
#define MAX_PACKETS_BEYOND_CWND 2

void ibres_sender_cleanup(struct ibres_channel *channel)
{
	struct ibres_packet *packet, *next;

	TAILQ_FOREACH_SAFE (packet, &channel->tx.packets, link, next)
		ibres_sender_free_packet(channel, packet);
}

/* An empty queue always accepts a packet, so that no channel starves. */
static bool can_queue_packet(const struct ibres_channel *channel)
{
	const struct ibres_recovery *recovery = &channel->path_state.recovery;
	const struct ibres_channel_set *set = channel->set;
	const struct ibres_send_queue *tx = &channel->tx;
	uint32_t unsent_count, limit;

	if (ibres_send_queue_is_empty(tx))
		return true;
	unsent_count = tx->next_seq - ibres_send_queue_get_snd_nxt(tx);
	limit = recovery->congestion.cwnd + MAX_PACKETS_BEYOND_CWND;
	return tx->next_seq - tx->acked < IBRES_WINDOW &&
	       recovery->in_flight + tx->lost_count + unsent_count < limit &&
	       set->unacked_count < set->tuning.max_unacked_packets;
}

static inline void queue_packet(struct ibres_channel *channel,
				struct ibres_packet *packet,
				enum ibres_packet_state state)
{
	channel->set->unacked_count++;
	ibres_send_queue_append(&channel->tx, packet, state);
}

static struct ibres_packet *add_empty_packet(struct ibres_channel *channel)
{
	struct ibres_packet *packet;

	if (!can_queue_packet(channel))
		return NULL;
	packet = ibres_free_list_get(&channel->set->packet_pool);
	if (unlikely(!packet)) {
		/* With an empty queue, no ack would trigger a retry. */
		if (!ibres_channel_has_unacked_data(channel))
			ibres_channel_schedule_abort(channel, ENOMEM);
		return NULL;
	}
	queue_packet(channel, packet, IBRES_UNSENT);
	packet->length = 0;
	packet->policy = IBRES_SEND_CORK;
	if (!channel->tx.unsent)
		channel->tx.unsent = packet;
	return packet;
}

IBRES_OUTLINE void *ibres_channel_append(struct ibres_channel *channel,
					 size_t length,
					 const struct iovec *body,
					 enum ibres_send_policy policy)
{
	struct ibres_send_queue *tx = &channel->tx;
	struct ibres_packet *packet =
		tx->unsent ? TAILQ_LAST(&tx->packets, ibres_packets) : NULL;
	size_t frame_length = length + (body ? body->iov_len : 0);

	if (!packet || packet->body.iov_len ||
	    packet->length + frame_length >
		    ibres_channel_get_max_frame(channel)) {
		packet = add_empty_packet(channel);
		if (!packet)
			return NULL;
	}
	if (body)
		packet->body = *body;
	packet->length += length;
	/* A second frame of this length would not fit in the packet. */
	if (frame_length > channel->path.to.mtu / 2u)
		policy = IBRES_SEND_NODELAY;
	packet->policy = MAX(packet->policy, policy);
	tx->has_new_frames = true;
	ibres_channel_schedule_urgent(channel);
	return packet->frames + packet->length - length;
}

/* Coalescing needs a requested ack, as only that is sure to arrive soon. */
static bool should_wait_for_frames(const struct ibres_channel *channel,
				   const struct ibres_packet *packet,
				   unsigned in_flight)
{
	return !TAILQ_NEXT(packet, link) &&
	       (packet->policy == IBRES_SEND_CORK ||
		(packet->policy == IBRES_SEND_COALESCE &&
		 channel->path_state.recovery.is_ack_requested &&
		 in_flight >= channel->set->tuning.coalesce_threshold));
}

/*
 * ACK_NOW is set when a caller waits for the ack, on a retransmission, when the
 * ack will release queued packets, and every ack_interval packets of a stream.
 * A message that uses less than half of cwnd lets its reply piggyback the ack.
 * in_flight includes this packet.
 */
static bool should_request_ack(const struct ibres_channel *channel,
			       const struct ibres_packet *packet,
			       unsigned in_flight)
{
	const struct ibres_recovery *recovery = &channel->path_state.recovery;
	const struct ibres_channel_tuning *tuning = &channel->set->tuning;
	unsigned cwnd = recovery->congestion.cwnd;

	if (packet->seq + 1 == channel->tx.ack_request_seq ||
	    packet->state != IBRES_UNSENT)
		return true;
	if (likely(in_flight < IBRES_MIN_CWND))
		return false;
	if (in_flight >= cwnd)
		return true;
	if (in_flight < tuning->coalesce_threshold)
		return false;
	return packet->seq % tuning->ack_interval == 0 ||
	       (!recovery->is_ack_requested && !TAILQ_NEXT(packet, link) &&
		(packet->policy != IBRES_SEND_NODELAY ||
		 2 * in_flight >= cwnd));
}

/* Returns the flags for a DATA or FRAGMENT header, and records the request. */
static inline uint8_t prepare_flags(struct ibres_channel *channel,
				    bool request_ack)
{
	uint8_t flags = request_ack ? IBRES_PACKET_ACK_NOW : 0;

	channel->path_state.recovery.is_ack_requested |= request_ack;
	if (!ibres_reorder_queue_is_empty(&channel->rx.reorder_queue))
		flags |= IBRES_PACKET_HAS_GAPS;
	return flags;
}

static inline struct ibres_datagram
prepare_datagram(struct ibres_channel *channel, struct ibres_packet *packet,
		 int batch_index, bool request_ack)
{
	uint8_t kind = IBRES_PACKET_DATA | prepare_flags(channel, request_ack);
	struct ibres_header *header =
		ibres_output_prepend_header(channel, packet->frames, kind);

	header->packet_number =
		channel->path_state.recovery.last_sent + 1 + batch_index;
	header->seq = packet->seq;
	return (struct ibres_datagram){{
		{header, packet->frames + packet->length - (char *) header},
		packet->body,
	}};
}

static void record_transmission(struct ibres_channel *channel,
				struct ibres_packet *packet, uint8_t flow)
{
	struct ibres_recovery *recovery = &channel->path_state.recovery;

	packet->flow = flow;
	if (packet->state == IBRES_UNSENT) {
		channel->tx.unsent = TAILQ_NEXT(packet, link);
	} else {
		ibres_recovery_mark_retransmitted(recovery, &channel->tx,
						  packet);
		channel->set->stats.retransmissions++;
		DTRACE_PROBE2(ibres, resend, &channel->path.rail->name[0],
			      packet->seq);
	}
	ibres_recovery_mark_sent(recovery, packet);
	/* A piggybacked ack has no SACK bitmap. */
	if (ibres_reorder_queue_is_empty(&channel->rx.reorder_queue))
		ibres_output_clear_pending_ack(channel);
}

void *ibres_channel_reserve_fast(struct ibres_channel *channel, size_t length,
				 struct ibres_datagram *datagram)
{
	struct ibres_packet *packet =
		ibres_free_list_get(&channel->set->packet_pool);
	struct ibres_header *header =
		(struct ibres_header *) packet->frames - 1;

	queue_packet(channel, packet, IBRES_IN_FLIGHT);
	packet->length = length;
	ibres_recovery_mark_sent(&channel->path_state.recovery, packet);
	header->packet_number = packet->packet_number;
	header->seq = packet->seq;
	ibres_output_fill_header(channel, header, IBRES_PACKET_DATA);
	ibres_output_clear_pending_ack(channel);
	ibres_channel_schedule(channel);
	datagram->part[0] = (struct iovec){header, sizeof(*header) + length};
	datagram->part[1].iov_len = 0;
	return packet->frames;
}

/* The rail was full. Leaves the packet for ibres_sender_process() to send. */
static IBRES_OUTLINE void roll_back_send(struct ibres_channel *channel)
{
	struct ibres_packet *packet = TAILQ_FIRST(&channel->tx.packets);

	packet->state = IBRES_UNSENT;
	packet->policy = IBRES_SEND_NODELAY;
	channel->tx.unsent = packet;
	channel->path_state.recovery.in_flight = 0;
	channel->set->has_urgent_work = true;
}

bool ibres_channel_post_fast(struct ibres_channel *channel,
			     const struct ibres_datagram *datagram)
{
	if (likely(ibres_path_send(&channel->path, datagram, 1)))
		return true;
	roll_back_send(channel);
	return false;
}

/* True only for a packet that was built before a change of path. */
static inline bool exceeds_path_mtu(const struct ibres_channel *channel,
				    const struct ibres_packet *packet)
{
	return packet->length + packet->body.iov_len >
	       ibres_channel_get_max_frame(channel);
}

static IBRES_OUTLINE void send_fragmented(struct ibres_channel *channel,
					  struct ibres_packet *packet)
{
	ibres_output_send_fragments(channel, packet,
				    prepare_flags(channel, true));
	record_transmission(channel, packet, 0);
}

/* Packets for one call to the rail. */
struct batch {
	struct ibres_burst burst;
	int count;
	struct ibres_packet *packets[IBRES_SEND_BATCH];
	struct ibres_datagram datagrams[IBRES_SEND_BATCH];
};

static inline void add_to_batch(struct ibres_channel *channel,
				struct batch *batch,
				struct ibres_packet *packet, unsigned in_flight)
{
	bool request_ack = batch->count + 1 == batch->burst.length ||
			   should_request_ack(channel, packet, in_flight + 1);
	struct ibres_datagram datagram =
		prepare_datagram(channel, packet, batch->count, request_ack);
	struct ibres_header *header = datagram.part[0].iov_base;

	if (batch->burst.flow)
		header->kind |= IBRES_PACKET_MULTIPATH;
	batch->datagrams[batch->count] = datagram;
	batch->packets[batch->count++] = packet;
}

/* Takes packets from packet on, and returns the first that it did not reach. */
static inline struct ibres_packet *fill_batch(struct ibres_channel *channel,
					      struct batch *batch,
					      struct ibres_packet *packet)
{
	const struct ibres_recovery *recovery = &channel->path_state.recovery;
	int max_count;

	batch->burst = unlikely(channel->multipath) ?
			       ibres_multipath_select_burst(channel) :
			       (struct ibres_burst){};
	max_count = batch->burst.length ?: IBRES_SEND_BATCH;
	for (batch->count = 0; packet && batch->count < max_count;
	     packet = TAILQ_NEXT(packet, link)) {
		unsigned in_flight = recovery->in_flight + batch->count;

		if (in_flight >= recovery->congestion.cwnd)
			return NULL;
		if (packet->state == IBRES_IN_FLIGHT ||
		    packet->state == IBRES_SACKED ||
		    (packet->state == IBRES_UNSENT &&
		     should_wait_for_frames(channel, packet, in_flight)))
			continue;
		if (likely(!exceeds_path_mtu(channel, packet)))
			add_to_batch(channel, batch, packet, in_flight);
		else if (batch->count) /* its number must follow the batch's */
			break;
		else
			send_fragmented(channel, packet);
	}
	return packet;
}

/* Sends in order of seq, so retransmissions precede new packets. */
static IBRES_OUTLINE void send_batches(struct ibres_channel *channel)
{
	struct ibres_send_queue *tx = &channel->tx;
	struct ibres_packet *packet =
		tx->lost_count ? TAILQ_FIRST(&tx->packets) : tx->unsent;
	struct batch batch;
	int sent_count;

	do {
		packet = fill_batch(channel, &batch, packet);
		if (!batch.count)
			return;
		sent_count = ibres_path_send_on_flow(
			&channel->path, batch.burst.flow ?: channel->path.flow,
			batch.datagrams, batch.count);
		for (int i = 0; i < MIN(sent_count, batch.count); i++)
			record_transmission(channel, batch.packets[i],
					    batch.burst.flow);
		if (unlikely(batch.burst.flow))
			ibres_multipath_count_sent(channel->multipath,
						   sent_count);
	} while (packet && sent_count == batch.count);
}

static inline void send_ready_packets(struct ibres_channel *channel)
{
	const struct ibres_recovery *recovery = &channel->path_state.recovery;
	const struct ibres_send_queue *tx = &channel->tx;

	if (ibres_recovery_is_window_open(recovery) &&
	    (tx->lost_count ||
	     (tx->unsent && !should_wait_for_frames(channel, tx->unsent,
						    recovery->in_flight))))
		send_batches(channel);
}

static void stop_coalescing(struct ibres_send_queue *tx)
{
	if (tx->unsent)
		TAILQ_LAST(&tx->packets, ibres_packets)->policy =
			IBRES_SEND_NODELAY;
}

static IBRES_OUTLINE void uncork_channel(struct ibres_channel_set *set)
{
	stop_coalescing(&set->corked->tx);
	send_ready_packets(set->corked);
	set->corked = NULL;
}

IBRES_OUTLINE bool ibres_channel_flush(struct ibres_channel *channel)
{
	struct ibres_channel_set *set = channel->set;

	if (unlikely(set->corked) && set->corked != channel)
		uncork_channel(set);
	send_ready_packets(channel);
	if (likely(!channel->tx.unsent))
		return true;
	set->corked =
		channel->tx.unsent->policy == IBRES_SEND_CORK ? channel : NULL;
	return false;
}

bool ibres_sender_process(struct ibres_channel *channel)
{
	struct ibres_send_queue *tx = &channel->tx;
	bool has_new_frames = tx->has_new_frames;

	tx->has_new_frames = false;
	if (likely(!tx->unsent && !tx->lost_count))
		return true;
	/* The application is polling, not sending, so no frame will follow. */
	if (!has_new_frames)
		stop_coalescing(tx);
	send_ready_packets(channel);
	return !(tx->unsent || tx->lost_count) ||
	       !ibres_recovery_is_window_open(&channel->path_state.recovery);
}

IBRES_OUTLINE void
ibres_sender_send_tail_loss_probe(struct ibres_channel *channel)
{
	struct ibres_packet *packet = TAILQ_FIRST(&channel->tx.packets);
	struct ibres_datagram datagram;

	while (packet && packet->state == IBRES_SACKED)
		packet = TAILQ_NEXT(packet, link);
	/* All are SACKed. A packet makes the peer retry their delivery. */
	if (!packet || packet->state == IBRES_UNSENT) {
		ibres_reroute_skip_trial(channel);
		ibres_output_send_control(channel,
					  IBRES_PACKET_REPEATED_KEEPALIVE);
		return;
	}
	if (packet->state == IBRES_IN_FLIGHT)
		ibres_recovery_mark_lost(&channel->path_state.recovery,
					 &channel->tx, packet);
	if (exceeds_path_mtu(channel, packet)) {
		ibres_reroute_skip_trial(channel);
		send_fragmented(channel, packet);
		return;
	}
	datagram = prepare_datagram(channel, packet, 0, true);
	if (ibres_path_send_on_flow(&channel->path,
				    ibres_reroute_start_trial(channel),
				    &datagram, 1))
		record_transmission(channel, packet, 0);
}
