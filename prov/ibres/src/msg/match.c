/*
 * All of a queue's indexes share one hash table. An index takes in new entries
 * only when it is searched, so a search pays once for each entry.
 *
 * A receive is in the index of its own pattern, and a message is looked up in
 * each such index. A message is in the index of every pattern that receives
 * have searched by, and a receive is looked up in its own. Without memory for
 * an index, a search scans the queue.
 */
#include "msg/match.h"
#include <search.h>

/* Up to this many entries, a scan is cheaper than an index. */
#define SCAN_LIMIT 8

#define MIN_BUCKET_BITS 6
#define MAX_PATTERNS 128

enum {
	CONTEXT_INDEX,
	SOURCE_INDEX,
	/* One key for all: it takes the patterns beyond MAX_PATTERNS. */
	OVERFLOW_INDEX,
	FIRST_PATTERN_INDEX,
};

struct index {
	uint64_t tag_mask, source_mask; /* the bits that make up a key */
	uint64_t last_sequence;		/* of the entries taken in so far */
	size_t link_count;		/* a pattern's slot is free at 0 */
};

/* A circular list, as insque(3) requires, with the oldest entry first. */
struct chain {
	struct chain *next, *previous;
};

/* One entry's membership of one index. */
struct ibres_match_link {
	struct chain chain;
	struct ibres_match_entry *entry;
	struct ibres_match_link *next; /* of the same entry */
	struct index *index;
};

struct ibres_match_table {
	struct chain *buckets;
	unsigned bucket_bits;
	size_t link_count;
	unsigned index_count; /* no later slot is in use */
	struct index indexes[FIRST_PATTERN_INDEX + MAX_PATTERNS];
};

/* What a search looks for. */
struct query {
	enum {
		BY_CONTEXT,
		BY_SOURCE,
		BY_SELECTOR
	} kind;
	struct ibres_selector selector;
	void *context;
};

void ibres_match_init(struct ibres_match_queue *queue,
		      enum ibres_match_role role)
{
	*queue = (struct ibres_match_queue){.role = role};
	TAILQ_INIT(&queue->entries);
}

static void free_table(struct ibres_match_queue *queue)
{
	if (queue->table)
		free(queue->table->buckets);
	free(queue->table);
	queue->table = NULL;
}

void ibres_match_cleanup(struct ibres_match_queue *queue)
{
	while (!TAILQ_EMPTY(&queue->entries))
		ibres_match_remove(queue, TAILQ_FIRST(&queue->entries));
	free_table(queue);
}

static struct chain *get_bucket(const struct ibres_match_table *table,
				const struct index *index,
				const struct ibres_selector *selector,
				const void *context)
{
	size_t slot = index - table->indexes;
	uint64_t key = slot == CONTEXT_INDEX ? (uintptr_t) context :
					       selector->tag & index->tag_mask;

	key = ibres_mix_key(key ^ key >> 32) + slot +
	      (selector->source & index->source_mask);
	return &table->buckets[ibres_mix_key(key ^ key >> 32) >>
			       (64 - table->bucket_bits)];
}

static void append_link(struct ibres_match_table *table,
			struct ibres_match_link *link)
{
	struct chain *bucket =
		get_bucket(table, link->index, &link->entry->selector,
			   link->entry->context);

	insque(&link->chain, bucket->previous);
}

/* Without memory it returns false, and the old buckets go on serving. */
static bool resize_table(struct ibres_match_queue *queue, unsigned bucket_bits)
{
	struct ibres_match_table *table = queue->table;
	size_t count = (size_t) 1 << bucket_bits;
	struct chain *buckets = calloc(count, sizeof(*buckets));
	struct ibres_match_entry *entry;

	if (!buckets)
		return false;
	for (size_t i = 0; i < count; i++)
		buckets[i] = (struct chain){&buckets[i], &buckets[i]};
	free(table->buckets);
	table->buckets = buckets;
	table->bucket_bits = bucket_bits;
	TAILQ_FOREACH (entry, &queue->entries, link) {
		for (auto link = entry->sequence ? entry->index_links : NULL;
		     link; link = link->next)
			append_link(table, link);
	}
	return true;
}

static bool create_table(struct ibres_match_queue *queue)
{
	queue->table = calloc(1, sizeof(*queue->table));
	if (!queue->table || !resize_table(queue, MIN_BUCKET_BITS)) {
		free_table(queue);
		return false;
	}
	queue->table->indexes[SOURCE_INDEX].source_mask = UINT64_MAX;
	queue->table->index_count = FIRST_PATTERN_INDEX;
	return true;
}

IBRES_OUTLINE void ibres_match_unindex(struct ibres_match_queue *queue,
				       struct ibres_match_entry *entry)
{
	struct ibres_match_table *table = queue->table;
	struct ibres_match_link *link;

	while ((link = entry->index_links)) {
		entry->index_links = link->next;
		remque(&link->chain);
		link->index->link_count--;
		table->link_count--;
		free(link);
	}
	if (!table->link_count && table->bucket_bits > MIN_BUCKET_BITS)
		free_table(queue);
}

struct ibres_match_entry *
ibres_match_find_after(struct ibres_match_queue *queue, uint64_t sequence)
{
	struct ibres_match_entry *entry, *first = NULL;

	TAILQ_FOREACH_REVERSE (entry, &queue->entries, ibres_match_list, link) {
		if (entry->sequence && entry->sequence <= sequence)
			break;
		first = entry;
	}
	for (entry = first; entry; entry = TAILQ_NEXT(entry, link)) {
		if (!entry->sequence) {
			entry->sequence = ++queue->last_sequence;
			entry->index_links = NULL;
		}
	}
	return first;
}

