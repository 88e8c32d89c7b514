/* Waiting for fi_join_collective() using only the event queue. */
#include "support/fixture.h"

#include <poll.h>
#include <rdma/fi_collective.h>

#define MEMBER_COUNT 2
#define JOIN_COUNT 20

/* The progress thread takes over after 1 ms, which is many more reads. */
#define MAX_FAST_READ_COUNT 1000

static struct test_ep *members[MEMBER_COUNT];
static struct fid_av_set *sets[MEMBER_COUNT];
static struct fid_eq *eq;

/* One queue serves two domains. The second binds it as the domain's default. */
static void open_members(void)
{
	set_up_test();
	for (size_t i = 0; i < MEMBER_COUNT; i++)
		members[i] =
			OPEN_ENDPOINT(.caps = FI_COLLECTIVE, .disabled = true);
	MUST(fi_eq_open(members[0]->fabric,
			&(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &eq,
			NULL));
	test_ep_adopt(members[0], &eq->fid);
	MUST(fi_ep_bind(members[0]->ep, &eq->fid, 0));
	MUST(fi_domain_bind(members[1]->domain, &eq->fid, 0));
	for (size_t i = 0; i < MEMBER_COUNT; i++)
		test_ep_enable(members[i]);
	for (size_t i = 0; i < MEMBER_COUNT; i++) {
		for (size_t rank = 0; rank < MEMBER_COUNT; rank++)
			test_ep_insert_name(members[i], members[rank]->name);
		MUST(fi_av_set(members[i]->av,
			       &(struct fi_av_set_attr){.flags = FI_UNIVERSE},
			       &sets[i], NULL));
		test_ep_adopt(members[i], &sets[i]->fid);
	}
}

TestSuite(join, .init = open_members, .fini = tear_down_test);

static bool read_event(int timeout)
{
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t status =
		timeout ? fi_eq_sread(eq, &event, &entry, sizeof(entry),
				      timeout, 0) :
			  fi_eq_read(eq, &event, &entry, sizeof(entry), 0);

	if (status == -FI_EAGAIN)
		return false;
	MUST(status);
	assert_returns(event, FI_JOIN_COMPLETE);
	return true;
}

/* Returns how many waits found no event. */
static size_t join_all(bool (*wait_for_event)(void))
{
	struct fid_mc *groups[MEMBER_COUNT];
	size_t retry_count = 0;

	for (size_t i = 0; i < MEMBER_COUNT; i++)
		MUST(fi_join_collective(members[i]->ep, FI_ADDR_NOTAVAIL,
					sets[i], 0, &groups[i], NULL));
	for (size_t i = 0; i < MEMBER_COUNT; i++)
		REPEAT_UNTIL(wait_for_event(), retry_count++);
	for (size_t i = 0; i < MEMBER_COUNT; i++)
		MUST(fi_close(&groups[i]->fid));
	return retry_count;
}

static bool read_nonblocking(void)
{
	return read_event(0);
}

static bool read_blocking(void)
{
	return read_event(TEST_TIMEOUT_MS);
}

static bool read_after_poll(void)
{
	struct pollfd wait = {.events = POLLIN};
	struct fid *fid = &eq->fid;

	MUST(fi_control(fid, FI_GETWAIT, &wait.fd));
	if (fi_trywait(members[0]->fabric, &fid, 1) == FI_SUCCESS)
		assert_returns(poll(&wait, 1, TEST_TIMEOUT_MS), 1);
	return read_event(0);
}

Test(join, completes_with_each_wait_method)
{
	join_all(read_blocking);
	join_all(read_after_poll);
	join_all(read_nonblocking);
}

Test(join, is_driven_by_reading_the_event_queue)
{
	size_t fast_join_count = 0;

	if (!is_link("shm"))
		cr_skip_test(
			"only shm delivers within a fixed number of polls");
	for (size_t i = 0; i < JOIN_COUNT; i++)
		fast_join_count +=
			join_all(read_nonblocking) < MAX_FAST_READ_COUNT;
	cr_assert_gt(fast_join_count, JOIN_COUNT / 2);
}
