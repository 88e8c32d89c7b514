/* Setting up, maintaining and closing a worker's message state. */
#include "recv.h"

/* Bursts that recur within this time keep their memory. */
#define TRIM_INTERVAL (100 * IBRES_MS)

void ibres_msg_init(struct ibres_worker *worker)
{
	ibres_soft_limit_init(&worker->msg.inject_limit,
			      worker->config.max_inject_buffered_bytes);
	ibres_soft_limit_init(&worker->msg.unexpected_limit,
			      worker->config.max_unexpected_count);
	ibres_unexpected_init(worker);
}

void ibres_msg_update_fast_path(struct ibres_worker *worker)
{
	worker->msg.fast_rx_queue =
		worker->rx.counter ? NULL : worker->rx.queue;
}

void ibres_msg_run_timers(struct ibres_worker *worker, ibres_time now)
{
	struct ibres_msg_state *msg = &worker->msg;

	ibres_soft_limit_update(&msg->inject_limit, msg->inject_buffered_bytes,
				now);
	ibres_throttle_run_timer(worker, now);
	if (now < msg->trim_deadline)
		return;
	msg->trim_deadline = now + TRIM_INTERVAL;
	ibres_free_list_trim(&worker->match_context->recv_free_list);
	for (size_t i = 0; i < ARRAY_SIZE(msg->free_lists); i++)
		ibres_free_list_trim(&msg->free_lists[i]);
}

ibres_time ibres_msg_get_deadline(const struct ibres_worker *worker)
{
	return MIN(
		ibres_soft_limit_get_deadline(&worker->msg.inject_limit),
		ibres_soft_limit_get_deadline(&worker->msg.unexpected_limit));
}

void ibres_msg_stop(struct ibres_worker *worker)
{
	worker->msg.fast_rx_queue = NULL;
	ibres_unexpected_drop_all(worker);
}

void ibres_msg_cleanup(struct ibres_worker *worker)
{
	for (size_t i = 0; i < ARRAY_SIZE(worker->msg.free_lists); i++)
		ibres_free_list_cleanup(&worker->msg.free_lists[i]);
}
