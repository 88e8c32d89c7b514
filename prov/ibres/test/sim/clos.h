/*
 * The timing of a two-tier Clos fabric at hardware speed. Each link is a FIFO
 * queue. A transfer takes the spine that its flow hashes to; see
 * sim_get_path().
 *
 * Not modelled: PFC only stops the drops, and blocks no other link. RC never
 * loses data to a full buffer, and a fixed window stands for its congestion
 * control. PCIe and the adapter's caches have no limits.
 */
#ifndef SIM_CLOS_H
#define SIM_CLOS_H

#include "base/timer_heap.h"

struct sim_profile {
	unsigned gigabits_per_second; /* of every link */
	ibres_time hop_latency;	      /* of each of the four links of a route */
	size_t buffer_bytes;	      /* of each switch port */
	bool has_pfc;
	size_t rc_window_bytes;
	unsigned ports_per_leaf;

	/* CPU time. */
	ibres_time packet_time; /* to send or to receive one */
	unsigned copied_bytes_per_ns;
	ibres_time registration_time;
	ibres_time connection_time;
};

/* clos.c gives the source of each value. */
extern const struct sim_profile sim_hardware_profile;

/* Data on its way through the fabric. */
struct sim_transit {
	struct ibres_timer timer;
	unsigned from_port, to_port, spine, hop;
	size_t length;
	bool may_drop;
	/* Called exactly once, with the time at which the last byte arrived. */
	void (*finish)(struct sim_transit *transit, ibres_time time,
		       bool is_dropped);
};

/* Call it before opening nodes. Each rail's port is then its adapter's. */
void sim_clos_start(struct sim_profile profile, unsigned spine_count);

/* Drops what is still in transit. */
void sim_clos_finish(void);

/* The caller sets all but timer and hop. */
void sim_clos_send(struct sim_transit *transit, ibres_time time);

void sim_clos_run(void);
ibres_time sim_clos_get_deadline(void);

#endif
