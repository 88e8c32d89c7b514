#include "coll/topology/discovery.h"
#include "coll/topology/parser.h"

#include <ctype.h>
#include <errno.h>
#include <hwloc.h>
#include <stdio.h>

/* Returns 1 + the OS index of the object that contains all of cpus, or 0. */
static uint32_t find_containing_object(hwloc_topology_t machine,
				       hwloc_const_cpuset_t cpus,
				       hwloc_obj_type_t type)
{
	hwloc_obj_t object = NULL;

	while ((object = hwloc_get_next_obj_by_type(machine, type, object))) {
		if (hwloc_bitmap_isincluded(cpus, object->cpuset))
			return object->os_index + 1;
	}
	return 0;
}

void ibres_discover_cpu_binding(struct ibres_locality *locality)
{
	hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
	hwloc_topology_t machine;

	if (cpus && !hwloc_topology_init(&machine)) {
		hwloc_topology_set_flags(
			machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
		if (!hwloc_topology_load(machine) &&
		    !hwloc_get_cpubind(machine, cpus, HWLOC_CPUBIND_THREAD)) {
			locality->node[IBRES_LEVEL_NUMA] =
				find_containing_object(machine, cpus,
						       HWLOC_OBJ_NUMANODE);
			locality->node[IBRES_LEVEL_PACKAGE] =
				find_containing_object(machine, cpus,
						       HWLOC_OBJ_PACKAGE);
		}
		hwloc_topology_destroy(machine);
	}
	hwloc_bitmap_free(cpus);
}

static unsigned count_separators(const char *text, size_t length,
				 char separator)
{
	unsigned count = 0;

	for (size_t i = 0; i < length; i++)
		count += text[i] == separator;
	return count;
}

/* Returns the length of text without its last field_count fields. */
static size_t strip_fields(const char *text, size_t length, char separator,
			   unsigned field_count)
{
	while (field_count && length)
		field_count -= text[--length] == separator;
	return length;
}

/* A node name may contain dots, so SLURMD_NODENAME tells where it starts. */
static size_t strip_node_name(const char *address)
{
	const char *node_name = getenv("SLURMD_NODENAME") ?: "";
	size_t length = strlen(address);
	size_t prefix_length = strip_fields(
		address, length, '.',
		1 + count_separators(node_name, strlen(node_name), '.'));

	if (prefix_length && !strcmp(address + prefix_length + 1, node_name))
		return prefix_length;
	return strip_fields(address, length, '.', 1);
}

/*
 * The address is "core.leaf.n1" for the pattern "switch.switch.node", "b1.n1"
 * for "block.node", or "r1:2.n1" for "ring:position.node".
 *
 * Slurm does not escape the dots in a name, so the address may have more fields
 * than the pattern. A switch is therefore identified by the whole prefix that
 * ends with its name, which is exact for a leaf. Higher switches are exact if
 * all names have the same number of dots.
 */
void ibres_discover_from_slurm_environment(struct ibres_locality *locality)
{
	const char *address = getenv("SLURM_TOPOLOGY_ADDR");
	const char *pattern = getenv("SLURM_TOPOLOGY_ADDR_PATTERN");
	unsigned level_count, field_count, fields_per_name;
	size_t length;

	if (!address || !pattern)
		return;
	level_count = count_separators(pattern, strlen(pattern), '.');
	if (!level_count)
		return;
	length = strip_fields(address, strip_node_name(address), ':',
			      count_separators(pattern, strlen(pattern), ':'));
	field_count = 1 + count_separators(address, length, '.');
	fields_per_name =
		field_count % level_count ? 1 : field_count / level_count;
	for (unsigned i = 0;
	     i < IBRES_SWITCH_LEVELS && i < level_count && length; i++) {
		locality->node[IBRES_LEVEL_SWITCH + i] =
			ibres_hash_name(address, length);
		length = strip_fields(address, length, '.', fields_per_name);
	}
}

static void format_error(struct ibres_topology_error *error,
			 const struct ibres_network *network, int code)
{
	const char *message = network->error_message[0] ?
				      network->error_message :
				      strerror(-code);

	if (network->source.line)
		snprintf(error->text, sizeof(error->text), "%s, line %u: %s",
			 network->source.path, network->source.line, message);
	else
		snprintf(error->text, sizeof(error->text), "%s: %s",
			 network->source.path, message);
	for (char *cursor = error->text; *cursor; cursor++) {
		if (iscntrl((unsigned char) *cursor))
			*cursor = '?';
	}
}

static int parse_any_format(struct ibres_network *network, char *text)
{
	if (ibres_is_slurm_yaml(network->source.path, text))
		return ibres_parse_slurm_yaml(network, text);
	if (ibres_is_ibnetdiscover_ports(text))
		return ibres_parse_ibnetdiscover_ports(network, text);
	if (ibres_is_ibnetdiscover(text))
		return ibres_parse_ibnetdiscover(network, text);
	return ibres_parse_slurm_conf(network, text);
}

int ibres_discover_from_file(struct ibres_locality *locality, const char *path,
			     const char *host_name,
			     struct ibres_topology_error *error)
{
	struct ibres_network network = {.host_name = host_name,
					.source.path = path};
	char *text;
	int ret = ibres_read_text_file(path, &text);

	if (ret)
		ibres_network_fail(&network, "%s",
				   ibres_describe_read_error(ret));
	else
		ret = parse_any_format(&network, text);
	if (!ret)
		ret = ibres_network_locate_host(&network, locality);
	if (ret)
		format_error(error, &network, ret);
	ibres_network_cleanup(&network);
	free(text);
	return ret;
}
