/* The FI_IBRES_ variables. */
#include "support/counters.h"
#include "support/fixture.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

SUITE(settings);

static void assert_refused(const char *variable, const char *value)
{
	struct fi_info *hints = allocate_hints(), *info = NULL;
	const char *printed;
	int ret;

	setenv(variable, value, 1);
	capture_start();
	ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
	printed = capture_stop();
	unsetenv(variable);
	cr_expect_lt(ret, 0, "%s=%s was accepted", variable, value);
	cr_expect(strstr(printed, variable), "%s=%s printed \"%s\"", variable,
		  value, printed);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

Test(settings, an_invalid_value_fails_and_names_the_variable)
{
	assert_refused("FI_IBRES_IFACE", "nosuch0");
	assert_refused("FI_IBRES_MAX_RC", "-1");
	assert_refused("FI_IBRES_MAX_RC", "4x");
	assert_refused("FI_IBRES_PEER_TIMEOUT", "invalid");
	assert_refused("FI_IBRES_PKEY", "65536");
	assert_refused("FI_IBRES_PORT_RANGE", "9000-8000");
	assert_refused("FI_IBRES_PORT_RANGE", "70000-70010");
	assert_refused("FI_IBRES_RENDEZVOUS", "invalid");
	assert_refused("FI_IBRES_REQUIRE", "invalid");
	assert_refused("FI_IBRES_SL", "16");
	assert_refused("FI_IBRES_STATS", "invalid");
	assert_refused("FI_IBRES_TRAFFIC_CLASS", "256");
	assert_refused("FI_IBRES_LINKS", "udp,invalid");
	assert_refused("FI_IBRES_SHM_EAGER_LIMIT", "8191");
	assert_refused("FI_IBRES_SHM_EAGER_LIMIT", "1025K");
	assert_refused("FI_IBRES_VERBS_EAGER_LIMIT", "2M");
	assert_refused("FI_IBRES_VERBS_EAGER_LIMIT", "16Q");
	assert_refused("FI_IBRES_UDP_EAGER_LIMIT", "-16K");
	assert_refused("FI_IBRES_UDP_EAGER_LIMIT", "16KK");
	assert_refused("FI_IBRES_SHM_RING_SIZE", "17M");
	assert_refused("FI_IBRES_RECV_QUEUE_DEPTH", "63");
	assert_refused("FI_IBRES_RECV_QUEUE_DEPTH", "16385");
	assert_refused("FI_IBRES_RC_TIMEOUT", "0");
	assert_refused("FI_IBRES_RC_TIMEOUT", "32");
	assert_refused("FI_IBRES_RC_RETRY_COUNT", "8");
	assert_refused("FI_IBRES_MR_CACHE_MAX_COUNT", "-1");
	assert_refused("FI_IBRES_MR_CACHE_MAX_SIZE", "K");
	assert_refused("FI_IBRES_MR_CACHE_MAX_SIZE", "16777216T");
	assert_refused("FI_IBRES_YIELD", "sometimes");
}

Test(settings, nothing_is_printed_by_default)
{
	unsetenv("FI_IBRES_STATS");
	OPEN_PAIR(0);
	transfer_and_verify(forward, LARGE, 1);
	cr_assert_str_empty(close_and_capture_stats());
}

Test(settings, stats_count_the_messages)
{
	const char *stats;

	setenv("FI_IBRES_STATS", "1", 1);
	OPEN_PAIR(0);
	FOR_EACH_PROTOCOL(size)
		transfer_and_verify(forward, size, 1);
	stats = close_and_capture_stats();
	assert_returns(sum_counter(stats, "sent"), 3);
	assert_returns(sum_counter(stats, "received"), 3);
	assert_returns(sum_counter(stats, "malformed"), 0);
}

static void open_pair_with_eager_limit(const char *limit)
{
	setenv("FI_IBRES_SHM_EAGER_LIMIT", limit, 1);
	setenv("FI_IBRES_VERBS_EAGER_LIMIT", limit, 1);
	setenv("FI_IBRES_UDP_EAGER_LIMIT", limit, 1);
	/* With auto, shm may exceed its limit if the ring measures faster. */
	setenv("FI_IBRES_RENDEZVOUS", "read", 1);
	OPEN_PAIR(.op_flags = FI_TRANSMIT_COMPLETE);
}

static void assert_eager_limit(size_t limit)
{
	transfer_and_verify(forward, limit, 1);
	assert_returns(read_counter(sender, "rendezvous"), 0);
	transfer_and_verify(forward, limit + 1, 2);
	assert_returns(read_counter(sender, "rendezvous"), 1);
}

Test(settings, the_eager_limit_takes_any_usual_spelling)
{
	static const struct {
		const char *text;
		size_t size;
	} limits[] = {
		{"10k", 10 * KiB},     {"20000", 20000}, {"0x6000", 24 * KiB},
		{"100 KB", 100 * KiB}, {"1MiB", MiB},
	};

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		open_pair_with_eager_limit(limits[i].text);
		assert_eager_limit(limits[i].size);
		close_all_endpoints();
	}
}

