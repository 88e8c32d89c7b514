/*
 * Reports what the provider finds on this host, by running the provider's code.
 */
#include "info.h"
#include "link/shm/ptracer.h"
#include "link/verbs/numa.h"
#include "link/verbs/port.h"

#include "memory/uffd.h"
#include <arpa/inet.h>

#include <json.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_PORTS 64

/*
 * Below this, registration is likely to fail and large messages to be copied.
 */
#define RECOMMENDED_MEMLOCK ((rlim_t) 1 << 30)

static json_object *report, *problems;

__attribute__((format(printf, 1, 2))) static void
add_problem(const char *format, ...)
{
	va_list arguments;
	char text[512];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	json_object_array_add(problems, json_object_new_string(text));
}

static json_object *set_value(json_object *object, const char *key,
			      json_object *value)
{
	json_object_object_add(object, key, value);
	return value;
}

static void set_text(json_object *object, const char *key, const char *text)
{
	set_value(object, key, json_object_new_string(text));
}

static void describe_port(json_object *entry, const struct ibres_port *port)
{
	char gid[INET6_ADDRSTRLEN];
	bool is_roce = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET;

	set_text(entry, "kind",
		 !is_roce				    ? "InfiniBand" :
		 port->gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" :
							      "RoCE v1");
	set_text(entry, "gid",
		 inet_ntop(AF_INET6, &port->gid.gid, gid, sizeof(gid)));
	set_value(entry, "gid_index",
		  json_object_new_int64(port->gid.gid_index));
	if (!is_roce)
		set_value(entry, "lid", json_object_new_int(port->attr.lid));
	set_value(
		entry, "mtu",
		json_object_new_int(ibres_mtu_to_bytes(port->attr.active_mtu)));
	set_text(entry, "numa",
		 ibres_device_is_numa_local(port->context->device) ? "near" :
								     "far");
}

static bool is_in_use(const struct ibres_links *links, const char *name)
{
	for (int i = 0; i < links->rail_count; i++) {
		if (links->rails[i]->address.mtu &&
		    !strcmp(links->rails[i]->name, name))
			return true;
	}
	return false;
}

/* For a port that is usable, but is not among the rails. */
static const char *explain_unused_port(const struct ibres_settings *settings,
				       const struct ibres_links *links)
{
	if (!(settings->links & IBRES_VERBS))
		return "FI_IBRES_LINKS omits verbs";
	if (!links->rail_count)
		return "no endpoint could be opened";
	if (settings->verbs.device_count)
		return "it is not in FI_IBRES_DEVICES, or standard error gives the cause";
	return "the endpoint has its maximum of ports, or standard error gives the cause";
}

static void add_port(json_object *ports, const struct ibres_settings *settings,
		     const struct ibres_links *links, struct ibres_port_id id)
{
	json_object *entry = json_object_new_object();
	struct ibres_port port = {.id = id};
	struct ibres_error_message problem;
	bool is_usable = !ibres_port_open(&port, &problem) &&
			 !ibres_port_query(&settings->verbs, &port, &problem);

	json_object_array_add(ports, entry);
	set_text(entry, "name", port.name);
	set_value(entry, "used",
		  json_object_new_boolean(is_in_use(links, port.name)));
	if (is_usable)
		describe_port(entry, &port);
	if (!is_in_use(links, port.name))
		set_text(entry, "reason",
			 is_usable ? explain_unused_port(settings, links) :
				     problem.text);
	if (port.context)
		ibv_close_device(port.context);
}

static void add_rails(const struct ibres_settings *settings,
		      const struct ibres_links *links)
{
	json_object *ports =
		set_value(report, "adapters", json_object_new_array());
	struct ibres_port_id ids[MAX_PORTS];
	struct ibres_error_message problem;
	int count = ibres_port_list(&(struct ibres_verbs_options){}, ids,
				    MAX_PORTS, &problem);

	for (int i = 0; i < count; i++)
		add_port(ports, settings, links, ids[i]);
	if (settings->links & IBRES_VERBS &&
	    !ibres_addr_has_adapter(&links->self.addr))
		add_problem(
			"%s",
			count > 0 ?
				"no adapter port is in use, for the reasons given" :
				problem.text);
	if (links->rail_count) {
		const struct ibres_rail *socket =
			links->rails[links->rail_count - 1];
		json_object *udp =
			set_value(report, "udp", json_object_new_object());

		set_text(udp, "interface", socket->name);
		set_text(udp, "address",
			 ibres_addr_format(&links->self.addr).text);
		set_value(udp, "mtu", json_object_new_int(socket->mtu));
		set_value(udp, "carries_data",
			  json_object_new_boolean(links->self.addr.links &
						  IBRES_UDP));
	}
	set_value(report, "shm", json_object_new_boolean(!!links->shm));
}

