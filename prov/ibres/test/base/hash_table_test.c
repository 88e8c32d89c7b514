#include "base/hash_table.h"
#include "sim/seed.h"

#define NODE_COUNT 5000

static struct ibres_hash_table table;
static struct ibres_hash_node nodes[NODE_COUNT];
static bool is_present[NODE_COUNT];

static void toggle_node(struct ibres_hash_node *node)
{
	if (is_present[node - nodes])
		ibres_hash_table_remove(&table, node);
	else
		ibres_hash_table_insert(&table, node);
	is_present[node - nodes] ^= true;
}

Test(table, finds_inserted_nodes_across_resizes)
{
	ibres_hash_table_init(&table);
	for (size_t i = 0; i < NODE_COUNT; i++)
		nodes[i].key = i % 2 ? i : i << 40;
	for (int step = 0; step < 10 * NODE_COUNT; step++) {
		size_t i = sim_below(NODE_COUNT);

		sim_assert(ibres_hash_table_find(&table, nodes[i].key) ==
			   (is_present[i] ? &nodes[i] : NULL));
		toggle_node(&nodes[i]);
	}
	ibres_hash_table_cleanup(&table);
}

Test(table, a_visitor_may_remove_each_node)
{
	ibres_hash_table_init(&table);
	for (size_t i = 0; i < NODE_COUNT; i++) {
		nodes[i].key = i / 3;
		toggle_node(&nodes[i]);
	}
	ibres_hash_table_visit(&table, toggle_node);
	sim_assert_eq(table.count, 0);
	sim_assert(!memchr(is_present, true, sizeof(is_present)));
	ibres_hash_table_cleanup(&table);
}
