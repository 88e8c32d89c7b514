/* Detection of lost pages, and the life cycle of the monitor thread. */
#include "base/clock.h"
#include "watch_fixture.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(monitor, .init = set_up_watcher);

/* Returns the signals that the monitor thread blocks, or 0 if there is none. */
static unsigned long long get_monitor_signal_mask(void)
{
	DIR *tasks = opendir("/proc/self/task");
	unsigned long long mask = 0;
	struct dirent *task;
	char text[4096];

	while (tasks && (task = readdir(tasks))) {
		const char *blocked;
		FILE *status;

		snprintf(text, sizeof(text), "/proc/self/task/%s/status",
			 task->d_name);
		status = fopen(text, "r");
		if (!status)
			continue;
		text[fread(text, 1, sizeof(text) - 1, status)] = 0;
		fclose(status);
		blocked = strstr(text, "SigBlk:");
		if (blocked && strstr(text, "ibres-monitor"))
			mask = strtoull(blocked + strlen("SigBlk:"), NULL, 16);
	}
	if (tasks)
		closedir(tasks);
	return mask;
}

static void assert_child_succeeds(pid_t child)
{
	int status;

	cr_assert_eq(waitpid(child, &status, 0), child);
	cr_assert_eq(status, 0);
}

Test(monitor, detects_partial_munmap)
{
	watch_pages(memory, 4);
	syscall(SYS_munmap, memory + PAGE, PAGE);
	assert_lost();
	ibres_watcher_close(&watcher);
	cr_assert_str_eq(get_registered_pages(), "........");
}

Test(monitor, detects_partial_overmapping_by_a_file)
{
	FILE *file = tmpfile();

	cr_assert_not_null(file);
	watch_pages(memory, 4);
	map_pages(memory + PAGE, 1, MAP_PRIVATE, fileno(file));
	assert_lost();
	ibres_watcher_close(&watcher);
	cr_assert_str_eq(get_registered_pages(), "........");
	fclose(file);
}

Test(monitor, detects_madvise_discards)
{
	watch_pages(memory, 4);
	madvise(memory + PAGE, PAGE, MADV_DONTNEED);
	assert_lost();
	watch_pages(memory + 4 * PAGE, 4);
	madvise(memory + 5 * PAGE, PAGE, MADV_FREE);
	assert_lost();
	ibres_watcher_close(&watcher);
	cr_assert_str_eq(get_registered_pages(), "........");
}

static atomic_bool is_spinning;

static void *spin_until_stopped(void *unused)
{
	is_spinning = true;
	while (atomic_load_explicit(&is_spinning, memory_order_relaxed))
		;
	return NULL;
}

static void watch_after_discard(struct ibres_watch *added, const char *start,
				size_t pages)
{
	for (int i = 0; !add_watch(added, start, pages); i++) {
		cr_assert_lt(i, 10000);
		usleep(1000);
	}
}

/* Any thread that is running could be the one in madvise(). */
static void check_running_discard(int later_discard_count)
{
	ibres_time start, elapsed;
	pthread_t thread;

	watch_pages(memory, 1);
	cr_assert_eq(pthread_create(&thread, NULL, spin_until_stopped, NULL),
		     0);
	while (!is_spinning)
		sched_yield();
	start = ibres_read_clock();
	madvise(memory + 2 * PAGE, PAGE, MADV_DONTNEED);
	for (int i = 0; i < later_discard_count; i++)
		madvise(memory + 7 * PAGE, PAGE, MADV_DONTNEED);
	watch_after_discard(&second_watch, memory + PAGE, 2);
	elapsed = ibres_read_clock() - start;
	is_spinning = false;
	pthread_join(thread, NULL);
	cr_assert_geq(elapsed, 100 * IBRES_MS);
	cr_assert(ibres_watch_is_valid(&second_watch));
}

Test(monitor, refuses_pages_whose_discard_may_still_be_running)
{
	check_running_discard(0);
}

Test(monitor, refuses_discarded_pages_after_the_history_overflows)
{
	check_running_discard(1100);
}

Test(monitor, refuses_discarded_pages_to_a_published_watcher)
{
	static _Atomic uint64_t sequence;

	ibres_watcher_publish(&watcher, &sequence);
	check_running_discard(0);
}

Test(monitor, sequence_changes_before_madvise_returns)
{
	static _Atomic uint64_t sequence;

	ibres_watcher_publish(&watcher, &sequence);
	for (uint64_t round = 0; round < 200; round++) {
		watch_after_discard(&watch, memory, 4);
		madvise(memory + PAGE, PAGE, MADV_DONTNEED);
		cr_assert_neq(sequence, 2 * round);
		assert_lost();
		cr_assert_eq(sequence >> 1, round + 1);
	}
}

