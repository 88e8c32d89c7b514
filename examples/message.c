/* Sends a tagged message, and reads the counters to see which link it used. */
#include "setup.h"
#include <fi_ext_ibres.h>
#include <rdma/fi_tagged.h>

#define TAG 7
#define MAX_COUNTERS 128

static void print_links_used(struct fid_ep *ep)
{
	struct fi_ibres_counter counters[MAX_COUNTERS];
	struct fi_ibres_ops_counters *ops;
	size_t count;

	CHECK(fi_open_ops(&ep->fid, FI_IBRES_OPS_COUNTERS, 0, (void **) &ops,
			  NULL));
	count = ops->read(ep, counters, MAX_COUNTERS);
	for (size_t i = 0; i < count && i < MAX_COUNTERS; i++) {
		if (!strcmp(counters[i].name, "tx_packets") &&
		    counters[i].value)
			printf("sent by %s\n", counters[i].group);
	}
}

int main(void)
{
	char text[16];

	open_endpoints(FI_TAGGED);
	CHECK(fi_trecv(endpoints[1], text, sizeof(text), NULL, FI_ADDR_UNSPEC,
		       TAG, 0, NULL));
	CHECK(fi_tsend(endpoints[0], "hello", 6, NULL, 1, TAG, NULL));
	wait_for_completions(2);
	printf("received %s\n", text);
	print_links_used(endpoints[0]);
	close_endpoints();
	return EXIT_SUCCESS;
}
