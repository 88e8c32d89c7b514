/*
 * Completion queues and counters, and the objects on which threads wait for
 * them.
 *
 * Locking: each has the lock of the workers that are bound to it (see
 * progress/group.h), which covers every call that does not say otherwise.
 */
#ifndef IBRES_CORE_COMPLETION_H
#define IBRES_CORE_COMPLETION_H

#include "base.h"
#include <rdma/fi_eq.h>
#include <stdatomic.h>

/* What the next event does. Each request lasts for one event. */
enum ibres_wait_request : uint8_t {
	IBRES_WAIT_SIGNAL = 1 << 0, /* ibres_wait_object_signal() */
	IBRES_WAIT_NOTIFY = 1 << 1, /* call notify() */
};

struct ibres_wait_object {
	_Atomic uint32_t generation; /* a futex */
	int fd;			     /* an eventfd, or negative */
	uint8_t requests;	     /* a set of ibres_wait_request */
	/* The same, for ibres_counter_increment_unlocked(). */
	_Atomic uint8_t unlocked_requests;
	/* The owner sets these. notify() may run without the lock. */
	void (*notify)(void *argument);
	void *notify_argument;
};

int ibres_wait_object_init(struct ibres_wait_object *wait_object, bool with_fd);
void ibres_wait_object_cleanup(struct ibres_wait_object *wait_object);

void ibres_wait_object_add_request(struct ibres_wait_object *wait_object,
				   enum ibres_wait_request request);

/* Requests one wakeup, and returns the generation to sleep on. */
uint32_t ibres_wait_object_arm(struct ibres_wait_object *wait_object);

/* These need no lock. Sleeping returns false if a signal interrupted it. */
bool ibres_wait_object_sleep(struct ibres_wait_object *wait_object,
			     uint32_t generation, ibres_time duration);
void ibres_wait_object_signal(struct ibres_wait_object *wait_object);

void ibres_wait_object_serve_requests(struct ibres_wait_object *wait_object);

static inline void
ibres_wait_object_signal_if_armed(struct ibres_wait_object *wait_object)
{
	if (unlikely(wait_object->requests))
		ibres_wait_object_serve_requests(wait_object);
}

/*
 * The error of a successful receive whose sender is not in the AV, under
 * FI_SOURCE_ERR. The entry's source then points to a copy of the sender's
 * struct ibres_addr, which the queue owns.
 */
#define IBRES_UNKNOWN_SOURCE UINT16_MAX

struct ibres_completion {
	/* The other CQ formats are prefixes of this one. */
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	uint64_t overflow : 48;
	uint64_t error : 16;
};

/* The ring grows on demand, whatever fi_cq_attr.size was. */
struct ibres_completion_queue {
	struct ibres_completion *ring;
	size_t mask, head, tail;
	bool overrun; /* an entry was lost, for lack of memory */
	struct ibres_wait_object wait_object;
};

int ibres_completion_queue_init(struct ibres_completion_queue *queue,
				bool with_fd);
void ibres_completion_queue_cleanup(struct ibres_completion_queue *queue);
bool ibres_completion_queue_grow(struct ibres_completion_queue *queue);

static inline struct ibres_completion *
ibres_completion_queue_peek(const struct ibres_completion_queue *queue)
{
	return queue->head == queue->tail ?
		       NULL :
		       &queue->ring[queue->head & queue->mask];
}

/* Whether an entry can be added without growing the ring or waking a thread. */
static inline bool
ibres_completion_queue_can_add_fast(const struct ibres_completion_queue *queue)
{
	return queue->tail - queue->head <= queue->mask &&
	       !queue->wait_object.requests;
}

/* Returns the next slot, which must be free. The commit publishes it. */
static inline struct ibres_completion *
ibres_completion_queue_reserve(const struct ibres_completion_queue *queue)
{
	return &queue->ring[queue->tail & queue->mask];
}

static inline void
ibres_completion_queue_commit(struct ibres_completion_queue *queue)
{
	queue->tail++;
}

/* Field by field: a struct assignment would cause a store-forwarding stall. */
static inline void ibres_completion_copy(struct ibres_completion *to,
					 const struct ibres_completion *from)
{
	to->entry.op_context = from->entry.op_context;
	to->entry.flags = from->entry.flags;
	to->entry.len = from->entry.len;
	to->entry.buf = from->entry.buf;
	to->entry.data = from->entry.data;
	to->entry.tag = from->entry.tag;
	to->source = from->source;
	to->overflow = from->overflow;
	to->error = from->error;
}

static inline void
ibres_completion_queue_add(struct ibres_completion_queue *queue,
			   const struct ibres_completion *completion)
{
	if (likely(queue->tail - queue->head <= queue->mask) ||
	    ibres_completion_queue_grow(queue)) {
		ibres_completion_copy(ibres_completion_queue_reserve(queue),
				      completion);
		ibres_completion_queue_commit(queue);
	}
	ibres_wait_object_signal_if_armed(&queue->wait_object);
}

struct ibres_counter {
	uint64_t successes, errors;
	_Atomic uint64_t unlocked_successes; /* in addition to successes */
	struct ibres_wait_object wait_object;
};

static inline uint64_t
ibres_counter_get_successes(const struct ibres_counter *counter)
{
	return counter->successes + counter->unlocked_successes;
}

static inline uint64_t
ibres_counter_get_total(const struct ibres_counter *counter)
{
	return ibres_counter_get_successes(counter) + counter->errors;
}

/* The counter may be NULL. */
static inline void ibres_counter_increment(struct ibres_counter *counter,
					   int error)
{
	if (!counter)
		return;
	if (error && error != IBRES_UNKNOWN_SOURCE)
		counter->errors++;
	else
		counter->successes++;
	ibres_wait_object_signal_if_armed(&counter->wait_object);
}

/*
 * Counts a success without the counter's lock, for a region that is written
 * through any endpoint. The counter may be NULL.
 */
void ibres_counter_increment_unlocked(struct ibres_counter *counter);

/* Where one direction of an endpoint completes. Either may be NULL. */
struct ibres_completion_target {
	struct ibres_completion_queue *queue;
	struct ibres_counter *counter;
};

/* Writes an entry and increments no counter. The queue may be NULL. */
static inline void
ibres_write_completion(struct ibres_completion_queue *queue,
		       const struct ibres_completion *completion)
{
	if (likely(queue))
		ibres_completion_queue_add(queue, completion);
}

/* An error always gets a CQ entry; a success only if needs_entry is set. */
static inline void ibres_complete(const struct ibres_completion_target *target,
				  bool needs_entry,
				  const struct ibres_completion *completion)
{
	if (needs_entry || completion->error)
		ibres_write_completion(target->queue, completion);
	ibres_counter_increment(target->counter, completion->error);
}

#endif
