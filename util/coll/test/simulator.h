/*
 * Executes all members' schedules in one process, in an order that lrand48()
 * decides. A message is delivered a random time after both its send and its
 * receive have started.
 */
#ifndef IBRES_COLL_TEST_SIMULATOR_H
#define IBRES_COLL_TEST_SIMULATOR_H

#include "coll/plan.h"
#include "coll/segment.h"

struct simulated_member {
	struct ibres_schedule schedule;
	struct ibres_operands operands;
	uint32_t started, finished; /* lengths of prefixes of the steps */
	bool *done;
	bool is_running;
	struct ibres_segment *segment;
};

struct simulator {
	const struct ibres_call *call;
	struct simulated_member *members;
	char *segment_memory; /* of all hosts */
};

/*
 * Fills the inputs with reference_input(). If the call is irregular, its layout
 * is an array by rank, and the blocks leave no gaps.
 */
void simulator_init(struct simulator *simulator, const struct ibres_call *call,
		    struct ibres_plan plan);
void simulator_cleanup(struct simulator *simulator);

/* Advances the running members until all block. Returns how many finished. */
uint32_t simulator_run(struct simulator *simulator);

/* Hosts and switches of uneven sizes, with ranks in order or shuffled. */
void generate_topology(struct ibres_topology *topology, uint32_t count,
		       enum ibres_level height);

#endif
