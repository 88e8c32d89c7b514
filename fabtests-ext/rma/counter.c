/* Every rank increments one counter on rank 0 with fetch-and-add. */
#include "jobs.h"
#include "support/window.h"

#include <rdma/fi_errno.h>
#include <unistd.h>

#define ADDS_PER_RANK 256
#define ADD_COUNT (MAX_WINDOW_RANKS * ADDS_PER_RANK)
#define BURST 16
#define POLL_INTERVAL_US 1000

static struct {
	uint64_t counter;
	struct fetch_add {
		uint64_t operand, fetched;
	} adds[MAX_WINDOW_RANKS][ADDS_PER_RANK];
} *window;

/* With more ranks than cores, polling would starve those that have work. */
static void wait_with_sleep(void)
{
	int ret;

	REPEAT_UNTIL((ret = window_wait(0)) != -FI_EAGAIN,
		     usleep(POLL_INTERVAL_US));
	MUST(ret);
}

static void increment_counter(struct fetch_add *adds)
{
	for (size_t i = 0; i < ADDS_PER_RANK; i++) {
		adds[i].operand = 1;
		window_fetch_add(&(struct transfer){.remote = &window->counter,
						    .local = &adds[i]});
		if (i % BURST == BURST - 1)
			wait_with_sleep();
	}
}

static void check_fetched_values(void)
{
	static bool was_fetched[ADD_COUNT];

	REQUIRE(window->counter == ADD_COUNT);
	for (int rank = 0; rank < MAX_WINDOW_RANKS; rank++)
		for (size_t i = 0; i < ADDS_PER_RANK; i++) {
			const struct fetch_add *fetch_add =
				&window->adds[rank][i];

			REQUIRE(fetch_add->fetched < ADD_COUNT &&
				!was_fetched[fetch_add->fetched]);
			REQUIRE(i == 0 ||
				fetch_add[-1].fetched < fetch_add->fetched);
			was_fetched[fetch_add->fetched] = true;
		}
}

void run_counter(void)
{
	struct fetch_add *adds;

	window = window_open(sizeof(*window));
	adds = window->adds[process_rank];
	increment_counter(adds);
	if (process_rank != 0)
		window_write(&(struct transfer){.remote = adds,
						.local = adds,
						.size = sizeof(*window->adds)});
	wait_with_sleep();
	process_barrier(NULL);
	if (process_rank == 0)
		check_fetched_values();
	window_close();
}