static void add_memlock(const struct ibres_links *links)
{
	struct rlimit limit = {};

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		set_text(report, "memlock", "unlimited");
	else
		set_value(report, "memlock",
			  json_object_new_uint64(limit.rlim_cur));
	if (limit.rlim_cur < RECOMMENDED_MEMLOCK &&
	    links->self.addr.links & IBRES_VERBS)
		add_problem(
			"the memlock limit is low, so large messages may be copied; raise it with ulimit -l, and for the batch system's daemon");
}

/* A child reads its parent: as between ranks, the reader is not an ancestor. */
static bool test_cma(void)
{
	static pid_t probe_value;
	pid_t parent = getpid(), child;
	int status = 1;

	probe_value = parent;
	child = fork();
	if (!child) {
		pid_t copy;

		_exit(process_vm_readv(parent,
				       &(struct iovec){&copy, sizeof(copy)}, 1,
				       &(struct iovec){&probe_value,
						       sizeof(probe_value)},
				       1, 0) < 0);
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static void explain_refused_cma(void)
{
	int scope = ibres_read_ptrace_scope();

	if (scope == 1)
		set_text(
			report, "note",
			"kernel.yama.ptrace_scope is 1, so cross-memory attach works only between processes that one job launcher (mpirun, mpiexec, srun) has started");
	else if (scope)
		add_problem(
			"kernel.yama.ptrace_scope is %d, so large messages within a host are copied twice; set it to 0 or 1",
			scope);
	else
		add_problem(
			"process_vm_readv is refused, so large messages within a host are copied twice; allow it in the container's seccomp profile");
}

static void add_kernel_features(void)
{
	int uffd = ibres_uffd_open();
	bool has_cma = test_cma();

	set_value(report, "cross_memory_attach",
		  json_object_new_boolean(has_cma));
	if (!has_cma)
		explain_refused_cma();
	set_value(report, "userfaultfd", json_object_new_boolean(uffd >= 0));
	if (uffd < 0)
		add_problem(
			"userfaultfd is refused, so memory is registered again for each large message; use Linux 5.15 or later, and let containers call userfaultfd");
	else
		close(uffd);
}

static void add_topology(const struct ibres_settings *settings,
			 const struct ibres_links *links)
{
	json_object *topology =
		set_value(report, "topology", json_object_new_object());
	struct ibres_locality locality = {};
	int switch_level_count = 0;

	if (ibres_discover_locality(settings, links, &locality))
		add_problem(
			"FI_IBRES_TOPOLOGY cannot be read, so collectives cannot start; correct the file");
	for (int i = 0; i < IBRES_SWITCH_LEVELS; i++)
		switch_level_count += !!locality.node[IBRES_LEVEL_SWITCH + i];
	set_value(topology, "switch_levels",
		  json_object_new_int(switch_level_count));
	if (locality.node[IBRES_LEVEL_PACKAGE])
		set_value(topology, "package",
			  json_object_new_int64(
				  locality.node[IBRES_LEVEL_PACKAGE] - 1));
	if (locality.node[IBRES_LEVEL_NUMA])
		set_value(topology, "numa_node",
			  json_object_new_int64(
				  locality.node[IBRES_LEVEL_NUMA] - 1));
}

static void print_value(json_object *value)
{
	const char *separator = "";

	if (!json_object_is_type(value, json_type_object)) {
		puts(json_object_get_string(value));
		return;
	}
	json_object_object_foreach(value, key, field)
	{
		printf("%s%s %s", separator, key,
		       json_object_get_string(field));
		separator = ", ";
	}
	putchar('\n');
}

static void print_text(void)
{
	json_object_object_foreach(report, key, value)
	{
		bool is_list = json_object_is_type(value, json_type_array);
		size_t count = is_list ? json_object_array_length(value) : 0;

		printf("%s:%s", key, !is_list ? " " : count ? "\n" : " none\n");
		if (!is_list)
			print_value(value);
		for (size_t i = 0; i < count; i++) {
			fputs("  ", stdout);
			print_value(json_object_array_get_idx(value, i));
		}
	}
}

int report_host(const struct ibres_settings *settings, const char *load_error,
		bool as_json)
{
	struct ibres_addr source = {};
	struct ibres_links links = {};
	int ip_error = ibres_udp_choose_ip(ibres_settings_iface(settings),
					   AF_UNSPEC, NULL, &source);
	bool is_open =
		!ip_error && !ibres_links_open(&links, settings, &source);

	report = json_object_new_object();
	problems = json_object_new_array();
	if (load_error)
		add_problem("%s", load_error);
	if (!is_open) {
		links = (struct ibres_links){};
		add_problem(
			"an endpoint cannot be opened; %s",
			ip_error == -ENODEV ?
				"no network interface is up with an IP address" :
				"see standard error for the cause");
	}
	add_rails(settings, &links);
	add_memlock(&links);
	add_topology(settings, &links);
	ibres_links_close(&links);
	add_kernel_features();
	set_value(report, "problems", problems);
	if (as_json)
		puts(json_object_to_json_string_ext(
			report,
			JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED));
	else
		print_text();
	json_object_put(report);
	return is_open && !load_error ? EXIT_SUCCESS : EXIT_FAILURE;
}
