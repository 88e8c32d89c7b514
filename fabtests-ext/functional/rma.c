/* RMA reads and writes of every size and layout, and their protocols. */
#include "access.h"
#include "support/counters.h"

#include <stdlib.h>
#include <string.h>

SUITE(rma);

static void expect_flags(struct op *op, uint64_t direction)
{
	expect_success(op);
	assert_returns(op->result.flags, FI_RMA | direction);
}

static void use_plain_calls(struct op *memory, size_t size)
{
	struct op *write = make_pattern_op(size, size), *read = make_op(size);

	POST(fi_write(sender->ep, write->buf, size, NULL, forward.dest, 5, KEY,
		      write));
	expect_flags(write, FI_WRITE);
	pattern_check(memory->buf + 5, size, size);
	POST(fi_read(sender->ep, read->buf, size, NULL, forward.dest, 5, KEY,
		     read));
	expect_flags(read, FI_READ);
	pattern_check(read->buf, size, size);
}

static void use_vector_calls(struct op *memory, size_t size)
{
	struct op *write = make_pattern_op(size, 1), *read = make_op(size);
	struct iovec write_iov[] = {
		{write->buf, 7}, {NULL, 0}, {write->buf + 7, size - 7}};
	struct iovec read_iov[] = {{read->buf, size - 1},
				   {read->buf + size - 1, 1}};

	POST(fi_writev(sender->ep, write_iov, NULL, 3, forward.dest, 9, KEY,
		       write));
	expect_flags(write, FI_WRITE);
	pattern_check(memory->buf + 9, size, 1);
	POST(fi_readv(sender->ep, read_iov, NULL, 2, forward.dest, 9, KEY,
		      read));
	expect_flags(read, FI_READ);
	pattern_check(read->buf, size, 1);
}

/* At every completion level, the data is then in the target's memory. */
static void use_flags(struct op *memory, size_t size)
{
	static const uint64_t flags[] = {
		FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
		FI_MORE, FI_FENCE};

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		expect_flags(WRITE(make_pattern_op(size, i), .key = KEY,
				   .flags = flags[i]),
			     FI_WRITE);
		pattern_check(memory->buf, size, i);
	}
	expect_flags(READ(make_op(size), .key = KEY, .flags = FI_MORE),
		     FI_READ);
}

/* A fence holds them back, so that the provider must copy the buffers. */
static void use_inject(struct op *memory)
{
	size_t size = sender->info->tx_attr->inject_size;
	struct op *flagged = make_pattern_op(size, 2),
		  *injected = make_pattern_op(size, 3);

	WRITE(make_pattern_op(LARGE, 1), .key = KEY);
	WRITE(flagged, .key = KEY, .flags = FI_INJECT | FI_FENCE);
	memset(flagged->buf, 0, size);
	POST(fi_inject_write(sender->ep, injected->buf, size, forward.dest,
			     size, KEY));
	memset(injected->buf, 0, size);
	expect_success(READ(make_op(0), .key = KEY, .flags = FI_FENCE));
	expect_flags(flagged, FI_WRITE);
	pattern_check(memory->buf, size, 2);
	pattern_check(memory->buf + size, size, 3);
}

static void use_every_call(void)
{
	struct op *memory =
		expose_memory(make_op(LARGE + KiB), KEY, READ_WRITE);

	FOR_EACH_PROTOCOL(size) {
		use_plain_calls(memory, size);
		use_vector_calls(memory, size);
		use_flags(memory, size);
	}
	use_inject(memory);
}

Test(rma, every_call_and_flag_to_a_peer_and_to_self)
{
	OPEN_PAIR(.caps = FI_RMA);
	use_every_call();
	set_pair(sender, sender);
	use_every_call();
}

Test(rma, injects_of_the_maximum_size)
{
	struct op *memory;

	OPEN_PAIR(.caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE);
	memory = expose_memory(make_op(LARGE), KEY, READ_WRITE);
	/* The later rounds run under a lease, if the link has them. */
	for (int round = 0; round < 3; round++)
		use_inject(memory);
}

