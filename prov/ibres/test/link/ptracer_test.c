#include "link/shm/ptracer.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNPRIVILEGED_UID 65534

/* Runs function in a child process, and returns whether it returned true. */
static bool run_in_child(bool (*function)(void))
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(!function());
	return waitpid(child, &status, 0) == child && !status;
}

static pid_t launcher_pid, rank_pid;

static bool finds_launcher(void)
{
	return ibres_find_launcher() == launcher_pid;
}

static bool run_wrapper_script(void)
{
	prctl(PR_SET_NAME, "a) S 1 (script");
	return run_in_child(finds_launcher);
}

Test(ptracer, finds_the_launcher_above_a_wrapper_script)
{
	launcher_pid = getpid();
	prctl(PR_SET_NAME, "mpirun.openmpi");
	cr_assert(run_in_child(run_wrapper_script));
	prctl(PR_SET_NAME, "bash");
	cr_assert_not(run_in_child(run_wrapper_script));
}

static bool can_read_rank(void)
{
	pid_t copy;

	return process_vm_readv(rank_pid, &(struct iovec){&copy, sizeof(copy)},
				1, &(struct iovec){&rank_pid, sizeof(rank_pid)},
				1, 0) > 0;
}

/* Starts a rank, and stops until the test has tried to read that rank. */
static bool run_launcher(int pid_fd)
{
	bool is_readable;

	prctl(PR_SET_NAME, "prted");
	rank_pid = fork();
	if (!rank_pid) {
		ibres_allow_cma_within_job();
		raise(SIGSTOP);
		_exit(0);
	}
	if (rank_pid < 0)
		return false;
	waitpid(rank_pid, NULL, WUNTRACED);
	is_readable = run_in_child(can_read_rank);
	if (write(pid_fd, &rank_pid, sizeof(rank_pid)) > 0)
		raise(SIGSTOP);
	kill(rank_pid, SIGKILL);
	return is_readable;
}

Test(ptracer, only_the_ranks_of_the_job_gain_access)
{
	int pipe_fds[2], status;
	bool outsider_can_read;

	if (ibres_read_ptrace_scope() != 1)
		cr_skip_test("kernel.yama.ptrace_scope is not 1");
	/* CAP_SYS_PTRACE would override Yama. */
	if (!getuid() && setuid(UNPRIVILEGED_UID))
		cr_skip_test("cannot drop root's capabilities");
	prctl(PR_SET_DUMPABLE, 1);
	cr_assert_eq(pipe(pipe_fds), 0);
	launcher_pid = fork();
	if (!launcher_pid)
		_exit(!run_launcher(pipe_fds[1]));
	close(pipe_fds[1]);
	cr_assert_gt(read(pipe_fds[0], &rank_pid, sizeof(rank_pid)), 0);
	waitpid(launcher_pid, NULL, WUNTRACED);
	outsider_can_read = run_in_child(can_read_rank);
	kill(launcher_pid, SIGCONT);
	cr_assert_eq(waitpid(launcher_pid, &status, 0), launcher_pid);
	cr_assert_eq(status, 0, "a rank cannot read its sibling");
	cr_assert_not(outsider_can_read);
}
