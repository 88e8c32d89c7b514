/*
 * A five-point stencil on a ring of columns, of which each rank has half. A
 * cell is a vector of 4 KiB, so the halo is a strided read.
 */
#include "jobs.h"
#include "overlap.h"
#include "support/pattern.h"

#include <stdlib.h>
#include <string.h>

#define ROWS 8
#define COLUMNS 128
#define DEPTH 1024
#define STEPS 4

typedef uint32_t cell[DEPTH];

/* Columns 0 and COLUMNS + 1 are the halo. */
typedef cell grid[ROWS][COLUMNS + 2];

static grid *grids, *expected;

static void update(grid to, grid from, int first, int last)
{
	for (int row = 0; row < ROWS; row++)
		for (int column = first; column <= last; column++)
			for (int i = 0; i < DEPTH; i++)
				to[row][column][i] =
					from[row][column][i] +
					3 * from[row][column - 1][i] +
					5 * from[row][column + 1][i] +
					7 * from[(row + 1) % ROWS][column][i] +
					9 * from[(row + ROWS - 1) % ROWS]
						[column][i];
}

static void reset(void)
{
	pattern_fill(grids[0], sizeof(grid), process_rank);
}

static void fetch_column(grid current, int halo, int edge)
{
	window_read(&(struct transfer){
		.rank = !process_rank,
		.remote = current[0][edge],
		.local = current[0][halo],
		.size = sizeof(cell),
		.count = ROWS,
		.remote_stride = sizeof(current[0]),
		.local_stride = sizeof(current[0]),
	});
}

static void fetch_halo(int step)
{
	fetch_column(grids[step % 2], 0, COLUMNS);
	fetch_column(grids[step % 2], COLUMNS + 1, 1);
}

static void update_interior(int step)
{
	update(grids[!(step % 2)], grids[step % 2], 2, COLUMNS - 1);
}

static void update_edges(int step)
{
	update(grids[!(step % 2)], grids[step % 2], 1, 1);
	update(grids[!(step % 2)], grids[step % 2], COLUMNS, COLUMNS);
}

static void check(void)
{
	for (int row = 0; row < ROWS; row++)
		REQUIRE(!memcmp(grids[STEPS % 2][row][1], (*expected)[row][1],
				COLUMNS * sizeof(cell)));
}

/* Computes both ranks' halves, copying the halos with memcpy(). */
static void solve_sequentially(grid halves[2][2])
{
	for (int rank = 0; rank < 2; rank++)
		pattern_fill(halves[0][rank], sizeof(grid), rank);
	for (int step = 0; step < STEPS; step++)
		for (int rank = 0; rank < 2; rank++) {
			grid *now = halves[step % 2];

			for (int row = 0; row < ROWS; row++) {
				memcpy(now[rank][row][0],
				       now[!rank][row][COLUMNS], sizeof(cell));
				memcpy(now[rank][row][COLUMNS + 1],
				       now[!rank][row][1], sizeof(cell));
			}
			update(halves[!(step % 2)][rank], now[rank], 1,
			       COLUMNS);
		}
	expected = &halves[STEPS % 2][process_rank];
}

void run_stencil(void)
{
	static const struct kernel kernel = {
		"stencil",	 STEPS,	       reset, fetch_halo,
		update_interior, update_edges, check};
	void *halves = must_allocate(4, sizeof(grid));

	solve_sequentially(halves);
	grids = window_open(2 * sizeof(grid));
	report_overlap(&kernel);
	window_close();
	free(halves);
}
