/*
 * Usage: simulated [two-level] quiet|busy:COLLECTIVE=ALGORITHM[:RADIX]:BYTES...
 *
 * Runs the schedules that ibres builds on SimGrid's MPI. ALGORITHM may also be
 * "mpi" for SimGrid's own collective on the same network, or "bound" for the
 * lower bound. Prints each argument with its simulated time in microseconds.
 * All ranks share this program's globals.
 *
 * "two-level" duplicates the communicator, which is slow, and runs each trial
 * twice: the MPI's two-level algorithms need a communicator per rank, and elect
 * their leaders in the first call.
 */
#include "coll/plan.h"
#include "fat_tree.h"

#include <err.h>
#include <limits.h>

#include <simgrid/actor.h>
#include <simgrid/barrier.h>
#include <simgrid/engine.h>
#include <smpi/mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* SimGrid's two-level gather crashes unless the root is its host's leader. */
#define ROOT 0

static struct {
	struct ibres_call call;
	struct ibres_plan plan;
	enum {
		MODE_SCHEDULE,
		MODE_MPI,
		MODE_LOWER_BOUND
	} mode;
	double start, end;
} trial;

static struct ibres_topology topology;
static struct ibres_locality *places;
static sg_bar_t barrier;

/* SMPI_SHARED_MALLOC aliases it onto a few pages and skips the copies. */
static char *buffer;
#define BUFFER_SIZE ((size_t) 16 << 30)

static void simulate_cpu_time(double nanoseconds)
{
	if (nanoseconds > 0)
		sg_actor_sleep_for(nanoseconds * 1e-9);
}

/* MPI counts are int, and a flat tree's first message can be 8 GiB. */
static void start_transfer(const struct ibres_step *step, MPI_Request *request)
{
	bool exceeds_int_max = step->length > INT_MAX;
	MPI_Datatype type = exceeds_int_max ? MPI_LONG_DOUBLE : MPI_BYTE;
	int count = (int) (step->length /
			   (exceeds_int_max ? sizeof(long double) : 1));

	/* With MPI_Isend, SimGrid would treat such a message as eager. */
	if (step->kind == IBRES_STEP_SEND && exceeds_int_max)
		MPI_Issend(buffer, count, type, (int) step->peer, 0,
			   MPI_COMM_WORLD, request);
	else if (step->kind == IBRES_STEP_SEND)
		MPI_Isend(buffer, count, type, (int) step->peer, 0,
			  MPI_COMM_WORLD, request);
	else
		MPI_Irecv(buffer, count, type, (int) step->peer, 0,
			  MPI_COMM_WORLD, request);
}

static void run_schedule(uint32_t rank)
{
	const struct ibres_model *model = trial.call.model;
	struct ibres_schedule schedule;
	MPI_Request *requests;
	uint32_t finished = 0;

	if (ibres_plan_build(&trial.call, trial.plan, rank, &schedule))
		errx(EXIT_FAILURE, "out of memory for a schedule");
	requests = calloc(schedule.step_count + 1, sizeof(MPI_Request));
	for (uint32_t i = 0; i < schedule.step_count; i++) {
		const struct ibres_step *step = &schedule.steps[i];
		size_t runs = ibres_step_count_segments(&schedule, step);

		while (finished < step->dependency_count)
			MPI_Wait(&requests[finished++], MPI_STATUS_IGNORE);
		if (ibres_step_is_transfer(step)) {
			simulate_cpu_time(ibres_segments_cost(
				model,
				ibres_topology_distance(&topology, rank,
							step->peer),
				step->length, runs));
			start_transfer(step, &requests[i]);
		} else {
			simulate_cpu_time(ibres_copy_cost(
				model, (double) step->length, (double) runs));
		}
	}
	while (finished < schedule.step_count)
		MPI_Wait(&requests[finished++], MPI_STATUS_IGNORE);
	free(requests);
	ibres_schedule_cleanup(&schedule);
}

