/*
 * Maps communicators to groups, and follows the lifetimes of communicators,
 * sessions and the world model. Any thread may call.
 */
#ifndef IBRES_MPI_COMMUNICATOR_H
#define IBRES_MPI_COMMUNICATOR_H

#include "group.h"

/*
 * Collective over comm, which joins its group in the first call. Either every
 * rank gets a group, or every rank gets NULL and must use the MPI's collective.
 */
struct group *find_group(MPI_Comm comm);

/* Local. Returns NULL unless find_group() has returned a group for comm. */
struct group *find_joined_group(MPI_Comm comm);

#endif
