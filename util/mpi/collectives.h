/*
 * Translates MPI's collectives. Each function returns an MPI error code, or
 * USE_NATIVE_MPI.
 *
 * Every rank must make the same choice between ibres and the MPI. Datatypes may
 * differ between ranks, so data is transferred as bytes, packed if necessary,
 * and the choice depends only on byte counts that all ranks know. A reduction's
 * datatype and operation are the same at every rank. Calls with invalid
 * arguments go to the MPI.
 */
#ifndef IBRES_MPI_COLLECTIVES_H
#define IBRES_MPI_COLLECTIVES_H

#include "request.h"

/* Distinct from every MPI error code. */
#define USE_NATIVE_MPI (-1)

int run_barrier(struct target target);
int run_broadcast(struct buffer buffer, struct target target);

/* A scatter, gather, allgather or all-to-all; irregular if any has a vector. */
int run_exchange(enum fi_collective_op collective, struct buffer in,
		 struct buffer out, struct target target);

/* In a reduce-scatter, out may have a vector with no displacements. */
int run_reduction(enum fi_collective_op collective, const void *input,
		  struct buffer out, MPI_Op op, struct target target);

#endif
