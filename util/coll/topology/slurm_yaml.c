/*
 * Parses Slurm's topology.yaml(5): a list of topologies, of which the first
 * with "cluster_default: true" applies, or else the first.
 *
 * The traversal follows the schema to a fixed depth, so a recursive alias
 * cannot make it loop.
 */
#include "coll/topology/parser.h"

#include <errno.h>
#include <yaml.h>

struct parser {
	struct ibres_network *network;
	yaml_document_t document;
	const struct plugin *plugin;
	struct ibres_switch
		*current; /* the switch whose entry is being parsed */
	yaml_node_t *default_topology;
};

typedef int parse_node_fn(struct parser *parser, yaml_node_t *node);

static const struct plugin {
	const char *name;
	enum ibres_network_kind kind;
	const char *list_key;
	/* The keys of an entry in that list. The first holds its name. */
	const char *entry_keys[4];
} plugins[] = {
	{"tree",
	 IBRES_NETWORK_TREE,
	 "switches",
	 {"switch", "nodes", "children"}},
	{"block", IBRES_NETWORK_BLOCK, "blocks", {"block", "nodes"}},
	{"ring", IBRES_NETWORK_RING, "rings", {"ring", "nodes"}},
	{"torus3d", IBRES_NETWORK_TORUS, "toruses", {"name", "nodes"}},
	{.name = "flat", .kind = IBRES_NETWORK_FLAT},
};

bool ibres_is_slurm_yaml(const char *path, const char *text)
{
	const char *extension = strrchr(path, '.') ?: "";

	while (*(text += strspn(text, IBRES_WHITESPACE "\n")) == '#')
		text = strchrnul(text, '\n');
	return !strcasecmp(extension, ".yaml") ||
	       !strcasecmp(extension, ".yml") ||
	       (*text && strchr("-[%", *text));
}

/* Makes node the position of any error. */
static struct ibres_network *seek_to_node(struct parser *parser,
					  const yaml_node_t *node)
{
	parser->network->source.line = node->start_mark.line + 1;
	return parser->network;
}

static yaml_node_t *get_node(struct parser *parser, int index)
{
	return yaml_document_get_node(&parser->document, index);
}

/* Returns "" if the node is not a scalar. */
static const char *get_text(const yaml_node_t *node)
{
	return node->type == YAML_SCALAR_NODE ?
		       (const char *) node->data.scalar.value :
		       "";
}

/* Compares without regard to case. The words end with NULL. */
static bool is_one_of(const char *text, const char *const *words)
{
	while (*words && strcasecmp(text, *words) != 0)
		words++;
	return *words;
}

static bool is_null(const yaml_node_t *node)
{
	return node->type == YAML_SCALAR_NODE &&
	       node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
	       is_one_of(get_text(node),
			 (const char *[]){"", "~", "null", NULL});
}

/*
 * Sets *value to NULL if the key is absent or null. A repeated key is an error,
 * since it usually means that a list item lacks its "-".
 */
static int find_value(struct parser *parser, yaml_node_t *mapping,
		      const char *key, yaml_node_t **value)
{
	bool is_found = false;

	*value = NULL;
	if (mapping->type != YAML_MAPPING_NODE)
		return ibres_network_fail(
			seek_to_node(parser, mapping),
			"expected a mapping with the key \"%s\"", key);
	for (auto pair = mapping->data.mapping.pairs.start;
	     pair < mapping->data.mapping.pairs.top; pair++) {
		yaml_node_t *key_node = get_node(parser, pair->key);

		if (strcasecmp(get_text(key_node), key) != 0)
			continue;
		if (is_found)
			return ibres_network_fail(
				seek_to_node(parser, key_node),
				"the key \"%s\" is repeated; start each list item with \"-\"",
				key);
		is_found = true;
		if (!is_null(get_node(parser, pair->value)))
			*value = get_node(parser, pair->value);
	}
	return 0;
}

/* Calls parse() for each item of a sequence, or once for any other node. */
static int parse_items(struct parser *parser, yaml_node_t *node,
		       parse_node_fn *parse)
{
	int ret = 0;

	if (node->type != YAML_SEQUENCE_NODE)
		return parse(parser, node);
	for (auto item = node->data.sequence.items.start;
	     item < node->data.sequence.items.top && !ret; item++)
		ret = parse(parser, get_node(parser, *item));
	return ret;
}

/* Calls parse() for each item under the key, which is optional. */
static int parse_key(struct parser *parser, yaml_node_t *mapping,
		     const char *key, parse_node_fn *parse)
{
	yaml_node_t *value;
	int ret = find_value(parser, mapping, key, &value);

	return ret || !value ? ret : parse_items(parser, value, parse);
}

static int parse_hostlist(struct parser *parser, yaml_node_t *node,
			  ibres_add_name_fn *add)
{
	struct ibres_network *network = seek_to_node(parser, node);

	if (node->type != YAML_SCALAR_NODE)
		return ibres_network_fail(
			network, "expected a hostlist such as n[01-16]");
	return ibres_expand_hostlist(network, parser->current, add,
				     get_text(node));
}

static int parse_hosts(struct parser *parser, yaml_node_t *node)
{
	return parse_hostlist(parser, node, ibres_network_add_host);
}

static int parse_children(struct parser *parser, yaml_node_t *node)
{
	return parse_hostlist(parser, node, ibres_network_add_link);
}

static int parse_region(struct parser *parser, yaml_node_t *region)
{
	return parse_key(parser, region, "nodes", parse_hosts);
}

static int parse_block_size(struct parser *parser, yaml_node_t *node)
{
	return ibres_network_add_block_size(seek_to_node(parser, node),
					    get_text(node));
}

