/*
 * With kernel.yama.ptrace_scope at 1, only a process's ancestors may trace it
 * or use CMA on it. PR_SET_PTRACER adds one process and its descendants. The
 * launcher's are the ranks of the job; any other ancestor, such as a login
 * shell or systemd, could have unrelated descendants.
 */
#include "ptracer.h"
#include "base.h"
#include "base/log.h"
#include <stdatomic.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Leaves text empty on failure. */
static void read_line(const char *path, char *text, int size)
{
	FILE *file = fopen(path, "re");

	if (!file || !fgets(text, size, file))
		text[0] = '\0';
	if (file)
		fclose(file);
}

int ibres_read_ptrace_scope(void)
{
	char text[16];

	read_line("/proc/sys/kernel/yama/ptrace_scope", text, sizeof(text));
	return (int) strtol(text, NULL, 10);
}

static bool is_launcher(const char *command)
{
	static const char *const launchers[] = {
		"flux-shell", "hydra_pmi_proxy", "mpiexec", "mpirun",
		"orted",      "orterun",	 "prte",    "prted",
		"prterun",    "slurmstepd",
	};

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++) {
		if (!strcmp(command, launchers[i]))
			return true;
	}
	return false;
}

pid_t ibres_find_launcher(void)
{
	/* Every process of a container may descend from its PID 1. */
	for (pid_t pid = getppid(); pid > 1;) {
		char path[32], text[128], *command, *command_end;

		/* The line is "PID (COMMAND) STATE PPID ...". */
		snprintf(path, sizeof(path), "/proc/%d/stat", pid);
		read_line(path, text, sizeof(text));
		command = strchr(text, '(');
		command_end = strrchr(text, ')');
		if (!command || !command_end ||
		    strlen(command_end) < sizeof(") S 1"))
			return 0;
		command++;
		/* Distributions add suffixes, as in mpirun.openmpi. */
		command[strcspn(command, ".)")] = '\0';
		if (is_launcher(command))
			return pid;
		pid = (pid_t) strtol(command_end + strlen(") S "), NULL, 10);
	}
	return 0;
}

void ibres_allow_cma_within_job(void)
{
	/* A forked child does not inherit the setting. */
	static _Atomic pid_t configured_pid;
	pid_t pid = getpid(), launcher;

	if (atomic_exchange(&configured_pid, pid) == pid ||
	    ibres_read_ptrace_scope() != 1)
		return;
	launcher = ibres_find_launcher();
	if (!launcher)
		ibres_log_info(
			FI_LOG_EP_CTRL,
			"shm: kernel.yama.ptrace_scope is 1 and no ancestor is a known job launcher, so peers cannot use CMA on this process");
	else if (prctl(PR_SET_PTRACER, (unsigned long) launcher, 0UL, 0UL, 0UL))
		ibres_log_info(FI_LOG_EP_CTRL, "shm: PR_SET_PTRACER failed: %s",
			       strerror(errno));
	else
		ibres_log_info(
			FI_LOG_EP_CTRL,
			"shm: the descendants of the launcher, PID %d, may use CMA on this process",
			launcher);
}
