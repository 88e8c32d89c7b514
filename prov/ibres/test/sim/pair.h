/* The fixture of most tests: two idle nodes that have exchanged a message. */
#ifndef SIM_PAIR_H
#define SIM_PAIR_H

#include "ops.h"

/* A message of this length fills a packet, and is never coalesced. */
#define ONE_PACKET 900

extern struct sim_node *sender, *receiver;
extern struct sim_rail *sender_rail, *receiver_rail; /* counting from 0 */
extern struct ibres_channel *forward_channel, *reverse_channel;

void sim_pair_open(struct sim_options options);

/* Starts the simulation with a default pair. */
void sim_pair_start(void);

#define SIM_PAIR_SUITE(name)                                                   \
	TestSuite(name, .init = sim_pair_start, .fini = sim_finish)

/* The header that the node would now put on a packet of that kind. */
struct ibres_header sim_pair_header(struct sim_node *from, uint8_t kind);

#endif
