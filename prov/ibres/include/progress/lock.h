/*
 * A mutex that can be biased toward the application's data calls.
 *
 * With a bias, those calls must be serialized by the application, and acquire
 * the lock with two plain stores and a load. Any other caller acquires the
 * mutex and revokes the bias, using membarrier() to order both sides' accesses.
 */
#ifndef IBRES_PROGRESS_LOCK_H
#define IBRES_PROGRESS_LOCK_H

#include "base.h"
#include <pthread.h>
#include <stdatomic.h>

struct ibres_lock {
	bool is_biased;
	atomic_bool is_held_by_mutex;
	atomic_bool is_held_by_bias; /* meaningless unless is_biased */
	atomic_bool is_revoked;	     /* always set unless is_biased */
	pthread_mutex_t mutex;
};

/* Registering for membarrier() is fastest in a single-threaded process. */
void ibres_lock_init(struct ibres_lock *lock, bool use_bias);

/* After a failure, call ibres_lock_acquire() or ibres_lock_release_bias(). */
static inline bool ibres_lock_try_bias(struct ibres_lock *lock)
{
	atomic_store_explicit(&lock->is_held_by_bias, true,
			      memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	return likely(
		!atomic_load_explicit(&lock->is_revoked, memory_order_acquire));
}

/* Undoes ibres_lock_try_bias(), whether that succeeded or not. */
static inline void ibres_lock_release_bias(struct ibres_lock *lock)
{
	atomic_store_explicit(&lock->is_held_by_bias, false,
			      memory_order_release);
}

/* For a data call, after ibres_lock_try_bias() failed. Restores the bias. */
void ibres_lock_acquire(struct ibres_lock *lock);

/* For a caller that may run concurrently with the data calls. */
void ibres_lock_acquire_mutex(struct ibres_lock *lock);

/* For a lock with no bias. These return whether they acquired it. */
bool ibres_lock_try_acquire(struct ibres_lock *lock);
bool ibres_lock_acquire_with_timeout(struct ibres_lock *lock,
				     ibres_time timeout);

/* The result may be stale, unless the caller holds the lock. */
static inline bool ibres_lock_is_held(const struct ibres_lock *lock)
{
	return lock->is_held_by_mutex ||
	       (lock->is_biased && lock->is_held_by_bias);
}

static inline void ibres_lock_release(struct ibres_lock *lock)
{
	if (!atomic_load_explicit(&lock->is_held_by_mutex,
				  memory_order_relaxed)) {
		ibres_lock_release_bias(lock);
		return;
	}
	atomic_store_explicit(&lock->is_held_by_mutex, false,
			      memory_order_relaxed);
	pthread_mutex_unlock(&lock->mutex);
}

#endif
