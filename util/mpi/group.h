/*
 * Collective groups of ibres. One endpoint serves the process, and opens with
 * the first group. Any thread may call.
 */
#ifndef IBRES_MPI_GROUP_H
#define IBRES_MPI_GROUP_H

#include "fi_ext_ibres.h"
#include <mpi.h>
#include <rdma/fi_collective.h>
#include <stdatomic.h>

struct group;

struct call {
	/* This file sets the addresses and the context. */
	struct fi_ibres_collective arguments;
	uint64_t flags;
	int root;
};

struct completion {
	int error; /* 0 or a negative libfabric error */
	atomic_bool is_done;
};

/*
 * Collective over comm, whose ranks must all have this library. Either every
 * rank gets a group, or every rank gets NULL.
 */
struct group *open_group(MPI_Comm comm);

/* Adds a reference, which close_group() drops. */
void retain_group(struct group *group);

/* Local. The group may be NULL. */
void close_group(struct group *group);

int get_group_rank(const struct group *group);
int get_group_size(const struct group *group);

/*
 * Blocks, while progressing the MPI's own requests. Returns 0 or a negative
 * libfabric error.
 */
int run_collective(struct group *group, struct call *call);

/*
 * Returns 0 or a negative libfabric error. After 0, some thread's poll will set
 * *completion.
 */
int start_collective(struct group *group, struct call *call, bool is_background,
		     struct completion *completion);
void poll_collectives(void);

/* Runs the MPI's own progress engine once. */
void progress_mpi(void);

/* Closes and frees every group too. Makes no MPI call. */
void close_endpoint(void);

#endif
