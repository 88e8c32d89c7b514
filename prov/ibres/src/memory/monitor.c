#include "monitor.h"
#include "base/log.h"
#include "base/thread.h"
#include "coverage.h"
#include "memory/page_guard.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

/*
 * madvise() discards the pages only after its event has been read, and nothing
 * reports when. For this long, pages that are pinned there may still be
 * discarded.
 */
#define DISCARD_DURATION (100 * IBRES_MS)
#define MAX_DISCARDS 1024

struct discard {
	struct ibres_range span;
	ibres_time deadline;
};

/*
 * A thread that unmaps watched memory, perhaps inside free(), sleeps until the
 * monitor thread has read the event. So that thread never allocates, and nobody
 * allocates, frees or unmaps under the one lock it takes. It reads under that
 * lock, so whoever holds it sees the effect of every event read so far.
 *
 * A signal handler may unmap too, or suspend its thread for a collector that
 * does. So signals are blocked under that lock.
 */
static struct {
	pthread_mutex_t lifecycle_lock; /* taken first; never by the thread */
	unsigned watcher_count;
	bool start_attempted, is_running;
	pthread_t thread;
	sem_t has_started;
	int fd, stop_fd;
	struct ibres_coverage coverage;
	atomic_bool needs_trim; /* a registered mapping may hold no watch */

	atomic_bool is_reading; /* until the event is handled */

	pthread_mutex_t lock;
	RB_HEAD(watch_tree, ibres_watch) watches; /* those not lost */
	unsigned long move_count;
	struct discard discards[MAX_DISCARDS]; /* the latest, as a ring */
	unsigned discard_count;
	pid_t tid; /* of the monitor thread, once it has read a discard */
	LIST_HEAD(, ibres_watcher) published;

	/* Incremented in a forked child, to invalidate inherited watchers. */
	unsigned generation;
} monitor = {.lifecycle_lock = PTHREAD_MUTEX_INITIALIZER,
	     .lock = PTHREAD_MUTEX_INITIALIZER};

static int get_size_class(struct ibres_range span)
{
	return 63 - __builtin_clzll(span.end - span.start);
}

/*
 * Watches overlap freely. Sorting by size class, then by address, bounds how
 * far before a span the watches that reach into it can start.
 */
static int compare_watches(struct ibres_watch *a, struct ibres_watch *b)
{
	if (get_size_class(a->span) != get_size_class(b->span))
		return get_size_class(a->span) - get_size_class(b->span);
	if (a->span.start != b->span.start)
		return a->span.start < b->span.start ? -1 : 1;
	/* A search key has no watcher, and goes before its equals. */
	if (!a->watcher || !b->watcher)
		return a->watcher ? 1 : -1;
	return ((uintptr_t) a > (uintptr_t) b) -
	       ((uintptr_t) a < (uintptr_t) b);
}

RB_GENERATE_INTERNAL(watch_tree, ibres_watch, node, compare_watches,
		     __attribute__((unused)) static)

/* Returns the lowest overlapping watch of the smallest class that has one. */
static struct ibres_watch *find_overlap(struct ibres_range span)
{
	struct ibres_watch *watch = RB_MIN(watch_tree, &monitor.watches);
	struct ibres_watch key = {};

	while (watch) {
		int class = get_size_class(watch->span);
		uintptr_t size = (uintptr_t) 1 << class;

		key.span.start =
			span.start > 2 * size ? span.start - 2 * size : 0;
		key.span.end = key.span.start + size;
		watch = RB_NFIND(watch_tree, &monitor.watches, &key);
		while (watch && get_size_class(watch->span) == class &&
		       watch->span.start < span.end) {
			if (watch->span.end > span.start)
				return watch;
			watch = RB_NEXT(watch_tree, &monitor.watches, watch);
		}

		key.span = (struct ibres_range){0, 2 * size};
		watch = RB_NFIND(watch_tree, &monitor.watches, &key);
	}
	return NULL;
}

static void lock_monitor(sigset_t *previous_mask)
{
	ibres_thread_block_signals(previous_mask);
	pthread_mutex_lock(&monitor.lock);
}