/* Finds the index for the selector's wildcards, or makes an empty one. */
static struct index *get_pattern_index(struct ibres_match_table *table,
				       const struct ibres_selector *selector)
{
	struct index pattern = {
		.tag_mask = ~selector->ignore,
		.source_mask = selector->source ? UINT64_MAX : 0,
	};
	struct index *unused = NULL;

	for (unsigned i = FIRST_PATTERN_INDEX; i < table->index_count; i++) {
		struct index *index = &table->indexes[i];

		if (index->tag_mask == pattern.tag_mask &&
		    index->source_mask == pattern.source_mask)
			return index;
		if (!index->link_count)
			unused = index;
	}
	if (!unused && table->index_count == ARRAY_SIZE(table->indexes))
		return &table->indexes[OVERFLOW_INDEX];
	if (!unused)
		unused = &table->indexes[table->index_count++];
	*unused = pattern;
	return unused;
}

static bool add_link(struct ibres_match_queue *queue, struct index *index,
		     struct ibres_match_entry *entry)
{
	struct ibres_match_table *table = queue->table;
	struct ibres_match_link *link = malloc(sizeof(*link));

	if (!link)
		return false;
	if (table->link_count++ == (size_t) 1 << table->bucket_bits)
		resize_table(queue, table->bucket_bits + 2);
	*link = (struct ibres_match_link){
		.entry = entry, .next = entry->index_links, .index = index};
	entry->index_links = link;
	index->link_count++;
	append_link(table, link);
	return true;
}

/*
 * Takes in the entries after index->last_sequence. With by_pattern, each goes
 * to the index of its own pattern. Returns false without memory.
 */
static bool update_index(struct ibres_match_queue *queue, struct index *index,
			 bool by_pattern)
{
	for (auto entry = ibres_match_find_after(queue, index->last_sequence);
	     entry; entry = TAILQ_NEXT(entry, link)) {
		struct index *target =
			by_pattern ? get_pattern_index(queue->table,
						       &entry->selector) :
				     index;

		if (!add_link(queue, target, entry))
			return false;
		index->last_sequence = entry->sequence;
	}
	return true;
}

static inline bool is_match(const struct ibres_match_entry *entry,
			    const struct query *query)
{
	if (query->kind == BY_SELECTOR)
		return ibres_selectors_match(&entry->selector,
					     &query->selector);
	return query->kind == BY_CONTEXT ?
		       entry->context == query->context :
		       entry->selector.source == query->selector.source;
}

/* Returns the index's first match, if that is older than oldest; else oldest.
 */
static struct ibres_match_entry *
search_index(const struct ibres_match_table *table, const struct index *index,
	     const struct query *query, struct ibres_match_entry *oldest)
{
	struct chain *bucket =
		get_bucket(table, index, &query->selector, query->context);

	for (auto chain = bucket->next; chain != bucket; chain = chain->next) {
		auto link = container_of(chain, struct ibres_match_link, chain);

		if (link->index != index)
			continue;
		if (oldest && link->entry->sequence > oldest->sequence)
			break;
		if (is_match(link->entry, query))
			return link->entry;
	}
	return oldest;
}

/* Returns false without memory. */
static bool search_table(struct ibres_match_queue *queue,
			 const struct query *query,
			 struct ibres_match_entry **match)
{
	struct ibres_match_table *table = queue->table;
	struct index *first, *last;
	bool by_pattern = query->kind == BY_SELECTOR &&
			  queue->role == IBRES_MATCH_RECEIVES;

	if (by_pattern)
		first = &table->indexes[OVERFLOW_INDEX];
	else if (query->kind == BY_SELECTOR)
		first = get_pattern_index(table, &query->selector);
	else
		first = &table->indexes[query->kind == BY_CONTEXT ?
						CONTEXT_INDEX :
						SOURCE_INDEX];
	if (!update_index(queue, first, by_pattern))
		return false;
	last = by_pattern ? &table->indexes[table->index_count - 1] : first;
	*match = NULL;
	for (const struct index *index = first; index <= last; index++) {
		if (index->link_count)
			*match = search_index(table, index, query, *match);
	}
	return true;
}

static inline struct ibres_match_entry *
search_queue(struct ibres_match_queue *queue, const struct query *query)
{
	struct ibres_match_entry *entry, *match;
	size_t scanned_count = 0;

	TAILQ_FOREACH (entry, &queue->entries, link) {
		if (is_match(entry, query))
			break;
		if (++scanned_count == SCAN_LIMIT &&
		    (queue->table || create_table(queue)) &&
		    search_table(queue, query, &match))
			return match;
	}
	return entry;
}

IBRES_OUTLINE struct ibres_match_entry *
ibres_match_search(struct ibres_match_queue *queue,
		   struct ibres_selector selector)
{
	return search_queue(queue,
			    &(struct query){BY_SELECTOR, selector, NULL});
}

struct ibres_match_entry *
ibres_match_find_context(struct ibres_match_queue *queue, void *context)
{
	return search_queue(queue, &(struct query){BY_CONTEXT, {}, context});
}

struct ibres_match_entry *
ibres_match_find_source(struct ibres_match_queue *queue, uint64_t source)
{
	return search_queue(
		queue, &(struct query){BY_SOURCE, {.source = source}, NULL});
}
