/* fork() does not affect the parent's transfers and objects. */
#include "support/fixture.h"
#include "support/process.h"

#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

SUITE_WITH_PAIR(fork);

static void transfer_between(struct op *send, struct op *recv, uint64_t seed)
{
	send->done = recv->done = false;
	pattern_fill(send->buf, send->size, seed);
	post_recv(receiver, recv, ANY_SOURCE, 1, 0, 0);
	expect_success(post_send(forward, send, 1, 0));
	expect_message(recv, recv->size, seed);
}

/* After copy-on-write, a cached registration could map the child's pages. */
Test(fork, registered_buffers_stay_valid_in_the_parent)
{
	struct op *send = make_op(LARGE), *recv = make_op(LARGE);
	pid_t child;

	transfer_between(send, recv, 1);
	transfer_between(send, recv, 2);
	child = fork_child();
	if (!child) {
		sleep(TEST_TIMEOUT_S);
		_exit(0);
	}
	transfer_between(send, recv, 3);
	kill_child(child);
}

Test(fork, a_child_owns_its_copy_of_a_buffer_in_flight)
{
	struct op *send;
	pid_t child;

	transfer_and_verify(forward, LARGE, 1);
	send = send_tagged(forward, LARGE, 2);
	flush_route(forward);
	child = fork_child();
	if (!child) {
		memset(send->buf, 0, LARGE);
		_exit(0);
	}
	expect_child_success(child);
	expect_message(recv_tagged(receiver, LARGE, 2), LARGE, 2);
	expect_success(send);
}

Test(fork, a_childs_close_does_not_unlink_a_named_av)
{
	char name[32];
	struct fi_av_attr attr = {.name = name};
	struct fid_av *writer, *reader;
	unsigned long long unique;
	pid_t child;

	/* Tests in other PID namespaces share /dev/shm. */
	MUST(getrandom(&unique, sizeof(unique), 0));
	snprintf(name, sizeof(name), "test-%llx", unique);
	MUST(fi_av_open(sender->domain, &attr, &writer, NULL));
	test_ep_adopt(sender, &writer->fid);
	child = fork_child();
	if (!child)
		_exit(-fi_close(&writer->fid));
	expect_child_success(child);
	attr.flags = FI_READ;
	MUST(fi_av_open(receiver->domain, &attr, &reader, NULL));
	test_ep_adopt(receiver, &reader->fid);
}

Test(fork, a_childs_close_leaves_an_event_queue_readable)
{
	struct fi_eq_attr attr = {.flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
	struct pollfd request = {.events = POLLIN};
	struct fi_eq_entry entry = {};
	struct fid_eq *eq;
	pid_t child;

	MUST(fi_eq_open(sender->fabric, &attr, &eq, NULL));
	test_ep_adopt(sender, &eq->fid);
	MUST(fi_control(&eq->fid, FI_GETWAIT, &request.fd));
	MUST(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0));
	child = fork_child();
	if (!child)
		_exit(-fi_close(&eq->fid));
	expect_child_success(child);
	assert_returns(poll(&request, 1, 0), 1);
}

/* Another thread may have been in the middle of updating it at the fork. */
Test(fork, a_childs_close_does_not_walk_the_receive_queue)
{
	const size_t count = 10000;
	pid_t child;
	char byte;

	if (SANITIZED)
		cr_skip_test("memory cannot be measured under a sanitizer");
	for (size_t tag = 0; tag < count; tag++)
		MUST(fi_trecv(receiver->ep, &byte, 1, NULL, ANY_SOURCE, tag, 0,
			      NULL));
	child = fork_child();
	if (!child) {
		size_t used_bytes = mallinfo2().uordblks;

		_exit(fi_close(&receiver->ep->fid) ||
		      mallinfo2().uordblks + 64 * count < used_bytes);
	}
	expect_child_success(child);
}
