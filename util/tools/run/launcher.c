/*
 * Runs the launcher as if the user had started it directly: it inherits every
 * file descriptor, the process group, and the signal mask and dispositions.
 */
#include "run.h"

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* The shell's exit statuses. */
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127

[[noreturn]] static void exec_launcher(char **command, pid_t parent)
{
	int error;

	/* SIGKILL is the one fatal signal that the parent cannot forward. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	execvp(*command, command);
	error = errno;
	warn("%s", *command);
	_exit(error == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE);
}

/*
 * The terminal signals the whole process group, the launcher included. To
 * mpirun and srun a second SIGINT means to abort without cleanup.
 */
static bool is_from_terminal(const siginfo_t *info)
{
	return info->si_code == SI_KERNEL &&
	       (info->si_signo == SIGINT || info->si_signo == SIGQUIT ||
		info->si_signo == SIGTSTP || info->si_signo == SIGWINCH);
}

static int wait_for_launcher(pid_t launcher, const sigset_t *signals)
{
	for (;;) {
		siginfo_t info;
		int status;

		if (sigwaitinfo(signals, &info) < 0)
			continue;
		if (info.si_signo != SIGCHLD) {
			if (!is_from_terminal(&info) && info.si_pid != launcher)
				kill(launcher, info.si_signo);
		} else if (waitpid(launcher, &status, WNOHANG | WUNTRACED) >
			   0) {
			if (!WIFSTOPPED(status))
				return status;
			/* Job control waits for this process to stop. */
			if (WSTOPSIG(status) == SIGTSTP)
				raise(SIGSTOP);
		}
	}
}

int run_launcher(char **command, void (*on_start)(void))
{
	sighandler_t child_handler = signal(SIGCHLD, SIG_DFL);
	pid_t parent = getpid(), launcher;
	sigset_t signals, original_mask;

	sigfillset(&signals);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, &original_mask);
	launcher = fork();
	if (launcher < 0)
		warn("fork");
	if (!launcher) {
		signal(SIGCHLD, child_handler);
		sigprocmask(SIG_SETMASK, &original_mask, NULL);
		exec_launcher(command, parent);
	}
	on_start();
	/* Signals stay blocked, so that a late one cannot prevent cleanup. */
	return launcher < 0 ? W_EXITCODE(STATUS_NOT_EXECUTABLE, 0) :
			      wait_for_launcher(launcher, &signals);
}

void exit_with_status(int status)
{
	sigset_t signals;

	if (WIFEXITED(status))
		exit(WEXITSTATUS(status));
	/* Our core file would overwrite the launcher's. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){});
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &signals, NULL);
	raise(WTERMSIG(status));
	exit(128 + WTERMSIG(status));
}
