/* Address vectors. */
#include "support/fixture.h"
#include "support/process.h"

#include <arpa/inet.h>
#include <rdma/fi_collective.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

SUITE(av);

static void assert_av_entry(struct test_ep *endpoint, fi_addr_t addr,
			    const struct test_ep *peer)
{
	char name[FI_NAME_MAX];
	size_t size = sizeof(name);

	MUST(fi_av_lookup(endpoint->av, addr, name, &size));
	assert_returns(size, peer->name_size);
	cr_assert_arr_eq(name, peer->name, size);
}

Test(av, a_table_indexes_unaligned_packed_names_in_order)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0), *peers[3];
	char packed[1 + ARRAY_SIZE(peers) * FI_NAME_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		peers[i] = OPEN_ENDPOINT(0);
		memcpy(packed + 1 + i * endpoint->name_size, peers[i]->name,
		       endpoint->name_size);
	}
	assert_returns(test_ep_insert_name(endpoint, endpoint->name), 0);
	assert_returns(fi_av_insert(endpoint->av, packed + 1, 3, NULL, 0, NULL),
		       3);
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		assert_av_entry(endpoint, i + 1, peers[i]);
		transfer_and_verify((struct route){endpoint, peers[i], i + 1},
				    SMALL, i);
	}
}

Test(av, a_map_supports_lookup_and_transfers)
{
	OPEN_PAIR(.av_type = FI_AV_MAP);
	assert_av_entry(sender, forward.dest, receiver);
	transfer_and_verify(forward, LARGE, 1);
}

Test(av, lookup_truncates_and_returns_the_size)
{
	struct op *buffer = make_op(8);
	size_t size = buffer->size;

	OPEN_PAIR(0);
	fi_av_lookup(sender->av, forward.dest, buffer->buf, &size);
	assert_returns(size, receiver->name_size);
	cr_assert_arr_eq(buffer->buf, receiver->name, buffer->size);
	op_check_unwritten(buffer, buffer->size);
}

Test(av, straddr_truncates_and_returns_the_size)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);
	char full[256], truncated[8];
	size_t full_size = sizeof(full), truncated_size = sizeof(truncated);

	cr_assert_eq(
		fi_av_straddr(endpoint->av, endpoint->name, full, &full_size),
		full);
	assert_returns(full_size, strlen(full) + 1);
	fi_av_straddr(endpoint->av, endpoint->name, truncated, &truncated_size);
	assert_returns(truncated_size, full_size);
	assert_returns(strnlen(truncated, sizeof(truncated)),
		       sizeof(truncated) - 1);
}

Test(av, an_invalid_name_does_not_fail_the_other_insertions)
{
	char names[2 * FI_NAME_MAX];
	fi_addr_t addrs[2];
	int errors[2] = {0, -1};

	sender = OPEN_ENDPOINT(0);
	memset(names, 0xff, sizeof(names));
	memcpy(names + sender->name_size, sender->name, sender->name_size);
	assert_returns(
		fi_av_insert(sender->av, names, 2, addrs, FI_SYNC_ERR, errors),
		1);
	cr_assert(errors[0] != 0 && errors[1] == 0);
	assert_returns(addrs[0], FI_ADDR_NOTAVAIL);
	assert_av_entry(sender, addrs[1], sender);
}

Test(av, a_removed_address_is_invalid)
{
	char name[FI_NAME_MAX];
	size_t size = sizeof(name);

	OPEN_PAIR(0);
	transfer_and_verify(forward, SMALL, 1);
	MUST(fi_av_remove(sender->av, &forward.dest, 1, 0));
	cr_assert_lt(fi_av_lookup(sender->av, forward.dest, name, &size), 0);
	assert_returns(fi_tinject(sender->ep, "x", 1, forward.dest, 1),
		       -FI_EINVAL);
	cr_assert_lt(fi_av_remove(sender->av, &forward.dest, 1, 0), 0);
}

