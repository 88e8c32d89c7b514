#include "base/thread.h"
#include "base.h"
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel kills a process whose thread faults with the signal blocked. */
static void get_asynchronous_signals(sigset_t *signals)
{
	static const int fault_signals[] = {SIGSEGV, SIGBUS,  SIGFPE,
					    SIGILL,  SIGTRAP, SIGSYS};

	sigfillset(signals);
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++)
		sigdelset(signals, fault_signals[i]);
}

void ibres_thread_block_signals(sigset_t *previous_mask)
{
	sigset_t signals;

	get_asynchronous_signals(&signals);
	pthread_sigmask(SIG_BLOCK, &signals, previous_mask);
}

int ibres_thread_start(pthread_t *thread, const char *name,
		       void *(*run)(void *), void *argument)
{
	sigset_t signals, previous_mask;
	pthread_attr_t attributes;
	int ret;

	get_asynchronous_signals(&signals);
	pthread_attr_init(&attributes);
	ret = pthread_attr_setsigmask_np(&attributes, &signals);
	/* AddressSanitizer ignores that attribute, and passes on our mask. */
	ibres_thread_block_signals(&previous_mask);
	if (!ret)
		ret = pthread_create(thread, &attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
	pthread_attr_destroy(&attributes);
	if (!ret)
		pthread_setname_np(*thread, name);
	return -ret;
}

/* The file starts with a system call's number, or else with "running". */
static bool is_blocked_outside_madvise(long tid)
{
	char path[64], text[16] = "", *end;
	long number;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%ld/syscall", tid);
	file = fopen(path, "re");
	if (!file)
		return false;
	if (!fgets(text, sizeof(text), file))
		text[0] = '\0';
	fclose(file);
	number = strtol(text, &end, 10);
	return end != text && number != SYS_madvise &&
	       number != SYS_process_madvise;
}

bool ibres_thread_may_be_in_madvise(pid_t excluded_tid)
{
	DIR *directory = opendir("/proc/self/task");
	struct dirent *entry;
	bool found = false;

	if (!directory)
		return true;
	while (!found && (entry = readdir(directory))) {
		long tid = strtol(entry->d_name, NULL, 10);

		found = tid && tid != gettid() && tid != excluded_tid &&
			!is_blocked_outside_madvise(tid);
	}
	closedir(directory);
	return found;
}