Test(monitor, detects_mremap)
{
	int move = MREMAP_MAYMOVE | MREMAP_FIXED;

	watch_pages(memory, 2);
	syscall(SYS_mremap, memory, 2 * PAGE, 2 * PAGE, move | MREMAP_DONTUNMAP,
		memory + 4 * PAGE);
	assert_lost();
	watch_pages(memory, 2);
	syscall(SYS_mremap, memory, 2 * PAGE, PAGE, 0);
	assert_lost();
	watch_pages(memory, 1);
	syscall(SYS_mremap, memory + 7 * PAGE, PAGE, PAGE, move, memory);
	assert_lost();
}

Test(monitor, detects_brk_shrink)
{
	char *top;
	bool added;

	/* Starting the thread and asserting allocate, which moves the break. */
	cr_assert(add_watch(&second_watch, memory, 1));
	top = sbrk(3 * (intptr_t) PAGE);
	added = add_watch(&watch, top + -(uintptr_t) top % PAGE, 1);
	brk(top);
	cr_assert(added);
	assert_lost();
}

Test(monitor, detects_shmat_with_shm_remap)
{
	int segment = shmget(IPC_PRIVATE, PAGE, 0600);
	void *attached;

	watch_pages(memory, 2);
	attached = shmat(segment, memory, SHM_REMAP);
	shmctl(segment, IPC_RMID, NULL);
	cr_assert_eq(attached, memory);
	cr_assert_not(ibres_watch_is_valid(&watch));
}

static void *replace_memory(void *unused)
{
	syscall(SYS_mmap, memory, PAGE, RW, PRIVATE | MAP_FIXED, -1, 0);
	return NULL;
}

/* A second watch registers the new page, so only the event shows the change. */
Test(monitor, detects_address_reuse_before_the_event_is_read)
{
	unsigned stale_count = 0;
	pthread_t thread;

	for (int round = 0; round < 500; round++) {
		memory[0] = 1;
		watch_pages(memory, 1);
		cr_assert_eq(
			pthread_create(&thread, NULL, replace_memory, NULL), 0);
		while (*(volatile char *) memory)
			sched_yield();
		stale_count += !add_watch(&second_watch, memory, 1) ||
			       ibres_watch_is_valid(&watch);
		pthread_join(thread, NULL);
		ibres_watch_remove(&second_watch);
		assert_lost();
	}
	cr_assert_eq(stale_count, 0);
}

static void *discard_memory(void *unused)
{
	madvise(memory, 2 * PAGE, MADV_DONTNEED);
	return NULL;
}

Test(monitor, removing_a_watch_does_not_truncate_a_discard)
{
	unsigned undiscarded_count = 0;
	pthread_t thread;

	for (int round = 0; round < 500; round++) {
		memory[0] = memory[PAGE] = 1;
		watch_after_discard(&watch, memory, 1);
		watch_after_discard(&second_watch, memory + PAGE, 1);
		cr_assert_eq(
			pthread_create(&thread, NULL, discard_memory, NULL), 0);
		for (int i = 0; i < round % 64; i++)
			sched_yield();
		ibres_watch_remove(&watch);
		pthread_join(thread, NULL);
		ibres_watch_remove(&second_watch);
		undiscarded_count += memory[0] || memory[PAGE];
	}
	cr_assert_eq(undiscarded_count, 0);
}

#define SIGNAL_COUNT 300

static atomic_int handled_count;

static void unmap_in_handler(int signal)
{
	syscall(SYS_munmap, memory + handled_count * PAGE, PAGE);
	handled_count++;
}

static void *send_signals(void *thread)
{
	for (int i = 0; i < SIGNAL_COUNT; i++) {
		pthread_kill(*(pthread_t *) thread, SIGUSR1);
		while (handled_count <= i)
			usleep(10);
	}
	return NULL;
}

Test(monitor, a_signal_handler_can_unmap_during_any_call)
{
	pthread_t self = pthread_self(), thread;
	char *last_page;

	memory = map_pages(NULL, SIGNAL_COUNT + 1, PRIVATE, -1);
	last_page = memory + SIGNAL_COUNT * PAGE;
	watch_pages(last_page, 1);
	alarm(60); /* ends a deadlock */
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = unmap_in_handler},
		  NULL);
	cr_assert_eq(pthread_create(&thread, NULL, send_signals, &self), 0);
	while (handled_count < SIGNAL_COUNT &&
	       add_watch(&second_watch, last_page, 1) &&
	       ibres_watch_is_valid(&watch))
		ibres_watch_remove(&second_watch);
	cr_assert_eq(handled_count, SIGNAL_COUNT);
	pthread_join(thread, NULL);
}

