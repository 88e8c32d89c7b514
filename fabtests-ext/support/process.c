#include "process.h"

#include "check.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void run_command(const struct command *commands, size_t command_count, int argc,
		 char **argv)
{
	for (size_t i = 0; i < command_count; i++) {
		if (argc == 2 + commands[i].argument_count &&
		    strcmp(argv[1], commands[i].name) == 0) {
			commands[i].run(argv + 2);
			return;
		}
	}
	for (size_t i = 0; i < command_count; i++)
		fprintf(stderr, "usage: %s %s %s\n", argv[0], commands[i].name,
			commands[i].usage);
	exit(EXIT_FAILURE);
}

pid_t fork_child(void)
{
	pid_t pid = fork();

	REQUIRE(pid >= 0);
	if (!pid) {
		/* Criterion's handler would report for the parent's test. */
		set_failure_handler(NULL);
		REQUIRE(!prctl(PR_SET_PDEATHSIG, SIGKILL));
	}
	return pid;
}

pid_t start_child(void (*run)(void))
{
	pid_t pid = fork_child();

	if (!pid) {
		run();
		_exit(EXIT_SUCCESS);
	}
	return pid;
}

void expect_child_success(pid_t pid)
{
	int status;

	REQUIRE(waitpid(pid, &status, 0) == pid);
	if (status)
		fail("child %d ended with wait status %#x", pid, status);
}

void kill_child(pid_t pid)
{
	REQUIRE(!kill(pid, SIGKILL) && waitpid(pid, NULL, 0) == pid);
}

size_t get_memory_usage(const char *field)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	size_t length = strlen(field);
	char line[256];

	REQUIRE(file);
	do
		REQUIRE(fgets(line, sizeof(line), file));
	while (strncmp(line, field, length) != 0 || line[length] != ':');
	fclose(file);
	return strtoul(line + length + 1, NULL, 10) * KiB;
}

size_t count_directory_entries(const char *path)
{
	DIR *directory = opendir(path);
	size_t count = 0;

	REQUIRE(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}
