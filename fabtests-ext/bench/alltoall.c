/*
 * Reports an MPI job's all-to-all time, including connection setup, and memory.
 */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDS 20
#define MAX_RANKS 128
#define BLOCK_SIZE 1000

/* PSS divides each shared page among the processes that map it. */
static double read_pss_mib(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	double kibibytes = 0;
	char line[128];

	while (file && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Pss:", 4))
			kibibytes = strtod(line + 4, NULL);
	}
	if (!file || fclose(file))
		err(EXIT_FAILURE, "smaps_rollup");
	return kibibytes / 1024;
}

int main(void)
{
	static char send_buffer[MAX_RANKS][BLOCK_SIZE],
		receive_buffer[MAX_RANKS][BLOCK_SIZE];
	double start, seconds, local_mib, total_mib;
	int rank, ranks;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks > MAX_RANKS)
		errx(EXIT_FAILURE, "supports at most %d ranks", MAX_RANKS);
	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	for (int round = 0; round < ROUNDS; round++) {
		memset(send_buffer, rank + round, sizeof(send_buffer));
		MPI_Alltoall(send_buffer, BLOCK_SIZE, MPI_BYTE, receive_buffer,
			     BLOCK_SIZE, MPI_BYTE, MPI_COMM_WORLD);
		for (int source = 0; source < ranks; source++) {
			if (receive_buffer[source][BLOCK_SIZE - 1] !=
			    (char) (source + round))
				errx(EXIT_FAILURE,
				     "data mismatch in the block from rank %d",
				     source);
		}
	}
	MPI_Barrier(MPI_COMM_WORLD);
	seconds = MPI_Wtime() - start;
	local_mib = read_pss_mib();
	MPI_Allreduce(&local_mib, &total_mib, 1, MPI_DOUBLE, MPI_SUM,
		      MPI_COMM_WORLD);
	if (rank == 0)
		printf("alltoall:%d %f s\nmemory:%d %f MiB\n", ranks, seconds,
		       ranks, total_mib);
	return MPI_Finalize();
}
