/* Targets that do not call the provider, and targets that exit. */
#include "jobs.h"
#include "support/pattern.h"
#include "support/window.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ORIGIN 0
#define TARGET 1
#define SURVIVOR 2
#define ROWS 256
#define ROW (4 * KiB)

static struct {
	uint64_t counter, operand, fetched;
	char small[8], large[MiB], matrix[ROWS][2][ROW], copy[MiB];
} *window;

static void write_and_read(int rank, void *buffer, size_t size, uint64_t seed)
{
	pattern_fill(buffer, size, seed);
	window_write(&(struct transfer){
		.rank = rank, .remote = buffer, .local = buffer, .size = size});
	window_flush();
	window_read(&(struct transfer){.rank = rank,
				       .remote = buffer,
				       .local = window->copy,
				       .size = size});
	window_flush();
	pattern_check(window->copy, size, seed);
}

static void write_column(int rank, uint64_t seed)
{
	pattern_fill(window->large, MiB, seed);
	window_write(&(struct transfer){
		.rank = rank,
		.remote = window->matrix,
		.local = window->large,
		.size = ROW,
		.count = ROWS,
		.remote_stride = 2 * ROW,
		.local_stride = ROW,
	});
}

static void add_one(int rank)
{
	window->operand = 1;
	window_fetch_add(&(struct transfer){.rank = rank,
					    .remote = &window->counter,
					    .local = &window->operand});
}

static void access_all(int rank, uint64_t round)
{
	write_and_read(rank, window->small, sizeof(window->small), round);
	write_and_read(rank, window->large, MiB, round);
	write_column(rank, round);
	add_one(rank);
	window_flush();
	REQUIRE(window->fetched == round);
}

static void check_accessed(uint64_t round)
{
	static const char zeros[ROW];

	pattern_check(window->small, sizeof(window->small), round);
	pattern_check(window->large, MiB, round);
	for (size_t row = 0; row < ROWS; row++) {
		REQUIRE(!memcmp(window->matrix[row][0],
				window->large + row * ROW, ROW));
		REQUIRE(!memcmp(window->matrix[row][1], zeros, ROW));
	}
	REQUIRE(window->counter == round + 1);
}

static void compute(void)
{
	static volatile uint64_t state;

	for (int i = 0; i < 1000; i++)
		state = state * 6364136223846793005 + 1;
}

/* The target is passive at the first access, and again after polling. */
void run_passive_target(void)
{
	void (*const idle_actions[])(void) = {NULL,    compute,	    window_poll,
					      compute, window_poll, NULL};

	window = window_open(sizeof(*window));
	for (size_t round = 0; round < ARRAY_SIZE(idle_actions); round++) {
		if (process_rank == ORIGIN)
			access_all(TARGET, round);
		process_barrier(idle_actions[round]);
		if (process_rank == TARGET)
			check_accessed(round);
		process_barrier(NULL);
	}
	window_close();
}

static void read_large(int rank)
{
	window_read(&(struct transfer){.rank = rank,
				       .remote = window->large,
				       .local = window->copy,
				       .size = MiB});
}

static void access_until_target_fails(void)
{
	int ret;

	REPEAT_UNTIL(
		(ret = window_wait(TEST_TIMEOUT_S)) != 0,
		(read_large(TARGET), write_column(TARGET, 0), add_one(TARGET)));
	REQUIRE(ret != -FI_EAGAIN);
	access_all(SURVIVOR, 1);
	/* The survivor exits when its counter reaches 3. */
	add_one(SURVIVOR);
	window_flush();
	read_large(TARGET);
	ret = window_wait(TEST_TIMEOUT_S);
	REQUIRE(ret != 0 && ret != -FI_EAGAIN);
}

/* The target exits without closing, during a stream of operations. */
void run_dead_target(void)
{
	volatile uint64_t *counter;

	window = window_open(sizeof(*window));
	counter = &window->counter;
	if (process_rank == TARGET) {
		process_barrier(NULL);
		REPEAT_UNTIL(*counter > 3, window_poll());
		_exit(EXIT_SUCCESS);
	}
	if (process_rank == ORIGIN) {
		access_all(TARGET, 0);
		access_all(SURVIVOR, 0);
	}
	process_barrier(NULL);
	if (process_rank == ORIGIN)
		access_until_target_fails();
	else
		REPEAT_UNTIL(*counter == 3, usleep(10000));
	window_close();
}
