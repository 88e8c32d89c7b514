/*
 * Parses the output of ibnetdiscover(8). By default it prints a record for each
 * node, and those of the switches describe the whole fabric:
 *
 *   Switch 36 "S-0002c9020040f2b8"      # "leaf1" enhanced port 0 lid 2 lmc 0
 *   [1]  "H-0002c9030004b00c"[1](2c9030004b00d)  # "n01 HCA-1" lid 5 4xEDR
 *   [19] "S-0002c9020040f3a0"[1]                 # "spine1" lid 3 4xEDR
 *
 * With -p it prints a line for each port, with the type, LID, port number and
 * GUID of both ends of the link:
 *
 *   SW 2 1 0x2c9020040f2b8 4x EDR - CA 5 1 0x2c9030004b00d ( 'leaf1' - 'n01' )
 */
#include "coll/topology/parser.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* One end of a link in the output of -p. */
struct port {
	char type[3]; /* SW, CA or RT */
	char id[sizeof(
		"s-0123456789abcdef")]; /* as the default output has it */
};

static bool starts_with_word(const char *line, const char *word)
{
	size_t length = strlen(word);

	return !strncasecmp(line, word, length) &&
	       strspn(line + length, IBRES_WHITESPACE);
}

static bool has_matching_line(const char *text,
			      bool (*matches)(const char *line))
{
	for (; text; text = strchr(text, '\n')) {
		text += strspn(text, IBRES_WHITESPACE "\n");
		if (matches(text))
			return true;
	}
	return false;
}

/* Returns the next line without its indentation. */
static char *consume_line(struct ibres_network *network, char **text)
{
	char *line = strsep(text, "\n");

	network->source.line++;
	return line + strspn(line, IBRES_WHITESPACE);
}

/* A GUID is hexadecimal, so its case is not significant. */
static char *convert_to_lowercase(char *id)
{
	for (char *c = id; c && *c; c++)
		*c = tolower((unsigned char) *c);
	return id;
}

/* A node description is "HOST DEVICE". SHARP engines are adapters, not hosts.
 */
static int add_adapter(struct ibres_network *network, struct ibres_switch *leaf,
		       char *description)
{
	if (strcasestr(description, "Aggregation Node"))
		return 0;
	description += strspn(description, IBRES_WHITESPACE);
	return ibres_network_add_host(network, leaf,
				      strsep(&description, IBRES_WHITESPACE));
}

static bool is_record_header(const char *line)
{
	return starts_with_word(line, "Switch") || starts_with_word(line, "Ca");
}

bool ibres_is_ibnetdiscover(const char *text)
{
	return has_matching_line(text, is_record_header);
}

/* Returns NULL if the line has no further pair of quotes. */
static char *consume_quoted(char **line, const char *quote)
{
	char *quoted;

	strsep(line, quote);
	quoted = strsep(line, quote);
	return *line ? quoted : NULL;
}

static int parse_record_port(struct ibres_network *network,
			     struct ibres_switch *current, char *line)
{
	char *id = convert_to_lowercase(consume_quoted(&line, "\""));
	char *description = consume_quoted(&line, "\"");

	if (id && !strncmp(id, "s-", 2))
		return ibres_network_add_link(network, current, id);
	if (!id || !description)
		return ibres_network_fail(
			network, "a port needs \"NODE-ID\" # \"DESCRIPTION\"");
	return !strncmp(id, "h-", 2) ?
		       add_adapter(network, current, description) :
		       0;
}

/* Comments, attributes such as "vendid=0x2c9", and headings of --grouping. */
static bool is_ignored(const char *line)
{
	return !*line || *line == '#' ||
	       line[strcspn(line, "=" IBRES_WHITESPACE)] == '=' ||
	       starts_with_word(line, "Chassis") ||
	       starts_with_word(line, "Non-Chassis") ||
	       starts_with_word(line, "Hostname:");
}

/* *current is the switch whose record this is, or NULL in other records. */
static int parse_record_line(struct ibres_network *network,
			     struct ibres_switch **current, char *line)
{
	char *id;