static void unlock_monitor(const sigset_t *previous_mask)
{
	pthread_mutex_unlock(&monitor.lock);
	pthread_sigmask(SIG_SETMASK, previous_mask, NULL);
}

/*
 * Lets the monitor thread take the lock. sched_yield() would not, under
 * SCHED_FIFO.
 */
static void wait_for_monitor_thread(void)
{
	pthread_mutex_unlock(&monitor.lock);
	usleep(1);
	pthread_mutex_lock(&monitor.lock);
}

static void handle_event(const struct ibres_uffd_event *event)
{
	struct ibres_watch *watch;

	while ((watch = find_overlap(event->span))) {
		RB_REMOVE(watch_tree, &monitor.watches, watch);
		watch->lost = true;
		LIST_INSERT_HEAD(&watch->watcher->lost, watch, lost_link);
		watch->watcher->any_lost = true;
		if (watch->watcher->sequence)
			*watch->watcher->sequence += 2;
	}

	if (event->kind == IBRES_UFFD_DISCARDING) {
		monitor.tid = gettid();
		monitor.discards[monitor.discard_count++ % MAX_DISCARDS] =
			(struct discard){event->span,
					 ibres_read_clock() + DISCARD_DURATION};
	}

	/* A moved mapping stays registered. */
	if (event->kind == IBRES_UFFD_MOVED)
		monitor.move_count++;
}

/* The thread that raised the event stays blocked until it has been read. */
static void begin_event(void)
{
	struct ibres_watcher *watcher;
	uint64_t previous_bits = 0;

	monitor.is_reading = true;
	LIST_FOREACH (watcher, &monitor.published, published_link) {
		*watcher->sequence |= IBRES_EVENT_PENDING;
		previous_bits |=
			atomic_fetch_and(watcher->sequence, ~IBRES_GRACE_BIT);
	}
	if (previous_bits & IBRES_GRACE_BIT)
		ibres_sleep(IBRES_GRACE_PERIOD);
}

static void end_event(void)
{
	struct ibres_watcher *watcher;

	monitor.is_reading = false;
	LIST_FOREACH (watcher, &monitor.published, published_link)
		*watcher->sequence &= ~IBRES_EVENT_PENDING;
}

static void *read_events(void *unused)
{
	struct pollfd fds[] = {{.fd = monitor.fd, .events = POLLIN},
			       {.fd = monitor.stop_fd, .events = POLLIN}};
	struct ibres_uffd_event event;

	sem_post(&monitor.has_started);
	while (!fds[1].revents) {
		poll(fds, 2, -1);
		pthread_mutex_lock(&monitor.lock);
		begin_event();
		if (ibres_uffd_read(monitor.fd, &event))
			handle_event(&event);
		end_event();
		pthread_mutex_unlock(&monitor.lock);
	}
	return NULL;
}

static void close_descriptors(void)
{
	ibres_coverage_close(&monitor.coverage);
	close(monitor.stop_fd);
	close(monitor.fd);
}

static bool start_monitor(void)
{
	monitor.fd = ibres_uffd_open();
	if (monitor.fd < 0) {
		ibres_log_info(
			FI_LOG_MR,
			"userfaultfd is unavailable, so memory is registered for each transfer and no lease outlasts an operation: %s",
			strerror(-monitor.fd));
		return false;
	}
	monitor.stop_fd = eventfd(0, EFD_CLOEXEC);
	sem_init(&monitor.has_started, 0, 0);
	if (ibres_coverage_open(&monitor.coverage, monitor.fd) ||
	    monitor.stop_fd < 0 ||
	    ibres_thread_start(&monitor.thread, "ibres-monitor", read_events,
			       NULL)) {
		ibres_log_info(
			FI_LOG_MR,
			"cannot start the memory monitor, so memory is registered for each transfer; check that /proc is mounted, and ulimit -n and -u");
		close_descriptors();
		return false;
	}
	/*
	 * AddressSanitizer remaps shadow memory as a thread starts. If that
	 * were registered by then, the thread would wait for itself.
	 */
	while (sem_wait(&monitor.has_started))
		;
	ibres_log_info(FI_LOG_MR,
		       "monitoring registered memory with userfaultfd");
	return true;
}

