/*
 * Processes that run the same program, numbered by rank. They synchronize
 * without calling the provider, so a rank can wait without making progress.
 */
#ifndef SUPPORT_PROCESS_GROUP_H
#define SUPPORT_PROCESS_GROUP_H

#include "check.h"

#define MAX_ALLGATHER_SIZE 512

extern int process_rank, process_count;

/*
 * Forks count ranks and returns in each. The caller's own process only waits
 * for them, and exits with status 0 if all do. The first failure kills the
 * rest.
 */
void process_group_fork(int count);

/*
 * Like process_group_fork(2). If launcher is a command such as "ssh host", rank
 * 1 is argv run through it, with its standard input and output connected to
 * rank 0. That program must reach this call too.
 */
void process_group_launch(const char *launcher, char **argv);

/*
 * Waits for all ranks. Calls idle_action repeatedly meanwhile, or sleeps if it
 * is NULL. Between those calls, forked ranks only read a shared variable.
 */
void process_barrier(void (*idle_action)(void));

/* Copies size bytes from each rank's input to every output, in rank order. */
void process_allgather(const void *input, size_t size, void *output);

/* Binds this thread, and those that it starts later, to the rank's own CPU. */
void process_pin_to_cpu(void);

struct job {
	const char *name;
	void (*run)(void);
	int process_count;
};

/*
 * The body of main(): runs the job that argv[1] names on each of its ranks.
 * Each further argument is a space-separated list of VARIABLE=VALUE, and the
 * lists are assigned to the ranks' environments round-robin.
 */
int run_job(const struct job *jobs, size_t job_count, int argc, char **argv);

#endif
