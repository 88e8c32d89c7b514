/* The library's own threads. Needs no lock. */
#ifndef IBRES_BASE_THREAD_H
#define IBRES_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Blocks every asynchronous signal in the calling thread, and unblocks none. */
void ibres_thread_block_signals(sigset_t *previous_mask);

/*
 * The thread blocks every asynchronous signal, as those are the application's.
 * A fault in the application's memory runs its handler. Returns 0 or -errno.
 */
int ibres_thread_start(pthread_t *thread, const char *name,
		       void *(*run)(void *), void *argument);

/*
 * False only if every thread, but for the caller and excluded_tid, is blocked
 * outside madvise(). It allocates.
 */
bool ibres_thread_may_be_in_madvise(pid_t excluded_tid);

#endif
