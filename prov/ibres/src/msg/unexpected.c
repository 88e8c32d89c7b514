/* Messages that wait for a receive. throttle.c bounds them. */
#include "core/tx_queue.h"
#include "recv.h"

/*
 * Long bodies come from free lists, by powers of two: malloc() would return
 * their pages after each burst, and fault them in again at the next. Class 0 is
 * for the shortest, where malloc() would be most of the cost.
 */
#define SHORT_BODY_SIZE 64
#define SIZE_CLASS_SHIFT 12
#define RETAINED_BYTES_PER_CLASS (1 << 20)

void ibres_unexpected_init(struct ibres_worker *worker)
{
	for (size_t i = 0; i < ARRAY_SIZE(worker->msg.free_lists); i++) {
		size_t size = sizeof(struct ibres_unexpected_msg) +
			      (i ? (size_t) 1 << (SIZE_CLASS_SHIFT + i) :
				   SHORT_BODY_SIZE);

		ibres_free_list_init(&worker->msg.free_lists[i], size,
				     RETAINED_BYTES_PER_CLASS / size);
	}
}

/* Returns -1 for a size that malloc() serves. */
static inline int get_size_class(size_t size)
{
	int index;

	if (size <= SHORT_BODY_SIZE)
		return 0;
	index = 64 - __builtin_clzl(size - 1) - SIZE_CLASS_SHIFT;
	return index > 0 && index < IBRES_UNEXPECTED_SIZE_CLASSES ? index : -1;
}

struct ibres_unexpected_msg *
ibres_unexpected_add(const struct ibres_envelope *envelope, size_t size)
{
	struct ibres_peer *peer = envelope->peer;
	struct ibres_worker *worker = peer->worker;
	int size_class = get_size_class(size);
	struct ibres_unexpected_msg *message =
		size_class >= 0 ? ibres_free_list_get(
					  &worker->msg.free_lists[size_class]) :
				  malloc(sizeof(*message) + size);

	if (!message)
		return NULL;
	message->entry.selector = ibres_envelope_get_selector(envelope);
	message->entry.context = NULL;
	message->envelope = *envelope;
	message->source_id = 0;
	message->generation = peer->generation;
	message->size = size;
	message->is_incomplete = false;
	ibres_match_append(
		&worker->match_context
			 ->unexpected[ibres_envelope_get_kind(envelope)],
		&message->entry);
	ibres_peer_acquire(peer);
	peer->msg.unexpected_count++;
	worker->msg.unexpected_count++;
	worker->msg.unexpected_bytes += size;
	ibres_throttle_raise(peer);
	return message;
}

static IBRES_OUTLINE void unindex_sender(struct ibres_peer *peer)
{
	ibres_hash_table_remove(&peer->worker->match_context->senders,
				&peer->msg.sender_node);
	peer->msg.is_indexed_sender = false;
}

static void free_message(struct ibres_unexpected_msg *message)
{
	struct ibres_peer *peer = message->envelope.peer;
	struct ibres_msg_state *msg = &peer->worker->msg;
	int size_class = get_size_class(message->size);

	msg->unexpected_bytes -= message->size;
	msg->unexpected_count--;
	if (!--peer->msg.unexpected_count &&
	    unlikely(peer->msg.is_indexed_sender))
		unindex_sender(peer);
	ibres_throttle_lower(peer, message->size);
	ibres_peer_release(peer);
	if (size_class >= 0)
		ibres_free_list_put(&msg->free_lists[size_class], message);
	else
		free(message);
}

/* Whether the message is an RTS whose source still waits. */
static bool has_live_source(const struct ibres_unexpected_msg *message)
{
	return message->source_id &&
	       message->generation == message->envelope.peer->generation;
}

IBRES_OUTLINE IBRES_FLATTEN int
ibres_unexpected_deliver(struct ibres_unexpected_msg *message,
			 struct ibres_recv *recv)
{
	const struct ibres_envelope *envelope = &message->envelope;
	struct ibres_eager_reassembly *reassembly =
		&envelope->peer->msg.reassembly;
	bool may_send = message->source_id || envelope->peer->msg.throttle;

	if (has_live_source(message)) {
		ibres_worker_resume(envelope->peer->worker);
		ibres_recv_start_rndv(recv, envelope, message->source_id,
				      message->body, message->size);
	} else if (message->source_id || message->is_incomplete) {
		ibres_recv_complete(recv, envelope, FI_ECONNRESET);
	} else if (reassembly->message == message) {
		ibres_recv_copy(envelope->peer, recv, 0, message->body,
				reassembly->received_length);
		recv->envelope = *envelope;
		reassembly->message = NULL;
		reassembly->recv = recv;
	} else {
		ibres_recv_copy(envelope->peer, recv, 0, message->body,
				message->size);
		ibres_recv_complete(recv, envelope, 0);
	}
	free_message(message);
	return may_send ? IBRES_DEFERRED : 0;
}

/* The index is built on demand, so that an arrival hashes nothing. */
static void index_new_senders(struct ibres_match_context *match_context,
			      enum ibres_msg_kind kind)
{
	struct ibres_match_queue *queue = &match_context->unexpected[kind];

	for (auto entry = ibres_match_find_after(
		     queue, match_context->indexed_sequence[kind]);
	     entry; entry = TAILQ_NEXT(entry, link)) {
		struct ibres_peer *peer =
			ibres_unexpected_msg_of(entry)->envelope.peer;

		if (peer->msg.is_indexed_sender)
			continue;
		peer->msg.is_indexed_sender = true;
		peer->msg.sender_node.key =
			ibres_addr_hash_ip_port(&peer->channel.addr);
		ibres_hash_table_insert(&match_context->senders,
					&peer->msg.sender_node);
	}
	match_context->indexed_sequence[kind] = queue->last_sequence;
}

bool ibres_unexpected_find_sender(struct ibres_match_context *match_context,
				  struct ibres_addr *addr)
{
	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++)
		index_new_senders(match_context, kind);
	for (auto node = ibres_hash_table_find(&match_context->senders,
					       ibres_addr_hash_ip_port(addr));
	     node; node = node->next) {
		const struct ibres_addr *sender =
			&container_of(node, struct ibres_peer, msg.sender_node)
				 ->channel.addr;

		if (sender->port == addr->port &&
		    IN6_ARE_ADDR_EQUAL(&sender->ip, &addr->ip)) {
			*addr = *sender;
			return true;
		}
	}
	return false;
}

static void drop_message(struct ibres_unexpected_msg *message)
{
	struct ibres_peer *peer = message->envelope.peer;

	/* The sender may be closing too, and waiting for this FIN. */
	if (has_live_source(message))
		ibres_tx_send_fin(peer, message->source_id, FI_ECONNRESET);
	if (peer->msg.reassembly.message == message)
		peer->msg.reassembly.message = NULL;
	free_message(message);
}

/* Other workers may share the queue. */
static void drop_from_queue(struct ibres_worker *worker,
			    struct ibres_match_queue *queue)
{
	struct ibres_match_entry *entry, *next;

	TAILQ_FOREACH_SAFE (entry, &queue->entries, link, next) {
		struct ibres_unexpected_msg *message =
			ibres_unexpected_msg_of(entry);

		if (!worker->msg.unexpected_count)
			break;
		if (message->envelope.peer->worker != worker)
			continue;
		ibres_match_remove(queue, entry);
		drop_message(message);
	}
}

void ibres_unexpected_drop_all(struct ibres_worker *worker)
{
	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++)
		drop_from_queue(worker,
				&worker->match_context->unexpected[kind]);
	drop_from_queue(worker, &worker->match_context->claimed);
}
