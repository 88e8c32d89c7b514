/*
 * A queue of posted receives, or of unexpected messages, searched for the
 * oldest entry that matches.
 *
 * Most matches are near the front, and cost no hashing. When one is not, the
 * entries are indexed, with a hash index for each wildcard pattern in use. A
 * pattern is an ignore mask, with or without a source; an MPI uses about six.
 * Entries belong to the caller, whose lock covers the queue.
 */
#ifndef IBRES_MSG_MATCH_H
#define IBRES_MSG_MATCH_H

#include "base.h"

#define IBRES_ANY_SOURCE 0

struct ibres_selector {
	uint64_t tag, ignore;
	uint64_t source; /* an incarnation, or IBRES_ANY_SOURCE */
};

TAILQ_HEAD(ibres_match_list, ibres_match_entry);

/* The caller sets selector and context before appending it. */
struct ibres_match_entry {
	TAILQ_ENTRY(ibres_match_entry) link;
	struct ibres_selector selector;
	void *context;
	uint64_t sequence; /* rises along the queue; 0 until it is needed */
	struct ibres_match_link *index_links; /* valid once sequence is set */
};

enum ibres_match_role {
	IBRES_MATCH_RECEIVES, /* entries have wildcards, and queries none */
	IBRES_MATCH_MESSAGES, /* queries have wildcards, and entries none */
};

struct ibres_match_queue {
	struct ibres_match_list entries;
	uint64_t last_sequence;
	struct ibres_match_table *table; /* NULL until a search needs it */
	enum ibres_match_role role;
};

void ibres_match_init(struct ibres_match_queue *queue,
		      enum ibres_match_role role);
void ibres_match_cleanup(struct ibres_match_queue *queue);

/* The slow paths of ibres_match_find() and ibres_match_remove(). */
struct ibres_match_entry *ibres_match_search(struct ibres_match_queue *queue,
					     struct ibres_selector selector);
void ibres_match_unindex(struct ibres_match_queue *queue,
			 struct ibres_match_entry *entry);

/* These return the oldest entry with exactly that context or source. */
struct ibres_match_entry *
ibres_match_find_context(struct ibres_match_queue *queue, void *context);
struct ibres_match_entry *
ibres_match_find_source(struct ibres_match_queue *queue, uint64_t source);

/*
 * Gives every entry a sequence number, and returns the oldest entry whose
 * number is above sequence, or NULL. Its cost is the count of such entries.
 */
struct ibres_match_entry *
ibres_match_find_after(struct ibres_match_queue *queue, uint64_t sequence);

/* Whether a message with that tag and source matches the selector. */
static inline bool ibres_selector_accepts(const struct ibres_selector *selector,
					  uint64_t tag, uint64_t source)
{
	return (selector->tag == tag ||
		!((selector->tag ^ tag) & ~selector->ignore)) &&
	       (selector->source == IBRES_ANY_SOURCE ||
		selector->source == source);
}

/* Either may be the receive's. A message's selector has no wildcards. */
static inline bool ibres_selectors_match(const struct ibres_selector *a,
					 const struct ibres_selector *b)
{
	struct ibres_selector merged = {a->tag, a->ignore | b->ignore,
					b->source ? a->source :
						    IBRES_ANY_SOURCE};

	return ibres_selector_accepts(&merged, b->tag, b->source);
}

static inline struct ibres_match_entry *
ibres_match_find(struct ibres_match_queue *queue,
		 const struct ibres_selector *selector)
{
	struct ibres_match_entry *first = TAILQ_FIRST(&queue->entries);

	if (!first || ibres_selectors_match(&first->selector, selector))
		return first;
	return ibres_match_search(queue, *selector);
}

static inline void ibres_match_append(struct ibres_match_queue *queue,
				      struct ibres_match_entry *entry)
{
	entry->sequence = 0;
	TAILQ_INSERT_TAIL(&queue->entries, entry, link);
}

static inline void ibres_match_remove(struct ibres_match_queue *queue,
				      struct ibres_match_entry *entry)
{
	if (unlikely(entry->sequence) && entry->index_links)
		ibres_match_unindex(queue, entry);
	TAILQ_REMOVE(&queue->entries, entry, link);
}

#endif
