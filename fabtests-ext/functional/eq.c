/* Event queues. */
#include "delayed_action.h"
#include "support/fixture.h"

#include <poll.h>

static struct test_ep *endpoint;
static struct fid_eq *eq;
static struct fi_eq_entry entry;
static uint32_t event;

static void set_up(void)
{
	struct fi_eq_attr attr = {
		.size = 32,
		.flags = FI_WRITE,
		.wait_obj = FI_WAIT_FD,
	};

	set_up_test();
	endpoint = OPEN_ENDPOINT(.disabled = true, .threading = FI_THREAD_SAFE);
	MUST(fi_eq_open(endpoint->fabric, &attr, &eq, NULL));
}

static void tear_down(void)
{
	test_ep_close_fid(endpoint);
	MUST(fi_close(&eq->fid));
	tear_down_test();
}

TestSuite(eq, .init = set_up, .fini = tear_down);

static void write_event(uint64_t data)
{
	struct fi_eq_entry written = {.fid = &eq->fid, .data = data};

	REQUIRE(fi_eq_write(eq, FI_NOTIFY, &written, sizeof(written), 0) ==
		sizeof(written));
}

static void write_one(void)
{
	write_event(1);
}

static void assert_next(uint64_t data, uint64_t flags)
{
	assert_returns(fi_eq_read(eq, &event, &entry, sizeof(entry), flags),
		       sizeof(entry));
	assert_returns(event, FI_NOTIFY);
	assert_returns(entry.data, data);
}

Test(eq, an_empty_queue_returns_eagain)
{
	struct fi_eq_err_entry error = {};

	assert_returns(fi_eq_read(eq, &event, &entry, sizeof(entry), 0),
		       -FI_EAGAIN);
	assert_returns(fi_eq_sread(eq, &event, &entry, sizeof(entry), 10, 0),
		       -FI_EAGAIN);
	assert_returns(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
}

Test(eq, events_are_ordered_and_peek_does_not_consume)
{
	for (uint64_t i = 0; i < 32; i++)
		write_event(i);
	for (uint64_t i = 0; i < 32; i++) {
		assert_next(i, FI_PEEK);
		assert_next(i, 0);
	}
}

Test(eq, an_event_ends_sread)
{
	start_delayed_action(write_one);
	assert_returns(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0),
		       sizeof(entry));
	join_delayed_action();
}

Test(eq, the_wait_fd_is_readable_while_an_event_is_queued)
{
	struct pollfd wait = {.events = POLLIN};
	struct fid *fid = &eq->fid;

	MUST(fi_control(fid, FI_GETWAIT, &wait.fd));
	assert_returns(fi_trywait(endpoint->fabric, &fid, 1), FI_SUCCESS);
	write_one();
	assert_returns(poll(&wait, 1, TEST_TIMEOUT_MS), 1);
	assert_returns(fi_trywait(endpoint->fabric, &fid, 1), -FI_EAGAIN);
	assert_next(1, 0);
	assert_returns(fi_trywait(endpoint->fabric, &fid, 1), FI_SUCCESS);
	assert_returns(poll(&wait, 1, 0), 0);
}

Test(eq, cannot_be_closed_while_bound)
{
	MUST(fi_ep_bind(endpoint->ep, &eq->fid, 0));
	test_ep_enable(endpoint);
	assert_returns(fi_close(&eq->fid), -FI_EBUSY);
}
