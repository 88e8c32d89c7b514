/* Times fi_av_insert(), one address per call, and prints CELL VALUE UNIT. */
#include "endpoint.h"
#include "support/check.h"

#include <stdio.h>
#include <stdlib.h>

#define ADDRESS_COUNT 1'000'000

int main(void)
{
	struct endpoint_name name = {};
	struct endpoint *ep = endpoint_open(&name, sizeof(name), &name);
	double start = get_time_s();

	/* The provider does not deduplicate addresses. */
	for (int i = 0; i < ADDRESS_COUNT; i++)
		endpoint_connect(ep, &name);
	printf("insert:%d %f s\n", ADDRESS_COUNT, get_time_s() - start);
	endpoint_close(ep);
	return EXIT_SUCCESS;
}