Test(monitor, watches_across_mappings)
{
	mprotect(memory + 2 * PAGE, PAGE, PROT_READ);
	watch_pages(memory, 7);
	munmap(memory + 6 * PAGE, PAGE);
	assert_lost();
}

Test(monitor, refuses_all_but_private_anonymous_memory)
{
	int fd = memfd_create("monitor_test", 0);
	char *middle = memory + 3 * PAGE;

	cr_assert_eq(ftruncate(fd, PAGE), 0);
	map_pages(middle, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	cr_assert_not(add_watch(&watch, memory, 8));
	map_pages(middle, 1, MAP_SHARED, fd)[0] = 1;
	cr_assert_not(add_watch(&watch, memory, 8));
	map_pages(middle, 1, MAP_PRIVATE, fd);
	cr_assert_not(add_watch(&watch, middle, 1));
	middle[0] = 2;
	cr_assert_not(add_watch(&watch, middle, 1));
	munmap(middle, PAGE);
	cr_assert_not(add_watch(&watch, memory, 8));
	ibres_watcher_close(&watcher);
	cr_assert_str_eq(get_registered_pages(), "........");
	close(fd);
}

Test(monitor, watches_nothing_without_userfaultfd)
{
	struct sock_filter deny[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof(deny) / sizeof(*deny), deny};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		cr_skip_test("seccomp is not available");
	cr_assert_not(add_watch(&watch, memory, 1));
	cr_assert_eq(get_monitor_signal_mask(), 0);
}

Test(monitor, overlapping_watches_are_independent)
{
	watch_pages(memory, 6);
	cr_assert(add_watch(&second_watch, memory + 2 * PAGE, 2));
	ibres_watch_remove(&watch);
	munmap(memory, PAGE);
	cr_assert(ibres_watch_is_valid(&second_watch));
	munmap(memory + 3 * PAGE, PAGE);
	cr_assert_not(ibres_watch_is_valid(&second_watch));
}

Test(monitor, thread_runs_from_first_watch_to_last_close)
{
	struct ibres_watcher other;

	ibres_watcher_open(&other);
	cr_assert_eq(get_monitor_signal_mask(), 0);
	watch_pages(memory, 1);
	ibres_watcher_close(&other);
	munmap(memory, PAGE);
	assert_lost();
	cr_assert(get_monitor_signal_mask() & 1ULL << (SIGTERM - 1));

	ibres_watcher_close(&watcher);
	/* A joined thread lingers in /proc for a moment. */
	while (get_monitor_signal_mask())
		sched_yield();
	ibres_watcher_open(&watcher);
	watch_pages(memory + PAGE, 1);
}

static bool check_monitor_in_child(void)
{
	bool is_ok = !ibres_watch_is_valid(&watch) &&
		     !add_watch(&second_watch, memory, 1);

	ibres_watch_remove(&watch);
	ibres_watcher_close(&watcher);
#ifndef __SANITIZE_THREAD__ /* which forbids threads after such a fork */
	ibres_watcher_open(&watcher);
	is_ok &= add_watch(&watch, memory, 1) && ibres_watch_is_valid(&watch);
	munmap(memory, PAGE);
	is_ok &= !ibres_watch_is_valid(&watch);
	ibres_watch_remove(&watch);
	ibres_watcher_close(&watcher);
#endif
	return is_ok;
}

Test(monitor, a_forked_child_does_not_affect_the_parent)
{
	pid_t child;

	watch_pages(memory, 1);
	child = fork();
	if (!child)
		_exit(!check_monitor_in_child());
	assert_child_succeeds(child);
	cr_assert(ibres_watch_is_valid(&watch));
	munmap(memory, PAGE);
	assert_lost();
}

Test(monitor, child_with_the_descriptor_blocks_no_munmap)
{
	char *moved = memory + 4 * PAGE, byte;
	int pipe_fds[2];
	pid_t child;

	watch_pages(memory, 1);
	cr_assert(add_watch(&second_watch, memory + 2 * PAGE, 1));
	syscall(SYS_mremap, memory, PAGE, 3 * PAGE,
		MREMAP_MAYMOVE | MREMAP_FIXED, moved);
	assert_lost();

	/* A raw clone runs no fork handlers. */
	cr_assert_eq(pipe(pipe_fds), 0);
	child = (pid_t) syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child) {
		close(pipe_fds[1]);
		syscall(SYS_exit_group, read(pipe_fds[0], &byte, 1));
	}

	ibres_watch_remove(&second_watch);
	ibres_watcher_close(&watcher);
	cr_assert_str_eq(get_registered_pages(), "........");
	munmap(moved, 3 * PAGE);
	close(pipe_fds[1]);
	assert_child_succeeds(child);
}
