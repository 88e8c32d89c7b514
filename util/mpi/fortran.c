/*
 * The Fortran bindings reach this library through the MPI's Fortran library
 * (see interpose.h). A Fortran program must still refer to one symbol here, or
 * a linker run with --as-needed drops the library.
 */
#include <mpi.h>

/* The mpi_f08 module passes NULL if the program omits ierror. */
static void finalize_from_fortran(MPI_Fint *ierror)
{
	int ret = MPI_Finalize();

	if (ierror)
		*ierror = ret;
}

__attribute__((
	alias("finalize_from_fortran"),
	visibility("default"))) typeof(finalize_from_fortran) mpi_finalize_,
	mpi_finalize_f08_;