/* Returns monitor.move_count, once no event is pending. */
static unsigned long wait_for_pending_events(void)
{
	unsigned long move_count;
	sigset_t mask;

	lock_monitor(&mask);
	while (ibres_uffd_has_pending_event(monitor.fd))
		wait_for_monitor_thread();
	move_count = monitor.move_count;
	unlock_monitor(&mask);
	return move_count;
}

/*
 * Closing the descriptor unregisters nothing while a child holds a copy, and
 * with no reader the next munmap() would hang. So leave nothing registered,
 * including what mremap() moves during the scan.
 */
static void stop_monitor(void)
{
	unsigned long move_count;

	monitor.start_attempted = false;
	if (!monitor.is_running)
		return;

	do {
		move_count = wait_for_pending_events();
		ibres_coverage_clear(&monitor.coverage);
	} while (wait_for_pending_events() != move_count);

	eventfd_write(monitor.stop_fd, 1);
	pthread_join(monitor.thread, NULL);
	monitor.is_running = false;
	close_descriptors();
}

static void invalidate_watchers(void)
{
	monitor.generation++;
	monitor.watcher_count = 0;
	RB_INIT(&monitor.watches);
	LIST_INIT(&monitor.published);
}

static bool is_inherited(const struct ibres_watcher *watcher)
{
	return watcher->generation != monitor.generation;
}

/*
 * The locks are not held across fork(), which goes on to wait for malloc's
 * locks, whose holder may be waiting for the monitor thread.
 */
static void reset_in_child(void)
{
	pthread_mutex_init(&monitor.lifecycle_lock, NULL);
	pthread_mutex_init(&monitor.lock, NULL);
	if (monitor.is_running)
		close_descriptors();
	monitor.start_attempted = monitor.is_running = false;
	monitor.is_reading = false;
	invalidate_watchers();
}

static bool has_fork_handler;

static void install_fork_handler(void)
{
	has_fork_handler = !pthread_atfork(NULL, NULL, reset_in_child);
}

void ibres_watcher_open(struct ibres_watcher *watcher)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_fork_handler);
	LIST_INIT(&watcher->lost);
	atomic_init(&watcher->any_lost, false);
	watcher->sequence = NULL;

	pthread_mutex_lock(&monitor.lifecycle_lock);
	watcher->generation = monitor.generation;
	monitor.watcher_count++;
	pthread_mutex_unlock(&monitor.lifecycle_lock);
}

void ibres_watcher_publish(struct ibres_watcher *watcher,
			   _Atomic uint64_t *sequence)
{
	sigset_t mask;

	lock_monitor(&mask);
	watcher->sequence = sequence;
	if (!is_inherited(watcher))
		LIST_INSERT_HEAD(&monitor.published, watcher, published_link);
	unlock_monitor(&mask);
}

void ibres_watcher_close(struct ibres_watcher *watcher)
{
	sigset_t mask;

	lock_monitor(&mask);
	if (watcher->sequence && !is_inherited(watcher))
		LIST_REMOVE(watcher, published_link);
	unlock_monitor(&mask);

	pthread_mutex_lock(&monitor.lifecycle_lock);
	if (!is_inherited(watcher) && !--monitor.watcher_count)
		stop_monitor();
	pthread_mutex_unlock(&monitor.lifecycle_lock);
}

struct ibres_watch *ibres_watcher_find_lost(struct ibres_watcher *watcher)
{
	struct ibres_watch *watch;
	sigset_t mask;

	if (!atomic_load_explicit(&watcher->any_lost, memory_order_relaxed))
		return NULL;

	lock_monitor(&mask);
	watch = is_inherited(watcher) ? NULL : LIST_FIRST(&watcher->lost);
	watcher->any_lost = watch != NULL;
	unlock_monitor(&mask);
	return watch;
}

