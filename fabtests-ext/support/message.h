/* Posts tagged messages and checks their completions. */
#ifndef SUPPORT_MESSAGE_H
#define SUPPORT_MESSAGE_H

#include "op.h"
#include "test_ep.h"

#define ANY_SOURCE FI_ADDR_UNSPEC
#define ANY_TAG UINT64_MAX

/* One size for each protocol: eager, fragmented eager and rendezvous. */
#define SMALL ((size_t) 24)
#define MEDIUM (6 * KiB + 1)
#define LARGE (300 * KiB + 3)

/* Cycles through those sizes and two more, in non-monotonic order. */
size_t get_mixed_size(size_t index);

/* One direction between two endpoints. receiver is NULL if it is remote. */
struct route {
	struct test_ep *sender;
	struct test_ep *receiver;
	fi_addr_t dest;
};

/* Inserts the receiver in the sender's AV, but not the reverse. */
struct route make_route(struct test_ep *sender, struct test_ep *receiver);

/* These return op. */
struct op *post_send(struct route route, struct op *op, uint64_t tag,
		     uint64_t flags);
struct op *post_recv(struct test_ep *endpoint, struct op *op, fi_addr_t source,
		     uint64_t tag, uint64_t ignore, uint64_t flags);

/* The tag seeds the pattern, and the receive matches any source. */
struct op *send_tagged(struct route route, size_t size, uint64_t tag);
struct op *recv_tagged(struct test_ep *endpoint, size_t size, uint64_t tag);
void inject_tagged(struct route route, uint64_t tag); /* of size SMALL */

/* These wait for op's completion. */
void expect_success(struct op *op);
void expect_error(struct op *op, int error);
void expect_failure(struct op *op);
void expect_message(struct op *op, size_t size, uint64_t seed);

/* Sends one message to a pre-posted receive, and checks both completions. */
void transfer_and_verify(struct route route, size_t size, uint64_t tag);

/* Waits until all earlier messages on the route are matched or queued. */
void flush_route(struct route route);

#endif
