/*
 * On RoCE, a verbs call that takes a remote address waits for the kernel's
 * neighbour resolution, which takes a second to fail. So each runs on a thread
 * of its own. The rail's lock covers every function here.
 */
#ifndef IBRES_VERBS_RESOLVER_H
#define IBRES_VERBS_RESOLVER_H

#include <pthread.h>
#include <stdatomic.h>

/* It starts as zeros. */
struct ibres_resolver {
	void (*call)(struct ibres_resolver *resolver);
	pthread_t thread;
	bool has_thread; /* which owns whatever call() accesses */
	atomic_bool is_finished;
};

/* Returns 0, or a negative errno if there is no thread. */
int ibres_resolver_start(struct ibres_resolver *resolver,
			 void (*call)(struct ibres_resolver *resolver));

/* Joins the thread if it has finished. Returns whether it is still running. */
bool ibres_resolver_is_running(struct ibres_resolver *resolver);

/* Waits for the thread, if there is one. */
void ibres_resolver_join(struct ibres_resolver *resolver);

#endif
