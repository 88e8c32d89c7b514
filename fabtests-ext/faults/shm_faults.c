/*
 * Faults of the shm link. Each case forks its peers, and injects faults by
 * interposing on the C library calls that the provider makes.
 */
#include "support/counters.h"
#include "support/pattern.h"
#include "support/process.h"
#include "support/sync_file.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE_COUNT 12
#define FAILURE_COUNT 3
#define COPY_SIZE MiB

/* More than a socket's default send buffer holds datagrams for. */
#define STOPPED_ENDPOINT_COUNT 400
#define LOW_DESCRIPTOR_LIMIT 64

#define CLIENT_PROCESS_COUNT 12
#define ENDPOINTS_PER_CLIENT 50
#define MAX_RETAINED_RECORDS 256

#define EXPORTED __attribute__((visibility("default")))

/* After the subcommand; the forked peers read them too. */
static char **arguments;

/* The next failure_count calls of failing_call fail. */
static const char *failing_call;
static atomic_int failure_count;

/* The process stops "before" or "after" its first cross-memory copy. */
static const char *_Atomic stop_point;

static bool is_equal(const char *text, const char *expected)
{
	return text && strcmp(text, expected) == 0;
}

static bool inject_failure(const char *call, int error)
{
	if (failure_count <= 0 || !is_equal(failing_call, call))
		return false;
	failure_count--;
	errno = error;
	return true;
}

EXPORTED void *mmap(void *address, size_t length, int protection, int flags,
		    int fd, off_t offset)
{
	if (flags & MAP_SHARED && inject_failure("mmap", ENOMEM))
		return MAP_FAILED;
	return (void *) syscall(SYS_mmap, address, length, protection, flags,
				fd, offset);
}

EXPORTED int memfd_create(const char *name, unsigned flags)
{
	return inject_failure("memfd_create", EMFILE) ?
		       -1 :
		       (int) syscall(SYS_memfd_create, name, flags);
}

EXPORTED void *reallocarray(void *memory, size_t count, size_t size)
{
	return inject_failure("reallocarray", ENOMEM) ?
		       NULL :
		       realloc(memory, count * size);
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	const struct sockaddr *name = message->msg_name;

	if (name && name->sa_family == AF_UNIX &&
	    inject_failure("sendmsg", ENOMEM))
		return -1;
	return syscall(SYS_sendmsg, fd, message, flags);
}

static ssize_t intercept_cma_copy(long number, pid_t pid,
				  const struct iovec *local, size_t local_count,
				  const struct iovec *remote,
				  size_t remote_count)
{
	const char *point;
	size_t length = 0;
	ssize_t result;

	for (size_t i = 0; i < local_count; i++)
		length += local[i].iov_len;
	point = length >= KiB ? atomic_exchange(&stop_point, NULL) : NULL;
	if (is_equal(point, "before"))
		raise(SIGSTOP);
	result = syscall(number, pid, local, local_count, remote, remote_count,
			 0);
	if (is_equal(point, "after"))
		raise(SIGSTOP);
	if (is_equal(point, "before") && result >= (ssize_t) KiB)
		fail("%zd bytes were copied after the completion", result);
	if (point)
		sync_file_create("copy-returned");
	return result;
}

EXPORTED ssize_t process_vm_readv(pid_t pid, const struct iovec *local,
				  size_t local_count,
				  const struct iovec *remote,
				  size_t remote_count, unsigned long flags)
{
	return intercept_cma_copy(SYS_process_vm_readv, pid, local, local_count,
				  remote, remote_count);
}

EXPORTED ssize_t process_vm_writev(pid_t pid, const struct iovec *local,
				   size_t local_count,
				   const struct iovec *remote,
				   size_t remote_count, unsigned long flags)
{
	return intercept_cma_copy(SYS_process_vm_writev, pid, local,
				  local_count, remote, remote_count);
}

static bool has_stopped(pid_t pid)
{
	int status;

	return waitpid(pid, &status, WUNTRACED | WNOHANG) == pid &&
	       WIFSTOPPED(status);
}

static void set_soft_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	MUST(getrlimit(resource, &limit));
	limit.rlim_cur = value;
	MUST(setrlimit(resource, &limit));
}

static void enable_failures(const char *side)
{
	if (!is_equal(arguments[0], side))
		return;
	failing_call = arguments[1];
	failure_count = FAILURE_COUNT;
}

static void send_and_close(void)
{
	struct route route = make_route_to(OPEN_ENDPOINT(0), "receiver");

	enable_failures("sender");
	for (size_t i = 0; i < MESSAGE_COUNT; i++)
		expect_success(
			post_send(route, make_pattern_op(SMALL, i), 0, 0));
	close_all_endpoints();
	REQUIRE(failure_count < FAILURE_COUNT);
}

static void receive_in_order(struct test_ep *endpoint)
{
	for (size_t i = 0; i < MESSAGE_COUNT; i++)
		expect_message(recv_tagged(endpoint, SMALL, 0), SMALL, i);
}

