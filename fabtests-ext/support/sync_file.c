#include "sync_file.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define POLL_US 10000

/* Uses rename(), so that a reader never sees a partial file. */
static void write_atomically(const char *name, const void *content, size_t size)
{
	char temporary_path[NAME_MAX];
	FILE *file;

	snprintf(temporary_path, sizeof(temporary_path), "%s.tmp", name);
	file = fopen(temporary_path, "w");
	REQUIRE(file && fwrite(content, 1, size, file) == size);
	REQUIRE(fclose(file) == 0 && rename(temporary_path, name) == 0);
}

void sync_file_create(const char *name)
{
	write_atomically(name, "", 0);
}

bool sync_file_exists(const char *name)
{
	return access(name, F_OK) == 0;
}

void sync_file_wait(const char *name)
{
	for (double start_time = 0; !sync_file_exists(name); usleep(POLL_US))
		check_wait_timeout(&start_time, name);
}

void publish_address(struct test_ep *endpoint, const char *name)
{
	write_atomically(name, endpoint->name, endpoint->name_size);
}

struct test_ep *open_and_publish(const char *name)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);

	publish_address(endpoint, name);
	return endpoint;
}

struct route make_route_to(struct test_ep *endpoint, const char *name)
{
	char address[FI_NAME_MAX];
	FILE *file;

	sync_file_wait(name);
	file = fopen(name, "r");
	REQUIRE(file && fread(address, endpoint->name_size, 1, file) == 1);
	fclose(file);
	return (struct route){.sender = endpoint,
			      .dest = test_ep_insert_name(endpoint, address)};
}
