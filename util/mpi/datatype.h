/* MPI's datatypes and operations, in libfabric's terms. */
#ifndef IBRES_MPI_DATATYPE_H
#define IBRES_MPI_DATATYPE_H

#include "group.h"

/* Whether it is a predefined type whose elements have no gaps. */
bool is_contiguous_type(MPI_Datatype type);

/*
 * Sets the call's datatype and op. Returns false if ibres does not support
 * them.
 */
bool translate_reduction(MPI_Datatype type, MPI_Op op,
			 struct fi_ibres_collective *call);

#endif
