#include "window.h"
#include "arena.h"
#include "rma/direct.h"

#define MAX_WINDOWS 80

static struct sim_window windows[MAX_WINDOWS];
static size_t window_count;

static char *get_memory(const struct sim_window *window)
{
	return window->region.iov[0].iov_base;
}

struct sim_window *sim_window_open_over(struct sim_node *node,
					struct iovec memory)
{
	struct sim_window *window = &windows[window_count++];

	sim_assert(window_count <= MAX_WINDOWS);
	*window = (struct sim_window){
		.region.node.key = window_count,
		.region.iov = {memory},
		.region.count = 1,
		.region.length = memory.iov_len,
		.region.access = FI_REMOTE_READ | FI_REMOTE_WRITE,
		.node = node,
		.used = sizeof(uint64_t),
	};
	memset(get_memory(window), 0, sizeof(uint64_t));
	node->worker.rma.remote_caps =
		FI_RMA | FI_ATOMIC | window->region.access;
	sim_assert(ibres_region_add(node->regions, &window->region));
	return window;
}

struct sim_window *sim_window_open(struct sim_node *node, bool counted)
{
	struct sim_window *window = sim_window_open_over(
		node, sim_arena_allocate(SIM_WINDOW_BYTES));

	window->region.counter = counted ? &window->counter : NULL;
	return window;
}

static const struct sim_window *closing_window;

static void check_range(const struct sim_op *op)
{
	if (op->access.window == closing_window &&
	    op->access.opcode == IBRES_RMA_WRITE && op->match &&
	    !op->access.refused)
		sim_check(sim_is_poison(get_memory(closing_window) +
						op->access.offset,
					op->spec.length),
			  "a write landed after its completion");
}

static void remove_region(struct sim_window *window)
{
	if (window->is_removed)
		return;
	ibres_region_remove(window->node->regions, &window->region);
	ibres_region_request_release(&window->node->worker, &window->region);
	window->is_removed = true;
}

static void end_window(struct sim_window *window)
{
	ibres_region_abort_accesses(&window->node->worker, &window->region);
	ibres_region_cleanup(&window->region);
	sim_assert_eq(window->region.reference_count, 0);
	closing_window = window;
	sim_for_each_op(check_range);
	if (sim_arena_contains(get_memory(window)))
		sim_arena_release(window->region.iov[0]);
	window->is_closed = true;
}

void sim_window_close(struct sim_window *window, ibres_time timeout)
{
	ibres_time limit = sim.now + timeout;

	remove_region(window);
	sim_wake(window->node);
	while (!window->is_closed && window->region.reference_count &&
	       sim_step(limit))
		;
	if (window->is_closed)
		return;
	end_window(window);
	sim_wake(window->node);
}

static void check_counter(const struct sim_window *window)
{
	uint64_t count;

	memcpy(&count, get_memory(window), sizeof(count));
	sim_check(count < SIM_MAX_COUNT && !window->seen[count] &&
			  !memchr(window->seen, false, count),
		  "an atomic was applied twice, or not at all");
	if (window->region.counter)
		sim_assert_eq(window->counter.successes, window->update_count);
}

void sim_windows_check(void)
{
	for (size_t i = 0; i < window_count; i++) {
		if (!windows[i].is_closed && windows[i].node->state == SIM_OPEN)
			check_counter(&windows[i]);
	}
}

void sim_windows_close(struct sim_node *node)
{
	for (size_t i = 0; i < window_count; i++) {
		if (windows[i].node == node && !windows[i].is_closed) {
			remove_region(&windows[i]);
			end_window(&windows[i]);
		}
	}
}

void sim_windows_finish(void)
{
	window_count = 0;
}

static void split_segments(struct ibres_rma_op *access, const struct sim_op *op)
{
	size_t offset = op->access.offset, remaining = op->spec.length;

	for (size_t i = 0; i < access->counts.segments; i++) {
		size_t length = i + 1 == access->counts.segments ?
					remaining :
					sim_below(remaining + 1);

		access->segments[i] = (struct ibres_rma_segment){
			offset, length, op->access.window->region.node.key};
		offset += length;
		remaining -= length;
	}
}

static struct ibres_rma_op *make_rma_op(struct sim_op *op, size_t segments)
{
	static uint64_t one = 1;
	enum ibres_rma_opcode opcode = op->access.opcode;
	bool fetches = ibres_rma_opcode_fetches(opcode);
	struct ibres_rma_list_counts counts = {
		fetches ? opcode == IBRES_RMA_FETCH_ATOMIC : op->spec.iov_count,
		fetches ? op->spec.iov_count : 0, segments};
	struct ibres_rma_op *access =
		ibres_rma_op_allocate(counts, op->spec.flags | FI_COMPLETION);

	sim_assert(access);
	access->opcode = opcode;
	access->context = op;
	access->length = op->spec.length;
	access->source_length = opcode == IBRES_RMA_READ ? 0 : access->length;
	access->op = FI_SUM;
	access->datatype = FI_UINT64;
	access->sources[0] = (struct iovec){&one, sizeof(one)};
	memcpy(fetches ? access->results : access->sources, op->iov,
	       op->spec.iov_count * sizeof(op->iov[0]));
	split_segments(access, op);
	return access;
}

