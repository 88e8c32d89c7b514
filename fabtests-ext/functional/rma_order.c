/* Overlapping operations that are posted together take effect in order. */
#include "access.h"

#include <stdlib.h>
#include <string.h>

#define OPERATION_COUNT 60
#define MAX_OFFSET 16

SUITE(rma_order);

enum kind {
	WRITES = 1,
	READS = 2,
	ADDS = 4,
	FETCHES = 8
};

struct step {
	struct op *op, *fetched, *expected;
};

/* Posts an operation, and applies the same to model. */
static struct step post_step(enum kind kind, size_t size,
			     struct rma_attr access, uint8_t *model)
{
	struct step step = {
		.op = make_pattern_op(size, size + access.offset + model[0]),
		.expected = make_op(size),
	};

	model += access.offset;
	memcpy(step.expected->buf, model, size);
	if (kind == READS) {
		step.fetched = post_rma(FI_READ, step.op, access);
	} else if (kind == WRITES) {
		memcpy(model, step.op->buf, size);
		post_rma(FI_WRITE, step.op, access);
	} else {
		for (size_t i = 0; i < size; i++)
			model[i] += step.op->buf[i];
		step.fetched = kind == FETCHES ? make_op(size) : NULL;
		post_atomic_add(step.op, step.fetched, access);
	}
	return step;
}

static void check_ordering(uint64_t order, uint64_t flags, unsigned int kinds)
{
	struct op *model = make_op(LARGE + MAX_OFFSET), *memory;
	struct step steps[OPERATION_COUNT];
	unsigned int seed = kinds;

	OPEN_PAIR(.caps = ONE_SIDED, .order = order);
	memory = expose_memory(make_op(model->size), KEY, READ_WRITE);
	/*
	 * The first half runs during connection setup, the second under a
	 * lease.
	 */
	for (size_t i = 0; i < OPERATION_COUNT; i++) {
		struct rma_attr access = {.key = KEY,
					  .offset = rand_r(&seed) % MAX_OFFSET,
					  .flags = flags};
		size_t size = get_mixed_size(rand_r(&seed));
		enum kind kind;

		do
			kind = 1 << rand_r(&seed) % 4;
		while (!(kind & kinds));
		if (kind >= ADDS)
			size = 1 + size % 1000;
		steps[i] = post_step(kind, size, access, model->buf);
		if (i == OPERATION_COUNT / 2)
			expect_success(steps[i].op);
	}
	for (size_t i = 0; i < OPERATION_COUNT; i++) {
		expect_success(steps[i].op);
		if (steps[i].fetched)
			cr_assert_arr_eq(
				steps[i].fetched->buf, steps[i].expected->buf,
				steps[i].op->size,
				"access %zu took effect out of order", i);
	}
	cr_assert_arr_eq(memory->buf, model->buf, model->size);
	close_all_endpoints();
}

Test(rma_order, is_preserved_by_msg_order_or_fi_fence)
{
	unsigned int all = WRITES | READS | ADDS | FETCHES;

	check_ordering(FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
			       FI_ORDER_RMA_WAW,
		       0, WRITES | READS);
	check_ordering(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR |
			       FI_ORDER_WAW,
		       0, all);
	check_ordering(0, 0, ADDS | FETCHES);
	check_ordering(0, FI_FENCE, all);
}

static void write_then_notify(uint64_t order, uint64_t flags)
{
	struct op *memory;

	OPEN_PAIR(.caps = FI_RMA, .order = order);
	memory = expose_memory(make_op(LARGE), KEY, READ_WRITE);
	for (uint64_t seed = 0; seed < 11; seed++) {
		struct op *notification = recv_tagged(receiver, SMALL, seed);
		struct op *write = make_pattern_op(get_mixed_size(seed), seed);

		WRITE(write, .key = KEY);
		post_send(forward, make_pattern_op(SMALL, seed), seed, flags);
		expect_message(notification, SMALL, seed);
		pattern_check(memory->buf, write->size, seed);
		expect_success(write);
	}
	close_all_endpoints();
}

Test(rma_order, a_message_is_ordered_after_a_write)
{
	write_then_notify(0, FI_FENCE);
	write_then_notify(FI_ORDER_SAW, 0);
}