/* Every message arrives in order, though the sender closes at once. */
static void test_setup_failure(char **)
{
	pid_t sender = start_child(send_and_close);
	struct test_ep *endpoint = OPEN_ENDPOINT(0);

	enable_failures("receiver");
	publish_address(endpoint, "receiver");
	receive_in_order(endpoint);
	expect_child_success(sender);
	REQUIRE(failure_count <= 0);
}

/* The progress thread retries about three times in each millisecond. */
static void test_persistent_enomem(char **)
{
	pid_t sender = start_child(send_and_close);
	struct test_ep *endpoint = OPEN_ENDPOINT(0);
	double start = get_time_s();

	failing_call = "mmap";
	failure_count = INT_MAX;
	publish_address(endpoint, "receiver");
	expect_child_success(sender);
	REPEAT_UNTIL(INT_MAX - failure_count >= 1000, usleep(10000));
	REQUIRE(INT_MAX - atomic_exchange(&failure_count, 0) <
		100 + 5000 * (get_time_s() - start));
	receive_in_order(endpoint);
}

/* A memfd larger than RLIMIT_FSIZE must not raise SIGXFSZ. */
static void test_file_size_limit(char **)
{
	struct route route = make_route(OPEN_ENDPOINT(0), OPEN_ENDPOINT(0));

	set_soft_limit(RLIMIT_FSIZE, 64 * KiB);
	transfer_and_verify(route, SMALL, 0);
}

static bool copier_writes(void)
{
	return is_equal(getenv("FI_IBRES_RENDEZVOUS"), "write");
}

static struct op *post_copy(struct route route, bool is_sender)
{
	return is_sender ? send_tagged(route, COPY_SIZE, 1) :
			   recv_tagged(route.sender, COPY_SIZE, 1);
}

/* Each side must have mapped the other's ring before it can use CMA. */
static struct route connect_to(const char *own_name, const char *peer_name)
{
	struct route route =
		make_route_to(open_and_publish(own_name), peer_name);

	inject_tagged(route, 0);
	expect_message(recv_tagged(route.sender, SMALL, 0), SMALL, 0);
	return route;
}

static void run_copier(void)
{
	struct route route = connect_to("copier", "owner");

	stop_point = arguments[0];
	post_copy(route, copier_writes());
	WAIT_UNTIL(sync_file_exists("copy-returned"));
}

/* After the operation fails or the endpoint closes, no copy may touch buf. */
static void test_stopped_copier(char **)
{
	pid_t copier = start_child(run_copier);
	struct route route = connect_to("owner", "copier");
	struct op *op = post_copy(route, !copier_writes());

	WAIT_UNTIL(has_stopped(copier));
	if (is_equal(arguments[1], "close"))
		close_all_endpoints();
	else
		expect_error(op, FI_ETIMEDOUT);
	pattern_fill(op->buf, op->size, 2);
	kill(copier, SIGCONT);
	expect_child_success(copier);
	pattern_check(op->buf, op->size, 2);
}

static const char *format_name(size_t index)
{
	static char name[32];

	snprintf(name, sizeof(name), "endpoint%zu", index);
	return name;
}

static void open_endpoints_and_stop(void)
{
	struct test_ep *first = NULL;

	set_soft_limit(RLIMIT_NOFILE, 1024);
	for (size_t i = 0; i < STOPPED_ENDPOINT_COUNT; i++) {
		struct test_ep *endpoint = OPEN_ENDPOINT(.sibling = first);

		first = first ? first : endpoint;
		publish_address(endpoint, format_name(i));
	}
	raise(SIGSTOP);
	receive_in_order(first);
}

/* It blocks in the kernel, so each message after the first needs a doorbell. */
static void receive_blocking(void)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(.cq.wait_obj = FI_WAIT_UNSPEC);
	struct fi_cq_tagged_entry entry;

	publish_address(endpoint, "running");
	for (size_t i = 0; i < MESSAGE_COUNT; i++) {
		struct op *recv = recv_tagged(endpoint, SMALL, 0);

		REQUIRE(fi_cq_sread(endpoint->cq, &entry, 1, NULL,
				    TEST_TIMEOUT_MS) == 1);
		pattern_check(recv->buf, SMALL, i);
	}
}

/*
 * Fills the per-user limit on descriptors in flight over Unix sockets. Returns
 * false if that limit does not apply.
 */
static bool exhaust_descriptors_in_flight(void)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
	struct cmsghdr *header = (struct cmsghdr *) control;
	struct msghdr message = {.msg_control = control,
				 .msg_controllen = sizeof(control)};
	int sockets[2];

	*header =
		(struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(header), &(int){STDERR_FILENO}, sizeof(int));
	MUST(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, sockets));
	for (int i = 0; i <= 2 * LOW_DESCRIPTOR_LIMIT; i++)
		if (sendmsg(sockets[0], &message, 0) < 0)
			return errno == ETOOMANYREFS;
	return false;
}

