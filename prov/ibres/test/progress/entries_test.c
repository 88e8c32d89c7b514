#include "progress/progress.h"
#include "rma/region.h"
#include <criterion/criterion.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define ENDPOINT_COUNT 200

/* The endpoints that stay active, each polled by the fast and the slow path. */
#define MAX_RAIL_POLLS 16
#define MAX_ATTEMPTS 100000

static struct endpoint {
	struct ibres_progress_handle handle;
	struct ibres_progress_entry entry;
	struct ibres_match_context match_context;
	struct ibres_identity self;
	struct ibres_rail rail;
	atomic_bool has_received;
} endpoints[ENDPOINT_COUNT];

static struct ibres_progress progress;
static struct ibres_region_table regions;
static thread_local unsigned rail_poll_count;

/* A write to the rail's eventfd stands for a packet. */
static int poll_rail(struct ibres_rail *rail)
{
	eventfd_t count;

	rail_poll_count++;
	if (eventfd_read(rail->fd, &count))
		return 0;
	container_of(rail, struct endpoint, rail)->has_received = true;
	rail->stats.rx_packets++;
	return 1;
}

static void open_endpoint(struct endpoint *endpoint)
{
	static const struct ibres_rail_ops ops = {.poll = poll_rail};
	struct ibres_worker *worker = &endpoint->entry.worker;
	struct ibres_rail *rail = &endpoint->rail;

	*rail = (struct ibres_rail){
		.ops = &ops, .link = IBRES_UDP, .fd = eventfd(0, EFD_NONBLOCK)};
	ibres_match_context_init(&endpoint->match_context);
	ibres_worker_init(
		worker, &(struct ibres_worker_config){.timeout = IBRES_S},
		&ibres_default_tuning, &endpoint->self, &rail, 1, NULL);
	worker->match_context = &endpoint->match_context;
	worker->rma.regions = &regions;
	ibres_progress_handle_init(&endpoint->handle, &progress);
	ibres_progress_lock(&progress.handle);
	ibres_progress_assign_group(&endpoint->handle);
	ibres_progress_unlock(&progress.handle);
	ibres_progress_lock(&endpoint->handle);
	cr_assert_eq(
		ibres_progress_add_entry(&endpoint->handle, &endpoint->entry),
		0);
	ibres_progress_unlock(&endpoint->handle);
}

static void close_endpoint(struct endpoint *endpoint)
{
	ibres_progress_lock(&endpoint->handle);
	ibres_worker_stop(&endpoint->entry.worker);
	ibres_progress_drain_entry(&endpoint->handle, &endpoint->entry);
	ibres_worker_cleanup(&endpoint->entry.worker);
	ibres_progress_unlock(&endpoint->handle);
	ibres_progress_handle_cleanup(&endpoint->handle);
	ibres_match_context_cleanup(&endpoint->match_context);
	close(endpoint->rail.fd);
}

/* The progress thread's first tick never ends, so the test does all polling. */
static void open_domain(bool is_serialized)
{
	struct ibres_tuning tuning = ibres_default_tuning;

	tuning.progress.min_tick = tuning.progress.default_tick =
		tuning.progress.max_tick = 3600 * IBRES_S;
	ibres_region_table_init(&regions, !is_serialized);
	cr_assert_eq(ibres_progress_open(&progress, &tuning, is_serialized), 0);
	for (size_t i = 0; i < ENDPOINT_COUNT; i++)
		open_endpoint(&endpoints[i]);
}

static void close_domain(void)
{
	for (size_t i = 0; i < ENDPOINT_COUNT; i++)
		close_endpoint(&endpoints[i]);
	ibres_progress_close(&progress);
}

TestSuite(entries, .fini = close_domain);

/* Returns how many rails the poll visited. */
static unsigned poll_first_endpoint(void)
{
	rail_poll_count = 0;
	ibres_progress_lock(&endpoints[0].handle);
	ibres_progress_poll(&endpoints[0].handle);
	ibres_progress_unlock(&endpoints[0].handle);
	return rail_poll_count;
}

static void poll_until_idle_endpoints_are_suspended(void)
{
	for (int i = 0; progress.active_count > MAX_RAIL_POLLS / 2; i++) {
		cr_assert_lt(i, MAX_ATTEMPTS);
		poll_first_endpoint();
	}
}

/* It retries, as timers also resume idle endpoints now and then. */
static void check_that_polls_skip_idle_endpoints(void)
{
	unsigned count = 0;

	for (int i = 0; !count || count > MAX_RAIL_POLLS; i++) {
		cr_assert_lt(i, MAX_ATTEMPTS);
		poll_until_idle_endpoints_are_suspended();
		count = poll_first_endpoint();
	}
}

static void check_that_packets_resume_idle_endpoints(void)
{
	poll_until_idle_endpoints_are_suspended();
	for (size_t i = 0; i < ENDPOINT_COUNT; i += 20) {
		eventfd_write(endpoints[i].rail.fd, 1);
		for (int n = 0; n < MAX_ATTEMPTS && !endpoints[i].has_received;
		     n++)
			poll_first_endpoint();
		cr_assert(endpoints[i].has_received);
	}
}

Test(entries, a_poll_does_not_visit_idle_endpoints)
{
	open_domain(true);
	check_that_polls_skip_idle_endpoints();
}

Test(entries, a_poll_does_not_visit_idle_endpoints_of_other_groups)
{
	open_domain(false);
	check_that_polls_skip_idle_endpoints();
}

Test(entries, a_packet_resumes_an_idle_endpoint)
{
	open_domain(true);
	check_that_packets_resume_idle_endpoints();
}

Test(entries, a_packet_resumes_an_idle_endpoint_of_another_group)
{
	open_domain(false);
	check_that_packets_resume_idle_endpoints();
}

Test(entries, merged_groups_share_one_lock_and_keep_their_entries)
{
	open_domain(false);
	cr_assert_neq(endpoints[0].handle.group, endpoints[1].handle.group);
	poll_until_idle_endpoints_are_suspended();
	ibres_progress_lock(&progress.handle);
	for (size_t i = 1; i < ENDPOINT_COUNT; i++)
		ibres_progress_merge_groups(&endpoints[i].handle,
					    &endpoints[i - 1].handle);
	ibres_progress_unlock(&progress.handle);
	for (size_t i = 1; i < ENDPOINT_COUNT; i++)
		cr_assert_eq(endpoints[i].handle.group,
			     endpoints[0].handle.group);
	cr_assert_eq(progress.used_groups, endpoints[0].handle.group->bit);
	check_that_packets_resume_idle_endpoints();
}
