/*
 * The monitor: one thread per process that learns when watched memory is
 * unmapped, moved or discarded, and marks the watches over it as lost.
 *
 * Callers own watchers and watches, and use a watcher and its watches from one
 * thread at a time. The fields are the monitor's, except that a watch's span
 * may be read. Any other lock may be held across these calls.
 */
#ifndef IBRES_MEMORY_MONITOR_H
#define IBRES_MEMORY_MONITOR_H

#include "uffd.h"

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <stdatomic.h>

struct ibres_watch {
	struct ibres_range span;
	struct ibres_watcher *watcher;
	atomic_bool lost;
	RB_ENTRY(ibres_watch) node;
	LIST_ENTRY(ibres_watch) lost_link;
};

struct ibres_watcher {
	LIST_HEAD(, ibres_watch) lost;
	atomic_bool any_lost;
	unsigned generation;
	_Atomic uint64_t *sequence; /* NULL unless it is published */
	LIST_ENTRY(ibres_watcher) published_link;
};

/* Bit 0 of a published sequence. */
#define IBRES_EVENT_PENDING UINT64_C(1)

/* The first watch starts the thread; the last watcher to close stops it. */
void ibres_watcher_open(struct ibres_watcher *watcher);
void ibres_watcher_close(struct ibres_watcher *watcher); /* with no watches */

/*
 * Has the monitor thread update *sequence until the watcher is closed, for
 * readers that cannot take a lock. Bit 0 is set from before an event is read,
 * and so before the system call that raised it returns, until that event has
 * been handled. Each lost watch of this watcher adds 2. Setting bit 0 clears
 * IBRES_GRACE_BIT, and if that was set, the event is read only after
 * IBRES_GRACE_PERIOD. Call it at most once.
 */
void ibres_watcher_publish(struct ibres_watcher *watcher,
			   _Atomic uint64_t *sequence);

/* Returns some lost watch, the same one until it is removed, or NULL. */
struct ibres_watch *ibres_watcher_find_lost(struct ibres_watcher *watcher);

/*
 * Watches whole pages of private anonymous memory, or returns false. It may
 * also return false for such memory: see ibres_coverage_add(). And it does
 * while a discard of those pages may still be running.
 */
bool ibres_watch_add(struct ibres_watcher *watcher, struct ibres_watch *watch,
		     struct ibres_range span);
void ibres_watch_remove(struct ibres_watch *watch);

/*
 * Whether the pages are still those that were there when the watch was added.
 * Makes a system call: an address is free for reuse before its unmapping is
 * reported, and only the kernel knows that an event is pending.
 */
bool ibres_watch_is_valid(struct ibres_watch *watch);

/*
 * Unregisters the mappings that no longer hold a watch, so that the program can
 * use its own userfaultfd on them and new neighbours merge with them. It reads
 * all of /proc/self/maps if a watch was removed since the last call.
 */
void ibres_monitor_trim(void);

#endif
