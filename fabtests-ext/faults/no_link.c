/* A running peer whose FI_IBRES_LINKS has no link in common with ours. */
#include "commands.h"
#include "support/sync_file.h"

void run_unreachable(char **arguments)
{
	struct test_ep *endpoint = open_and_publish(arguments[0]);
	struct route route = make_route_to(endpoint, arguments[1]);

	REQUIRE(fi_tinject(endpoint->ep, "", 1, route.dest, 0) ==
		-FI_EHOSTUNREACH);
}
