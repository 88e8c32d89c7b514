#include "access.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define GAP 13
#define WARM_UP_ROUNDS 4

void set_up_rma_pair(void)
{
	set_up_test();
	OPEN_PAIR(.caps = ONE_SIDED);
}

struct fid_mr *open_region(void *buf, size_t size, uint64_t key,
			   uint64_t access_flags)
{
	struct fid_mr *mr;

	MUST(fi_mr_reg(receiver->domain, buf, size, access_flags, 0, key, 0,
		       &mr, NULL));
	return mr;
}

struct op *expose_memory(struct op *memory, uint64_t key, uint64_t access_flags)
{
	test_ep_register_memory(receiver, memory->buf, memory->size,
				access_flags, key);
	return memory;
}

static size_t count_segments(struct layout layout)
{
	return layout.segment ? howmany(layout.size, layout.segment) : 1;
}

/* addr is relative to the first segment. */
static struct fi_rma_iov get_segment(struct layout layout, size_t index)
{
	size_t remaining = layout.size - index * layout.segment;

	return (struct fi_rma_iov){
		.addr = index * (layout.segment + GAP),
		.len = layout.segment ? MIN(layout.segment, remaining) :
					remaining,
	};
}

size_t get_layout_span(struct layout layout)
{
	return layout.size + (count_segments(layout) - 1) * GAP;
}

struct op *make_strided_op(struct layout layout, uint64_t seed)
{
	struct op *packed = make_pattern_op(layout.size, seed);
	struct op *op = make_op(get_layout_span(layout));

	for (size_t i = 0; i < count_segments(layout); i++) {
		struct fi_rma_iov segment = get_segment(layout, i);

		memcpy(op->buf + segment.addr, packed->buf + i * layout.segment,
		       segment.len);
	}
	op_free_buffer(packed);
	return op;
}

void op_check_strided(const struct op *op, struct layout layout, uint64_t seed)
{
	struct op *expected = make_strided_op(layout, seed);

	if (memcmp(op->buf, expected->buf, expected->size) != 0)
		fail("%zu bytes in segments of %zu are wrong", layout.size,
		     layout.segment);
	op_check_unwritten(op, expected->size);
	op_free_buffer(expected);
}

struct op *post_rma(uint64_t direction, struct op *op, struct rma_attr access)
{
	struct fi_rma_iov remote[MAX_SEGMENTS];
	struct iovec local[MAX_SEGMENTS];
	struct fi_msg_rma msg = {
		.msg_iov = local,
		.addr = forward.dest,
		.rma_iov = remote,
		.context = op,
		.data = ~access.key, /* sent only under FI_REMOTE_CQ_DATA */
	};

	if (!access.local.size)
		access.local.size = op->size;
	access.remote.size = access.local.size;
	msg.iov_count = count_segments(access.local);
	msg.rma_iov_count = count_segments(access.remote);
	REQUIRE(MAX(msg.iov_count, msg.rma_iov_count) <= MAX_SEGMENTS);
	for (size_t i = 0; i < msg.iov_count; i++) {
		struct fi_rma_iov segment = get_segment(access.local, i);

		local[i] = (struct iovec){op->buf + segment.addr, segment.len};
	}
	for (size_t i = 0; i < msg.rma_iov_count; i++) {
		remote[i] = get_segment(access.remote, i);
		remote[i].addr += access.offset;
		remote[i].key = access.key;
	}
	POST((direction == FI_READ ? fi_readmsg : fi_writemsg)(sender->ep, &msg,
							       access.flags));
	/* The provider must not read the iov arrays after the call returns. */
	explicit_bzero(local, sizeof(local));
	explicit_bzero(remote, sizeof(remote));
	return op;
}

struct op *post_atomic_add(struct op *op, struct op *result,
			   struct rma_attr access)
{
	struct fi_rma_ioc remote = {access.offset, op->size, access.key};
	struct fi_ioc operands = {op->buf, op->size};
	struct fi_ioc results = {result ? result->buf : NULL, op->size};
	struct fi_msg_atomic msg = {
		.msg_iov = &operands,
		.iov_count = 1,
		.addr = forward.dest,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.datatype = FI_UINT8,
		.op = FI_SUM,
		.context = op,
		.data = ~access.key,
	};

	if (result)
		POST(fi_fetch_atomicmsg(sender->ep, &msg, &results, NULL, 1,
					access.flags));
	else
		POST(fi_atomicmsg(sender->ep, &msg, access.flags));
	return op;
}

void warm_up(uint64_t key, uint64_t offset)
{
	for (int round = 0; round < WARM_UP_ROUNDS; round++)
		expect_success(READ(make_op(LARGE), .key = key,
				    .offset = offset, .flags = FI_COMPLETION));
}