/* Also true if the ring has dropped a discard that was recent at that time. */
static bool was_recently_discarded(struct ibres_range span, ibres_time time)
{
	for (unsigned age = 1; age <= MAX_DISCARDS; age++) {
		const struct discard *discard =
			&monitor.discards[(monitor.discard_count - age) %
					  MAX_DISCARDS];

		if (time >= discard->deadline)
			return false;
		if (discard->span.start < span.end &&
		    span.start < discard->span.end)
			break;
	}
	return true;
}

static int try_add_watch(struct ibres_watch *watch)
{
	int ret = ibres_uffd_verify(monitor.fd, watch->span);

	/* It changes nothing, but fails if another userfaultfd has the span. */
	if (!ret)
		ret = ibres_uffd_register(monitor.fd, watch->span);
	if (!ret)
		RB_INSERT(watch_tree, &monitor.watches, watch);
	return ret;
}

static bool register_and_add(struct ibres_watch *watch, ibres_time start_time)
{
	bool is_recent;
	pid_t monitor_tid;
	sigset_t mask;
	int ret;

	ibres_coverage_add(&monitor.coverage, watch->span);
	lock_monitor(&mask);
	while ((ret = try_add_watch(watch)) == -EAGAIN)
		wait_for_monitor_thread();
	is_recent = was_recently_discarded(watch->span, start_time);
	monitor_tid = monitor.tid;
	unlock_monitor(&mask);

	if (!ret && is_recent && ibres_thread_may_be_in_madvise(monitor_tid)) {
		ibres_watch_remove(watch);
		return false;
	}
	if (ret)
		monitor.needs_trim = true;
	return !ret;
}

bool ibres_watch_add(struct ibres_watcher *watcher, struct ibres_watch *watch,
		     struct ibres_range span)
{
	/* Read before any wait, which ends just as a discard resumes. */
	ibres_time start_time = ibres_read_clock();
	bool is_added;

	if (is_inherited(watcher))
		return false;
	*watch = (struct ibres_watch){.span = span, .watcher = watcher};
	/* Held throughout, so that ibres_monitor_trim() cannot miss the watch.
	 */
	pthread_mutex_lock(&monitor.lifecycle_lock);
	if (!monitor.start_attempted) {
		monitor.start_attempted = true;
		monitor.is_running = has_fork_handler && start_monitor();
	}
	is_added = monitor.is_running && register_and_add(watch, start_time);
	pthread_mutex_unlock(&monitor.lifecycle_lock);
	return is_added;
}

void ibres_watch_remove(struct ibres_watch *watch)
{
	sigset_t mask;

	lock_monitor(&mask);
	if (!is_inherited(watch->watcher)) {
		if (watch->lost)
			LIST_REMOVE(watch, lost_link);
		else
			RB_REMOVE(watch_tree, &monitor.watches, watch);
		monitor.needs_trim = true;
	}
	unlock_monitor(&mask);
}

static bool is_watched(struct ibres_range span)
{
	sigset_t mask;
	bool has_watch;

	lock_monitor(&mask);
	has_watch = find_overlap(span);
	unlock_monitor(&mask);
	return has_watch;
}

void ibres_monitor_trim(void)
{
	if (!atomic_exchange(&monitor.needs_trim, false))
		return;
	pthread_mutex_lock(&monitor.lifecycle_lock);
	if (monitor.is_running &&
	    ibres_coverage_trim(&monitor.coverage, is_watched))
		monitor.needs_trim = true;
	pthread_mutex_unlock(&monitor.lifecycle_lock);
}

static int check_watch(const struct ibres_watch *watch)
{
	if (is_inherited(watch->watcher) || watch->lost)
		return -ESTALE;
	/* Also catches shmat(SHM_REMAP), which replaces memory silently. */
	return ibres_uffd_verify(monitor.fd, watch->span);
}

/* Every cache hit calls this, so it locks only while an event is handled. */
bool ibres_watch_is_valid(struct ibres_watch *watch)
{
	sigset_t mask;
	int ret;

	while ((ret = check_watch(watch)) == -EAGAIN)
		usleep(1);
	if (monitor.is_reading) {
		lock_monitor(&mask);
		unlock_monitor(&mask);
	}
	return !ret && !watch->lost;
}
