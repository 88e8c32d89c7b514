/* Subcommands, child processes, and this process's resource usage. */
#ifndef SUPPORT_PROCESS_H
#define SUPPORT_PROCESS_H

#include <sys/types.h>

/* A sanitizer's own memory would be counted as the provider's. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

struct command {
	const char *name;
	void (*run)(char **arguments); /* those after the name */
	int argument_count;
	const char *usage;
};

/* Runs the command that argv[1] names, or prints the usage and exits. */
void run_command(const struct command *commands, size_t command_count, int argc,
		 char **argv);

/* Like fork(), but cannot fail, and the child is killed if its parent exits. */
pid_t fork_child(void);

/* Calls run in a child, which then exits with status 0. */
pid_t start_child(void (*run)(void));

/* Waits for the child, and fails unless it exits with status 0. */
void expect_child_success(pid_t pid);

/* Kills the child and waits for it. */
void kill_child(pid_t pid);

/* Returns a field of /proc/self/smaps_rollup, such as "Rss", in bytes. */
size_t get_memory_usage(const char *field);

size_t count_directory_entries(const char *path);

#endif
