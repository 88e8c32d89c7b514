/* pair.h on libfabric: two processes with one endpoint each. */
#include "endpoint_fabric.h"
#include "pair.h"
#include "support/process_group.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#define CONTROL_TAG 2

/* Retries call while it returns -FI_EAGAIN, and counts its completion. */
#define POST(call)                                                             \
	do {                                                                   \
		ssize_t result;                                                \
		while ((result = (call)) == -FI_EAGAIN)                        \
			endpoint_poll(ep);                                     \
		must_succeed(result, #call);                                   \
		ep->pending++;                                                 \
	} while (0)

static struct endpoint *ep;
static char *base;

static struct bootstrap_info {
	struct endpoint_name name;
	uint64_t address, key;
} remote;

static uint64_t get_required_caps(unsigned operations)
{
	static const uint64_t caps[] = {
		[PAIR_UNTAGGED] = FI_MSG,
		[PAIR_MULTI_RECV] = FI_MSG | FI_MULTI_RECV,
		[PAIR_PUT] = FI_RMA,
		[PAIR_GET] = FI_RMA,
		[PAIR_SWAP] = FI_RMA | FI_ATOMIC,
	};
	uint64_t all = FI_TAGGED;

	for (int operation = 0; operation <= PAIR_SWAP; operation++)
		all |= operations >> operation & 1 ? caps[operation] : 0;
	return all;
}

int pair_open(const struct pair_options *options, char **arguments)
{
	struct endpoint_options endpoint_options = {
		.caps = get_required_caps(options->operations),
		.threading = options->thread_safe ? FI_THREAD_SAFE :
						    FI_THREAD_DOMAIN,
		.remaps_memory = options->operations & 1 << PAIR_REMAPPED,
	};
	struct bootstrap_info local = {}, infos[2];

	process_group_launch(getenv("TIMING_LAUNCHER"), arguments);
	base = options->memory;
	ep = endpoint_open_with_options(endpoint_options, base, options->size,
					&local.name);
	local.address = ep->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t) base : 0;
	local.key = ep->mr ? fi_mr_key(ep->mr) : 0;
	process_allgather(&local, sizeof(local), infos);
	remote = infos[!process_rank];
	endpoint_connect(ep, &remote.name);
	return process_rank;
}

static void poll_endpoint(void)
{
	endpoint_poll(ep);
}

void pair_close(void)
{
	/* The other process's last message may need progress from this one. */
	process_barrier(poll_endpoint);
	endpoint_close(ep);
}

/*
 * The baselines lack most libfabric collectives, so those run under MPI only.
 */
bool pair_is_supported(enum pair_operation operation, size_t size)
{
	size_t words = 0;

	switch (operation) {
	case PAIR_REMAPPED:
		return !ep->mr;
	case PAIR_MULTI_RECV:
	case PAIR_PUT:
	case PAIR_GET: /* rxd never completes a 0-byte read */
		return size;
	case PAIR_SWAP:
		fi_fetch_atomicvalid(ep->ep, FI_UINT64, FI_ATOMIC_WRITE,
				     &words);
		return size && size / 8 <= words;
	default:
		return operation < PAIR_BARRIER;
	}
}

struct vector {
	struct iovec iov[PAIR_SEGMENT_COUNT];
	void *descriptors[PAIR_SEGMENT_COUNT];
};

static struct vector make_vector(char *buffer, size_t size)
{
	struct vector vector;

	for (int i = 0; i < PAIR_SEGMENT_COUNT; i++) {
		size_t start = pair_get_segment_offset(size, i);

		vector.iov[PAIR_SEGMENT_COUNT - 1 - i] = (struct iovec){
			buffer + start,
			pair_get_segment_offset(size, i + 1) - start};
		vector.descriptors[i] = ep->descriptor;
	}
	return vector;
}

void pair_send(enum pair_operation operation, void *buffer, size_t size)
{
	if (operation == PAIR_TAGGED || operation == PAIR_REMAPPED) {
		while (!endpoint_try_send(ep, buffer, size))
			endpoint_poll(ep);
	} else if (operation == PAIR_CONTROL) {
		POST(fi_tsend(ep->ep, buffer, size, ep->descriptor, ep->peer,
			      CONTROL_TAG, NULL));
	} else if (operation == PAIR_VECTOR) {
		struct vector vector = make_vector(buffer, size);

		POST(fi_tsendv(ep->ep, vector.iov, vector.descriptors,
			       PAIR_SEGMENT_COUNT, ep->peer, TAG, NULL));
	} else {
		POST(fi_send(ep->ep, buffer, size, ep->descriptor, ep->peer,
			     NULL));
	}
}

void pair_receive(enum pair_operation operation, void *buffer, size_t size)
{
	if (operation == PAIR_TAGGED || operation == PAIR_REMAPPED) {
		endpoint_receive(ep, buffer, size);
	} else if (operation == PAIR_CONTROL) {
		POST(fi_trecv(ep->ep, buffer, size, ep->descriptor,
			      FI_ADDR_UNSPEC, CONTROL_TAG, 0, NULL));
	} else if (operation == PAIR_VECTOR) {
		struct vector vector = make_vector(buffer, size);

		POST(fi_trecvv(ep->ep, vector.iov, vector.descriptors,
			       PAIR_SEGMENT_COUNT, FI_ADDR_UNSPEC, TAG, 0,
			       NULL));
	} else {
		POST(fi_recv(ep->ep, buffer, size, ep->descriptor,
			     FI_ADDR_UNSPEC, NULL));
	}
}

/* The FI_MULTI_RECV flag may arrive in a completion of its own. */
void pair_receive_multi(void *buffer, size_t size, int count)
{
	struct iovec iov = {buffer, size * count};
	struct fi_msg message = {&iov, &ep->descriptor, 1, FI_ADDR_UNSPEC, NULL,
				 0};
	struct fi_cq_tagged_entry entries[PAIR_WINDOW];
	uint64_t flags = 0;

	MUST(fi_recvmsg(ep->ep, &message, FI_MULTI_RECV | FI_COMPLETION));
	while (count || !(flags & FI_MULTI_RECV)) {
		ssize_t entry_count = fi_cq_read(ep->cq, entries, PAIR_WINDOW);

		must_succeed(entry_count == -FI_EAGAIN ? 0 : entry_count,
			     "completion");
		for (ssize_t i = 0; i < entry_count; i++) {
			count -= entries[i].len == size;
			flags |= entries[i].flags;
		}
	}
}

void pair_run_operation(enum pair_operation operation, char *buffer,
			size_t size)
{
	struct iovec iov = {buffer, size};
	struct fi_rma_iov target = {remote.address + (buffer - base), size,
				    remote.key};
	struct fi_msg_rma message = {
		&iov, &ep->descriptor, 1, ep->peer, &target, 1, NULL, 0};

	if (process_rank != (operation == PAIR_GET))
		return;
	if (operation == PAIR_PUT)
		POST(fi_writemsg(ep->ep, &message,
				 FI_COMPLETION | FI_DELIVERY_COMPLETE));
	else if (operation == PAIR_GET)
		POST(fi_readmsg(ep->ep, &message, FI_COMPLETION));
	else
		POST(fi_fetch_atomic(ep->ep, buffer, size / 8, ep->descriptor,
				     buffer + size, ep->descriptor, ep->peer,
				     target.addr, target.key, FI_UINT64,
				     FI_ATOMIC_WRITE, NULL));
	pair_wait_all();
}

void pair_wait_all(void)
{
	while (endpoint_poll(ep))
		;
}
