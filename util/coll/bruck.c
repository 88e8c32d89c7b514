/*
 * Bruck's all-to-all for small blocks, with three memory layouts. The block at
 * distance d starts as the one for rank + d, and ends as the one from rank - d.
 */
#include "coll/algorithms.h"
#include "coll/exchange.h"

static uint32_t get_rank_at(const struct ibres_builder *builder,
			    int64_t distance)
{
	int64_t count = builder->call->topology->count;

	return (builder->rank + count + distance) % count;
}

static void add_input_block(struct ibres_builder *builder, int64_t distance)
{
	ibres_build_add_block(builder, IBRES_INPUT,
			      get_rank_at(builder, distance));
}

static void add_output_block(struct ibres_builder *builder, int64_t distance)
{
	ibres_build_add_block(builder, IBRES_OUTPUT,
			      get_rank_at(builder, -distance));
}

/* Adds the blocks that make this hop, and returns their total length. */
static size_t add_hop_blocks(struct ibres_builder *builder,
			     ibres_location rotated, uint64_t weight,
			     uint64_t hop)
{
	for (uint64_t d = hop; d < builder->call->topology->count;
	     d = ibres_next_with_digit(d, weight, builder->plan.radix))
		ibres_build_add_block(builder, rotated, d);
	return builder->next_step.length;
}

/* As published: rotate, pack and unpack in each round, and rotate back. */
void ibres_build_bruck_rotated(struct ibres_builder *builder)
{
	uint32_t count = builder->call->topology->count;
	size_t total = count * builder->call->size;
	ibres_location rotated = ibres_build_scratch(builder, total);
	ibres_location out = ibres_build_scratch(builder, total);
	ibres_location in = ibres_build_scratch(builder, total);

	for (uint32_t d = 0; d < count; d++)
		add_input_block(builder, d);
	ibres_build_pack(builder, rotated);
	for (uint64_t weight = 1; weight < count;
	     weight *= builder->plan.radix) {
		int64_t end = MIN(count, weight * builder->plan.radix);
		size_t offset = 0, length;

		for (int64_t hop = weight; hop < end; hop += weight) {
			length = add_hop_blocks(builder, rotated, weight, hop);
			ibres_build_pack(builder, out + offset);
			ibres_build_send_from(builder,
					      get_rank_at(builder, hop),
					      out + offset, length);
			ibres_build_recv_into(builder,
					      get_rank_at(builder, -hop),
					      in + offset, length);
			offset += length;
		}
		ibres_build_wait(builder);
		offset = 0;
		for (int64_t hop = weight; hop < end; hop += weight) {
			length = add_hop_blocks(builder, rotated, weight, hop);
			ibres_build_unpack(builder, in + offset);
			offset += length;
		}
	}
	for (uint32_t d = 0; d < count; d++)
		add_output_block(builder, d);
	ibres_build_unpack(builder, rotated);
}

/* An exchange whose units are the rows or columns of a grid of blocks. */
struct lines {
	struct ibres_exchange exchange; /* first */
	uint32_t spacing; /* the distance from one line to the next */
	uint32_t step;	  /* and from one block of a line to the next */
	uint32_t max_block_count;
};

static uint32_t get_line_peer(const struct ibres_exchange *exchange,
			      int64_t distance)
{
	return get_rank_at(exchange->builder,
			   distance *
				   ((const struct lines *) exchange)->spacing);
}

static uint32_t count_line_blocks(const struct lines *lines, uint32_t line)
{
	uint32_t count = lines->exchange.builder->call->topology->count;

	return MIN(lines->max_block_count,
		   howmany(count - line * lines->spacing, lines->step));
}

static size_t get_line_length(const struct ibres_exchange *exchange,
			      uint32_t line, uint32_t covered)
{
	return count_line_blocks((const struct lines *) exchange, line) *
	       exchange->builder->call->size;
}

static struct lines make_lines(struct ibres_builder *builder, uint32_t count,
			       uint32_t spacing, uint32_t step,
			       uint32_t max_block_count)
{
	return (struct lines){
		{builder, count, NULL, get_line_peer, get_line_length, NULL},
		spacing,
		step,
		max_block_count};
}

static ibres_location
get_block_destination(const struct ibres_exchange *exchange, uint32_t distance)
{
	return ibres_locate_block(
		exchange->builder, IBRES_OUTPUT,
		get_rank_at(exchange->builder, -(int64_t) distance));
}

/*
 * Rows are sent directly from the input, except one that wraps around its end.
 */
