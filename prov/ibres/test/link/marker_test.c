/* The receipt that a marker and a queue pair's PSN yield. */
#include "link/verbs/marker.h"
#include <criterion/criterion.h>

#define MTU 1024

static uint32_t get_executed_length(struct ibres_marker marker, bool is_known,
				    uint32_t psn)
{
	return ibres_marker_get_receipt(
		       marker, (struct ibres_expected_psn){is_known, psn}, MTU)
		.executed_length;
}

Test(marker, the_psn_counts_the_executed_packets_across_its_wrap)
{
	struct ibres_marker marker = {1, IBRES_PSN_MASK, 3};

	cr_assert_eq(get_executed_length(marker, true, IBRES_PSN_MASK), 0);
	cr_assert_eq(get_executed_length(marker, true, 1), 2 * MTU);
	cr_assert_eq(get_executed_length(marker, true, 2),
		     IBRES_WRITE_COMPLETE);
}

Test(marker, a_missing_or_implausible_psn_leaves_only_a_started_write_in_doubt)
{
	struct ibres_marker started = {1, 100, 3}, finished = {1, 0, 0};

	cr_assert_eq(get_executed_length(started, false, 100),
		     IBRES_WRITE_IN_DOUBT);
	cr_assert_eq(get_executed_length(started, true, 99),
		     IBRES_WRITE_IN_DOUBT);
	cr_assert_eq(get_executed_length(started, true, 104),
		     IBRES_WRITE_IN_DOUBT);
	cr_assert_eq(get_executed_length(finished, false, 0),
		     IBRES_WRITE_COMPLETE);
}
