/*
 * Blocking on a completion queue. Where the call has no timeout, a lost
 * wake-up is caught by the fixture's alarm.
 */
#include "delayed_action.h"
#include "support/fixture.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FOREVER (-1)

SUITE(wait);

static struct fi_cq_tagged_entry entry;
static size_t next_size;

static void open_waiting_receiver(enum fi_wait_obj wait_obj)
{
	set_pair(OPEN_ENDPOINT(.threading = FI_THREAD_SAFE),
		 OPEN_ENDPOINT(.threading = FI_THREAD_SAFE,
			       .cq.wait_obj = wait_obj));
	receiver->skip_polling = true;
}

static void with_each_wait_object(void (*check)(void))
{
	static const enum fi_wait_obj objects[] = {FI_WAIT_UNSPEC, FI_WAIT_FD,
						   FI_WAIT_YIELD};

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		open_waiting_receiver(objects[i]);
		check();
		close_all_endpoints();
	}
}

static void send_next(void)
{
	expect_success(send_tagged(forward, next_size, 1));
}

static void check_arrival(void)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *recv = recv_tagged(receiver, size, 1);
		fi_addr_t source;

		next_size = size;
		start_delayed_action(send_next);
		assert_returns(fi_cq_sreadfrom(receiver->cq, &entry, 1, &source,
					       NULL, FOREVER),
			       1);
		join_delayed_action();
		cr_assert_eq(entry.op_context, recv);
		assert_returns(source, reverse.dest);
		pattern_check(recv->buf, size, 1);
	}
}

Test(wait, sread_returns_an_arrival)
{
	with_each_wait_object(check_arrival);
}

static void check_timeout(void)
{
	assert_returns(fi_cq_sread(receiver->cq, &entry, 1, NULL, 0),
		       -FI_EAGAIN);
	assert_returns(fi_cq_sread(receiver->cq, &entry, 1, NULL, 10),
		       -FI_EAGAIN);
}

Test(wait, sread_times_out)
{
	with_each_wait_object(check_timeout);
}

static void signal_receiver(void)
{
	MUST(fi_cq_signal(receiver->cq));
}

static void check_signal(void)
{
	start_delayed_action(signal_receiver);
	assert_returns(fi_cq_sread(receiver->cq, &entry, 1, NULL, FOREVER),
		       -FI_EAGAIN);
	join_delayed_action();
}

Test(wait, a_signal_ends_sread)
{
	with_each_wait_object(check_signal);
}

static void check_error(void)
{
	recv_tagged(receiver, 1, 1);
	next_size = SMALL;
	start_delayed_action(send_next);
	assert_returns(fi_cq_sread(receiver->cq, &entry, 1, NULL, FOREVER),
		       -FI_EAVAIL);
	join_delayed_action();
}

Test(wait, an_error_ends_sread)
{
	with_each_wait_object(check_error);
}

Test(wait, sread_needs_a_wait_object)
{
	open_waiting_receiver(FI_WAIT_NONE);
	cr_assert_lt(fi_cq_sread(receiver->cq, &entry, 1, NULL, FOREVER), 0);
}

static int call_trywait(void)
{
	struct fid *fid = &receiver->cq->fid;

	return fi_trywait(receiver->fabric, &fid, 1);
}

static int poll_cq(int timeout)
{
	struct pollfd wait = {.events = POLLIN};

	MUST(fi_control(&receiver->cq->fid, FI_GETWAIT, &wait.fd));
	return poll(&wait, 1, timeout);
}

static void sleep_on_descriptor(void)
{
	if (call_trywait() == FI_SUCCESS)
		assert_returns(poll_cq(TEST_TIMEOUT_MS), 1);
}

Test(wait, the_wait_fd_wakes_a_blocked_thread)
{
	open_waiting_receiver(FI_WAIT_FD);
	FOR_EACH_PROTOCOL(size) {
		struct op *recv = recv_tagged(receiver, size, 1);

		next_size = size;
		start_delayed_action(send_next);
		REPEAT_UNTIL(fi_cq_read(receiver->cq, &entry, 1) == 1,
			     sleep_on_descriptor());
		join_delayed_action();
		pattern_check(recv->buf, size, 1);
	}
}

Test(wait, trywait_returns_eagain_until_the_queue_is_empty)
{
	open_waiting_receiver(FI_WAIT_FD);
	recv_tagged(receiver, SMALL, 1);
	expect_success(post_send(forward, make_pattern_op(SMALL, 1), 1,
				 FI_DELIVERY_COMPLETE));
	assert_returns(call_trywait(), -FI_EAGAIN);
	read_entry(receiver, &entry);
	/* A descriptor that stayed readable would make its user spin. */
	WAIT_UNTIL(call_trywait() == FI_SUCCESS && poll_cq(0) == 0);
}

Test(wait, trywait_reports_a_signal_once)
{
	open_waiting_receiver(FI_WAIT_FD);
	signal_receiver();
	assert_returns(call_trywait(), -FI_EAGAIN);
	assert_returns(call_trywait(), FI_SUCCESS);
}

struct waiter {
	pthread_t thread;
	_Atomic pid_t thread_id;
};

static void *wait_for_signal(void *argument)
{
	struct fi_cq_tagged_entry unused;

	((struct waiter *) argument)->thread_id = gettid();
	REQUIRE(fi_cq_sread(receiver->cq, &unused, 1, NULL, FOREVER) ==
		-FI_EAGAIN);
	return NULL;
}

/* Of its futex waits, only the provider's own sleep has a timeout. */
static bool is_asleep(const struct waiter *waiter)
{
	char path[64], line[256] = "", *field = line;
	unsigned long values[5];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall",
		 waiter->thread_id);
	file = fopen(path, "r");
	if (!file)
		return false;
	REQUIRE(fgets(line, sizeof(line), file));
	fclose(file);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		values[i] = strtoul(field, &field, 0);
	return values[0] == SYS_futex && values[4];
}

Test(wait, a_signal_ends_every_sread_and_no_later_one)
{
	struct waiter waiters[3] = {};

	if (access("/proc/self/syscall", R_OK))
		cr_skip_test("needs /proc/self/syscall");
	open_waiting_receiver(FI_WAIT_UNSPEC);
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		MUST(-pthread_create(&waiters[i].thread, NULL, wait_for_signal,
				     &waiters[i]));
		REPEAT_UNTIL(is_asleep(&waiters[i]), usleep(1000));
	}
	signal_receiver();
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		MUST(-pthread_join(waiters[i].thread, NULL));
	check_arrival();
}
