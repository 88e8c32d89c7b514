#include "base/hash_table.h"

static size_t get_bucket_count(const struct ibres_hash_table *table)
{
	return (size_t) 1 << (64 - table->shift);
}

void ibres_hash_table_init(struct ibres_hash_table *table)
{
	*table = (struct ibres_hash_table){
		.buckets = table->first_buckets,
		.shift = 64 - __builtin_ctz(ARRAY_SIZE(table->first_buckets)),
	};
}

void ibres_hash_table_cleanup(struct ibres_hash_table *table)
{
	if (table->buckets != table->first_buckets)
		free(table->buckets);
}

static void link_node(struct ibres_hash_table *table,
		      struct ibres_hash_node *node)
{
	struct ibres_hash_node **bucket =
		ibres_hash_table_get_bucket(table, node->key);

	node->next = *bucket;
	*bucket = node;
}

static void grow_table(struct ibres_hash_table *table)
{
	struct ibres_hash_table grown = {.shift = table->shift - 1};
	struct ibres_hash_node *node;

	grown.buckets = calloc(get_bucket_count(&grown), sizeof(void *));
	if (!grown.buckets)
		return;
	for (size_t i = 0; i < get_bucket_count(table); i++) {
		while ((node = table->buckets[i])) {
			table->buckets[i] = node->next;
			link_node(&grown, node);
		}
	}
	ibres_hash_table_cleanup(table);
	table->buckets = grown.buckets;
	table->shift = grown.shift;
}

void ibres_hash_table_insert(struct ibres_hash_table *table,
			     struct ibres_hash_node *node)
{
	if (++table->count > get_bucket_count(table))
		grow_table(table);
	link_node(table, node);
}

void ibres_hash_table_remove(struct ibres_hash_table *table,
			     struct ibres_hash_node *node)
{
	struct ibres_hash_node **link =
		ibres_hash_table_get_bucket(table, node->key);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	table->count--;
}

void ibres_hash_table_visit(struct ibres_hash_table *table,
			    void (*visit)(struct ibres_hash_node *node))
{
	struct ibres_hash_node *next;

	for (size_t i = 0; i < get_bucket_count(table); i++) {
		for (struct ibres_hash_node *node = table->buckets[i]; node;
		     node = next) {
			next = node->next;
			visit(node);
		}
	}
}

struct ibres_hash_node *
ibres_hash_table_next(const struct ibres_hash_table *table,
		      const struct ibres_hash_node *node)
{
	struct ibres_hash_node **end = table->buckets + get_bucket_count(table);
	struct ibres_hash_node **bucket =
		node ? ibres_hash_table_get_bucket(table, node->key) + 1 :
		       table->buckets;

	if (node && node->next)
		return node->next;
	while (bucket < end && !*bucket)
		bucket++;
	return bucket < end ? *bucket : NULL;
}
