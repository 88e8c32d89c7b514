#include "coll/topology/network.h"

#include <errno.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Far above any real fabric. They bound the cost of a mistyped range. */
#define MAX_NAME_COUNT (1 << 21)
#define MAX_SWITCH_COUNT (1 << 16)

uint32_t ibres_hash_name(const char *name, size_t length)
{
	uint32_t hash = 2166136261; /* FNV-1a */

	for (size_t i = 0; i < length; i++)
		hash = (hash ^ (unsigned char) name[i]) * 16777619;
	return hash;
}

int ibres_network_fail(struct ibres_network *network, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(network->error_message, sizeof(network->error_message),
		  format, arguments);
	va_end(arguments);
	return -EINVAL;
}

static int compare_switches(const void *a, const void *b)
{
	return strcmp(((const struct ibres_switch *) a)->name,
		      ((const struct ibres_switch *) b)->name);
}

static int find_or_add_switch(struct ibres_network *network, const char *name,
			      struct ibres_switch **result)
{
	size_t name_size = strlen(name) + 1;
	struct ibres_switch *added = malloc(sizeof(*added) + name_size);
	struct ibres_switch **found;

	if (!added)
		return -ENOMEM;
	*added = (struct ibres_switch){
		.name = memcpy(added + 1, name, name_size),
		.next = network->switches,
		.first_reference = network->source,
		.index = network->switch_count,
	};
	found = tsearch(added, &network->switches_by_name, compare_switches);
	if (!found) {
		free(added);
		return -ENOMEM;
	}
	*result = *found;
	if (*found != added) {
		free(added);
		return 0;
	}
	network->switches = added;
	if (++network->switch_count > MAX_SWITCH_COUNT)
		return ibres_network_fail(network, "more than %d switches",
					  MAX_SWITCH_COUNT);
	return 0;
}

int ibres_network_define_switch(struct ibres_network *network, const char *name,
				struct ibres_switch **defined)
{
	int ret = find_or_add_switch(network, name, defined);

	if (ret)
		return ret;
	if ((*defined)->is_defined && network->kind != IBRES_NETWORK_FABRIC)
		return ibres_network_fail(network, "\"%.60s\" is defined twice",
					  name);
	(*defined)->is_defined = true;
	return 0;
}

static int count_name(struct ibres_network *network)
{
	if (++network->name_count <= MAX_NAME_COUNT)
		return 0;
	return ibres_network_fail(network, "more than %d names",
				  MAX_NAME_COUNT);
}

/*
 * Returns 0 if the names cannot be the same host, and otherwise more the closer
 * they are. They may differ in case, and one of them may lack the domain.
 */
static int score_host_name(const char *name, const char *other)
{
	size_t length = strcspn(name, ".");

	if (!strcmp(name, other))
		return 4;
	if (!strcasecmp(name, other))
		return 2;
	if (length != strcspn(other, ".") || (name[length] && other[length]))
		return 0;
	return !strncmp(name, other, length) ?
		       3 :
		       !strncasecmp(name, other, length);
}

int ibres_network_add_host(struct ibres_network *network,
			   struct ibres_switch *leaf, const char *name)
{
	struct ibres_host_match *match = &network->match;
	int score = score_host_name(name, network->host_name);

	leaf->host_count++;
	if (score > match->score) {
		*match =
			(struct ibres_host_match){.leaf = leaf, .score = score};
		snprintf(match->name, sizeof(match->name), "%s", name);
	} else if (score && score == match->score && leaf != match->leaf) {
		match->is_ambiguous |= strcmp(name, match->name) != 0;
		/* A multi-rail host's leaf must not depend on the line order.
		 */
		if (compare_switches(leaf, match->leaf) < 0)
			match->leaf = leaf;
	}
	return count_name(network);
}

int ibres_network_add_link(struct ibres_network *network,
			   struct ibres_switch *parent, const char *child_name)
{
	struct ibres_switch_link *link;
	struct ibres_switch *child;
	int ret = find_or_add_switch(network, child_name, &child);

	if (ret)
		return ret;
	link = malloc(sizeof(*link));
	if (!link)
		return -ENOMEM;
	*link = (struct ibres_switch_link){network->links, {parent, child}};
	network->links = link;
	return count_name(network);
}

int ibres_network_add_block_size(struct ibres_network *network,
				 const char *text)
{
	char *end;
	long size = strtol(text, &end, 10);

	if (*end || size <= 0 || size > INT32_MAX)
		return ibres_network_fail(
			network,
			"block size \"%.60s\" is not a positive integer", text);
	if (!network->base_block_size)
		network->base_block_size = size;
	if (size % network->base_block_size ||
	    !powerof2(size / network->base_block_size))
		return ibres_network_fail(
			network,
			"block size %ld is not the first size, %u, times a power of two",
			size, network->base_block_size);
	network->block_levels |= size / network->base_block_size;
	return 0;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(a, b);
}

const char *ibres_network_store_path(struct ibres_network *network,
				     const char *path)
{
	char *copy = strdup(path);
	char **found =
		copy ? tsearch(copy, &network->included_paths, compare_paths) :
		       NULL;

	if (!found || *found != copy)
		free(copy);
	return found ? *found : NULL;
}

static int fail_undefined(struct ibres_network *network,
			  const struct ibres_switch *undefined)
{
	network->source = undefined->first_reference;
	for (struct ibres_switch *s = network->switches; s; s = s->next) {
		if (s->is_defined && !strcasecmp(s->name, undefined->name))
			return ibres_network_fail(
				network,
				"switch \"%.60s\" is not defined; names are case-sensitive, and \"%.60s\" is",
				undefined->name, s->name);
	}
	return ibres_network_fail(network, "switch \"%.60s\" is not defined",
				  undefined->name);
}

int ibres_network_locate_host(struct ibres_network *network,
			      struct ibres_locality *locality)
{
	network->source.line = 0;
	if (network->kind == IBRES_NETWORK_FLAT) {
		locality->node[IBRES_LEVEL_SWITCH] = 1;
		return 0;
	}
	if (!network->switches)
		return ibres_network_fail(
			network, "the file defines no switch, block or ring");
	for (struct ibres_switch *s = network->switches; s; s = s->next) {
		if (!s->is_defined)
			return fail_undefined(network, s);
	}
	if (network->match.is_ambiguous)
		return ibres_network_fail(
			network,
			"host \"%.60s\" matches \"%.60s\" and a name on another switch; spell it as the file does",
			network->host_name, network->match.name);
	return ibres_network_assign_levels(network, locality);
}

void ibres_network_cleanup(struct ibres_network *network)
{
	tdestroy(network->switches_by_name, free);
	tdestroy(network->included_paths, free);
	while (network->links) {
		struct ibres_switch_link *link = network->links;

		network->links = link->next;
		free(link);
	}
}
