/* The provider leaves a program's signal handlers and exit as they were. */
#include "support/fixture.h"
#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

SUITE(host_program);

static void *protected_page;
static atomic_bool has_faulted;

static void unprotect_page(int signal_number)
{
	mprotect(protected_page, getpagesize(), PROT_READ | PROT_WRITE);
	has_faulted = true;
}

/* The receiver makes no call, so the fault is in the progress thread. */
Test(host_program, a_fault_in_a_receive_buffer_runs_the_handler)
{
	struct op *recv = make_op(0);

	OPEN_PAIR(0);
	protected_page = mmap(NULL, getpagesize(), PROT_READ,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(protected_page != MAP_FAILED);
	sigaction(SIGSEGV, &(struct sigaction){.sa_handler = unprotect_page},
		  NULL);
	receiver->skip_polling = true;
	MUST(fi_trecv(receiver->ep, protected_page, SMALL, NULL, ANY_SOURCE, 1,
		      0, recv));
	inject_tagged(forward, 1);
	WAIT_UNTIL(has_faulted);
	receiver->skip_polling = false;
	expect_success(recv);
	pattern_check(protected_page, SMALL, 1);
}

static atomic_bool is_polling;

[[noreturn]] static void *poll_forever(void *argument)
{
	struct test_ep *endpoint = argument;
	struct fi_cq_tagged_entry entry;

	for (;; is_polling = true)
		fi_cq_read(endpoint->cq, &entry, 1);
}

/* Runs after libfabric's destructor, so a crash in the poller is detected. */
static ssize_t delay_exit(void *cookie, const char *text, size_t length)
{
	usleep(50000);
	return (ssize_t) length;
}

[[noreturn]] static void exit_while_polling(void)
{
	FILE *flushed_at_exit = fopencookie(
		NULL, "w", (cookie_io_functions_t){.write = delay_exit});
	pthread_t thread;

	fputc(0, flushed_at_exit);
	OPEN_PAIR(0);
	transfer_and_verify(forward, LARGE, 1);
	MUST(-pthread_create(&thread, NULL, poll_forever, receiver));
	REPEAT_UNTIL(is_polling, usleep(100));
	exit(0);
}

static void skip_if_sanitized(void)
{
	if (SANITIZED)
		cr_skip_test("a sanitizer allows no thread in a forked child");
}

Test(host_program, exit_succeeds_while_another_thread_polls)
{
	skip_if_sanitized();
	expect_child_success(start_child(exit_while_polling));
}

/* Otherwise its sender would be told that the message was lost. */
Test(host_program, exit_acknowledges_received_messages)
{
	char name[FI_NAME_MAX];
	int name_pipe[2];
	pid_t child;

	skip_if_sanitized();
	MUST(pipe(name_pipe));
	child = fork_child();
	if (!child) {
		/* Makes every sleep exceed the ack delay, as under load. */
		prctl(PR_SET_TIMERSLACK, 10'000'000);
		receiver = OPEN_ENDPOINT(0);
		MUST(write(name_pipe[1], receiver->name, sizeof(name)));
		expect_message(recv_tagged(receiver, SMALL, 1), SMALL, 1);
		exit(0);
	}
	sender = OPEN_ENDPOINT(0);
	assert_returns(read(name_pipe[0], name, sizeof(name)), sizeof(name));
	forward =
		(struct route){sender, NULL, test_ep_insert_name(sender, name)};
	/* ICMP unreachable counts as a failure only after a first response. */
	expect_success(post_send(forward, make_pattern_op(SMALL, 2), 2,
				 FI_DELIVERY_COMPLETE));
	/* The sender must not poll: a retransmission is acked at once. */
	inject_tagged(forward, 1);
	expect_child_success(child);
	/* An error entry with no context would fail this loop. */
	for (double end = get_time_s() + 0.3; get_time_s() < end;)
		poll_endpoints();
}
