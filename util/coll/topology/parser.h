/*
 * The parsers of topology files. Each fills an ibres_network, modifies the text
 * in place, and returns 0 or a negative errno.
 */
#ifndef IBRES_COLL_TOPOLOGY_PARSER_H
#define IBRES_COLL_TOPOLOGY_PARSER_H

#include "coll/topology/network.h"

#define IBRES_WHITESPACE " \t\f\v"

/*
 * text_file.c. The caller frees *text, which is NULL on error. Line ends become
 * LF, no-break spaces become spaces, and a byte order mark is removed.
 */
int ibres_read_text_file(const char *path, char **text);
const char *ibres_describe_read_error(int error);

/* hostlist.c. Calls add() for each name in a list such as "n[01-16,20],m1". */
typedef int ibres_add_name_fn(struct ibres_network *network,
			      struct ibres_switch *parent, const char *name);
int ibres_expand_hostlist(struct ibres_network *network,
			  struct ibres_switch *parent, ibres_add_name_fn *add,
			  const char *hostlist);

/* slurm_conf.c */
int ibres_parse_slurm_conf(struct ibres_network *network, char *text);

/* slurm_yaml.c */
bool ibres_is_slurm_yaml(const char *path, const char *text);
int ibres_parse_slurm_yaml(struct ibres_network *network, const char *text);

/* ibnetdiscover.c: the default output, and that of -p. */
bool ibres_is_ibnetdiscover(const char *text);
int ibres_parse_ibnetdiscover(struct ibres_network *network, char *text);
bool ibres_is_ibnetdiscover_ports(const char *text);
int ibres_parse_ibnetdiscover_ports(struct ibres_network *network, char *text);

#endif
