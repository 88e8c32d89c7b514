/* Relays the coordinator's commands to a child process, and its replies back.
 */
#include "base/clock.h"
#include "task.h"

#include <err.h>
#include <hwloc.h>
#include <hwloc/linux.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CONNECT_RETRY_MICROSECONDS 100000
#define CLOSE_TIMEOUT_SECONDS 2

struct child {
	pid_t pid; /* 0 if there is none */
	FILE *connection;
};

/* In the child. */
static FILE *agent_connection;

void fail_task(const char *format, ...)
{
	va_list arguments;
	char text[512];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	send_message(agent_connection, make_message("error", text));
	_exit(EXIT_FAILURE);
}

/*
 * Otherwise the adapters of the other socket would seem slow. device may be a
 * rail (mlx5_0:1) or a domain (mlx5_0-dgram). A cpuset may forbid the move.
 */
static void bind_near_adapter(const char *device)
{
	hwloc_bitmap_t local_cpus = require_memory(hwloc_bitmap_alloc());
	const char *suffix = strstr(device, "-dgram") ?: strchrnul(device, ':');
	char path[PATH_MAX];
	cpu_set_t cpus = {};

	snprintf(path, sizeof(path),
		 "/sys/class/infiniband/%.*s/device/local_cpus",
		 (int) (suffix - device), device);
	if (!hwloc_linux_read_path_as_cpumask(path, local_cpus)) {
		for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
			if (hwloc_bitmap_isset(local_cpus, cpu))
				CPU_SET(cpu, &cpus);
		}
		sched_setaffinity(0, sizeof(cpus), &cpus);
	}
	hwloc_bitmap_free(local_cpus);
}

static void open_transport(struct endpoint *endpoint, json_object *command)
{
	const char *provider = get_text(command, "provider");
	const char *device = get_text(command, "device");
	const char *link = get_text(command, "link");

	if (device)
		bind_near_adapter(device);
	setenv("FI_PROVIDER", provider, 1);
	/* rxm sizes its queues by this, beyond the limit of some devices. */
	setenv("FI_UNIVERSE_SIZE", "32", 0);
	if (link)
		setenv("FI_IBRES_LINKS", link, 1);
	if (has_text(command, "link", "udp"))
		unsetenv("FI_IBRES_REQUIRE");
	else if (link && device)
		setenv("FI_IBRES_DEVICES", device, 1);
	open_endpoint(endpoint, provider, link ? NULL : device,
		      get_buffer_size());
}

static json_object *run_command(struct endpoint *endpoint, json_object *command)
{
	if (has_text(command, "command", "list_rails"))
		return list_rails();
	if (has_text(command, "command", "list_providers"))
		return list_providers();
	if (has_text(command, "command", "open")) {
		open_transport(endpoint, command);
		return make_message("address", get_address(endpoint));
	}
	set_peer(endpoint, get_text(command, "address"));
	return measure_pair(endpoint, get_integer(command, "is_first"));
}

/* With manual progress, a peer may still need this endpoint to be polled. */
static json_object *wait_for_command(struct endpoint *endpoint)
{
	struct pollfd input = {fileno(agent_connection), POLLIN, 0};

	while (endpoint->cq && poll(&input, 1, 1) <= 0)
		fi_cq_read(endpoint->cq, NULL, 0);
	return receive_message(agent_connection);
}

/* SIGALRM ends the child if it makes no progress, even within a provider. */
[[noreturn]] static void run_child(int fd)
{
	static struct endpoint endpoint;
	json_object *command;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGALRM, SIG_DFL);
	agent_connection = open_connection(fd);
	while ((command = wait_for_command(&endpoint))) {
		alarm(options.timeout_seconds);
		send_message(agent_connection, run_command(&endpoint, command));
		alarm(0);
		json_object_put(command);
	}
	alarm(CLOSE_TIMEOUT_SECONDS);
	if (endpoint.ep)
		close_endpoint(&endpoint);
	_exit(EXIT_SUCCESS);
}

static void start_child(struct child *child)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
		err(EXIT_ERROR, "socketpair");
	child->pid = fork();
	if (child->pid < 0)
		err(EXIT_ERROR, "fork");
	close(fds[child->pid ? 1 : 0]);
	if (!child->pid)
		run_child(fds[1]);
	child->connection = open_connection(fds[0]);
}

/* Returns the child's wait status. */
static int stop_child(struct child *child)
{
	int status = 0;

	if (child->pid) {
		fclose(child->connection);
		waitpid(child->pid, &status, 0);
	}
	child->pid = 0;
	return status;
}

static json_object *describe_termination(int status)
{
	char text[128];

	if (!WIFSIGNALED(status))
		snprintf(text, sizeof(text), "exited with status %d",
			 WEXITSTATUS(status));
	else if (WTERMSIG(status) == SIGALRM)
		snprintf(text, sizeof(text), "no progress for %u s",
			 options.timeout_seconds);
	else
		snprintf(text, sizeof(text), "%s", strsignal(WTERMSIG(status)));
	return make_message("error", text);
}

/* Frees command, and returns the reply. */
static json_object *relay_command(struct child *child, json_object *command)
{
	if (has_text(command, "command", "stop")) {
		stop_child(child);
		return command;
	}
	/* ibres_run needs one measurement's counters, not a file for each. */
	if (has_text(command, "command", "measure")) {
		unsetenv("FI_IBRES_STATS_DIR");
		unsetenv("FI_IBRES_STATS_COLLECTOR");
	}
	if (!child->pid)
		start_child(child);
	send_message(child->connection, command);
	return receive_message(child->connection) ?:
		       describe_termination(stop_child(child));
}

/* Without PMI, nothing makes rank 0 start before the others. */
static FILE *connect_to_coordinator(const char *contact)
{
	ibres_time deadline = ibres_read_clock() + STARTUP_TIMEOUT;
	int fd;

	while ((fd = ibres_contact_connect(contact, STARTUP_TIMEOUT)) ==
		       -ECONNREFUSED &&
	       ibres_read_clock() < deadline)
		usleep(CONNECT_RETRY_MICROSECONDS);
	if (fd < 0)
		errx(EXIT_ERROR,
		     "cannot connect to rank 0 at TCP port,host %s: %s",
		     contact + ibres_contact_get_token_length(contact) + 1,
		     strerror(-fd));
	return open_connection(fd);
}

static json_object *make_hello(const struct job *job)
{
	json_object *hello = make_message("contact", job->contact);
	const char *configured_name = getenv("FI_IBRES_HOST") ?: "";
	char host_name[HOST_NAME_MAX + 1] = "";

	gethostname(host_name, HOST_NAME_MAX);
	set_text(hello, "host", *configured_name ? configured_name : host_name);
	return hello;
}

void run_agent(const struct job *job)
{
	FILE *coordinator = connect_to_coordinator(job->contact);
	struct child child = {};
	json_object *command;

	/* Open MPI does not export it to other hosts unless it is told to. */
	setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY, 0);
	send_message(coordinator, make_hello(job));
	while ((command = receive_message(coordinator)))
		send_message(coordinator, relay_command(&child, command));
	stop_child(&child);
	fclose(coordinator);
}