static void exchange_rows(struct lines *rows)
{
	struct ibres_builder *builder = rows->exchange.builder;

	for (uint32_t row = 0; row < rows->exchange.count; row++) {
		uint32_t distance = row * rows->spacing;
		uint32_t first = get_rank_at(builder, distance);
		uint32_t blocks = count_line_blocks(rows, row);
		ibres_location *location = &rows->exchange.locations[row];

		*location = ibres_locate_block(builder, IBRES_INPUT, first);
		if (first + blocks <= builder->call->topology->count)
			continue;
		*location = ibres_build_scratch(builder,
						blocks * builder->call->size);
		for (uint32_t i = 0; i < blocks; i++)
			add_input_block(builder, distance + i);
		ibres_build_pack(builder, *location);
	}
	ibres_exchange_build(&rows->exchange);
}

/* Without rotation: a table holds the location of each block. */
void ibres_build_bruck_indexed(struct ibres_builder *builder)
{
	uint32_t count = builder->call->topology->count;
	struct lines blocks = make_lines(builder, count, 1, 1, 1);

	blocks.exchange.get_destination = get_block_destination;
	if (!ibres_exchange_init(&blocks.exchange))
		return;
	exchange_rows(&blocks);
	for (uint32_t d = 0; d < count; d++)
		ibres_build_copy(
			builder, get_block_destination(&blocks.exchange, d),
			blocks.exchange.locations[d], builder->call->size);
	ibres_exchange_cleanup(&blocks.exchange);
}

/* The power of the radix that spans the lower half of a distance's digits. */
static uint32_t get_grid_width(uint32_t count, uint64_t radix)
{
	uint64_t width = 1;

	while (width * width * radix < count)
		width *= radix;
	return width;
}

/*
 * The distances form a grid. The rounds for the high digits move whole rows;
 * after one transposition, the rounds for the low digits move whole columns. So
 * no segment has far fewer than sqrt(count) blocks, and the CPU copies single
 * blocks only twice, whatever the number of rounds.
 */
void ibres_build_bruck_runs(struct ibres_builder *builder)
{
	uint32_t count = builder->call->topology->count;
	uint32_t width = get_grid_width(count, builder->plan.radix);
	uint32_t height = howmany(count, width);
	struct lines rows = make_lines(builder, height, width, 1, width);
	struct lines columns = make_lines(builder, width, 1, width, height);
	ibres_location grid = ibres_build_scratch(
		builder, builder->call->size * width * height);

	if (!ibres_exchange_init(&rows.exchange) ||
	    !ibres_exchange_init(&columns.exchange))
		goto out;
	exchange_rows(&rows);
	for (uint32_t row = 0; row < height; row++) {
		for (uint32_t i = 0; i < count_line_blocks(&rows, row); i++)
			ibres_build_add_block(builder, grid, i * height + row);
		ibres_build_unpack(builder, rows.exchange.locations[row]);
	}
	for (uint32_t column = 0; column < width; column++)
		columns.exchange.locations[column] =
			ibres_locate_block(builder, grid, column * height);
	ibres_exchange_build(&columns.exchange);
	for (uint32_t column = 0; column < width; column++) {
		for (uint32_t i = 0; i < count_line_blocks(&columns, column);
		     i++)
			add_output_block(builder, i * width + column);
		ibres_build_unpack(builder, columns.exchange.locations[column]);
	}
out:
	ibres_exchange_cleanup(&rows.exchange);
	ibres_exchange_cleanup(&columns.exchange);
}

double ibres_cost_bruck(const struct ibres_call *call, struct ibres_plan plan)
{
	uint32_t count = call->topology->count;
	uint32_t width = get_grid_width(count, plan.radix);
	uint32_t height = howmany(count, width);
	double ranks_per_host = ibres_get_ranks_per_host(call->topology);
	double pass_cost =
		ibres_copy_cost(call->model, call->size * count, count);
	double cost;

	if (plan.algorithm == IBRES_BRUCK_RUNS)
		return 2 * pass_cost +
		       ibres_exchange_cost(call, plan.radix, height,
					   call->size * width, ranks_per_host) +
		       ibres_exchange_cost(call, plan.radix, width,
					   call->size * height, ranks_per_host);
	cost = pass_cost + ibres_exchange_cost(call, plan.radix, count,
					       call->size, ranks_per_host);
	for (uint64_t weight = 1;
	     plan.algorithm == IBRES_BRUCK_ROTATED && weight < count;
	     weight *= plan.radix)
		cost += pass_cost;
	return cost;
}