Test(settings, each_link_has_its_own_eager_limit)
{
	setenv("FI_IBRES_SHM_EAGER_LIMIT", "20K", 1);
	setenv("FI_IBRES_VERBS_EAGER_LIMIT", "24K", 1);
	setenv("FI_IBRES_UDP_EAGER_LIMIT", "28K", 1);
	setenv("FI_IBRES_RENDEZVOUS", "read", 1);
	/* Without RC, verbs has the limit of udp. */
	setenv("FI_IBRES_MAX_RC", "0", 1);
	OPEN_PAIR(0);
	assert_eager_limit(is_link("udp") || is_link("verbs") ? 28 * KiB :
								20 * KiB);
}

Test(settings, an_inject_may_exceed_the_eager_limit)
{
	static char buffer[16 * KiB];

	open_pair_with_eager_limit("8K");
	pattern_fill(buffer, sizeof(buffer), 1);
	POST(fi_tinject(sender->ep, buffer, sizeof(buffer), forward.dest, 1));
	memset(buffer, 0, sizeof(buffer));
	expect_message(recv_tagged(receiver, sizeof(buffer), 1), sizeof(buffer),
		       1);
	assert_returns(read_counter(sender, "rendezvous"), 1);
}

static size_t find_largest_ring_mapping(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	size_t largest_size = 0;
	char line[512], *end;

	REQUIRE(maps);
	while (fgets(line, sizeof(line), maps)) {
		size_t start = strtoul(line, &end, 16);
		size_t size = strtoul(end + 1, NULL, 16) - start;

		if (strstr(line, "memfd:ibres") && size > largest_size)
			largest_size = size;
	}
	fclose(maps);
	return largest_size;
}

Test(settings, shm_ring_size_sets_the_size_of_the_mapping)
{
	setenv("FI_IBRES_LINKS", "shm", 1);
	setenv("FI_IBRES_SHM_RING_SIZE", "2M", 1);
	OPEN_PAIR(0);
	transfer_and_verify(forward, MEDIUM, 1);
	cr_assert_geq(find_largest_ring_mapping(), 2 * MiB);
	cr_assert_lt(find_largest_ring_mapping(), 3 * MiB);
}

static thread_local size_t yield_count;

/* Replaces the C library's function, in the provider too. */
int sched_yield(void)
{
	yield_count++;
	return (int) syscall(SYS_sched_yield);
}

static size_t count_idle_yields(const char *mode)
{
	struct fi_cq_tagged_entry entry;
	struct test_ep *endpoint;
	size_t count;

	setenv("FI_IBRES_YIELD", mode, 1);
	endpoint = OPEN_ENDPOINT(0);
	yield_count = 0;
	for (int i = 0; i < 20000; i++)
		assert_returns(fi_cq_read(endpoint->cq, &entry, 1), -FI_EAGAIN);
	count = yield_count;
	close_all_endpoints();
	return count;
}

Test(settings, yield_decides_whether_idle_polling_yields_the_cpu)
{
	assert_returns(count_idle_yields("never"), 0);
	cr_assert_gt(count_idle_yields("always"), 0);
}

/* Opens an endpoint under FI_LOG_LEVEL=info, and returns the provider's log. */
static const char *log_endpoint_open(void)
{
	setenv("FI_LOG_LEVEL", "info", 1);
	setenv("FI_LOG_PROV", "ibres", 1);
	/* Keeps libfabric's start-up messages out of the next capture. */
	capture_start();
	OPEN_ENDPOINT(0);
	capture_stop();
	capture_start();
	OPEN_ENDPOINT(0);
	return capture_stop();
}

Test(settings, the_log_shows_the_links_opened_and_skipped)
{
	const char *output;

	setenv("FI_IBRES_LINKS", "shm", 1);
	output = log_endpoint_open();
	cr_assert(strstr(output, "link shm opened"), "%s", output);
	cr_assert(strstr(output, "link udp opened for control packets only"));
	cr_assert(strstr(output,
			 "link verbs skipped: it is not in FI_IBRES_LINKS"));
}

Test(settings, the_log_shows_the_settings_but_not_the_job_key)
{
	const char *output;

	setenv("FI_IBRES_MAX_RC", "17", 1);
	setenv("FI_IBRES_JOB_KEY", "test-job-key", 1);
	output = log_endpoint_open();
	cr_assert(strstr(output, "MAX_RC=17"), "%s", output);
	cr_assert_null(strstr(output, "test-job-key"));
}
