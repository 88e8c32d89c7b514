/* Every size near a likely protocol threshold. */
#include "support/fixture.h"

SUITE_WITH_PAIR(sizes);

static void transfer_expected(size_t size)
{
	transfer_and_verify(forward, size, size);
}

static void transfer_unexpected(size_t size)
{
	struct op *send = send_tagged(forward, size, size);

	flush_route(forward);
	expect_message(recv_tagged(receiver, size, size), size, size);
	expect_success(send);
}

Test(sizes, expected)
{
	sweep_sizes(transfer_expected);
}

Test(sizes, unexpected)
{
	sweep_sizes(transfer_unexpected);
}

Test(sizes, to_the_sending_endpoint_itself)
{
	forward = make_route(sender, sender);
	receiver = sender;
	FOR_EACH_PROTOCOL(size) {
		transfer_expected(size);
		transfer_unexpected(size);
	}
}

SUITE(large_ring);

/* The receiver rejects an eager message over 1 MiB, even if the ring holds it.
 */
Test(large_ring, no_message_is_too_long_for_the_receiver)
{
	setenv("FI_IBRES_LINKS", "shm", 1);
	setenv("FI_IBRES_SHM_RING_SIZE", "4M", 1);
	OPEN_PAIR(0);
	/* The ring is tried at least once in every 64 payloads. */
	for (size_t i = 0; i < 70; i++)
		transfer_and_verify(forward, MiB + 1, i);
}
