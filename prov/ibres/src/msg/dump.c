/* The posted and unexpected queues as text, for ibres_info --pid. */
#include "recv.h"
#include <inttypes.h>

static struct ibres_addr_text get_source_name(struct ibres_worker *worker,
					      uint64_t source)
{
	const struct ibres_peer *peer = ibres_peer_find(worker, source);

	if (peer)
		return ibres_peer_get_name(peer);
	return source ? (struct ibres_addr_text){"another endpoint's peer"} :
			(struct ibres_addr_text){"anyone"};
}

static void dump_queue(struct ibres_worker *worker,
		       const struct ibres_match_queue *queue,
		       const char *kind_name, int max_lines, FILE *file)
{
	bool is_posted = queue->role == IBRES_MATCH_RECEIVES;
	struct ibres_match_entry *entry;

	TAILQ_FOREACH (entry, &queue->entries, link) {
		if (!max_lines--) {
			fputs("  and more\n", file);
			return;
		}
		fprintf(file, "  %s %s of %zu bytes from %s, tag 0x%" PRIx64,
			kind_name, is_posted ? "receive" : "unexpected message",
			is_posted ?
				ibres_recv_of(entry)->capacity :
				ibres_unexpected_msg_of(entry)->envelope.length,
			get_source_name(worker, entry->selector.source).text,
			entry->selector.tag);
		fprintf(file, is_posted ? " ignoring 0x%" PRIx64 "\n" : "\n",
			entry->selector.ignore);
	}
}

void ibres_msg_dump(struct ibres_worker *worker, int max_lines, FILE *file)
{
	static const char *const kind_names[] = {"untagged", "tagged",
						 "collective"};
	const struct ibres_match_context *context = worker->match_context;

	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++) {
		dump_queue(worker, &context->posted[kind], kind_names[kind],
			   max_lines, file);
		dump_queue(worker, &context->unexpected[kind], kind_names[kind],
			   max_lines, file);
	}
}