Test(av, a_reused_index_addresses_the_new_peer)
{
	struct route route;

	OPEN_PAIR(0);
	transfer_and_verify(forward, LARGE, 1);
	test_ep_insert_name(sender, sender->name);
	MUST(fi_av_remove(sender->av, &forward.dest, 1, 0));
	route = make_route(sender, OPEN_ENDPOINT(0));
	assert_returns(route.dest, forward.dest);
	transfer_and_verify(route, LARGE, 2);
}

Test(av, unexpected_messages_survive_removal_and_reinsertion)
{
	OPEN_PAIR(0);
	inject_tagged(forward, 1);
	flush_route(forward);
	MUST(fi_av_remove(sender->av, &forward.dest, 1, 0));
	MUST(fi_av_remove(receiver->av, &reverse.dest, 1, 0));
	set_pair(sender, receiver);
	transfer_and_verify(forward, LARGE, 2);
	transfer_and_verify(reverse, LARGE, 3);
	expect_message(
		post_recv(receiver, make_op(SMALL), reverse.dest, 1, 0, 0),
		SMALL, 1);
}

Test(av, is_shared_by_the_endpoints_of_a_domain)
{
	struct route routes[2];

	OPEN_PAIR(0);
	routes[0] = routes[1] = forward;
	routes[1].sender = OPEN_ENDPOINT(.sibling = sender);
	FOR_EACH_PROTOCOL(size) {
		transfer_and_verify(routes[0], size, 1);
		transfer_and_verify(routes[1], size, 2);
	}
	transfer_and_verify(make_route(sender, routes[1].sender), LARGE, 3);
	test_ep_close(routes[1].sender);
	transfer_and_verify(forward, LARGE, 4);
}

Test(av, grows_to_100000_idle_entries_of_a_few_hundred_bytes)
{
	const size_t count = 100000;
	struct sockaddr_in *names = must_allocate(count, sizeof(*names));
	size_t before, growth;

	sender = OPEN_ENDPOINT(.addr_format = FI_SOCKADDR_IN);
	receiver = OPEN_ENDPOINT(.addr_format = FI_SOCKADDR_IN);
	for (size_t i = 0; i < count; i++)
		names[i] = (struct sockaddr_in){
			.sin_family = AF_INET,
			.sin_port = htons(9),
			.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + i),
		};
	before = get_memory_usage("Rss");
	assert_returns(fi_av_insert(sender->av, names, count, NULL, 0, NULL),
		       count);
	forward = make_route(sender, receiver);
	assert_returns(forward.dest, count);
	transfer_and_verify(forward, SMALL, 1);
	growth = get_memory_usage("Rss") - before;
	free(names);
	if (SANITIZED)
		cr_skip_test("memory cannot be measured under a sanitizer");
	cr_assert_lt(growth, count * 800);
}

/* Opens two endpoints, each of which opens the same named AV. */
static void open_with_shared_av(struct test_ep *endpoints[2],
				uint32_t addr_format)
{
	char name[32];
	uint64_t unique;

	/* Tests in other PID namespaces share /dev/shm. */
	MUST(getrandom(&unique, sizeof(unique), 0));
	snprintf(name, sizeof(name), "test-%llx", (unsigned long long) unique);
	for (size_t i = 0; i < 2; i++)
		endpoints[i] = OPEN_ENDPOINT(.av_name = name,
					     .addr_format = addr_format);
}

static fi_addr_t get_source(struct route route)
{
	struct op *recv = recv_tagged(route.receiver, SMALL, 1);

	inject_tagged(route, 1);
	expect_message(recv, SMALL, 1);
	return recv->source;
}

