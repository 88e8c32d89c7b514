/*
 * Usage: launch-job [spawn|exit|_exit]
 * Runs a barrier, and prints each process's host and SITE_VARIABLE. "spawn"
 * also starts a child. "exit" and "_exit" end in that way, without
 * MPI_Finalize().
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	const char *site_value = getenv("SITE_VARIABLE");
	char host_name[MPI_MAX_PROCESSOR_NAME];
	MPI_Comm intercomm;
	int length;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&intercomm);
	if (!strcmp(mode, "spawn"))
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0,
			       MPI_COMM_WORLD, &intercomm, MPI_ERRCODES_IGNORE);
	MPI_Get_processor_name(host_name, &length);
	printf("host %s, site %s\n", host_name,
	       site_value ? site_value : "unset");
	fflush(stdout);
	MPI_Barrier(intercomm == MPI_COMM_NULL ? MPI_COMM_WORLD : intercomm);
	if (!strcmp(mode, "_exit"))
		_exit(EXIT_SUCCESS);
	if (!strcmp(mode, "exit"))
		return EXIT_SUCCESS;
	if (intercomm != MPI_COMM_NULL)
		MPI_Comm_disconnect(&intercomm);
	return MPI_Finalize();
}
