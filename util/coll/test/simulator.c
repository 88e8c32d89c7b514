#include "simulator.h"
#include "reference.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_SEGMENTS 64

/* Criterion's own assertion is too slow for millions of calls. */
#define REQUIRE(condition)                                                     \
	do {                                                                   \
		if (!(condition))                                              \
			cr_assert_fail(#condition);                            \
	} while (0)

/* The size is exact, so that AddressSanitizer detects overruns. NULL if 0. */
static uint32_t *allocate_buffer(size_t size, uint32_t rank)
{
	uint32_t *words = size ? malloc(size) : NULL;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = reference_input(rank, i);
	return words;
}

/* It suffices however the members are divided among hosts. */
static size_t get_segment_memory_size(const struct simulator *simulator)
{
	return simulator->call->topology->count * ibres_segment_get_size(1);
}

static void create_segments(struct simulator *simulator)
{
	const struct ibres_topology *topology = simulator->call->topology;
	char *memory = mmap(NULL, get_segment_memory_size(simulator),
			    PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	REQUIRE(memory != MAP_FAILED);
	simulator->segment_memory = memory;
	for (uint32_t host = 0; host < topology->node_count[IBRES_LEVEL_HOST];
	     host++) {
		const uint32_t *start =
			&topology->start[IBRES_LEVEL_HOST][host];
		uint32_t count = start[1] - start[0];

		for (uint32_t i = 0; i < count && count > 1; i++)
			simulator->members[topology->rank[start[0] + i]]
				.segment =
				ibres_segment_create(memory, count, i);
		memory += ibres_segment_get_size(count);
	}
}

void simulator_init(struct simulator *simulator, const struct ibres_call *call,
		    struct ibres_plan plan)
{
	uint32_t count = call->topology->count;

	*simulator = (struct simulator){
		call, calloc(count, sizeof(struct simulated_member)), NULL};
	if (plan.algorithm == IBRES_SHARED)
		create_segments(simulator);
	for (uint32_t rank = 0; rank < count; rank++) {
		struct simulated_member *member = &simulator->members[rank];
		bool is_broadcast_root =
			call->collective == FI_BROADCAST && rank == call->root;
		struct ibres_call own_call = *call;

		own_call.layout = call->layout ? &call->layout[rank] : NULL;
		REQUIRE(!ibres_plan_build(&own_call, plan, rank,
					  &member->schedule));
		member->operands = (struct ibres_operands){
			allocate_buffer(ibres_input_size(&own_call, rank),
					rank),
			allocate_buffer(ibres_output_size(&own_call, rank),
					is_broadcast_root ? rank : count),
			malloc(member->schedule.scratch_size), FI_SUM,
			FI_UINT32};
		member->done = calloc(member->schedule.step_count + 1, 1);
		member->is_running = true;
	}
}

void simulator_cleanup(struct simulator *simulator)
{
	for (uint32_t rank = 0; rank < simulator->call->topology->count;
	     rank++) {
		struct simulated_member *member = &simulator->members[rank];

		ibres_schedule_cleanup(&member->schedule);
		free((void *) member->operands.input);
		free(member->operands.output);
		free(member->operands.scratch);
		free(member->done);
		free(member->segment);
	}
	if (simulator->segment_memory)
		munmap(simulator->segment_memory,
		       get_segment_memory_size(simulator));
	free(simulator->members);
}

static uint64_t get_round(const struct simulated_member *member)
{
	const struct ibres_segment *segment = member->segment;

	return segment ? segment->known_rounds[segment->index] : 0;
}

/* Returns false if the step must be retried. */
static bool run_shared_step(struct simulated_member *member)
{
	struct ibres_schedule *schedule = &member->schedule;
	struct ibres_step *step = &schedule->steps[member->started];
	int ret = ibres_segment_run_step(member->segment, schedule, step,
					 &member->operands);

	if (ret == -EAGAIN)
		return false;
	REQUIRE(ret >= 0);
	if (ret == IBRES_BLOCK_IN_MESSAGE)
		step->kind = IBRES_STEP_RECV;
	member->done[member->started] = !ret;
	if (member->started + 1 == schedule->end_shared_step)
		ibres_segment_finish(member->segment, schedule);
	return true;
}

static bool start_steps(struct simulated_member *member)
{
	const struct ibres_schedule *schedule = &member->schedule;
	uint32_t previously_started = member->started;
	uint64_t previous_round = get_round(member);

	for (;; member->started++) {
		const struct ibres_step *step;

		while (member->done[member->finished])
			member->finished++;
		if (member->started == schedule->step_count)
			break;
		step = &schedule->steps[member->started];
		if (step->dependency_count > member->finished)
			break;
		if (ibres_step_is_shared(step)) {
			if (!run_shared_step(member))
				break;
		} else if (!ibres_step_is_transfer(step)) {
			ibres_step_compute(schedule, step, &member->operands);
			member->done[member->started] = true;
		}
	}
	return member->started > previously_started ||
	       get_round(member) != previous_round;
}

/* Returns the oldest incomplete transfer of that kind with peer, or -1. */
static int64_t find_oldest_transfer(const struct simulated_member *member,
				    enum ibres_step_kind kind, uint32_t peer)
{
	for (uint32_t i = member->finished; i < member->started; i++) {
		const struct ibres_step *step = &member->schedule.steps[i];

		if (!member->done[i] && step->kind == kind &&
		    step->peer == peer)
			return i;
	}
	return -1;
}

static void copy_payload(const struct simulator *simulator,
			 struct simulated_member *member, uint32_t index,
			 char *wire)
{
	const struct ibres_step *step = &member->schedule.steps[index];
	struct iovec iov[MAX_SEGMENTS];
	size_t count;

	REQUIRE(ibres_step_count_segments(&member->schedule, step) <=
		simulator->call->model->limits.max_sge_count);
	count = ibres_step_fill_iov(&member->schedule, step, &member->operands,
				    iov);
	for (size_t i = 0; i < count && step->length; i++) {
		if (step->kind == IBRES_STEP_SEND)
			memcpy(wire, iov[i].iov_base, iov[i].iov_len);
		else
			memcpy(iov[i].iov_base, wire, iov[i].iov_len);
		wire += iov[i].iov_len;
	}
	member->done[index] = true;
}

/* Returns whether any of the rank's sends has a matching receive. */
static bool deliver_messages(const struct simulator *simulator, uint32_t rank)
{
	struct simulated_member *sender = &simulator->members[rank];
	bool has_match = false;

	for (uint32_t i = sender->finished; i < sender->started; i++) {
		const struct ibres_step *step = &sender->schedule.steps[i];
		struct simulated_member *receiver;
		int64_t match;
		char *wire;

		if (sender->done[i] || step->kind != IBRES_STEP_SEND)
			continue;
		REQUIRE(step->peer != rank &&
			step->peer < simulator->call->topology->count);
		receiver = &simulator->members[step->peer];
		match = find_oldest_transfer(receiver, IBRES_STEP_RECV, rank);
		if (match < 0)
			continue;
		has_match = true;
		if (lrand48() % 4 == 0)
			break;
		REQUIRE(receiver->schedule.steps[match].length == step->length);
		wire = malloc(step->length + 1);
		copy_payload(simulator, sender, i, wire);
		copy_payload(simulator, receiver, match, wire);
		free(wire);
	}
	return has_match;
}

uint32_t simulator_run(struct simulator *simulator)
{
	uint32_t finished;
	bool has_progress;

	do {
		has_progress = false;
		finished = 0;
		for (uint32_t i = 0; i < simulator->call->topology->count;
		     i++) {
			struct simulated_member *member =
				&simulator->members[i];

			if (!member->is_running)
				continue;
			has_progress |= start_steps(member);
			has_progress |= deliver_messages(simulator, i);
			finished +=
				member->finished == member->schedule.step_count;
		}
	} while (has_progress);
	return finished;
}

void generate_topology(struct ibres_topology *topology, uint32_t count,
		       enum ibres_level height)
{
	struct ibres_locality *localities = calloc(count, sizeof(*localities));
	struct ibres_locality locality = {};
	long fanout = 1 + lrand48() % 4, is_regular = lrand48() % 2;
	bool is_shuffled = lrand48() % 2;

	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = is_shuffled ? lrand48() % (i + 1) : i;

		for (uint32_t level = 1, rest = i;
		     level < height &&
		     (is_regular ? rest : lrand48()) % fanout == 0;
		     level++, rest /= fanout)
			locality.node[level] = lrand48();
		localities[i] = localities[other];
		localities[other] = locality;
	}
	REQUIRE(!ibres_topology_init(topology, localities, count));
	free(localities);
}
