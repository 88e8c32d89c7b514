#include "core/completion.h"
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define INITIAL_CAPACITY 256

int ibres_wait_object_init(struct ibres_wait_object *wait_object, bool with_fd)
{
	*wait_object = (struct ibres_wait_object){
		.fd = with_fd ? eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC) : -1,
	};
	return with_fd && wait_object->fd < 0 ? -errno : 0;
}

void ibres_wait_object_cleanup(struct ibres_wait_object *wait_object)
{
	if (wait_object->fd >= 0)
		close(wait_object->fd);
}

void ibres_wait_object_add_request(struct ibres_wait_object *wait_object,
				   enum ibres_wait_request request)
{
	wait_object->requests |= request;
	wait_object->unlocked_requests |= request;
}

uint32_t ibres_wait_object_arm(struct ibres_wait_object *wait_object)
{
	uint32_t generation;
	eventfd_t stale_count;

	if (wait_object->fd >= 0)
		eventfd_read(wait_object->fd, &stale_count);
	/* First, so that whoever disarms it also ends the caller's sleep. */
	generation = wait_object->generation;
	ibres_wait_object_add_request(wait_object, IBRES_WAIT_SIGNAL);
	return generation;
}

bool ibres_wait_object_sleep(struct ibres_wait_object *wait_object,
			     uint32_t generation, ibres_time duration)
{
	struct timespec timeout = {duration / IBRES_S, duration % IBRES_S};

	return !syscall(SYS_futex, &wait_object->generation, FUTEX_WAIT_PRIVATE,
			generation, &timeout) ||
	       errno != EINTR;
}

IBRES_OUTLINE void
ibres_wait_object_signal(struct ibres_wait_object *wait_object)
{
	wait_object->generation++;
	syscall(SYS_futex, &wait_object->generation, FUTEX_WAKE_PRIVATE,
		INT_MAX);
	if (wait_object->fd >= 0)
		eventfd_write(wait_object->fd, 1);
}

static void serve_requests(struct ibres_wait_object *wait_object,
			   uint8_t requests)
{
	if (requests & IBRES_WAIT_NOTIFY)
		wait_object->notify(wait_object->notify_argument);
	if (requests & IBRES_WAIT_SIGNAL)
		ibres_wait_object_signal(wait_object);
}

IBRES_OUTLINE void
ibres_wait_object_serve_requests(struct ibres_wait_object *wait_object)
{
	uint8_t requests = wait_object->requests;

	wait_object->requests = 0;
	serve_requests(wait_object, requests);
}

void ibres_counter_increment_unlocked(struct ibres_counter *counter)
{
	if (!counter)
		return;
	counter->unlocked_successes++;
	serve_requests(
		&counter->wait_object,
		atomic_exchange(&counter->wait_object.unlocked_requests, 0));
}

int ibres_completion_queue_init(struct ibres_completion_queue *queue,
				bool with_fd)
{
	int ret;

	*queue = (struct ibres_completion_queue){
		.ring = calloc(INITIAL_CAPACITY, sizeof(*queue->ring)),
		.mask = INITIAL_CAPACITY - 1,
	};
	ret = queue->ring ?
		      ibres_wait_object_init(&queue->wait_object, with_fd) :
		      -ENOMEM;
	if (ret)
		free(queue->ring);
	return ret;
}

void ibres_completion_queue_cleanup(struct ibres_completion_queue *queue)
{
	for (; queue->head != queue->tail; queue->head++) {
		const struct ibres_completion *unread =
			ibres_completion_queue_peek(queue);

		if (unread->error == IBRES_UNKNOWN_SOURCE)
			free((void *) unread->source);
	}
	ibres_wait_object_cleanup(&queue->wait_object);
	free(queue->ring);
}

IBRES_OUTLINE bool
ibres_completion_queue_grow(struct ibres_completion_queue *queue)
{
	size_t mask = 2 * queue->mask + 1;
	struct ibres_completion *ring = calloc(mask + 1, sizeof(*ring));

	if (!ring) {
		queue->overrun = true;
		return false;
	}
	for (size_t i = queue->head; i != queue->tail; i++)
		ring[i & mask] = queue->ring[i & queue->mask];
	free(queue->ring);
	queue->ring = ring;
	queue->mask = mask;
	return true;
}
