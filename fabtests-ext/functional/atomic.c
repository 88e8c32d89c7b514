/* Every atomic call, operation and datatype, against the reference. */
#include "access.h"
#include "atomic_reference.h"

#include <string.h>

RMA_SUITE(atomic);

static const uint64_t families[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	INJECT
};

struct atomic_case {
	uint64_t family;
	enum fi_datatype datatype;
	enum fi_op op;
	size_t count;
	enum form form;
	struct op *operands, *compares, *results; /* the first is the context */
};

static ssize_t call_plain(const struct atomic_case *test)
{
	void *operands =
		test->op == FI_ATOMIC_READ ? NULL : test->operands->buf;

	if (test->family == FI_COMPARE_ATOMIC)
		return fi_compare_atomic(sender->ep, operands, test->count,
					 NULL, test->compares->buf, NULL,
					 test->results->buf, NULL, forward.dest,
					 0, KEY, test->datatype, test->op,
					 test->operands);
	if (test->family == FI_FETCH_ATOMIC)
		return fi_fetch_atomic(sender->ep, operands, test->count, NULL,
				       test->results->buf, NULL, forward.dest,
				       0, KEY, test->datatype, test->op,
				       test->operands);
	return fi_atomic(sender->ep, operands, test->count, NULL, forward.dest,
			 0, KEY, test->datatype, test->op, test->operands);
}

/* Splits op's buffer into iocs of ioc_size elements. Returns their count. */
static size_t split_into_iocs(const struct atomic_case *test,
			      const struct op *op, size_t ioc_size,
			      struct fi_ioc *list)
{
	size_t size = reference_size(test->datatype), count = 0;

	for (size_t offset = 0; offset < test->count; offset += ioc_size)
		list[count++] = (struct fi_ioc){
			op->buf + offset * size,
			test->count - offset < ioc_size ? test->count - offset :
							  ioc_size};
	return count;
}

/* Each of the lists is split differently. */
static ssize_t call_with_lists(const struct atomic_case *test)
{
	struct fi_ioc operands[MAX_SEGMENTS], compares[MAX_SEGMENTS],
		results[MAX_SEGMENTS];
	struct fi_rma_ioc remote[MAX_SEGMENTS];
	size_t compare_count =
		split_into_iocs(test, test->compares, 3, compares);
	size_t result_count = split_into_iocs(test, test->results, 1, results);
	uint64_t flags = test->form == INJECT ? FI_INJECT : 0;
	struct fi_msg_atomic msg = {
		.msg_iov = operands,
		.iov_count = split_into_iocs(test, test->operands, 2, operands),
		.addr = forward.dest,
		.rma_iov = remote,
		.rma_iov_count = test->count,
		.datatype = test->datatype,
		.op = test->op,
		.context = test->operands,
	};

	for (size_t i = 0; i < test->count; i++)
		remote[i] = (struct fi_rma_ioc){
			i * reference_size(test->datatype), 1, KEY};
	if (test->form != VECTOR && test->family == FI_COMPARE_ATOMIC)
		return fi_compare_atomicmsg(sender->ep, &msg, compares, NULL,
					    compare_count, results, NULL,
					    result_count, flags);
	if (test->form != VECTOR && test->family == FI_FETCH_ATOMIC)
		return fi_fetch_atomicmsg(sender->ep, &msg, results, NULL,
					  result_count, flags);
	if (test->form != VECTOR)
		return fi_atomicmsg(sender->ep, &msg, flags);
	if (test->family == FI_COMPARE_ATOMIC)
		return fi_compare_atomicv(
			sender->ep, operands, NULL, msg.iov_count, compares,
			NULL, compare_count, results, NULL, result_count,
			forward.dest, 0, KEY, test->datatype, test->op,
			test->operands);
	if (test->family == FI_FETCH_ATOMIC)
		return fi_fetch_atomicv(
			sender->ep, operands, NULL, msg.iov_count, results,
			NULL, result_count, forward.dest, 0, KEY,
			test->datatype, test->op, test->operands);
	return fi_atomicv(sender->ep, operands, NULL, msg.iov_count,
			  forward.dest, 0, KEY, test->datatype, test->op,
			  test->operands);
}

/* Each sample is repeated repeat_count times. The seed fills any padding. */
static struct op *make_sample_op(const struct atomic_case *test, size_t first,
				 size_t repeat_count, uint64_t seed)
{
	size_t size = reference_size(test->datatype);
	struct op *op = make_pattern_op(test->count * size, seed);

	for (size_t i = 0; i < test->count; i++)
		reference_sample(test->datatype, first + i / repeat_count,
				 op->buf + i * size);
	return op;
}

static void expect_equal(const struct atomic_case *test, const char *label,
			 const struct op *actual, const struct op *expected)
{
	size_t size = reference_size(test->datatype);

	for (size_t offset = 0; offset < expected->size; offset += size)
		if (!reference_equal(test->datatype, actual->buf + offset,
				     expected->buf + offset))
			fail("%s %zu of %zu is wrong: op %d, datatype %d, form %d",
			     label, offset / size, test->count, test->op,
			     test->datatype, test->form);
	op_check_unwritten(actual, expected->size);
}