/* The region ends at the last byte accessed. */
static void write_and_read(size_t size, size_t local_segment,
			   size_t remote_segment, unsigned rounds)
{
	struct rma_attr access = {
		.key = KEY,
		.local = {size, local_segment},
		.remote = {size, remote_segment},
	};
	struct op *memory = make_op(get_layout_span(access.remote));
	struct fid_mr *mr =
		open_region(memory->buf, memory->size, KEY, READ_WRITE);

	for (unsigned round = 0; round < rounds; round++) {
		struct op *write = make_strided_op(access.local, size + round);
		struct op *read = make_op(write->size);

		expect_success(post_rma(FI_WRITE, write, access));
		op_check_strided(memory, access.remote, size + round);
		expect_success(post_rma(FI_READ, read, access));
		op_check_strided(read, access.local, size + round);
		op_free_buffer(write);
		op_free_buffer(read);
	}
	MUST(fi_close(&mr->fid));
	op_free_buffer(memory);
}

static void check_contiguous(size_t size)
{
	write_and_read(size, 0, 0, 1);
}

Test(rma, every_size)
{
	OPEN_PAIR(.caps = FI_RMA);
	sweep_sizes(check_contiguous);
}

static void check_segmented(void)
{
	static const struct {
		size_t size, local, remote;
	} shapes[] = {
		{256, 1, 1},
		{256 * 8, 8, 0},
		{256 * 8, 0, 8},
		{256 * 24, 24, 25},
		{256 * 300, 301, 300},
		{64 * KiB, 256, 16 * KiB},
		{64 * KiB + 1, 32 * KiB, 257},
		{MiB, 4 * KiB, 0},
		{MiB, 0, 4 * KiB},
		{MiB, 4 * KiB, 4 * KiB + 1},
		{MiB, 100 * KiB, 4 * KiB},
	};

	/* The second round reuses the first's connection and lease. */
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		write_and_read(shapes[i].size, shapes[i].local,
			       shapes[i].remote, 2);
}

Test(rma, segments_that_differ_on_the_two_sides)
{
	OPEN_PAIR(.caps = FI_RMA);
	check_segmented();
}

Test(rma, without_rdma_or_cma)
{
	const char *stats;

	setenv("FI_IBRES_RENDEZVOUS", "copy", 1);
	setenv("FI_IBRES_MAX_RC", "0", 1);
	setenv("FI_IBRES_STATS", "1", 1);
	OPEN_PAIR(.caps = FI_RMA);
	write_and_read(MiB, 0, 0, 1);
	write_and_read(MiB, 4 * KiB, 4 * KiB + 1, 1);
	stats = close_and_capture_stats();
	assert_returns(sum_counter(stats, "operations"), 4);
	assert_returns(sum_counter(stats, "served"), 4);
	cr_assert_geq(sum_counter(stats, "copied_bytes"), 4 * MiB);
	assert_returns(sum_counter(stats, "read_bytes"), 0);
	assert_returns(sum_counter(stats, "write_bytes"), 0);
}

static bool is_zero_copy_and_leased(void)
{
	const unsigned rounds = 4;
	uint64_t copied_bytes = read_pair_counter("copied_bytes");
	uint64_t leased_count = read_pair_counter("leased");

	write_and_read(64 * KiB, 0, 0, rounds);
	write_and_read(MiB + 1, 0, 0, rounds);
	write_and_read(MiB, 4 * KiB, 4 * KiB, 1);
	write_and_read(MiB, 0, 4 * KiB, 1);
	write_and_read(MiB, 4 * KiB, 64 * KiB, 1);
	/* In each of the first two regions, all but the first two accesses. */
	return read_pair_counter("copied_bytes") == copied_bytes &&
	       read_pair_counter("leased") - leased_count >=
		       2 * (2 * rounds - 2);
}

Test(rma, large_accesses_are_not_copied_and_repeated_ones_are_leased)
{
	if (!is_link("verbs"))
		cr_skip_test("only the verbs link has leases");
	OPEN_PAIR(.caps = FI_RMA);
	/* Data is copied for as long as the RC connection is being set up. */
	WAIT_UNTIL(is_zero_copy_and_leased());
}
