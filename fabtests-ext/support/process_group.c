#include "process_group.h"

#include "process.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LAUNCHED_VARIABLE "IBRES_TEST_LAUNCHED"

int process_rank, process_count;

static struct {
	atomic_uint arrival_count; /* summed over all barriers */
	char slots[][MAX_ALLGATHER_SIZE];
} *shared;

/* With a launcher, the stream to the other rank replaces the shared memory. */
static int input_fd = -1, output_fd = -1;

static void report_rank_failure(const char *message)
{
	dprintf(STDERR_FILENO, "%s: rank %d: %s\n",
		program_invocation_short_name, process_rank, message);
	_exit(EXIT_FAILURE);
}

[[noreturn]] static void wait_for_ranks(void)
{
	int status;

	while (wait(&status) > 0) {
		if (WIFSIGNALED(status))
			fail("a rank ended with signal %d (%s)",
			     WTERMSIG(status), strsignal(WTERMSIG(status)));
		if (status)
			_exit(EXIT_FAILURE);
	}
	exit(EXIT_SUCCESS);
}

/* Returns true in a rank. */
static bool fork_ranks(int count)
{
	process_count = count;
	fflush(NULL);
	for (process_rank = 0; process_rank < count; process_rank++) {
		if (!fork_child()) {
			set_failure_handler(report_rank_failure);
			return true;
		}
	}
	return false;
}

void process_group_fork(int count)
{
	shared =
		mmap(NULL, sizeof(*shared) + count * sizeof(*shared->slots),
		     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(shared != MAP_FAILED);
	if (!fork_ranks(count))
		wait_for_ranks();
}

[[noreturn]] static void exec_launcher(const char *launcher, char **argv,
				       int fd)
{
	/* The shell splits $0, the launcher, into words. */
	const char *prefix[] = {"sh", "-c",
				"exec $0 env " LAUNCHED_VARIABLE "=1 \"$@\"",
				launcher};
	const char **command;
	size_t argc = 0;

	while (argv[argc])
		argc++;
	command =
		must_allocate(ARRAY_SIZE(prefix) + argc + 1, sizeof(*command));
	memcpy(mempcpy(command, prefix, sizeof(prefix)), argv,
	       argc * sizeof(*argv));
	REQUIRE(dup2(fd, STDIN_FILENO) >= 0 && dup2(fd, STDOUT_FILENO) >= 0);
	execvp(*command, (char **) command);
	fail("cannot run %s: %s", *command, strerror(errno));
}

void process_group_launch(const char *launcher, char **argv)
{
	int sockets[2];

	if (getenv(LAUNCHED_VARIABLE)) {
		process_rank = 1;
		process_count = 2;
		input_fd = STDIN_FILENO;
		output_fd = STDOUT_FILENO;
		set_failure_handler(report_rank_failure);
		return;
	}
	if (!launcher || !*launcher) {
		process_group_fork(2);
		return;
	}
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	if (!fork_ranks(2)) {
		close(sockets[0]);
		close(sockets[1]);
		wait_for_ranks();
	}
	if (process_rank == 1)
		exec_launcher(launcher, argv, sockets[1]);
	close(sockets[1]);
	input_fd = output_fd = sockets[0];
}

static void exchange_over_stream(const void *input, size_t size, void *output,
				 void (*idle_action)(void))
{
	REQUIRE(write(output_fd, input, size) == (ssize_t) size);
	while (idle_action &&
	       poll(&(struct pollfd){input_fd, POLLIN, 0}, 1, 0) <= 0)
		idle_action();
	for (size_t offset = 0; offset < size;) {
		ssize_t count =
			read(input_fd, (char *) output + offset, size - offset);

		if (count <= 0)
			fail("lost the connection to rank %d", !process_rank);
		offset += count;
	}
}

void process_barrier(void (*idle_action)(void))
{
	static unsigned int expected_count;
	unsigned int count;

	if (!shared) {
		exchange_over_stream("", 1, &(char){}, idle_action);
		return;
	}
	expected_count += process_count;
	if (++shared->arrival_count == expected_count)
		syscall(SYS_futex, &shared->arrival_count, FUTEX_WAKE, INT_MAX);
	while ((count = shared->arrival_count) < expected_count) {
		if (idle_action)
			idle_action();
		else
			syscall(SYS_futex, &shared->arrival_count, FUTEX_WAIT,
				count, NULL);
	}
}

void process_allgather(const void *input, size_t size, void *output)
{
	char *blocks = output;

	REQUIRE(size <= MAX_ALLGATHER_SIZE);
	if (!shared) {
		memcpy(blocks + process_rank * size, input, size);
		exchange_over_stream(input, size, blocks + !process_rank * size,
				     NULL);
		return;
	}
	memcpy(shared->slots[process_rank], input, size);
	process_barrier(NULL);
	for (int rank = 0; rank < process_count; rank++)
		memcpy(blocks + rank * size, shared->slots[rank], size);
	process_barrier(NULL);
}

void process_pin_to_cpu(void)
{
	cpu_set_t allowed;
	int index = 0;

	MUST(sched_getaffinity(0, sizeof(allowed), &allowed));
	REQUIRE(CPU_COUNT(&allowed) >= process_count);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && index++ != process_rank)
			CPU_CLR(cpu, &allowed);
	MUST(sched_setaffinity(0, sizeof(allowed), &allowed));
}

static void set_environment(char *settings)
{
	char *setting;

	while ((setting = strsep(&settings, " ")))
		REQUIRE(!*setting || putenv(setting) == 0);
}

int run_job(const struct job *jobs, size_t job_count, int argc, char **argv)
{
	for (size_t i = 0; i < job_count && argc > 1; i++) {
		if (strcmp(argv[1], jobs[i].name) != 0)
			continue;
		process_group_fork(jobs[i].process_count);
		alarm(3 * TEST_TIMEOUT_S);
		if (argc > 2)
			set_environment(argv[2 + process_rank % (argc - 2)]);
		jobs[i].run();
		return EXIT_SUCCESS;
	}
	fprintf(stderr, "usage: %s JOB [SETTINGS]...\njobs:", argv[0]);
	for (size_t i = 0; i < job_count; i++)
		fprintf(stderr, " %s", jobs[i].name);
	fputc('\n', stderr);
	return EXIT_FAILURE;
}