static void run_mpi(MPI_Comm world)
{
	char *receive_buffer = buffer + BUFFER_SIZE / 2;
	int size = (int) trial.call.size;

	if (trial.call.collective == FI_SCATTER)
		MPI_Scatter(buffer, size, MPI_BYTE, receive_buffer, size,
			    MPI_BYTE, ROOT, world);
	else if (trial.call.collective == FI_GATHER)
		MPI_Gather(buffer, size, MPI_BYTE, receive_buffer, size,
			   MPI_BYTE, ROOT, world);
	else
		MPI_Alltoall(buffer, size, MPI_BYTE, receive_buffer, size,
			     MPI_BYTE, world);
}

static void prepare_trial(const char *argument)
{
	struct ibres_plan plans[IBRES_COLLECTIVES] = {};
	char *text = strdup(argument), *rest = text;
	const char *background = strsep(&rest, ":");
	char *bytes = rest ? strrchr(rest, ':') : NULL;
	char *algorithm = rest ? strchr(rest, '=') : NULL;
	enum fi_collective_op collective = FI_ALLTOALL;

	if (!bytes || !algorithm)
		errx(EXIT_FAILURE, "cannot parse %s", argument);
	*bytes++ = 0;
	if (*rest != 'a')
		collective = *rest == 's' ? FI_SCATTER : FI_GATHER;
	trial.mode = !strcmp(algorithm, "=mpi")	  ? MODE_MPI :
		     !strcmp(algorithm, "=bound") ? MODE_LOWER_BOUND :
						    MODE_SCHEDULE;
	if (trial.mode == MODE_SCHEDULE && !ibres_plans_parse(rest, plans))
		errx(EXIT_FAILURE, "unknown algorithm in %s", argument);
	trial.call = (struct ibres_call){
		&topology, &ibres_default_model,     collective,
		ROOT,	   strtoul(bytes, NULL, 10), 1,
		NULL};
	trial.plan = ibres_plan_choose(&trial.call, plans[collective]);
	fat_tree_set_background(!strcmp(background, "busy"));
	trial.start = trial.end = simgrid_get_clock();
	if (trial.mode == MODE_LOWER_BOUND)
		trial.end += fat_tree_get_lower_bound(ROOT, trial.call.size,
						      collective == FI_GATHER);
	free(text);
}

static void run_trial(const char *argument, uint32_t rank, MPI_Comm world)
{
	if (!rank)
		prepare_trial(argument);
	sg_barrier_wait(barrier);
	if (trial.mode == MODE_SCHEDULE)
		run_schedule(rank);
	else if (trial.mode == MODE_MPI)
		run_mpi(world);
	trial.end = MAX(trial.end, simgrid_get_clock());
	sg_barrier_wait(barrier);
}

int main(int argc, char **argv)
{
	int rank, count;
	bool two_level;
	MPI_Comm world = MPI_COMM_WORLD;

	MPI_Init(&argc, &argv);
	setlinebuf(stdout);
	two_level = argc > 1 && !strcmp(argv[1], "two-level");
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &count);
	if (!rank) {
		fat_tree_open(count);
		places = calloc(count, sizeof(*places));
		buffer = SMPI_SHARED_MALLOC(BUFFER_SIZE);
		barrier = sg_barrier_init(count);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (two_level)
		MPI_Comm_dup(MPI_COMM_WORLD, &world);
	places[rank] = fat_tree_register_rank(rank);
	sg_barrier_wait(barrier);
	if (!rank && ibres_topology_init(&topology, places, count))
		errx(EXIT_FAILURE, "out of memory for the topology");
	for (int i = 1 + two_level; i < argc; i++) {
		if (two_level)
			run_trial(argv[i], rank, world);
		run_trial(argv[i], rank, world);
		if (!rank)
			printf("%s %.3f %s:%u\n", argv[i],
			       (trial.end - trial.start) * 1e6,
			       ibres_algorithm_name(trial.plan.algorithm),
			       trial.plan.radix);
	}
	return MPI_Finalize();
}
