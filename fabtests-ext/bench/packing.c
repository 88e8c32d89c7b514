/*
 * Times the packing and unpacking that one of 1,024 ranks does in an
 * all-to-all, with no network. Prints lines of BYTES ALGORITHM MICROSECONDS.
 */
#include "coll/plan.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define RANK_COUNT 1024
#define RANKS_PER_HOST 16
#define RANK 517
#define ITERATIONS 2000

static double get_cpu_microseconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (double) time.tv_sec * 1e6 + (double) time.tv_nsec / 1e3;
}

/* For a send or a receive, only the construction of its iovec is timed. */
static void run_local_steps(const struct ibres_schedule *schedule,
			    const struct ibres_operands *operands,
			    struct iovec *iov)
{
	for (uint32_t i = 0; i < schedule->step_count; i++) {
		const struct ibres_step *step = &schedule->steps[i];

		if (ibres_step_is_transfer(step))
			ibres_step_fill_iov(schedule, step, operands, iov);
		else
			ibres_step_compute(schedule, step, operands);
	}
}

static void copy_block(char *to, const char *from, size_t size)
{
	/* Not inlined: an MPI library has no compile-time block size. */
	static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

	copy(to, from, size);
}

/* Bruck's algorithm as published: rotate, pack and unpack per round, rotate. */
static void run_textbook_bruck(char *input, size_t size)
{
	char *output = input + RANK_COUNT * size,
	     *rotated = output + RANK_COUNT * size;
	char *packed = rotated + RANK_COUNT * size;

	memcpy(rotated, input + RANK * size, (RANK_COUNT - RANK) * size);
	memcpy(rotated + (RANK_COUNT - RANK) * size, input, RANK * size);
	for (size_t bit = 1; bit < RANK_COUNT; bit *= 2) {
		for (size_t i = bit, n = 0; i < RANK_COUNT; i = (i + 1) | bit)
			copy_block(packed + n++ * size, rotated + i * size,
				   size);
		for (size_t i = bit, n = 0; i < RANK_COUNT; i = (i + 1) | bit)
			copy_block(rotated + i * size, packed + n++ * size,
				   size);
	}
	for (size_t i = 0; i < RANK_COUNT; i++)
		copy_block(output + (RANK_COUNT + RANK - i) % RANK_COUNT * size,
			   rotated + i * size, size);
}

static void time_textbook(size_t size)
{
	char *memory = calloc(RANK_COUNT, 4 * size);
	double start = get_cpu_microseconds();

	if (!memory)
		errx(EXIT_FAILURE, "out of memory");
	for (int i = 0; i < ITERATIONS; i++)
		run_textbook_bruck(memory, size);
	printf("%zu textbook %.2f\n", size,
	       (get_cpu_microseconds() - start) / ITERATIONS);
	free(memory);
}

static void time_plan(const char *name, struct ibres_call call,
		      struct ibres_plan requested, uint32_t max_segments)
{
	struct ibres_model model = *call.model;
	struct iovec *iov = calloc(max_segments, sizeof(*iov));
	struct ibres_plan plan = ibres_plan_choose(&call, requested);
	size_t size = RANK_COUNT * call.size;
	struct ibres_schedule schedule;
	struct ibres_operands operands = {};
	char *memory;
	double start;

	model.limits.max_sge_count = max_segments;
	call.model = &model;
	if (ibres_plan_build(&call, plan, RANK, &schedule))
		errx(EXIT_FAILURE, "out of memory");
	memory = calloc(1, 2 * size + schedule.scratch_size);
	if (!memory || !iov)
		errx(EXIT_FAILURE, "out of memory");
	operands.input = memory;
	operands.output = memory + size;
	operands.scratch = memory + 2 * size;
	run_local_steps(&schedule, &operands, iov);
	start = get_cpu_microseconds();
	for (int i = 0; i < ITERATIONS; i++)
		run_local_steps(&schedule, &operands, iov);
	printf("%zu %s%s %.2f\n", call.size, name,
	       max_segments > 1 ? "" : "/no-lists",
	       (get_cpu_microseconds() - start) / ITERATIONS);
	ibres_schedule_cleanup(&schedule);
	free(memory);
	free(iov);
}

int main(void)
{
	static const struct {
		const char *name;
		struct ibres_plan plan;
	} algorithms[] = {
		{"auto", {IBRES_AUTO, 0, 0}},
		{"bruck-rotated:2", {IBRES_BRUCK_ROTATED, 2, 0}},
		{"bruck-indexed", {IBRES_BRUCK_INDEXED, 0, 0}},
		{"bruck-runs", {IBRES_BRUCK_RUNS, 0, 0}},
	};
	static struct ibres_locality places[RANK_COUNT];
	struct ibres_topology topology;
	struct ibres_call call = {&topology, &ibres_default_model, FI_ALLTOALL,
				  .element_size = 1};

	for (uint32_t rank = 0; rank < RANK_COUNT; rank++)
		places[rank].node[IBRES_LEVEL_HOST] = rank / RANKS_PER_HOST + 1;
	if (ibres_topology_init(&topology, places, RANK_COUNT))
		errx(EXIT_FAILURE, "out of memory");
	for (call.size = 8; call.size <= 16; call.size += 8) {
		time_textbook(call.size);
		for (size_t i = 0; i < sizeof(algorithms) / sizeof(*algorithms);
		     i++) {
			time_plan(algorithms[i].name, call, algorithms[i].plan,
				  call.model->limits.max_sge_count);
			time_plan(algorithms[i].name, call, algorithms[i].plan,
				  1);
		}
	}
	ibres_topology_cleanup(&topology);
	return EXIT_SUCCESS;
}
