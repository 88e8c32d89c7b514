/* The domains of this process: opening, closing, forking and unloading. */
#include "base/exhaustion.h"
#include "internal.h"
#include "progress/debug_socket.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

static pthread_mutex_t domains_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, ibres_progress) domains;

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void init_locks(struct ibres_progress *progress, bool use_bias)
{
	ibres_progress_init_groups(progress, use_bias);
	pthread_mutex_init(&progress->clock_mutex, NULL);
	ibres_optional_mutex_init(&progress->poll_set_mutex,
				  !progress->is_serialized);
	ibres_optional_mutex_init(&progress->resume_mutex,
				  !progress->is_serialized);
}

static void lock_domains(void)
{
	pthread_mutex_lock(&domains_mutex);
}

static void unlock_domains(void)
{
	pthread_mutex_unlock(&domains_mutex);
}

/* Peers take an open socket to mean that its process is alive. */
static void close_sockets(struct ibres_worker *worker)
{
	if (worker->shm)
		close(worker->shm->rail.fd);
	for (int i = 0; i < worker->channels.rail_count; i++) {
		if (worker->channels.rails[i]->link == IBRES_UDP)
			close(worker->channels.rails[i]->fd);
	}
}

/* The child has no progress threads, and must not poll its parent's workers. */
static void detach_domains_in_child(void)
{
	struct ibres_progress *progress;
	struct ibres_progress_entry *entry;

	LIST_FOREACH (progress, &domains, link) {
		for (int i = 0; i < IBRES_MAX_GROUPS; i++) {
			LIST_FOREACH (entry, &progress->groups[i].entries, link)
				close_sockets(&entry->worker);
		}
		close_fd(&progress->thread.debug_fd);
		progress->is_inherited = true;
		progress->thread.has_taken_over = false;
		init_locks(progress, false);
	}
	LIST_INIT(&domains);
	unlock_domains();
}

static void register_fork_handlers(void)
{
	pthread_atfork(lock_domains, unlock_domains, detach_domains_in_child);
}

static int open_descriptors(struct ibres_progress *progress)
{
	progress->thread.wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (progress->thread.wakeup_fd < 0)
		return -errno;
	progress->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (progress->epoll_fd < 0)
		return -errno;
	progress->wakeup_epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (progress->wakeup_epoll_fd < 0)
		return -errno;
	progress->thread.timer_fd =
		timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (progress->thread.timer_fd < 0)
		return -errno;
	progress->thread.debug_fd = ibres_debug_socket_listen();
	return 0;
}

static void close_descriptors(struct ibres_progress *progress)
{
	close_fd(&progress->thread.debug_fd);
	close_fd(&progress->thread.timer_fd);
	close_fd(&progress->wakeup_epoll_fd);
	close_fd(&progress->epoll_fd);
	close_fd(&progress->thread.wakeup_fd);
}

int ibres_progress_open(struct ibres_progress *progress,
			const struct ibres_tuning *tuning, bool is_serialized)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, register_fork_handlers);
	*progress = (struct ibres_progress){
		.thread.debug_fd = -1,
		.thread.timer_fd = -1,
		.tuning = tuning->progress,
		.is_serialized = is_serialized,
		.epoll_fd = -1,
		.wakeup_epoll_fd = -1,
	};
	init_locks(progress, is_serialized);
	ret = open_descriptors(progress);
	if (!ret)
		ret = ibres_progress_thread_start(progress);
	if (ret) {
		close_descriptors(progress);
		ibres_report("cannot start the domain's progress thread: %s",
			     ibres_describe_error(ret).text);
		return ret;
	}
	lock_domains();
	LIST_INSERT_HEAD(&domains, progress, link);
	unlock_domains();
	return 0;
}

void ibres_progress_close(struct ibres_progress *progress)
{
	if (!progress->is_inherited) {
		lock_domains();
		LIST_REMOVE(progress, link);
		unlock_domains();
		ibres_progress_thread_stop(&progress->thread);
	}
	close_descriptors(progress);
	ibres_timer_heap_cleanup(&progress->resume_timers);
}

/* A signal handler may call exit() with any lock held, so waits are bounded. */
void ibres_progress_unload(void)
{
	ibres_time deadline = ibres_read_clock() + IBRES_EXIT_FLUSH_TIME;
	struct timespec timeout = {deadline / IBRES_S, deadline % IBRES_S};
	struct ibres_progress *progress;

	if (pthread_mutex_trylock(&domains_mutex))
		return;
	LIST_FOREACH (progress, &domains, link) {
		progress->thread.should_flush = true;
		ibres_progress_thread_wake(&progress->thread);
	}
	LIST_FOREACH (progress, &domains, link)
		sem_clockwait(&progress->thread.flush_done, CLOCK_MONOTONIC,
			      &timeout);
	unlock_domains();
}