/* If it were ignored, a misspelled key would drop hosts from the topology. */
static int check_entry_keys(struct parser *parser, yaml_node_t *entry)
{
	for (auto pair = entry->data.mapping.pairs.start;
	     pair < entry->data.mapping.pairs.top; pair++) {
		yaml_node_t *key = get_node(parser, pair->key);

		if (!is_one_of(get_text(key), parser->plugin->entry_keys))
			return ibres_network_fail(
				seek_to_node(parser, key),
				"\"%.60s\" is not a key of an entry in \"%s\"",
				get_text(key), parser->plugin->list_key);
	}
	return 0;
}

static int parse_entry(struct parser *parser, yaml_node_t *entry)
{
	const char *name_key = parser->plugin->entry_keys[0];
	yaml_node_t *name;
	int ret = find_value(parser, entry, name_key, &name);

	if (ret)
		return ret;
	if (!name || !*get_text(name))
		return ibres_network_fail(seek_to_node(parser, entry),
					  "the entry needs \"%s: NAME\"",
					  name_key);
	ret = ibres_network_define_switch(seek_to_node(parser, name),
					  get_text(name), &parser->current);
	if (!ret)
		ret = parse_key(parser, entry, "nodes", parse_hosts);
	if (ret)
		return ret;
	/* A torus is one group of hosts; its geometry is ignored. */
	if (parser->plugin->kind == IBRES_NETWORK_TORUS)
		return parse_key(parser, entry, "regions", parse_region);
	return check_entry_keys(parser, entry) ?:
		       parse_key(parser, entry, "children", parse_children);
}

static int parse_boolean(struct parser *parser, const yaml_node_t *node,
			 bool *value)
{
	*value = is_one_of(get_text(node), (const char *[]){"true", "yes", "on",
							    "y", "1", NULL});
	if (*value ||
	    is_one_of(get_text(node),
		      (const char *[]){"false", "no", "off", "n", "0", NULL}))
		return 0;
	return ibres_network_fail(seek_to_node(parser, node),
				  "expected true or false, not \"%.60s\"",
				  get_text(node));
}

/* Sets parser->plugin, and *settings to the value under the plugin's name. */
static int select_plugin(struct parser *parser, yaml_node_t *topology,
			 yaml_node_t **settings)
{
	int match_count = 0;

	for (size_t i = 0; i < sizeof(plugins) / sizeof(*plugins); i++) {
		bool is_enabled = true;
		yaml_node_t *value;
		int ret = find_value(parser, topology, plugins[i].name, &value);

		if (value && value->type == YAML_SCALAR_NODE &&
		    !plugins[i].list_key)
			ret = parse_boolean(parser, value, &is_enabled);
		if (ret)
			return ret;
		if (!value || !is_enabled)
			continue;
		parser->plugin = &plugins[i];
		*settings = value;
		match_count++;
	}
	if (match_count == 1)
		return 0;
	ibres_network_fail(
		seek_to_node(parser, topology),
		"a topology needs exactly one of tree, block, ring, torus3d and flat");
	return -EINVAL;
}

static int parse_topology(struct parser *parser, yaml_node_t *topology)
{
	yaml_node_t *settings = NULL;
	int ret = select_plugin(parser, topology, &settings);

	if (ret)
		return ret;
	parser->network->kind = parser->plugin->kind;
	if (!parser->plugin->list_key)
		return 0;
	return parse_key(parser, settings, parser->plugin->list_key, parse_entry) ?:
		       parse_key(parser, settings, "block_sizes",
				 parse_block_size);
}

static int check_for_default(struct parser *parser, yaml_node_t *topology)
{
	bool is_default = false;
	yaml_node_t *value;
	int ret = find_value(parser, topology, "cluster_default", &value);

	if (!ret && value)
		ret = parse_boolean(parser, value, &is_default);
	if (is_default && !parser->default_topology)
		parser->default_topology = topology;
	return ret;
}

static int parse_document(struct parser *parser)
{
	yaml_node_t *root = yaml_document_get_root_node(&parser->document);

	if (!root || root->type != YAML_SEQUENCE_NODE ||
	    root->data.sequence.items.start == root->data.sequence.items.top)
		return ibres_network_fail(
			parser->network,
			"expected a YAML list whose items start with \"- topology: NAME\"");
	return parse_items(parser, root, check_for_default) ?:
							      parse_topology(
								      parser,
								      parser->default_topology ?:
									      get_node(parser, *root->data.sequence
													.items.start));
}

static int fail_syntax(struct ibres_network *network,
		       const yaml_parser_t *loader)
{
	if (loader->error == YAML_MEMORY_ERROR)
		return -ENOMEM;
	if (loader->error == YAML_READER_ERROR)
		return ibres_network_fail(
			network, "%s at byte %zu; save the file as UTF-8",
			loader->problem, loader->problem_offset);
	network->source.line = loader->problem_mark.line + 1;
	return ibres_network_fail(network, "invalid YAML at column %zu: %s",
				  loader->problem_mark.column + 1,
				  loader->problem);
}

int ibres_parse_slurm_yaml(struct ibres_network *network, const char *text)
{
	struct parser parser = {.network = network};
	yaml_parser_t loader;
	int ret;

	if (!yaml_parser_initialize(&loader))
		return -ENOMEM;
	yaml_parser_set_input_string(&loader, (const unsigned char *) text,
				     strlen(text));
	if (yaml_parser_load(&loader, &parser.document)) {
		ret = parse_document(&parser);
		yaml_document_delete(&parser.document);
	} else {
		ret = fail_syntax(network, &loader);
	}
	yaml_parser_delete(&loader);
	return ret;
}
