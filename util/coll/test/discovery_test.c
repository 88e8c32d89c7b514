#include "coll/topology/discovery.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_HOSTS 16
#define LIST(...) ((const char *[]){__VA_ARGS__, NULL})

/* Leaves a and b form one pod, and c another. */
#define TWO_POD_HOSTS LIST("n01", "n02", "n10", "r2n1", "absent")
#define TWO_POD_DISTANCES "1234"

static char directory[] = "/tmp/ibres-discovery-XXXXXX";
static struct ibres_topology_error error;

static void create_directory(void)
{
	cr_assert(mkdtemp(directory) && !chdir(directory) &&
		  !mkdir("etc", 0700));
}

static int remove_entry(const char *path, const struct stat *, int,
			struct FTW *)
{
	return remove(path);
}

static void remove_directory(void)
{
	nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

TestSuite(discovery, .init = create_directory, .fini = remove_directory);

static void write_bytes(const char *path, const char *bytes, size_t size)
{
	FILE *file = fopen(path, "w");

	cr_assert(file && fwrite(bytes, 1, size, file) == size &&
		  !fclose(file));
}

static void write_file(const char *path, const char *text)
{
	write_bytes(path, text, strlen(text));
}

/*
 * expected has a digit for each host after the first: 1 if it shares a leaf
 * with the first, 2 or 3 if it shares a switch of that level, and 4 if none.
 */
static void expect_distances(struct ibres_locality *localities, uint32_t count,
			     const char *expected)
{
	struct ibres_topology topology;
	char actual[MAX_HOSTS] = "";

	for (uint32_t i = 0; i < count; i++)
		localities[i].node[IBRES_LEVEL_HOST] = i;
	cr_assert_eq(ibres_topology_init(&topology, localities, count), 0);
	for (uint32_t i = 1; i < count; i++)
		actual[i - 1] = '0' + ibres_topology_distance(&topology, 0, i) -
				IBRES_LEVEL_HOST;
	cr_expect_str_eq(actual, expected, "distances %s, expected %s", actual,
			 expected);
	ibres_topology_cleanup(&topology);
}

static void expect_file_distances(const char *text, const char **hosts,
				  const char *expected)
{
	struct ibres_locality localities[MAX_HOSTS] = {};
	uint32_t count = 0;

	write_file("etc/topology", text);
	for (; hosts[count]; count++)
		cr_assert_eq(ibres_discover_from_file(&localities[count],
						      "etc/topology",
						      hosts[count], &error),
			     0, "%s", error.text);
	expect_distances(localities, count, expected);
}

static void expect_two_pods(const char *text)
{
	expect_file_distances(text, TWO_POD_HOSTS, TWO_POD_DISTANCES);
}

static void expect_error(const char *text, const char *expected)
{
	struct ibres_locality locality = {};

	write_file("etc/topology", text);
	cr_assert_lt(ibres_discover_from_file(&locality, "etc/topology", "n",
					      &error),
		     0, "%s", text);
	cr_expect(strstr(error.text, expected), "\"%s\" lacks \"%s\"",
		  error.text, expected);
}

#define LEAVES                                                                 \
	"SwitchName=a Nodes=n[01-09]\n"                                        \
	"SwitchName=b Nodes=n10\n"                                             \
	"SwitchName=c Nodes=r[1-2]n[1,3-4],storage\n"
#define PODS "SwitchName=p1 Switches=a,b\nSwitchName=p2 Switches=c\n"

Test(discovery, conf_tree_gives_the_levels)
{
	expect_two_pods(LEAVES PODS "SwitchName=top Switches=p[1-2]\n");
}

Test(discovery, conf_accepts_editor_and_typing_variants)
{
	expect_two_pods(
		"\xef\xbb\xbf# Switch plan\r\n\r\n"
		"switchname=TOP\\#1 switches=p[1-2] LinkSpeed=100\r\n"
		"  SWITCHNAME = a\tNodes=\"N01.example.org, n02\" # x\r\n"
		"SwitchName=b \\ \r\n   Nodes=n[10-\\\r\n12]\r\n"
		"SwitchName=c\xc2\xa0Nodes='r2n1,'\r"
		"SwitchName=p1 Switches=a,b\r\n"
		"SwitchName=p1b Switches=a,b\r\n"
		"SwitchName=p2 Switches=c");
}

Test(discovery, conf_login_leaf_on_the_core_keeps_the_pod_level)
{
	expect_file_distances(LEAVES PODS "SwitchName=io Nodes=login\n"
					  "SwitchName=top Switches=p[1-2],io\n",
			      LIST("n01", "n10", "r2n1", "login"), "233");
}

Test(discovery, switch_names_are_case_sensitive)
{
	expect_file_distances(
		"SwitchName=a Nodes=n[0-1]\nSwitchName=A Nodes=n2\n"
		"SwitchName=top Switches=a,A\n",
		LIST("n0", "n1", "n2"), "12");
	expect_error(
		"SwitchName=a Nodes=n\nSwitchName=top Switches=A",
		"line 2: switch \"A\" is not defined; names are case-sensitive");
}

Test(discovery, the_closest_host_name_wins)
{
	expect_file_distances(
		"SwitchName=a Nodes=x,N1,n2.org\nSwitchName=b Nodes=n1,n2\n"
		"SwitchName=top Switches=a,b\n",
		LIST("x", "N1", "n1", "N1.org", "n1.org", "n2.org", "n2"),
		"121212");
	expect_error("SwitchName=a Nodes=n.east\nSwitchName=b Nodes=n.west",
		     "host \"n\" matches \"n.east\" and");
}

Test(discovery, conf_include_resolves_against_the_top_directory)
{
	char text[256];

	cr_assert_eq(mkdir("etc/parts", 0700), 0);
	write_file("etc/parts/pods", "include leaves\n" PODS);
	write_file("etc/leaves", LEAVES);
	write_file("empty", "");
	snprintf(
		text, sizeof(text),
		"Include parts/pods # x\nInclude %s/empty\nSwitchName=top Switches=p[1-2]",
		directory);
	expect_two_pods(text);
}

Test(discovery, conf_include_errors_name_the_right_file)
{
	write_file("etc/good", "\n\n\nSwitchName=a Nodes=n\n");
	write_file("etc/bad", "\n\nSwitchName=b Switches=missing\n");
	expect_error("Include good\nInclude bad",
		     "etc/bad, line 3: switch \"missing\"");
	expect_error("Include good\nx", "etc/topology, line 2: \"x\" is not");
	expect_error("\nInclude none",
		     "line 2: cannot include etc/none: No such");
	expect_error("Include good bad", "line 1: Include takes one file name");
}

Test(discovery, conf_include_is_bounded)
{
	char path[32], text[64];

	write_file("etc/loop", "Include topology");
	expect_error("Include loop", "Include loop forms a cycle");
	write_file("etc/14", "");
	for (int i = 0; i < 14; i++) {
		snprintf(path, sizeof(path), "etc/%d", i);
		snprintf(text, sizeof(text), "Include %d\nInclude %d", i + 1,
			 i + 1);
		write_file(path, text);
	}
	expect_error("Include 0", "more than 4096 Include lines");
}

#define BLOCKS                                                                 \
	"BlockName=z Nodes=n[0-1]\nBlockName=y Nodes=n[2-3]\n"                 \
	"BlockName=x Nodes=n[4-5]\nBlockName=empty\nBlockName=v Nodes=n[8-9]\n"
#define BLOCK_HOSTS LIST("n0", "n1", "n2", "n4", "n8")

Test(discovery, conf_blocks_are_grouped_in_file_order)
{
	expect_file_distances(BLOCKS, BLOCK_HOSTS, "1234");
	expect_file_distances(BLOCKS "BlockSizes=2", BLOCK_HOSTS, "1222");
	expect_file_distances("BlockSizes=2,8\n" BLOCKS, BLOCK_HOSTS, "1223");
}

Test(discovery, conf_ring_is_one_group)
{
	expect_file_distances(
		"RingName=r0 Nodes=n[0-3]\nRingName=r1 Nodes=n[4-7]",
		LIST("n0", "n3", "n4"), "12");
}

Test(discovery, conf_errors_give_the_line_and_cause)
{
	expect_error("#\nSwitchName=a Nodes=n[1-\n", "line 2: \"n[1-\" is not");
	expect_error("SwitchName=a Nodes=n[3-1]", "line 1: \"n[3-1]\" is not");
	expect_error("SwitchName=a Nodes=n[1,]", "line 1: \"n[1,]\" is not");
	expect_error("SwitchName=a Nodes=n1]", "line 1: \"n1]\" is not");
	expect_error("SwitchName=a Nodes=n1;n2", "line 1: \"n1;n2\" is not");
	expect_error("SwitchName=a Nodes= LinkSpeed=1", "is not a hostlist");
	expect_error("SwitchName=a Nodes=\"n1", "has no closing quote");
	expect_error("SwitchName=a \\\nNodes=n\nNodes=m",
		     "line 3: a line must");
	expect_error("SwitchName=a Node\033s=n", "attribute \"Node?s=n\"");
	expect_error("SwitchName=\"a Nodes=n\"", "line 1: SwitchName needs");
	expect_error("SwitchName=a n1", "line 1: \"n1\" is not");
	expect_error("\nSwitchName=a Switches=b",
		     "line 2: switch \"b\" is not");
	expect_error("SwitchName=a\nSwitchName=a", "line 2: \"a\" is defined");
	expect_error("SwitchName=a Switches=b\nSwitchName=b Switches=a",
		     "form a cycle");
	expect_error("SwitchName=a\nRingName=r", "line 2: RingName and Switch");
	expect_error("BlockName=b Switches=a", "BlockName takes Nodes");
	expect_error("BlockSizes=2,6", "line 1: block size 6 is not");
	expect_error("BlockSizes=0", "line 1: block size \"0\" is not");
	expect_error("BlockSizes=2, 4", "\"4\" follows BlockSizes");
	expect_error("# nothing\n", ": the file defines no switch");
	expect_error("", ": the file defines no switch");
}

Test(discovery, hostlist_expansion_is_bounded)
{
	expect_error("SwitchName=a Nodes=n[1-999999999]", "line 1: more than");
	expect_error("SwitchName=a Nodes=a[0-999]b[0-999]c[0-999]",
		     "more than");
	expect_error("SwitchName=a Switches=s[1-999999]", "65536 switches");
}

Test(discovery, unreadable_files_return_their_errno)
{
	struct ibres_locality locality = {};

	write_bytes("utf16", "S\0w\0", 4);
	cr_expect_eq(ibres_discover_from_file(&locality, "utf16", "n", &error),
		     -EILSEQ);
	cr_expect_eq(ibres_discover_from_file(&locality, "etc", "n", &error),
		     -EISDIR);
	cr_expect_eq(ibres_discover_from_file(&locality, "none", "n", &error),
		     -ENOENT);
}

#define YAML_TREE                                                              \
	"  tree:\n"                                                            \
	"    switches:\n"                                                      \
	"      - switch: top\n"                                                \
	"        children: p[1-2]\n"                                           \
	"      - {switch: p1, children: [a, b]}\n"                             \
	"      - {switch: p2, children: c, nodes: ~}\n"                        \
	"      - switch: a\n"                                                  \
	"        nodes: n[01-09] # rack 1\n"                                   \
	"      - {switch: b, nodes: n10}\n"                                    \
	"      - {switch: c, nodes: \"r[1-2]n[1,3-4]\"}\n"
#define YAML_FLAT "- topology: other\n  flat: true\n"

Test(discovery, yaml_uses_the_first_default_or_else_the_first_topology)
{
	expect_two_pods(
		"# x\n---\n" YAML_FLAT "  cluster_default: false\n"
		"- topology: t\n  cluster_default: True\n" YAML_TREE YAML_FLAT
		"  cluster_default: true\n");
	expect_two_pods("- topology: t\n  flat: false\n" YAML_TREE YAML_FLAT);
	expect_file_distances(YAML_FLAT "- topology: t\n" YAML_TREE,
			      TWO_POD_HOSTS, "1111");
}

Test(discovery, yaml_blocks_rings_and_toruses_give_the_levels)
{
	expect_file_distances(
		"- topology: t\n"
		"  block:\n"
		"    block_sizes: [1, 4]\n"
		"    blocks: [{block: a, nodes: 'n[0-1]'}, {block: b, nodes: n2},\n"
		"      {block: c, nodes: n4}, {block: d}, {block: e, nodes: n8}]\n",
		BLOCK_HOSTS, "1223");
	expect_file_distances(
		"- topology: t\n"
		"  ring:\n"
		"    rings: [{ring: a, nodes: 'n[0-2]'}, {ring: b, nodes: n4}]\n",
		BLOCK_HOSTS, "1122");
	expect_file_distances(
		"- topology: t\n"
		"  torus3d:\n"
		"    toruses:\n"
		"      - {name: a, regions: [{nodes: n0}, {nodes: 'n[1-2]'}]}\n"
		"      - {name: b, dims: {x: 2, y: 1, z: 1}, nodes: 'n[4,8]'}\n",
		BLOCK_HOSTS, "1122");
}

Test(discovery, yaml_errors_give_the_line_and_cause)
{
#define START "- topology: t\n  tree:\n    switches:\n"
	expect_error(START "\t- switch: a", "line 4: invalid YAML");
	expect_error(START "    - switch: a\n      node: n",
		     "line 5: \"node\" is not a key");
	expect_error(START "    - switch: a\n      switch: b",
		     "line 5: the key \"switch\" is repeated");
	expect_error(START "    - nodes: n", "line 4: the entry needs");
	expect_error(START "    - switch: a\n      children: b",
		     "line 5: switch \"b\" is not");
	expect_error(START "    - switch: a\n      nodes: &x [*x]",
		     "line 5: expected a hostlist");
	expect_error(START "    - a", "line 4: expected a mapping");
	expect_error(YAML_FLAT YAML_TREE, "line 1: a topology needs exactly");
	expect_error("- topology: t", "line 1: a topology needs exactly");
	expect_error(YAML_FLAT "  cluster_default: ture",
		     "line 3: expected true or false");
	expect_error("---\ntopology: t", "expected a YAML list");
	expect_error("- topology: \xe9t\xe9", "save the file as UTF-8");
}

Test(discovery, ibnetdiscover_records_give_the_levels)
{
	expect_two_pods(
		"# Topology file\r\n\r\nvendid=0x2c9\r\n"
		"Switch\t8 \"S-a\"\t# \"a\" base port 0\r\n"
		"[1]\t\"H-1\"[1](1) \t# \"N01 HCA-1\" lid 1 4xEDR\r\n"
		"[2]\t\"H-2\"[1](2) \t# \"n02.example.org mlx5_0\" lid 2\r\n"
		"[3]\t\"S-p1\"[1]\t# \"p1\"\r\n"
		"Switch\t8 \"S-b\"\n[1]\t\"H-3\"[1] # \"n10\"\n[2]\t\"S-P1\"[2]\n"
		"Switch\t8 \"S-c\"\n[1]\t\"H-4\"[1] # \"r2n1\"\n[2]\t\"S-p2\"[1]\n"
		"Switch\t8 \"S-p1\"\n[3]\t\"S-top\"[1]\n"
		"Switch\t8 \"S-p2\"\n[3]\t\"S-top\"[2]\n"
		"Switch\t8 \"S-top\"\n"
		"[8]\t\"H-9\"[1] # \"Mellanox Technologies Aggregation Node\"\n"
		"Ca\t1 \"H-1\"\t# \"N01 HCA-1\"\n[1](1)\t\"S-a\"[1]\t# \"a\"\n");
}

Test(discovery, ibnetdiscover_ports_give_the_levels)
{
	expect_two_pods(
		"SW     2  8 0x000000000000000a 4x SDR             'a - 1'\r\n"
		"CA     1  1 0x0000000000000101 4x EDR - SW     2  1 0x000000000000000a ( 'n01 HCA-1' - 'a - 1' )\r\n"
		"SW 2 1 0x000000000000000a 4x EDR - CA 1 1 0x101 ( 'a - 1' - 'n01 HCA-1' )\n"
		"SW 2 2 0x000000000000000A 4x ??? - CA 1 1 0x102 ( 'Bob's' - 'n02 mlx5_0' )\n"
		"SW 2 3 0x000000000000000a 4x EDR - SW 5 1 0xe1 ( 'x' - 'x' )\n"
		"CA 1 1 0x103 4x EDR - SW 3 1 0xb ( 'n10' - 'x' )\n"
		"CA 1 1 0x104 4x EDR - SW 4 1 0xc ( 'r2n1' - 'x' )\n"
		"RT 1 1 0x105 4x EDR - SW 4 2 0xc ( 'absent' - 'x' )\n"
		"SW 5 2 0xe1 4x EDR - SW 3 2 0xb ( 'x' - 'x' )\n"
		"SW 6 1 0xe2 4x EDR - SW 4 3 0xc ( 'x' - 'x' )\n"
		"SW 7 1 0xf 4x EDR - SW 5 3 0xe1 ( 'x' - 'x' )\n"
		"SW 7 2 0xf 4x EDR - SW 6 3 0xe2 ( 'x' - 'x' )\n");
}

static void print_link(FILE *file, int from, int to)
{
	fprintf(file, "SW 1 1 0x%x 4x EDR - SW 1 1 0x%x ( 'x' - 'x' )\n", from,
		to);
}

enum {
	LEAF = 0x10,
	SPINE = 0x20,
	CORE = 0x30,
	EXTRA = 0x40
};

/*
 * Two pods, each of two leaves under two spines, and two cores. Leaf i has
 * hosts ni-0 and so on. The host "login" is on login_switch, and the switch
 * EXTRA is linked to extra_parent.
 */
static void expect_fat_tree(int hosts_per_leaf, int login_switch,
			    int extra_parent, const char *expected)
{
	char *text;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	for (int i = 0; i < 4; i++) {
		for (int host = 0; host < hosts_per_leaf; host++)
			fprintf(file,
				"CA 1 1 0x1 4x EDR - SW 1 1 0x%x ( 'n%d-%d' - 'x' )\n",
				LEAF + i, i, host);
		print_link(file, LEAF + i, SPINE + i);
		print_link(file, LEAF + i, SPINE + (i ^ 1));
		print_link(file, SPINE + i, CORE + i % 2);
	}
	print_link(file, EXTRA, extra_parent);
	fprintf(file, "CA 1 1 0x1 4x EDR - SW 1 1 0x%x ( 'login' - 'x' )\n",
		login_switch);
	fclose(file);
	expect_file_distances(
		text, LIST("n0-0", "n1-0", "n2-0", "n3-0", "login"), expected);
	free(text);
}

Test(discovery, ibnetdiscover_login_hosts_keep_the_pod_level)
{
	for (int hosts_per_leaf = 1; hosts_per_leaf <= 32;
	     hosts_per_leaf *= 2) {
		expect_fat_tree(hosts_per_leaf, EXTRA, CORE, "2333");
		expect_fat_tree(hosts_per_leaf, CORE, CORE, "2333");
		expect_fat_tree(hosts_per_leaf, SPINE, CORE, "2332");
		expect_fat_tree(hosts_per_leaf, EXTRA, SPINE, "2332");
	}
	expect_fat_tree(16, EXTRA, LEAF, "2332");
}

Test(discovery, ibnetdiscover_errors_give_the_line_and_cause)
{
	expect_error("Switch 8 \"S-a\"\n[1] \"H-1", "line 2: a port needs");
	expect_error("Switch 8 \"S-a\"\nhello", "line 2: \"hello\" is not");
	expect_error("SW 1 1 0xa 4x EDR 'a'\nhello",
		     "line 2: \"hello\" is not");
	expect_error("SW 1 1 0xa 4x EDR - CA 2 1 0xb ( 'a' - 'n",
		     "line 1: a link needs");
}

static struct ibres_locality discover_address(const char *pattern,
					      const char *address)
{
	struct ibres_locality locality = {};

	setenv("SLURM_TOPOLOGY_ADDR", address, 1);
	setenv("SLURM_TOPOLOGY_ADDR_PATTERN", pattern, 1);
	ibres_discover_from_slurm_environment(&locality);
	return locality;
}

static void expect_address_distances(const char *pattern,
				     const char **addresses,
				     const char *expected)
{
	struct ibres_locality localities[MAX_HOSTS];
	uint32_t count = 0;

	for (; addresses[count]; count++)
		localities[count] = discover_address(pattern, addresses[count]);
	expect_distances(localities, count, expected);
}

Test(discovery, slurm_environment_gives_the_levels)
{
	const char *pattern = "switch.switch.node";
	struct ibres_locality localities[4];
	struct ibres_topology topology;

	setenv("SLURMD_NODENAME", "n1.example.org", 1);
	localities[0] = discover_address(pattern, "s[0-1].a.n1.example.org");
	localities[1] = discover_address(pattern, "s[0-1].b.n2");
	localities[2] = discover_address(pattern, "s[0-1].a.n3");
	localities[3] = discover_address(pattern, "t.c.n4");
	cr_assert_eq(ibres_topology_init(&topology, localities, 4), 0);
	cr_expect_eq(topology.node_count[IBRES_LEVEL_SWITCH], 3);
	cr_expect_eq(topology.node_count[IBRES_LEVEL_SWITCH + 1], 2);
	cr_expect_arr_eq(topology.rank, ((uint32_t[]){0, 2, 1, 3}), 16);
	ibres_topology_cleanup(&topology);
}

Test(discovery, slurm_environment_separates_names_with_dots_or_case)
{
	expect_address_distances("switch.switch.node",
				 LIST("core.leaf.1.n0", "core.leaf.1.n1",
				      "core.leaf.2.n2", "core.Leaf.1.n3"),
				 "123");
	expect_address_distances(
		"switch.switch.switch.node",
		LIST("c.ib.p1.ib.a.ib.n0", "c.ib.p1.ib.a.ib.n1",
		     "c.ib.p1.ib.b.ib.n2", "c.ib.p2.ib.c.ib.n3"),
		"123");
}

Test(discovery, slurm_environment_of_other_plugins_gives_the_levels)
{
	expect_address_distances(
		"switch.switch.switch.node",
		LIST("core.p1.a.n0", "core.p1.b.n1", "core..io.login"), "23");
	expect_address_distances("block.node",
				 LIST("b.1.n0", "b.1.n1", "b.2.n2"), "12");
	expect_address_distances("ring:position.node",
				 LIST("r0:0.n0", "r0:1.n1", "r1:0.n2"), "12");
	expect_address_distances("torus:x:y:z.node",
				 LIST("t:0:0:0.n0", "t:1:0:1.n1", "u:0:0:0.n2"),
				 "12");
	expect_address_distances("node", LIST("n0.east", "n1.west"), "1");
}

Test(discovery, hwloc_gives_the_package_of_a_bound_process)
{
	struct ibres_locality locality = {};
	int cpu = sched_getcpu();
	char machine[64];
	cpu_set_t cpus;

	/* Each processor gets a package and a NUMA node of its own. */
	snprintf(machine, sizeof(machine), "package:%d [numa] pu:1", cpu + 2);
	setenv("HWLOC_SYNTHETIC", machine, 1);
	setenv("HWLOC_THISSYSTEM", "1", 1);
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	cr_assert_eq(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
	ibres_discover_cpu_binding(&locality);
	cr_expect_eq(locality.node[IBRES_LEVEL_PACKAGE], cpu + 1U);
	cr_expect_eq(locality.node[IBRES_LEVEL_NUMA], cpu + 1U);
}
