/* Whether the calling thread competes for its CPU. Needs no lock. */
#ifndef IBRES_PROGRESS_OVERSUBSCRIPTION_H
#define IBRES_PROGRESS_OVERSUBSCRIPTION_H

#include "base.h"

struct ibres_cpu_sample {
	ibres_time time, cpu_time;
	long preemption_count; /* involuntary context switches */
};

/* One thread's history. The owner zeroes it. */
struct ibres_cpu_monitor {
	struct ibres_cpu_sample last_sample;
	ibres_time oversubscribed_until;
};

void ibres_cpu_monitor_add_sample(struct ibres_cpu_monitor *monitor,
				  struct ibres_cpu_sample sample);

/* Samples the calling thread if that is due. now is ibres_read_clock()'s. */
bool ibres_is_oversubscribed(ibres_time now);

#endif
