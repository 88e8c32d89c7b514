/*
 * An intrusive hash table on 64-bit keys, cheap enough to consult for every
 * packet. Insertion cannot fail: without memory to grow, chains get longer.
 * Nodes belong to the caller, whose lock covers the table. A table must not
 * move once initialised.
 */
#ifndef IBRES_BASE_HASH_TABLE_H
#define IBRES_BASE_HASH_TABLE_H

#include "base.h"

struct ibres_hash_node {
	struct ibres_hash_node *next;
	uint64_t key;
};

struct ibres_hash_table {
	struct ibres_hash_node **buckets;
	unsigned shift; /* 64 - log2(bucket count) */
	size_t count;
	struct ibres_hash_node *first_buckets[4];
};

void ibres_hash_table_init(struct ibres_hash_table *table);
void ibres_hash_table_cleanup(struct ibres_hash_table *table);
void ibres_hash_table_insert(struct ibres_hash_table *table,
			     struct ibres_hash_node *node);
void ibres_hash_table_remove(struct ibres_hash_table *table,
			     struct ibres_hash_node *node);

/* Visits every node. The visitor may remove or free the node it is given. */
void ibres_hash_table_visit(struct ibres_hash_table *table,
			    void (*visit)(struct ibres_hash_node *node));

/* Returns the successor of node, or the first node if node is NULL. */
struct ibres_hash_node *
ibres_hash_table_next(const struct ibres_hash_table *table,
		      const struct ibres_hash_node *node);

static inline struct ibres_hash_node **
ibres_hash_table_get_bucket(const struct ibres_hash_table *table, uint64_t key)
{
	return &table->buckets[ibres_mix_key(key) >> table->shift];
}

/* Returns some node with that key, or NULL. */
static inline struct ibres_hash_node *
ibres_hash_table_find(const struct ibres_hash_table *table, uint64_t key)
{
	struct ibres_hash_node *node = *ibres_hash_table_get_bucket(table, key);

	while (node && node->key != key)
		node = node->next;
	return node;
}

#endif
