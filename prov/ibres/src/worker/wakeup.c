/* Receiving the wakeups that peers send to a worker's progress thread. */
#include "worker/worker.h"

void ibres_worker_arm_wakeups(struct ibres_worker *worker)
{
	for (int i = 0; i < worker->channels.rail_count; i++) {
		struct ibres_rail *rail = worker->channels.rails[i];

		if (rail->ops->arm_wakeup)
			rail->ops->arm_wakeup(rail);
	}
}

bool ibres_worker_can_be_woken(const struct ibres_worker *worker)
{
	const struct ibres_addr *addr = &worker->channels.self->addr;

	return (addr->links & (IBRES_VERBS | IBRES_UDP)) != IBRES_UDP ||
	       ibres_addr_get_wakeup_port(addr);
}
