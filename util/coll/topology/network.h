/*
 * The switch graph that a topology file describes. A parser builds it, and
 * ibres_network_locate_host() derives one host's locality from it. Slurm's
 * blocks, rings and toruses are stored as switches without links.
 *
 * Functions return 0 or a negative errno. The network copies the names.
 */
#ifndef IBRES_COLL_TOPOLOGY_NETWORK_H
#define IBRES_COLL_TOPOLOGY_NETWORK_H

#include "coll/topology.h"
#include <stddef.h>

enum ibres_network_kind {
	IBRES_NETWORK_FABRIC, /* from ibnetdiscover: links have no direction */
	/* Slurm's topology plugins. */
	IBRES_NETWORK_TREE,
	IBRES_NETWORK_BLOCK,
	IBRES_NETWORK_RING,
	IBRES_NETWORK_TORUS,
	IBRES_NETWORK_FLAT,
};

struct ibres_source_position {
	const char *path;
	unsigned line; /* 0 for the whole file */
};

struct ibres_switch {
	const char *name;
	struct ibres_switch *next;
	struct ibres_source_position first_reference;
	bool is_defined;
	uint32_t index; /* in order of first reference */
	uint32_t host_count;

	/* Working state of switch_levels.c. */
	unsigned height, radius;
	uint64_t samples, next_samples;
	bool is_transit;
	struct ibres_switch *set_parent; /* union-find; NULL at a set's root */
};

struct ibres_switch_link {
	struct ibres_switch_link *next;
	struct ibres_switch
		*ends[2]; /* in a tree: the parent, then the child */
};

/* Initialize host_name and source.path, and zero the rest. */
struct ibres_network {
	enum ibres_network_kind kind;
	struct ibres_switch *switches;
	struct ibres_switch_link *links;
	void *switches_by_name; /* tsearch(3) */
	void *included_paths;	/* tsearch(3); owns the strings */
	uint32_t switch_count, name_count;
	/* In block_levels, bit i stands for groups of 2^i base blocks. */
	uint32_t base_block_size, block_levels;

	const char *host_name; /* the host to locate */
	struct ibres_host_match {
		struct ibres_switch *leaf; /* NULL if no name matches */
		int score;
		bool is_ambiguous;
		char name[256];
	} match;

	/* The position being parsed; after a failure, that of the error. */
	struct ibres_source_position source;
	char error_message[256];
};

uint32_t ibres_hash_name(const char *name, size_t length);

/* Sets error_message and returns -EINVAL. */
int ibres_network_fail(struct ibres_network *network, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Names are case-sensitive. Only a fabric may define a switch twice. */
int ibres_network_define_switch(struct ibres_network *network, const char *name,
				struct ibres_switch **defined);
int ibres_network_add_host(struct ibres_network *network,
			   struct ibres_switch *leaf, const char *name);
int ibres_network_add_link(struct ibres_network *network,
			   struct ibres_switch *parent, const char *child_name);

/* Adds an entry of BlockSizes. The first is the size of a base block. */
int ibres_network_add_block_size(struct ibres_network *network,
				 const char *text);

/* Returns a copy that lasts until cleanup, for source.path, or NULL. */
const char *ibres_network_store_path(struct ibres_network *network,
				     const char *path);

/* Validates the network. Changes locality only if the host is listed. */
int ibres_network_locate_host(struct ibres_network *network,
			      struct ibres_locality *locality);
void ibres_network_cleanup(struct ibres_network *network);

/* switch_levels.c: the last step of ibres_network_locate_host(). */
int ibres_network_assign_levels(struct ibres_network *network,
				struct ibres_locality *locality);

#endif
