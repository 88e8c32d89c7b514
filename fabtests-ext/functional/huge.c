/* Messages whose offsets do not fit in 32 bits. */
#include "support/counters.h"
#include "support/fixture.h"

#include <stdlib.h>
#include <unistd.h>

#define OVER_4_GIB (4097 * MiB + 8)

/* Soft-RoCE can register one of these iovecs, but not the whole buffer. */
#define IOV_COUNT 8

/* The timeout restarts after this many bytes have arrived. */
#define PROGRESS_STEP (256 * MiB)

SUITE(huge);

static void open_for_huge_message(void)
{
	if (!getenv("IBRES_TEST_HUGE"))
		cr_skip_test("needs 9 GiB of memory: set IBRES_TEST_HUGE=1");
	alarm(20 * TEST_TIMEOUT_S);
	setenv("FI_IBRES_STATS", "1", 1);
	OPEN_PAIR(0);
}

static void transfer_in_iovecs(size_t count)
{
	struct op *recv = make_op(OVER_4_GIB);
	struct op *send = make_pattern_op(OVER_4_GIB, 0);
	const volatile uint8_t *arriving = recv->buf;
	struct iovec send_iov[IOV_COUNT], recv_iov[IOV_COUNT];
	size_t length = OVER_4_GIB / count;

	for (size_t i = 0; i < count; i++) {
		send_iov[i] = (struct iovec){send->buf + i * length, length};
		recv_iov[i] = (struct iovec){recv->buf + i * length, length};
	}
	POST(fi_trecvv(receiver->ep, recv_iov, NULL, count, ANY_SOURCE, 0, 0,
		       recv));
	POST(fi_tsendv(sender->ep, send_iov, NULL, count, forward.dest, 0,
		       send));
	for (size_t offset = 0; offset < OVER_4_GIB; offset += PROGRESS_STEP)
		REPEAT_UNTIL(recv->done ||
				     arriving[offset] == send->buf[offset],
			     poll_endpoints());
	expect_message(recv, OVER_4_GIB, 0);
	expect_success(send);
}

Test(huge, as_the_first_message)
{
	open_for_huge_message();
	transfer_in_iovecs(1);
}

Test(huge, in_several_iovecs_once_connected)
{
	const char *stats;

	open_for_huge_message();
	for (uint64_t tag = 1; tag < 8; tag++)
		transfer_and_verify(forward, MiB, tag);
	transfer_in_iovecs(IOV_COUNT);
	stats = close_and_capture_stats();
	cr_assert(is_link("udp") ||
			  sum_counter(stats, "read_bytes") +
					  sum_counter(stats, "write_bytes") >=
				  OVER_4_GIB,
		  "%s", stats);
}
