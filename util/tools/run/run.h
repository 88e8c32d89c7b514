/* The parts of ibres_run. They exit if out of memory. */
#ifndef IBRES_TOOLS_RUN_H
#define IBRES_TOOLS_RUN_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* environment.c */

/*
 * Sets the variables that select ibres, and has Open MPI export every FI_
 * variable. It may replace an element of command, the launcher's argv.
 */
void prepare_environment(char **command);

/* Returns an allocated string. */
char *format_string(const char *format, ...)
	__attribute__((format(printf, 1, 2)));

/* launcher.c */

/*
 * Runs command, forwarding signals to it, and returns its wait status. Calls
 * on_start() after the fork, with signals blocked.
 */
int run_launcher(char **command, void (*on_start)(void));

/* Terminates this process in the way that a wait status describes. */
[[noreturn]] void exit_with_status(int status);

/* job_stats.c */

/* Sums for one rail name or one host. */
struct usage {
	char *name;
	uint64_t bytes, packet_count, retransmission_count;
};

struct usage_table {
	struct usage *entries;
	size_t count;
};

/* The sums of the reports of the job's endpoints. */
struct job_stats {
	size_t endpoint_count;
	size_t unfinished_count; /* endpoints without their final counters */
	bool has_tagged_endpoint;
	uint64_t message_count, rma_count, retransmission_count, failover_count;
	struct usage_table rails, hosts;
};

void add_report(struct job_stats *stats, FILE *file);
void add_directory(struct job_stats *stats, const char *directory);

/* Prints to standard error. */
void print_job_stats(struct job_stats *stats);
void free_job_stats(struct job_stats *stats);

/* collector.c */

/* Returns the value for FI_IBRES_STATS_COLLECTOR, or NULL. */
const char *open_collector(void);

/* Starts a thread, so call it with signals blocked. */
void start_collector(void);

/* Adds the reports that it received to stats. */
void stop_collector(struct job_stats *stats);

#endif
