/* Writes to a peer's memory, then adds to it. The peer makes no call. */
#include "setup.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#define KEY 1

int main(void)
{
	int window[4] = {}, value = 40, operand = 2, previous;
	uint64_t offset = 3 * sizeof(int);
	struct fid_mr *region;

	open_endpoints(FI_RMA | FI_ATOMIC);
	CHECK(fi_mr_reg(domain, window, sizeof(window),
			FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region,
			NULL));
	CHECK(fi_write(endpoints[0], &value, sizeof(value), NULL, 1, offset,
		       KEY, NULL));
	wait_for_completions(1);
	CHECK(fi_fetch_atomic(endpoints[0], &operand, 1, NULL, &previous, NULL,
			      1, offset, KEY, FI_INT32, FI_SUM, NULL));
	wait_for_completions(1);
	printf("%d became %d\n", previous, window[3]);
	CHECK(fi_close(&region->fid));
	close_endpoints();
	return EXIT_SUCCESS;
}
