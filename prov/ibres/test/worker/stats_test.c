#include "sim/node.h"
#include "worker/stats.h"

SIM_SUITE(stats);

/* Users' scripts parse these lines, so renaming a field must not change them.
 */
Test(stats, counters_have_their_released_names)
{
	struct sim_node *node = sim_open();
	char *text = NULL;
	size_t length;
	FILE *file = open_memstream(&text, &length);

	ibres_worker_print_stats(&node->worker, file, "");
	fclose(file);
	cr_assert_str_eq(
		strstr(text, " tx_packets"),
		" tx_packets=0 tx_bytes=0 rx_packets=0 rx_bytes=0"
		" read_bytes=0 write_bytes=0 gathers=0 scatters=0\n"
		"endpoint sent=0 received=0 rendezvous=0 resends=0 duplicates=0"
		" malformed=0 stale=0 foreign=0 evictions=0 rc_failures=0"
		" probes=0 failovers=0 returns=0 mends=0 dormant=0\n"
		"rma operations=0 atomics=0 served=0 copied_bytes=0 leased=0\n");
	free(text);
}