/* A running peer is served, and a stopped one loses nothing. */
static void test_stopped_peers(char **)
{
	pid_t stopped = start_child(open_endpoints_and_stop);
	pid_t running = start_child(receive_blocking);
	struct route route, first;
	struct test_ep *endpoint;

	set_soft_limit(RLIMIT_NOFILE, LOW_DESCRIPTOR_LIMIT);
	endpoint = OPEN_ENDPOINT(0);
	REPEAT_UNTIL(has_stopped(stopped), usleep(1000));
	for (size_t i = 1; i < STOPPED_ENDPOINT_COUNT; i++)
		inject_tagged(make_route_to(endpoint, format_name(i)), 1);
	if (is_equal(arguments[0], "exhausted"))
		REQUIRE(exhaust_descriptors_in_flight());
	first = make_route_to(endpoint, format_name(0));
	route = make_route_to(endpoint, "running");
	for (size_t i = 0; i < MESSAGE_COUNT; i++) {
		post_send(first, make_pattern_op(SMALL, i), 0, 0);
		expect_success(
			post_send(route, make_pattern_op(SMALL, i), 0, 0));
		usleep(5000);
	}
	expect_child_success(running);
	kill(stopped, SIGCONT);
	expect_child_success(stopped);
}

static void open_and_exit(void)
{
	open_and_publish("dead");
}

/* The driver disables the timeout, so the provider must detect the exit. */
static void test_dead_before_contact(char **)
{
	struct op *op = make_op(LARGE);
	struct route route;
	ssize_t ret;

	expect_child_success(start_child(open_and_exit));
	route = make_route_to(OPEN_ENDPOINT(0), "dead");
	ret = fi_tsend(route.sender->ep, op->buf, op->size, NULL, route.dest, 0,
		       op);
	if (ret)
		REQUIRE(ret == -FI_ECONNRESET);
	else
		expect_error(op, FI_ECONNRESET);
}

static size_t count_ring_mappings(void)
{
	FILE *file = fopen("/proc/self/maps", "r");
	size_t count = 0;
	char line[512];

	REQUIRE(file);
	while (fgets(line, sizeof(line), file))
		count += strstr(line, "memfd:ibres") != NULL;
	fclose(file);
	return count;
}

/* FI_MATCH_COMPLETE makes the server reply, so it maps a ring too. */
static void run_client(void)
{
	struct test_ep *first = NULL;
	fi_addr_t server = FI_ADDR_NOTAVAIL;

	for (size_t i = 0; i < ENDPOINTS_PER_CLIENT; i++) {
		struct test_ep *endpoint = OPEN_ENDPOINT(.sibling = first);

		if (!first) {
			first = endpoint;
			server = make_route_to(endpoint, "server").dest;
		}
		expect_success(post_send((struct route){endpoint, NULL, server},
					 make_pattern_op(SMALL, 0), 0,
					 FI_MATCH_COMPLETE));
	}
	if (is_equal(arguments[0], "close"))
		close_all_endpoints();
}

static void run_clients(void)
{
	for (size_t i = 0; i < CLIENT_PROCESS_COUNT; i++)
		expect_child_success(start_child(run_client));
}

/* The server unmaps each client's ring, and keeps only the newest records. */
static void test_exited_clients(char **)
{
	pid_t clients = start_child(run_clients);
	struct test_ep *endpoint = open_and_publish("server");
	size_t descriptor_count = count_directory_entries("/proc/self/fd");

	for (int i = 0; i < CLIENT_PROCESS_COUNT * ENDPOINTS_PER_CLIENT; i++)
		expect_message(recv_tagged(endpoint, SMALL, 0), SMALL, 0);
	expect_child_success(clients);
	REPEAT_UNTIL(count_ring_mappings() == 0 &&
			     read_counter(endpoint, "dormant") ==
				     MAX_RETAINED_RECORDS,
		     (usleep(10000), poll_endpoints()));
	test_ep_close_fid(endpoint);
	REQUIRE(count_directory_entries("/proc/self/fd") < descriptor_count);
}

static const struct command commands[] = {
	{"setup-failure", test_setup_failure, 2, "sender|receiver FUNCTION"},
	{"persistent-enomem", test_persistent_enomem, 0, ""},
	{"file-size-limit", test_file_size_limit, 0, ""},
	{"stopped-copier", test_stopped_copier, 2,
	 "before|after timeout|close"},
	{"stopped-peers", test_stopped_peers, 1, "available|exhausted"},
	{"dead-before-contact", test_dead_before_contact, 0, ""},
	{"exited-clients", test_exited_clients, 1, "exit|close"},
};

int main(int argc, char **argv)
{
	/* Ends a process that hangs inside the provider. */
	alarm(2 * TEST_TIMEOUT_S);
	arguments = argv + 2;
	run_command(commands, ARRAY_SIZE(commands), argc, argv);
	/* A close would wait for the peers that were left stopped. */
	_exit(EXIT_SUCCESS);
}
