/*
 * Interposing on MPI functions.
 *
 * A collective must take the same path on every rank. Fortran bindings and
 * profiling tools call the PMPI_ name of a function where C calls the MPI_
 * name, so this library defines both, and finds the MPI's definition with
 * dlsym().
 */
#ifndef IBRES_MPI_INTERPOSE_H
#define IBRES_MPI_INTERPOSE_H

#include <dlfcn.h>
#include <mpi.h>

#define UNPARENTHESIZE(...) __VA_ARGS__

/* Starts the definition of MPI_name and PMPI_name, given MPI_name. */
#define INTERPOSE(name, ...)                                                   \
	__attribute__((alias(#name),                                           \
		       visibility("default"))) typeof(name) P##name;           \
	__attribute__((visibility("default"))) int name(__VA_ARGS__)

/* The MPI's own definition of an interposed function, given MPI_name. */
#define NEXT(name)                                                             \
	({                                                                     \
		static _Atomic(typeof(name) *) function;                       \
                                                                               \
		if (!function)                                                 \
			function =                                             \
				(typeof(name) *) dlsym(RTLD_NEXT, "P" #name);  \
		function;                                                      \
	})

#endif