	if (*line == '[')
		return *current ? parse_record_port(network, *current, line) :
				  0;
	if (starts_with_word(line, "Ca") || starts_with_word(line, "Rt")) {
		*current = NULL;
		return 0;
	}
	if (is_ignored(line))
		return 0;
	if (!starts_with_word(line, "Switch"))
		return ibres_network_fail(
			network, "\"%.60s\" is not output of ibnetdiscover",
			line);
	id = convert_to_lowercase(consume_quoted(&line, "\""));
	if (!id)
		return ibres_network_fail(network,
					  "a switch needs a \"NODE-ID\"");
	return ibres_network_define_switch(network, id, current);
}

int ibres_parse_ibnetdiscover(struct ibres_network *network, char *text)
{
	struct ibres_switch *current = NULL;
	int ret = 0;

	while (text && !ret)
		ret = parse_record_line(network, &current,
					consume_line(network, &text));
	return ret;
}

/* Parses "TYPE LID PORT GUID". Returns its length, or 0 if it is malformed. */
static int parse_port(const char *text, struct port *port)
{
	char prefix[80], guid[17];
	int length = 0;

	/* sscanf() would take the length of all the text for each line. */
	snprintf(prefix, sizeof(prefix), "%.*s", (int) sizeof(prefix) - 1,
		 text);
	if (sscanf(prefix, "%2s %*[0-9] %*[0-9] 0%*[xX]%16[0-9a-fA-F]%n",
		   port->type, guid, &length) != 2)
		return 0;
	snprintf(port->id, sizeof(port->id), "s-%s",
		 convert_to_lowercase(guid));
	return length;
}

static bool is_port_line(const char *line)
{
	return *line != '#' && parse_port(line, &(struct port){});
}

bool ibres_is_ibnetdiscover_ports(const char *text)
{
	return has_matching_line(text, is_port_line);
}

/* Each link has a line for both directions, and either of them is enough. */
static int add_port_link(struct ibres_network *network,
			 const struct port *local, const struct port *remote,
			 char *remote_description)
{
	struct ibres_switch *local_switch;
	int ret;

	if (strcasecmp(local->type, "SW") != 0)
		return 0;
	ret = ibres_network_define_switch(network, local->id, &local_switch);
	if (ret)
		return ret;
	if (!strcasecmp(remote->type, "SW"))
		return ibres_network_add_link(network, local_switch,
					      remote->id);
	return !strcasecmp(remote->type, "CA") ?
		       add_adapter(network, local_switch, remote_description) :
		       0;
}

/* Splits "( 'LOCAL' - 'REMOTE' )". A description may contain an apostrophe. */
static bool split_descriptions(char *text, char *descriptions[2])
{
	char *first = strchr(text, '\''), *last = strrchr(text, '\'');

	for (char *end = first; end && (end = strchr(end + 1, '\''));) {
		char *next = end + 1 + strspn(end + 1, "-" IBRES_WHITESPACE);

		if (*next == '\'' && next < last) {
			*end = *last = '\0';
			descriptions[0] = first + 1;
			descriptions[1] = next + 1;
			return true;
		}
	}
	return false;
}

static int parse_port_line(struct ibres_network *network, char *line)
{
	char *descriptions[2], *separator;
	struct port ends[2];

	if (!*line || *line == '#')
		return 0;
	if (!parse_port(line, &ends[0]) || !strchr(line, '\''))
		return ibres_network_fail(
			network, "\"%.60s\" is not output of ibnetdiscover -p",
			line);
	separator = strpbrk(line, "-('");
	if (*separator == '\'')
		return 0; /* The port has no link. */
	if (!parse_port(separator + 1, &ends[1]) ||
	    !split_descriptions(separator, descriptions))
		return ibres_network_fail(
			network,
			"a link needs - TYPE LID PORT GUID ( 'DESCRIPTION' - 'DESCRIPTION' )");
	return add_port_link(network, &ends[0], &ends[1], descriptions[1]) ?:
		       add_port_link(network, &ends[1], &ends[0],
				     descriptions[0]);
}

int ibres_parse_ibnetdiscover_ports(struct ibres_network *network, char *text)
{
	int ret = 0;

	while (text && !ret)
		ret = parse_port_line(network, consume_line(network, &text));
	return ret;
}
