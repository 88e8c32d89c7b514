#include "op.h"

#include "check.h"
#include "pattern.h"

#include <stdlib.h>
#include <string.h>

#define FILL_BYTE 0xa5

/* No sanitizer detects an overrun by the kernel or by an adapter. */
#define GUARD_SIZE 16

static struct op *_Atomic op_list;

struct op *make_op(size_t size)
{
	struct op *op = must_allocate(1, sizeof(*op));

	op->size = size;
	op->buf = must_allocate(1, size + GUARD_SIZE);
	memset(op->buf, FILL_BYTE, size + GUARD_SIZE);
	op->next = atomic_exchange(&op_list, op);
	return op;
}

struct op *make_pattern_op(size_t size, uint64_t seed)
{
	struct op *op = make_op(size);

	pattern_fill(op->buf, size, seed);
	return op;
}

void free_all_ops(void)
{
	struct op *op = atomic_exchange(&op_list, NULL);

	while (op) {
		struct op *next = op->next;

		free(op->buf);
		free(op);
		op = next;
	}
}

void op_free_buffer(struct op *op)
{
	free(op->buf);
	op->buf = NULL;
}

void op_complete(const struct fi_cq_err_entry *result, fi_addr_t source)
{
	struct op *op = result->op_context;

	if (!op)
		fail("a completion has no context (error %d)", result->err);
	if (op->done)
		fail("an operation completed twice (errors %d and %d)",
		     op->result.err, result->err);
	op->result = *result;
	op->source = source;
	op->done = true;
}

void op_check_unwritten(const struct op *op, size_t offset)
{
	for (; offset < op->size + GUARD_SIZE; offset++)
		if (op->buf[offset] != FILL_BYTE)
			fail("unexpected write at offset %zu of a %zu-byte buffer",
			     offset, op->size);
}