static void check_replacement(uint32_t addr_format)
{
	struct test_ep *old = OPEN_ENDPOINT(.addr_format = addr_format);
	struct test_ep *new = OPEN_ENDPOINT(.addr_format = addr_format),
		       *av_users[2];
	struct route from_old, from_new;
	struct op *recv;
	fi_addr_t index;

	open_with_shared_av(av_users, addr_format);
	from_old = make_route(old, av_users[1]);
	from_new = make_route(new, av_users[1]);
	index = test_ep_insert_name(av_users[0], old->name);
	transfer_and_verify((struct route){av_users[1], old, index}, SMALL, 1);
	assert_returns(get_source(from_old), index);
	assert_returns(get_source(from_new), FI_ADDR_NOTAVAIL);

	MUST(fi_av_remove(av_users[0]->av, &index, 1, 0));
	assert_returns(fi_tinject(av_users[1]->ep, "x", 1, index, 1),
		       -FI_EINVAL);
	assert_returns(test_ep_insert_name(av_users[0], new->name), index);
	assert_returns(get_source(from_old), FI_ADDR_NOTAVAIL);
	assert_returns(get_source(from_new), index);
	transfer_and_verify((struct route){av_users[1], new, index}, SMALL, 2);
	recv = post_recv(av_users[1], make_op(SMALL), index, 3, 0, 0);
	inject_tagged(from_new, 3);
	expect_message(recv, SMALL, 3);
}

Test(av, a_named_av_shows_a_replacement_through_another_handle)
{
	check_replacement(FI_FORMAT_UNSPEC);
	check_replacement(FI_SOCKADDR_IN);
}

static fi_addr_t insert_unused_address(struct test_ep *endpoint,
				       uint32_t number)
{
	return test_ep_insert_name(
		endpoint,
		&(struct sockaddr_in){
			.sin_family = AF_INET,
			.sin_port = htons(9),
			.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + number),
		});
}

Test(av, every_handle_inserts_at_the_lowest_free_index)
{
	const size_t count = 1500, step = 7;
	struct test_ep *av_users[2];
	struct route route;
	fi_addr_t index;

	open_with_shared_av(av_users, FI_SOCKADDR_IN);
	route = make_route(OPEN_ENDPOINT(.addr_format = FI_SOCKADDR_IN),
			   av_users[1]);
	for (size_t i = 0; i < count; i++)
		assert_returns(insert_unused_address(av_users[i % 2], i), i);
	assert_returns(get_source(route), FI_ADDR_NOTAVAIL);
	for (size_t i = 0; i < count; i++) {
		index = i * step % count;
		MUST(fi_av_remove(av_users[0]->av, &index, 1, 0));
	}
	/* More indices are reused after this one than the journal holds. */
	assert_returns(test_ep_insert_name(av_users[0], route.sender->name), 0);
	for (size_t i = 1; i <= count; i++)
		assert_returns(insert_unused_address(av_users[i % 2], i), i);
	assert_returns(get_source(route), 0);
}

Test(av, a_large_set_skips_unused_indices_and_supports_removal)
{
	const size_t count = 200000;
	struct fi_av_set_attr attr = {.end_addr = count, .stride = 1};
	struct test_ep *endpoint = OPEN_ENDPOINT(.addr_format = FI_SOCKADDR_IN);
	fi_addr_t removed = 5;
	struct fid_av_set *set;

	assert_returns(fi_av_insertsym(endpoint->av, LOOPBACK, 4, "1",
				       count / 4, NULL, 0, NULL),
		       count);
	MUST(fi_av_remove(endpoint->av, &removed, 1, 0));
	MUST(fi_av_set(endpoint->av, &attr, &set, NULL));
	test_ep_adopt(endpoint, &set->fid);
	for (fi_addr_t i = 0; i <= count; i++)
		REQUIRE(fi_av_set_remove(set, i) ==
			(i == removed || i == count ? -FI_EINVAL : 0));
	attr.flags = FI_PEEK;
	assert_returns(fi_av_set(endpoint->av, &attr, &set, NULL),
		       -FI_EBADFLAGS);
}
