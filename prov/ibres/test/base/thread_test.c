#include "base/thread.h"

#include <criterion/criterion.h>

static void block_signal(int signal_number)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, signal_number);
	cr_assert_eq(pthread_sigmask(SIG_BLOCK, &signals, NULL), 0);
}

static void *get_signal_mask(void *mask)
{
	pthread_sigmask(SIG_BLOCK, NULL, mask);
	return NULL;
}

Test(thread, a_fault_signal_that_the_caller_blocked_stays_blocked)
{
	sigset_t previous_mask, mask;

	block_signal(SIGTRAP);
	ibres_thread_block_signals(&previous_mask);
	get_signal_mask(&mask);
	pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
	cr_assert(sigismember(&mask, SIGTRAP));
	cr_assert(sigismember(&mask, SIGTERM));
	cr_assert_not(sigismember(&mask, SIGSEGV));
}

Test(thread, a_new_thread_does_not_inherit_blocked_fault_signals)
{
	pthread_t thread;
	sigset_t mask;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	cr_skip_test("the sanitizer may replace the new thread's signal mask");
#endif
	block_signal(SIGBUS);
	cr_assert_eq(
		ibres_thread_start(&thread, "test", get_signal_mask, &mask), 0);
	pthread_join(thread, NULL);
	cr_assert(sigismember(&mask, SIGTERM));
	cr_assert_not(sigismember(&mask, SIGBUS));
}