static void run_case(struct atomic_case *test)
{
	struct op *before = make_sample_op(test, 1, 1, 1);
	struct op *after = make_sample_op(test, 1, 1, 1);
	struct op *memory = make_sample_op(test, 1, 1, 1);
	struct fid_mr *mr = open_region(
		memory->buf, memory->size, KEY,
		test->op == FI_ATOMIC_READ ? FI_REMOTE_READ : READ_WRITE);

	test->operands = make_sample_op(test, 2, SAMPLES, 2);
	test->compares = make_sample_op(test, 1, SAMPLES, 3);
	test->results = make_op(memory->size);
	for (size_t offset = 0; offset < after->size;
	     offset += after->size / test->count)
		reference_apply(test->datatype, test->op, after->buf + offset,
				test->operands->buf + offset,
				test->compares->buf + offset);
	POST(test->form == PLAIN ? call_plain(test) : call_with_lists(test));
	if (test->form == INJECT) {
		memset(test->operands->buf, 0, memory->size);
		memset(test->compares->buf, 0, memory->size);
	}
	expect_success(test->operands);
	assert_returns(test->operands->result.flags,
		       FI_ATOMIC | (test->family ? FI_READ : FI_WRITE));
	expect_equal(test, "element", memory, after);
	if (test->family)
		expect_equal(test, "result", test->results, before);
	MUST(fi_close(&mr->fid));
}

static int query_endpoint(const struct atomic_case *test, size_t *count)
{
	if (test->family == FI_COMPARE_ATOMIC)
		return fi_compare_atomicvalid(sender->ep, test->datatype,
					      test->op, count);
	if (test->family == FI_FETCH_ATOMIC)
		return fi_fetch_atomicvalid(sender->ep, test->datatype,
					    test->op, count);
	return fi_atomicvalid(sender->ep, test->datatype, test->op, count);
}

static void check_combination(struct atomic_case *test)
{
	bool valid = reference_valid(test->family, test->datatype, test->op);
	int expected_status = valid ? 0 : -FI_EOPNOTSUPP;
	struct fi_atomic_attr attr;
	size_t count;

	cr_assert_eq(query_endpoint(test, &count), expected_status,
		     "op %d, datatype %d", test->op, test->datatype);
	assert_returns(fi_query_atomic(sender->domain, test->datatype, test->op,
				       &attr, test->family),
		       expected_status);
	if (!valid) {
		test->operands = test->compares = test->results =
			make_op(2 * KiB);
		assert_returns(call_plain(test), -FI_EOPNOTSUPP);
		return;
	}
	assert_returns(attr.size, reference_size(test->datatype));
	assert_returns(attr.count, count);
	run_case(test);
}

/* Each loop includes the first invalid value. */
Test(atomic, every_operation_on_every_datatype)
{
	struct atomic_case test = {.count = SAMPLES * SAMPLES};
	struct fi_atomic_attr attr;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		test.family = families[i];
		for (test.datatype = 0; test.datatype <= DATATYPES;
		     test.datatype++)
			for (test.op = 0; test.op <= OP_COUNT; test.op++)
				check_combination(&test);
	}
	assert_returns(fi_query_atomic(sender->domain, FI_INT8, FI_SUM, &attr,
				       FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC),
		       -FI_EBADFLAGS);
	cr_assert_lt(fi_query_atomic(sender->domain, FI_INT8, FI_SUM, &attr,
				     FI_TAGGED),
		     0);
}

static void check_call_forms(struct atomic_case *test)
{
	size_t inject_size = sender->info->tx_attr->inject_size, limit;

	MUST(query_endpoint(test, &limit));
	for (test->form = PLAIN; test->form <= INJECT; test->form++) {
		test->count = 1;
		run_case(test);
		test->count = test->form == PLAIN || limit < MAX_SEGMENTS ?
				      limit :
				      MAX_SEGMENTS;
		/* Operands and compared values both count as injected. */
		if (test->form == INJECT)
			test->count = inject_size / 2 /
				      reference_size(test->datatype);
		run_case(test);
	}
}

Test(atomic, every_call_with_minimum_and_maximum_counts)
{
	static const enum fi_datatype datatypes[] = {FI_UINT8, FI_INT64,
						     FI_LONG_DOUBLE_COMPLEX};
	struct atomic_case cases[] = {
		{.op = FI_SUM},
		{.family = FI_FETCH_ATOMIC, .op = FI_SUM},
		{.family = FI_FETCH_ATOMIC, .op = FI_ATOMIC_READ},
		{.family = FI_COMPARE_ATOMIC, .op = FI_CSWAP},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		for (size_t j = 0; j < ARRAY_SIZE(datatypes); j++) {
			cases[i].datatype = datatypes[j];
			check_call_forms(&cases[i]);
		}
}
