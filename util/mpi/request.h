/*
 * Runs collectives, blocking or not. A nonblocking one is a generalized request
 * of the MPI. The provider's progress thread may not call the MPI, so the
 * request is completed when the program next tests or waits for any request.
 * Any thread may call.
 */
#ifndef IBRES_MPI_REQUEST_H
#define IBRES_MPI_REQUEST_H

#include "operand.h"

/* What every collective's arguments end with. */
struct target {
	int root; /* 0 if the collective has none */
	MPI_Comm comm;
	MPI_Request *request; /* NULL for a blocking call */
};

struct operation {
	struct target target;
	struct group *group;
	struct call call;
	struct operand input, output;
	size_t byte_count; /* of one block, or an estimate of that */
};

/* These free the operands, and return an MPI error code. */
int run_operation(struct operation *operation);
int fail_operation(struct operation *operation, int fabric_error);

/* Makes the pending requests of comm independent of it, before it is freed. */
void detach_requests(MPI_Comm comm);

#endif
