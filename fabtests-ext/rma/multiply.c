/*
 * Each rank multiplies its matrix A by the other's B, modulo 2^32. It reads one
 * block of B, with rows of 4 KiB, while it multiplies by the previous block.
 */
#include "jobs.h"
#include "overlap.h"
#include "support/pattern.h"

#include <string.h>

#define ROWS 256
#define INNER 64
#define COLUMNS 2048
#define BLOCK_ROWS 16
#define BLOCK_COLUMNS 1024
#define BLOCKS_ACROSS (COLUMNS / BLOCK_COLUMNS)
#define BLOCKS (INNER / BLOCK_ROWS * BLOCKS_ACROSS)

static struct {
	uint32_t b[INNER][COLUMNS], blocks[2][BLOCK_ROWS][BLOCK_COLUMNS];
} *window;

static uint32_t a[ROWS][INNER], c[ROWS][COLUMNS];

static void reset(void)
{
	memset(c, 0, sizeof(c));
}

static void fetch_block(int block)
{
	if (block == BLOCKS)
		return;
	window_read(&(struct transfer){
		.rank = !process_rank,
		.remote = &window->b[block / BLOCKS_ACROSS * BLOCK_ROWS]
				    [block % BLOCKS_ACROSS * BLOCK_COLUMNS],
		.local = window->blocks[block % 2],
		.size = sizeof(window->blocks[0][0]),
		.count = BLOCK_ROWS,
		.remote_stride = sizeof(window->b[0]),
		.local_stride = sizeof(window->blocks[0][0]),
	});
}

static void multiply_previous_block(int step)
{
	int block = step - 1;
	int top = block / BLOCKS_ACROSS * BLOCK_ROWS;
	int left = block % BLOCKS_ACROSS * BLOCK_COLUMNS;

	if (step == 0)
		return;
	for (int i = 0; i < ROWS; i++)
		for (int k = 0; k < BLOCK_ROWS; k++)
			for (int j = 0; j < BLOCK_COLUMNS; j++)
				c[i][left + j] +=
					a[i][top + k] *
					window->blocks[block % 2][k][j];
}

static uint32_t compute_dot_product(const uint32_t *x, const uint32_t *y,
				    size_t count)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += x[i] * y[i];
	return sum;
}

/* Freivalds's test: C x = A (B x). Odd weights detect every single error. */
static void check(void)
{
	static uint32_t b[INNER][COLUMNS];
	uint32_t x[COLUMNS], bx[INNER];

	pattern_fill(b, sizeof(b), !process_rank);
	pattern_fill(x, sizeof(x), 4);
	for (int j = 0; j < COLUMNS; j++)
		x[j] |= 1;
	for (int k = 0; k < INNER; k++)
		bx[k] = compute_dot_product(b[k], x, COLUMNS);
	for (int i = 0; i < ROWS; i++)
		REQUIRE(compute_dot_product(c[i], x, COLUMNS) ==
			compute_dot_product(a[i], bx, INNER));
}

void run_multiply(void)
{
	static const struct kernel kernel = {"multiply",
					     BLOCKS + 1,
					     reset,
					     fetch_block,
					     multiply_previous_block,
					     NULL,
					     check};

	window = window_open(sizeof(*window));
	pattern_fill(window->b, sizeof(window->b), process_rank);
	pattern_fill(a, sizeof(a), 2 + process_rank);
	report_overlap(&kernel);
	window_close();
}
