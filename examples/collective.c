/* Joins a group, and sums a number from each member. */
#include "setup.h"
#include <rdma/fi_collective.h>

int main(void)
{
	struct fi_av_set_attr set_attr = {
		.start_addr = 0, .end_addr = ENDPOINT_COUNT - 1, .stride = 1};
	int numbers[ENDPOINT_COUNT] = {40, 2}, sums[ENDPOINT_COUNT];
	struct fid_mc *groups[ENDPOINT_COUNT];
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	uint32_t event;

	open_endpoints(FI_MSG | FI_COLLECTIVE);
	CHECK(fi_av_set(av, &set_attr, &set, NULL));
	for (int i = 0; i < ENDPOINT_COUNT; i++)
		CHECK(fi_join_collective(endpoints[i], FI_ADDR_NOTAVAIL, set, 0,
					 &groups[i], NULL));
	for (int i = 0; i < ENDPOINT_COUNT; i++)
		CHECK(fi_eq_sread(eq, &event, &entry, sizeof(entry), 60000, 0));
	for (int i = 0; i < ENDPOINT_COUNT; i++)
		CHECK(fi_allreduce(endpoints[i], &numbers[i], 1, NULL, &sums[i],
				   NULL, fi_mc_addr(groups[i]), FI_INT32,
				   FI_SUM, 0, NULL));
	wait_for_completions(ENDPOINT_COUNT);
	printf("the sums are %d and %d\n", sums[0], sums[1]);
	for (int i = 0; i < ENDPOINT_COUNT; i++)
		CHECK(fi_close(&groups[i]->fid));
	close_endpoints();
	return EXIT_SUCCESS;
}
