/*
 * A recursive mutex for state that a domain's endpoints share. It is disabled,
 * and takes no atomic instruction, if one lock already covers all of them. A
 * zeroed one is disabled.
 */
#ifndef IBRES_BASE_OPTIONAL_MUTEX_H
#define IBRES_BASE_OPTIONAL_MUTEX_H

#include <pthread.h>

struct ibres_optional_mutex {
	bool is_enabled;
	pthread_mutex_t mutex;
};

static inline void ibres_optional_mutex_init(struct ibres_optional_mutex *mutex,
					     bool is_enabled)
{
	*mutex = (struct ibres_optional_mutex) {
		is_enabled, PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
}

static inline void ibres_optional_mutex_lock(struct ibres_optional_mutex *mutex)
{
	if (mutex->is_enabled)
		pthread_mutex_lock(&mutex->mutex);
}

static inline bool
ibres_optional_mutex_try_lock(struct ibres_optional_mutex *mutex)
{
	return !mutex->is_enabled || !pthread_mutex_trylock(&mutex->mutex);
}

static inline void
ibres_optional_mutex_unlock(struct ibres_optional_mutex *mutex)
{
	if (mutex->is_enabled)
		pthread_mutex_unlock(&mutex->mutex);
}

#endif
