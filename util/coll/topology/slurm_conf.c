/* Parses Slurm's topology.conf(5), for the tree, block and ring plugins. */
#include "coll/topology/parser.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The depth stops a cycle, and the count stops exponential repetition. */
#define MAX_INCLUDE_DEPTH 16
#define MAX_INCLUDE_COUNT 4096

struct parser {
	struct ibres_network *network;
	const char *top_path;  /* relative paths start in its directory */
	const char *first_key; /* which selected the plugin */
	unsigned include_depth, include_count;
};

/* The keys that may start a line. */
static const struct line_key {
	const char *name;
	enum ibres_network_kind kind;
	const char *attributes; /* for error messages; NULL if it has none */
} line_keys[] = {
	{"SwitchName", IBRES_NETWORK_TREE, "Nodes, Switches or LinkSpeed"},
	{"BlockName", IBRES_NETWORK_BLOCK, "Nodes"},
	{"BlockSizes", IBRES_NETWORK_BLOCK, NULL},
	{"RingName", IBRES_NETWORK_RING, "Nodes"},
};

static int parse_lines(struct parser *parser, char *text);

static char *skip_whitespace(char *text)
{
	return text + strspn(text, IBRES_WHITESPACE);
}

/* Consumes one word, or the text within quotes. Returns NULL if those are open.
 */
static char *consume_value(char **line)
{
	char *cursor = skip_whitespace(*line), *value;

	if (*cursor == '"' || *cursor == '\'') {
		char quote[] = {*cursor++, '\0'};

		value = strsep(&cursor, quote);
		if (!cursor)
			return NULL;
	} else {
		value = strsep(&cursor, IBRES_WHITESPACE);
	}
	*line = cursor ? skip_whitespace(cursor) : value + strlen(value);
	return value;
}

/* Consumes "key=value", with optional whitespace around the "=". */
static int consume_pair(struct parser *parser, char **line, char **key,
			char **value)
{
	char *key_end = *line + strcspn(*line, "=" IBRES_WHITESPACE);
	char *separator = skip_whitespace(key_end);
	bool has_separator = *separator == '=';

	*key = *line;
	*key_end = '\0';
	*line = separator + has_separator;
	*value = has_separator ? consume_value(line) : NULL;
	if (*value)
		return 0;
	ibres_network_fail(
		parser->network,
		has_separator ? "the value of \"%.60s\" has no closing quote" :
				"\"%.60s\" is not of the form Key=value",
		*key);
	return -EINVAL;
}

static int parse_attribute(struct parser *parser,
			   const struct line_key *line_key,
			   struct ibres_switch *defined, char **line)
{
	struct ibres_network *network = parser->network;
	bool is_tree = line_key->kind == IBRES_NETWORK_TREE;
	char *key, *value;
	int ret = consume_pair(parser, line, &key, &value);

	if (ret)
		return ret;
	if (!strcasecmp(key, "Nodes"))
		return ibres_expand_hostlist(network, defined,
					     ibres_network_add_host, value);
	if (is_tree && !strcasecmp(key, "Switches"))
		return ibres_expand_hostlist(network, defined,
					     ibres_network_add_link, value);
	if (is_tree && !strcasecmp(key, "LinkSpeed") && !strchr(value, '='))
		return 0;
	return ibres_network_fail(
		network, "invalid attribute \"%.60s=%.60s\"; %s takes %s", key,
		value, line_key->name, line_key->attributes);
}

static int parse_block_sizes(struct parser *parser, char *sizes,
			     const char *remainder)
{
	int ret = 0;

	if (*remainder)
		return ibres_network_fail(
			parser->network,
			"\"%.60s\" follows BlockSizes; separate the sizes by commas only",
			remainder);
	for (char *size; !ret && (size = strtok_r(NULL, ", ", &sizes));)
		ret = ibres_network_add_block_size(parser->network, size);
	return ret;
}

static const struct line_key *find_line_key(const char *name)
{
	for (size_t i = 0; i < sizeof(line_keys) / sizeof(*line_keys); i++) {
		if (!strcasecmp(name, line_keys[i].name))
			return &line_keys[i];
	}
	return NULL;
}

