/*
 * Times MPI messages between two ranks' CUDA buffers, from 8 bytes to 64 MiB,
 * beside a bare device copy. It checks the data of every size.
 */
#include "support/check.h"
#include "support/cuda.h"
#include "support/pattern.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SIZE (64 * MiB)
#define WINDOW 16
#define SAMPLE_COUNT 9

static int rank;
static char *source, *target; /* on the device */
static size_t size;

static void run_ping_pong(void)
{
	for (int sender = 0; sender < 2; sender++) {
		if (rank == sender)
			MPI_Send(source, (int) size, MPI_BYTE, !rank, 0,
				 MPI_COMM_WORLD);
		else
			MPI_Recv(target, (int) size, MPI_BYTE, !rank, 0,
				 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

static void run_window(void)
{
	MPI_Request requests[WINDOW];

	for (size_t i = 0; i < WINDOW; i++) {
		if (rank)
			MPI_Irecv(target + i * size, (int) size, MPI_BYTE, 0, 0,
				  MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Isend(source, (int) size, MPI_BYTE, 1, 0,
				  MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	MPI_Barrier(MPI_COMM_WORLD);
}

static void run_device_copy(void)
{
	if (!rank)
		cuda_copy(target, source, size);
}

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
	       (*(const double *) a < *(const double *) b);
}

/* Returns the median time of one call of run, in microseconds. */
static double measure_time(void (*run)(void))
{
	int iteration_count = size > MiB ? 5 : 20;
	double samples[SAMPLE_COUNT];

	for (int sample = 0; sample < SAMPLE_COUNT; sample++) {
		MPI_Barrier(MPI_COMM_WORLD);
		samples[sample] = -get_time_s();
		for (int i = 0; i < iteration_count; i++)
			run();
		samples[sample] += get_time_s();
	}
	qsort(samples, SAMPLE_COUNT, sizeof(*samples), compare_doubles);
	return samples[SAMPLE_COUNT / 2] / iteration_count * 1e6;
}

static void measure_size(char *host_buffer)
{
	double latency, window_time, copy_time;

	pattern_fill(host_buffer, size, size + rank);
	cuda_copy(source, host_buffer, size);
	copy_time = measure_time(run_device_copy);
	latency = measure_time(run_ping_pong) / 2;
	window_time = measure_time(run_window) / WINDOW;
	cuda_copy(host_buffer, target + (rank ? (WINDOW - 1) * size : 0), size);
	pattern_check(host_buffer, size, size + !rank);
	if (!rank)
		printf("%9zu %10.1f %10.1f %10.1f\n", size, latency,
		       window_time, copy_time);
}

int main(int argc, char **argv)
{
	char *host_buffer = must_allocate(1, MAX_SIZE);
	int rank_count;

	cuda_load();
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
	REQUIRE(rank_count == 2);
	source = cuda_allocate(MAX_SIZE);
	target = cuda_allocate(WINDOW * MAX_SIZE);
	if (!rank)
		puts("    bytes latency_us  stream_us    copy_us");
	for (size = 8; size < MAX_SIZE; size *= size < 512 ? 8 : 2)
		measure_size(host_buffer);
	measure_size(host_buffer);
	free(host_buffer);
	return MPI_Finalize();
}
