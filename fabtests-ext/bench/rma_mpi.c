/*
 * Usage: rma_mpi [KEY VALUE]...
 *
 * Times MPI's passive-target operations of 8 bytes, each with its flush, on a
 * window with those info hints. Prints lines of CELL VALUE UNIT.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WARM_UP_COUNT 100
#define SECONDS_PER_CELL 0.15
#define MAX_SAMPLES 100000
#define STREAM_DEPTH 64
#define TARGET 1

/* An operation that needs the target's calls takes about this long. */
#define COMPUTE_SECONDS (2 * SECONDS_PER_CELL)

enum operation {
	PUT,
	GET,
	ACCUMULATE,
	FETCH_AND_OP,
	COMPARE_AND_SWAP,
	STREAM
};

static const char *const operation_names[] = {
	"put",	   "get", "accumulate", "fetch-and-op", "compare-and-swap",
	"put-rate"};

static MPI_Win window;
static int rank;

static void run_operation(enum operation operation)
{
	static const long one = 1;
	long result;

	switch (operation) {
	case PUT:
		MPI_Put(&one, 1, MPI_LONG, TARGET, 0, 1, MPI_LONG, window);
		break;
	case GET:
		MPI_Get(&result, 1, MPI_LONG, TARGET, 0, 1, MPI_LONG, window);
		break;
	case ACCUMULATE:
		MPI_Accumulate(&one, 1, MPI_LONG, TARGET, 0, 1, MPI_LONG,
			       MPI_SUM, window);
		break;
	case FETCH_AND_OP:
		MPI_Fetch_and_op(&one, &result, MPI_LONG, TARGET, 0, MPI_SUM,
				 window);
		break;
	case COMPARE_AND_SWAP:
		MPI_Compare_and_swap(&one, &one, &result, MPI_LONG, TARGET, 0,
				     window);
		break;
	case STREAM:
		for (int i = 0; i < STREAM_DEPTH; i++)
			MPI_Put(&one, 1, MPI_LONG, TARGET, i, 1, MPI_LONG,
				window);
	}
	MPI_Win_flush(TARGET, window);
}

static int compare_times(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
	       (*(const double *) a < *(const double *) b);
}

/* Only the operations that start before end_time are sampled. */
static double measure_median(enum operation operation, double end_time)
{
	static double samples[MAX_SAMPLES];
	double start_time = MPI_Wtime(), now;
	size_t count = 0;

	do {
		run_operation(operation);
		now = MPI_Wtime();
		samples[count++] = now - start_time;
		start_time = now;
	} while (now < end_time && count < MAX_SAMPLES);
	qsort(samples, count, sizeof(*samples), compare_times);
	return samples[count / 2];
}

static void spin_until(double end_time)
{
	while (MPI_Wtime() < end_time)
		;
}

static void time_cell(enum operation operation, bool is_computing)
{
	const char *target = is_computing ? "computing" : "polling";
	double start_time, median;

	MPI_Barrier(MPI_COMM_WORLD);
	start_time = MPI_Wtime();
	if (rank == TARGET) {
		spin_until(start_time + (is_computing ? COMPUTE_SECONDS : 0));
		return;
	}
	/* Lets the target leave the barrier. */
	spin_until(start_time + SECONDS_PER_CELL / 10);
	median = measure_median(operation, start_time + SECONDS_PER_CELL);
	if (operation == STREAM)
		printf("%s:%s %f k/s\n", target, operation_names[operation],
		       STREAM_DEPTH / median / 1e3);
	else
		printf("%s:%s %f us\n", target, operation_names[operation],
		       1e6 * median);
}

int main(int argc, char **argv)
{
	long *base = calloc(STREAM_DEPTH, sizeof(long));
	MPI_Info info;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Info_create(&info);
	for (int i = 1; i + 1 < argc; i += 2)
		MPI_Info_set(info, argv[i], argv[i + 1]);
	MPI_Win_create(base, STREAM_DEPTH * sizeof(long), sizeof(long), info,
		       MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	for (int i = 0; i < WARM_UP_COUNT && rank != TARGET; i++)
		run_operation(PUT);
	for (enum operation operation = PUT; operation <= STREAM; operation++) {
		time_cell(operation, false);
		time_cell(operation, true);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	MPI_Info_free(&info);
	free(base);
	return MPI_Finalize();
}
