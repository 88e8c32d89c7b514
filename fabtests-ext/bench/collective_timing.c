/*
 * Times MPI's collectives, with or without libibres-mpi. It prints a line of
 * "name bytes microseconds" for each case, and for the nonblocking ones the
 * percentage of their time that a sleep hides. Arguments select cases by name.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define MAX_BYTES (16 << 20)
#define SAMPLE_COUNT 9
#define SAMPLE_SECONDS 2e-3
#define WORLD MPI_COMM_WORLD

static double *input, *output;
static int rank_count, *counts, *displacements;

#define BUFFERS input, count, MPI_DOUBLE, output, count, MPI_DOUBLE
#define VECTOR(buffer) buffer, counts, displacements, MPI_DOUBLE
#define OPERANDS input, output, count, MPI_DOUBLE, MPI_SUM

/* clang-format off */
#define CASES(X)							\
	X(barrier, MPI_Barrier(WORLD))					\
	X(broadcast, MPI_Bcast(output, count, MPI_DOUBLE, root, WORLD))	\
	X(allreduce, MPI_Allreduce(OPERANDS, WORLD))			\
	X(reduce, MPI_Reduce(OPERANDS, root, WORLD))			\
	X(reduce_scatter, MPI_Reduce_scatter_block(OPERANDS, WORLD))	\
	X(scatter, MPI_Scatter(BUFFERS, root, WORLD))			\
	X(gather, MPI_Gather(BUFFERS, root, WORLD))			\
	X(allgather, MPI_Allgather(BUFFERS, WORLD))			\
	X(alltoall, MPI_Alltoall(BUFFERS, WORLD))			\
	X(alltoallv, MPI_Alltoallv(VECTOR(input), VECTOR(output), WORLD))	\
	X(iallreduce, MPI_Iallreduce(OPERANDS, WORLD, request))		\
	X(ialltoall, MPI_Ialltoall(BUFFERS, WORLD, request))

#define DEFINE_CASE(name, call)						\
	static void run_##name(int count, int root, MPI_Request *request) { call; }
#define LIST_CASE(name, call) {#name, run_##name},
/* clang-format on */

CASES(DEFINE_CASE)

static const struct timed_case {
	const char *name;
	void (*run)(int count, int root, MPI_Request *request);
} cases[] = {CASES(LIST_CASE)};

static void sleep_for(double seconds)
{
	time_t whole = (time_t) seconds;

	nanosleep(&(struct timespec){whole, (long) ((seconds - whole) * 1e9)},
		  NULL);
}

/* The slowest rank's seconds per call, less its sleep. The root rotates. */
static double take_sample(const struct timed_case *timed, int count,
			  int call_count, double sleep_seconds)
{
	double seconds;

	MPI_Barrier(WORLD);
	seconds = -MPI_Wtime();
	for (int i = 0; i < call_count; i++) {
		MPI_Request request = MPI_REQUEST_NULL;

		timed->run(count, i % rank_count, &request);
		if (sleep_seconds)
			sleep_for(sleep_seconds);
		if (request != MPI_REQUEST_NULL)
			MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	seconds = (seconds + MPI_Wtime()) / call_count - sleep_seconds;
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	return seconds;
}

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *) left, b = *(const double *) right;

	return (a > b) - (a < b);
}

static double measure_median(const struct timed_case *timed, int count,
			     double sleep_seconds)
{
	double samples[SAMPLE_COUNT], estimate;
	int call_count;

	take_sample(timed, count, rank_count, 0);
	estimate = take_sample(timed, count, 2 * rank_count, 0);
	call_count =
		rank_count * MAX(SAMPLE_SECONDS / estimate / rank_count, 1);
	for (int i = 0; i < SAMPLE_COUNT; i++)
		samples[i] =
			take_sample(timed, count, call_count, sleep_seconds);
	qsort(samples, SAMPLE_COUNT, sizeof(*samples), compare_doubles);
	return samples[SAMPLE_COUNT / 2];
}

static void report_case(const struct timed_case *timed, int bytes, int rank)
{
	int count = bytes / sizeof(double);
	bool is_nonblocking = timed->name[0] == 'i';
	double seconds, exposed_seconds = 0;

	if ((timed->run == run_barrier && count > 1) ||
	    (is_nonblocking && bytes < MAX_BYTES))
		return;
	for (int i = 0; i < rank_count; i++) {
		counts[i] = count;
		displacements[i] = i * count;
	}
	seconds = measure_median(timed, count, 0);
	if (is_nonblocking)
		exposed_seconds = measure_median(timed, count, 2 * seconds);
	if (rank)
		return;
	printf("%s %d %.3f", timed->name, bytes, seconds * 1e6);
	if (is_nonblocking)
		printf(" %.0f%%", 100 * (1 - exposed_seconds / seconds));
	putchar('\n');
}

static bool is_selected(const char *name, int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (!strcmp(name, argv[i]))
			return true;
	}
	return argc == 1;
}

int main(int argc, char **argv)
{
	static const int sizes[] = {8,	      1 << 10, 8 << 10,
				    64 << 10, 1 << 20, MAX_BYTES};
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &rank_count);
	input = malloc((size_t) rank_count * MAX_BYTES);
	output = calloc(rank_count, MAX_BYTES);
	counts = calloc(rank_count, sizeof(int));
	displacements = calloc(rank_count, sizeof(int));
	if (!input || !output || !counts || !displacements)
		return MPI_Abort(WORLD, 1);
	for (size_t i = 0; i < rank_count * (MAX_BYTES / sizeof(double)); i++)
		input[i] = output[i] = 1;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		for (size_t j = 0; j < sizeof(sizes) / sizeof(*sizes) &&
				   is_selected(cases[i].name, argc, argv);
		     j++)
			report_case(&cases[i], sizes[j], rank);
	}
	return MPI_Finalize();
}