static int parse_definition(struct parser *parser, char *line)
{
	struct ibres_network *network = parser->network;
	const struct line_key *line_key;
	struct ibres_switch *defined;
	char *key, *value;
	int ret = consume_pair(parser, &line, &key, &value);

	if (ret)
		return ret;
	line_key = find_line_key(key);
	if (!line_key)
		return ibres_network_fail(
			network,
			"a line must start with SwitchName, BlockName, BlockSizes, RingName or Include, not \"%.60s\"",
			key);
	if (!*value || strchr(value, '='))
		return ibres_network_fail(network,
					  "%s needs a value without \"=\"",
					  line_key->name);
	if (!parser->first_key) {
		parser->first_key = line_key->name;
		network->kind = line_key->kind;
	} else if (network->kind != line_key->kind) {
		return ibres_network_fail(
			network,
			"%s and %s belong to different topology plugins",
			line_key->name, parser->first_key);
	}
	if (!line_key->attributes)
		return parse_block_sizes(parser, value, line);
	ret = ibres_network_define_switch(network, value, &defined);
	while (!ret && *line)
		ret = parse_attribute(parser, line_key, defined, &line);
	return ret;
}

/* On success, restores network->source to the including file. */
static int parse_included_file(struct parser *parser, const char *path)
{
	struct ibres_network *network = parser->network;
	const char *including_path = network->source.path;
	char *text;
	int ret = ibres_read_text_file(path, &text);

	if (ret) {
		ibres_network_fail(network, "cannot include %.160s: %s", path,
				   ibres_describe_read_error(ret));
		return ret;
	}
	network->source.path = path;
	parser->include_depth++;
	ret = parse_lines(parser, text);
	parser->include_depth--;
	if (!ret)
		network->source.path = including_path;
	free(text);
	return ret;
}

/* Slurm resolves even a nested Include against its configuration directory. */
static int parse_include(struct parser *parser, char *arguments)
{
	struct ibres_network *network = parser->network;
	const char *name = consume_value(&arguments);
	const char *slash = strrchr(parser->top_path, '/'), *stored_path;
	char path[PATH_MAX];
	int directory_length;

	if (!name || !*name || *arguments)
		return ibres_network_fail(network,
					  "Include takes one file name");
	if (parser->include_depth == MAX_INCLUDE_DEPTH)
		return ibres_network_fail(
			network,
			"Include %.60s forms a cycle, or is nested more than %d deep",
			name, MAX_INCLUDE_DEPTH);
	if (++parser->include_count > MAX_INCLUDE_COUNT)
		return ibres_network_fail(network, "more than %d Include lines",
					  MAX_INCLUDE_COUNT);
	directory_length =
		slash && *name != '/' ? slash + 1 - parser->top_path : 0;
	if (snprintf(path, sizeof(path), "%.*s%s", directory_length,
		     parser->top_path, name) >= PATH_MAX)
		return -ENAMETOOLONG;
	stored_path = ibres_network_store_path(network, path);
	return stored_path ? parse_included_file(parser, stored_path) : -ENOMEM;
}

/* Consumes a line with its continuation lines, and removes their comments. */
static char *consume_logical_line(char **text, unsigned *line_count)
{
	char *joined = *text, *end = joined;
	bool is_continued = true;

	while (is_continued && *text) {
		char *start = end;

		for (char *c = strsep(text, "\n"); *c && *c != '#'; c++) {
			c += c[0] == '\\' && c[1] == '#';
			*end++ = *c;
		}
		while (end > start && isspace((unsigned char) end[-1]))
			end--;
		is_continued = end > start && end[-1] == '\\';
		end -= is_continued;
		++*line_count;
	}
	*end = '\0';
	return joined;
}

static int parse_lines(struct parser *parser, char *text)
{
	unsigned line_count = 0;
	int ret = 0;

	while (text && !ret) {
		char *line;
		size_t word_length;

		parser->network->source.line = line_count + 1;
		line = skip_whitespace(
			consume_logical_line(&text, &line_count));
		word_length = strcspn(line, IBRES_WHITESPACE);
		if (word_length == strlen("Include") &&
		    !strncasecmp(line, "Include", word_length))
			ret = parse_include(parser, line + word_length);
		else if (*line)
			ret = parse_definition(parser, line);
	}
	return ret;
}

int ibres_parse_slurm_conf(struct ibres_network *network, char *text)
{
	struct parser parser = {.network = network,
				.top_path = network->source.path};

	return parse_lines(&parser, text);
}
