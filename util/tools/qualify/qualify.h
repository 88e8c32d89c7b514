/*
 * ibres_qualify(1). Rank 0 is the coordinator, and one rank on each host is an
 * agent. They exchange JSON over TCP, so that a failing rail cannot stop them.
 * An agent runs each task in a child process, whose environment selects the
 * provider and rail, and whose crash or hang is only a failed measurement.
 *
 * Any function here may exit with a message.
 */
#ifndef IBRES_QUALIFY_H
#define IBRES_QUALIFY_H

#include "base/tcp_contact.h"

/* The exit status if the measurements could not be made. */
#define EXIT_ERROR 2

/* For the launcher to start every rank. */
#define STARTUP_TIMEOUT (120 * IBRES_S)

/* The command line, which must be the same in every rank. */
extern struct options {
	const char *json_path;
	const char *providers; /* a list of those to compare; NULL for all */
	size_t message_size;
	ibres_time duration; /* of each timing */
	unsigned timeout_seconds, max_rounds, port;
	double min_bandwidth_percent, max_latency_factor, max_loss_percent;
} options;

struct job {
	int rank, size;
	int listener; /* the coordinator's socket, in rank 0 */
	char contact[IBRES_CONTACT_SIZE];
};

/* bootstrap.c: learns this process's rank and the contact from the launcher. */
void join_job(struct job *job);

/* agent.c: runs the coordinator's tasks until it disconnects. */
void run_agent(const struct job *job);

/* coordinator.c: returns the program's exit status. */
int run_coordinator(const struct job *job);

/* Returns memory, or exits if it is NULL. */
void *require_memory(void *memory);

#endif
