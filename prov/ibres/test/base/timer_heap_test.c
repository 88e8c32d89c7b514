#include "base/timer_heap.h"
#include "sim/seed.h"

#define TIMER_COUNT 50

static void compare_with_linear_search(void)
{
	struct ibres_timer timer[TIMER_COUNT];
	struct ibres_timer_heap timers = {};
	ibres_time expected_deadlines[TIMER_COUNT];

	for (size_t i = 0; i < TIMER_COUNT; i++) {
		timer[i].deadline = expected_deadlines[i] = IBRES_NEVER;
		sim_assert_eq(ibres_timer_heap_reserve(&timers, i + 1), 0);
	}
	for (int step = 0; step < 2000; step++) {
		ibres_time earliest = IBRES_NEVER,
			   new_deadline = 1 + sim_below(1000);
		size_t index = sim_below(TIMER_COUNT);

		for (size_t i = 0; i < TIMER_COUNT; i++)
			earliest = MIN(earliest, expected_deadlines[i]);
		sim_assert_eq(ibres_timer_heap_get_deadline(&timers), earliest);
		if (earliest == IBRES_NEVER || sim_chance(65)) {
			ibres_timer_heap_set(&timers, &timer[index],
					     new_deadline);
			expected_deadlines[index] =
				MIN(expected_deadlines[index], new_deadline);
		} else {
			index = ibres_timer_heap_pop(&timers) - timer;
			sim_assert_eq(expected_deadlines[index], earliest);
			expected_deadlines[index] = IBRES_NEVER;
		}
	}
	ibres_timer_heap_cleanup(&timers);
}

Test(timers, fire_in_order_and_only_move_earlier)
{
	sim_for_each_seed(20, compare_with_linear_search);
}
