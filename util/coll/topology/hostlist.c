/* Expands Slurm's hostlist expressions, such as "login,rack[1-4]n[01-16,20]".
 */
#include "coll/topology/parser.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ",\n" IBRES_WHITESPACE
#define MAX_NAME_SIZE 256

struct expansion {
	struct ibres_network *network;
	struct ibres_switch *parent;
	ibres_add_name_fn *add;
	const char *hostlist;
	char name[MAX_NAME_SIZE];
};

static int fail_expansion(const struct expansion *expansion)
{
	return ibres_network_fail(
		expansion->network,
		"\"%.60s\" is not a hostlist such as n[01-16,20],m1",
		expansion->hostlist);
}

static bool parse_number(const char **text, unsigned *number)
{
	size_t digit_count = strspn(*text, "0123456789");

	*number = strtoul(*text, NULL, 10);
	*text += digit_count;
	return digit_count && digit_count < 10;
}

static int expand_suffix(struct expansion *expansion, size_t prefix_length,
			 const char *suffix);

/* Each number is padded with zeros to the width of its range's first. */
static int expand_ranges(struct expansion *expansion, size_t prefix_length,
			 const char *ranges)
{
	const char *end = strchr(ranges, ']');
	int ret = end ? 0 : fail_expansion(expansion);

	for (const char *cursor = ranges; !ret && cursor <= end; cursor++) {
		const char *start = cursor;
		unsigned first, last;
		bool is_valid = parse_number(&cursor, &first);
		int width = cursor - start;

		last = first;
		if (*cursor == '-') {
			cursor++;
			is_valid &= parse_number(&cursor, &last);
		}
		if (!is_valid || last < first ||
		    (*cursor != ',' && cursor != end))
			return fail_expansion(expansion);
		for (unsigned i = first; i <= last && !ret; i++) {
			int digit_count =
				snprintf(expansion->name + prefix_length,
					 MAX_NAME_SIZE - prefix_length, "%0*u",
					 width, i);

			ret = expand_suffix(expansion,
					    prefix_length + digit_count,
					    end + 1);
		}
	}
	return ret;
}

/* Adds every name that consists of name[0..prefix_length) and then suffix. */
static int expand_suffix(struct expansion *expansion, size_t prefix_length,
			 const char *suffix)
{
	size_t literal_length = strcspn(suffix, "[]" SEPARATORS);
	size_t length = prefix_length + literal_length;

	if (length >= MAX_NAME_SIZE || suffix[literal_length] == ']')
		return fail_expansion(expansion);
	memcpy(expansion->name + prefix_length, suffix, literal_length);
	expansion->name[length] = '\0';
	if (suffix[literal_length] == '[')
		return expand_ranges(expansion, length,
				     suffix + literal_length + 1);
	if (!length)
		return 0;
	return expansion->add(expansion->network, expansion->parent,
			      expansion->name);
}

int ibres_expand_hostlist(struct ibres_network *network,
			  struct ibres_switch *parent, ibres_add_name_fn *add,
			  const char *hostlist)
{
	struct expansion expansion = {network, parent, add, hostlist, ""};
	bool is_in_brackets = false;
	int ret;

	/*
	 * A wrong separator, a quote or a typographic dash (U+2000 to U+203F)
	 * would otherwise become part of a name.
	 */
	if (strpbrk(hostlist, ";|=\"'") || strstr(hostlist, "\xe2\x80"))
		return fail_expansion(&expansion);
	ret = expand_suffix(&expansion, 0, hostlist);
	for (const char *cursor = hostlist; *cursor && !ret; cursor++) {
		if (*cursor == '[' || *cursor == ']')
			is_in_brackets = *cursor == '[';
		else if (!is_in_brackets && strchr(SEPARATORS, *cursor))
			ret = expand_suffix(&expansion, 0, cursor + 1);
	}
	return ret;
}