/* Does as api/rma.c does, but does not wait for a lease's validation. */
static int post_op(struct sim_op *op, size_t segments)
{
	struct ibres_peer *peer = sim_peer(op->node, op->other);
	struct ibres_direct_access direct = {
		.buffer = op->iov[0].iov_base,
		.segment = {op->access.offset, op->spec.length,
			    op->access.window->region.node.key},
		.flags = op->spec.flags | FI_COMPLETION,
		.context = op,
		.is_write = op->access.opcode == IBRES_RMA_WRITE,
	};
	struct ibres_rma_op *access;
	int ret;

	if (op->access.opcode < IBRES_RMA_ATOMIC && op->spec.iov_count == 1 &&
	    ibres_direct_is_possible(peer->worker, op->spec.length,
				     direct.flags) &&
	    !ibres_direct_post(peer, &direct))
		return 0;
	access = make_rma_op(op, segments);
	ret = ibres_rma_op_post(peer, access);
	if (ret < 0)
		ibres_rma_op_free(access);
	return ret;
}

struct sim_op *sim_try_access(struct sim_node *from, struct sim_window *window,
			      enum ibres_rma_opcode opcode,
			      struct sim_spec spec, size_t segments)
{
	struct sim_op *op;
	int ret;

	spec.length = opcode == IBRES_RMA_FETCH_ATOMIC ?
			      sizeof(uint64_t) :
			      MIN(spec.length, SIM_WINDOW_BYTES - window->used);
	spec.flags &= opcode == IBRES_RMA_WRITE ?
			      FI_INJECT | FI_MORE | FI_FENCE :
			      FI_MORE | FI_FENCE;
	op = sim_op_make(from, window->node, spec);
	op->access = (struct sim_access){
		.window = window,
		.opcode = opcode,
		.offset = opcode == IBRES_RMA_FETCH_ATOMIC ? 0 : window->used};
	if (opcode == IBRES_RMA_WRITE)
		ibres_iov_scatter(op->iov, 0, sim_op_get_payload(op),
				  spec.length);
	else if (opcode == IBRES_RMA_READ && !window->is_closed)
		memcpy(get_memory(window) + window->used,
		       sim_op_get_payload(op), spec.length);
	ret = post_op(op, opcode == IBRES_RMA_FETCH_ATOMIC ? 1 : segments);
	if (ret >= 0 && opcode != IBRES_RMA_FETCH_ATOMIC)
		window->used += spec.length;
	sim_op_handle_post_result(op, ret);
	return ret < 0 ? NULL : op;
}

struct sim_op *sim_access(struct sim_node *from, struct sim_window *window,
			  enum ibres_rma_opcode opcode, size_t length)
{
	struct sim_op *op = sim_try_access(
		from, window, opcode, (struct sim_spec){.length = length}, 1);

	sim_check(op, "an access was refused: %s", strerror(errno));
	return op;
}

static void check_read(const struct sim_op *op)
{
	const char *expected = sim_op_get_payload(op);

	for (size_t i = 0; i < op->spec.iov_count; i++) {
		sim_check(!memcmp(op->iov[i].iov_base, expected,
				  op->iov[i].iov_len),
			  "a read was altered");
		expected += op->iov[i].iov_len;
	}
}

static void check_write(const struct sim_op *op)
{
	char *range = get_memory(op->access.window) + op->access.offset;

	sim_check(!memcmp(range, sim_op_get_payload(op), op->spec.length),
		  "a write completed before it was in place");
	memset(range, SIM_POISON, op->spec.length);
}

static void check_count(const struct sim_op *op)
{
	struct sim_window *window = op->access.window;
	uint64_t value;

	ibres_iov_gather(&value, op->iov, 0, sizeof(value));
	sim_check(value < SIM_MAX_COUNT && !window->seen[value],
		  "an atomic's value was returned twice");
	window->seen[value] = true;
}

int sim_access_check(struct sim_op *op, int error)
{
	struct sim_window *window = op->access.window;

	if (sim.is_corrupting)
		return error;

	if (error == FI_EACCES && window->is_removed) {
		op->match = op;
		op->access.refused = true;
		return 0;
	}
	if (error == FI_EIO && sim.doubt_count) {
		sim.doubt_count--;
		op->match = op;
		op->access.refused = true;
		return 0;
	}
	if (error)
		return error;
	op->match = op;
	window->update_count += op->access.opcode != IBRES_RMA_READ;
	sim_check(!window->region.counter || window->is_removed ||
			  window->counter.successes >= window->update_count,
		  "an access completed before it was counted");
	if (op->access.opcode == IBRES_RMA_READ)
		check_read(op);
	else if (op->access.opcode == IBRES_RMA_FETCH_ATOMIC)
		check_count(op);
	else if (!window->is_closed && !window->is_cleared_by_test)
		check_write(op);
	return 0;
}
