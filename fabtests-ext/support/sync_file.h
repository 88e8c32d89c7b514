/*
 * Events and addresses as files in the current directory. They synchronize a
 * test with its driver and with the other programs that the driver starts, and
 * are unaffected by injected network faults and by namespaces.
 */
#ifndef SUPPORT_SYNC_FILE_H
#define SUPPORT_SYNC_FILE_H

#include "message.h"

void sync_file_create(const char *name);
bool sync_file_exists(const char *name);

/* Waits without calling the provider. */
void sync_file_wait(const char *name);

/* Creates a file that holds the endpoint's address. */
void publish_address(struct test_ep *endpoint, const char *name);

/* Opens an endpoint with the default attributes, and publishes its address. */
struct test_ep *open_and_publish(const char *name);

/* Waits for the address that is published as name, and inserts it. */
struct route make_route_to(struct test_ep *endpoint, const char *name);

#endif
