/* Resource exhaustion at each step of opening an endpoint. */
#include "support/counters.h"
#include "support/fixture.h"
#include "support/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define DESCRIPTOR_LIMIT 128

SUITE(exhaustion);

/* Returns the result of fi_endpoint() with free_count descriptors left. */
static int open_with_free_descriptors(struct test_ep *endpoint,
				      size_t free_count, const char **message)
{
	int fds[DESCRIPTOR_LIMIT], ret;
	struct fid_ep *ep;
	size_t count = 0;

	capture_start();
	while ((fds[count] = open("/dev/null", O_RDONLY)) >= 0)
		count++;
	for (; free_count && count; free_count--)
		close(fds[--count]);
	ret = fi_endpoint(endpoint->domain, endpoint->info, &ep, NULL);
	while (count)
		close(fds[--count]);
	*message = capture_stop();
	if (!ret)
		MUST(fi_close(&ep->fid));
	return ret;
}

Test(exhaustion, descriptors_give_emfile_and_name_the_limit)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);
	size_t open_count = count_directory_entries("/proc/self/fd");
	struct rlimit limit;
	const char *message;
	int ret = -FI_EMFILE;

	REQUIRE(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = DESCRIPTOR_LIMIT;
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &limit));
	for (size_t free_count = 0; ret; free_count++) {
		REQUIRE(free_count < DESCRIPTOR_LIMIT);
		ret = open_with_free_descriptors(endpoint, free_count,
						 &message);
		cr_assert(!ret || (ret == -FI_EMFILE &&
				   strstr(message, "ulimit -n")),
			  "%zu descriptors free: error %d, message: %s",
			  free_count, ret, message);
		assert_returns(count_directory_entries("/proc/self/fd"),
			       open_count);
	}
	set_pair(endpoint, OPEN_ENDPOINT(0));
	transfer_and_verify(forward, LARGE, 1);
}
