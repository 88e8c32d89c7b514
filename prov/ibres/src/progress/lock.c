#include "progress/lock.h"
#include "base/clock.h"
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

void ibres_lock_init(struct ibres_lock *lock, bool use_bias)
{
	bool is_biased = use_bias &&
			 !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);

	*lock = (struct ibres_lock){
		.is_biased = is_biased,
		.is_revoked = !is_biased,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
}

static void mark_held_by_mutex(struct ibres_lock *lock)
{
	atomic_store_explicit(&lock->is_held_by_mutex, true,
			      memory_order_relaxed);
}

void ibres_lock_acquire_mutex(struct ibres_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	if (!lock->is_revoked) {
		lock->is_revoked = true;
		/* We see is_held_by_bias, or its writer sees is_revoked. */
		membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
		while (lock->is_held_by_bias)
			usleep(50);
	}
	mark_held_by_mutex(lock);
}

void ibres_lock_acquire(struct ibres_lock *lock)
{
	if (!lock->is_biased) {
		ibres_lock_acquire_mutex(lock);
		return;
	}
	lock->is_held_by_bias = false;
	pthread_mutex_lock(&lock->mutex);
	lock->is_revoked = false;
	lock->is_held_by_bias = true;
	pthread_mutex_unlock(&lock->mutex);
}

bool ibres_lock_try_acquire(struct ibres_lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex))
		return false;
	mark_held_by_mutex(lock);
	return true;
}

bool ibres_lock_acquire_with_timeout(struct ibres_lock *lock,
				     ibres_time timeout)
{
	ibres_time deadline = ibres_read_clock() + timeout;

	if (pthread_mutex_clocklock(
		    &lock->mutex, CLOCK_MONOTONIC,
		    &(struct timespec){deadline / IBRES_S, deadline % IBRES_S}))
		return false;
	mark_held_by_mutex(lock);
	return true;
}
