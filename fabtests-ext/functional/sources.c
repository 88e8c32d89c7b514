/* How a server learns its clients: FI_SOURCE_ERR, FI_AV_USER_ID, FI_ADDR_STR.
 */
#include "support/fixture.h"

SUITE(sources);

#define USER_ID 0x123456789abc

static fi_addr_t receive_source(void)
{
	struct op *recv = recv_tagged(receiver, SMALL, 1);

	inject_tagged(forward, 1);
	expect_message(recv, SMALL, 1);
	return recv->source;
}

static void open_server(uint32_t format)
{
	sender = OPEN_ENDPOINT(.addr_format = format);
	receiver = OPEN_ENDPOINT(.addr_format = format, .caps = FI_SOURCE_ERR);
	forward = make_route(sender, receiver);
}

/* The provider supplies the buffer if name_size is 0. */
static void learn_unknown_sender(size_t size, size_t name_size)
{
	char name[MAX_NAME_SIZE];
	struct fi_cq_err_entry entry = {.err_data = name,
					.err_data_size = name_size};
	struct op *recv = recv_tagged(receiver, size, 1);
	fi_addr_t addr;

	receiver->skip_polling = true;
	expect_success(send_tagged(forward, size, 1));
	WAIT_UNTIL(fi_cq_readfrom(receiver->cq, name, 1, &addr) == -FI_EAVAIL);
	assert_returns(fi_cq_readerr(receiver->cq, &entry, 0), 1);
	receiver->skip_polling = false;
	assert_returns(entry.err, FI_EADDRNOTAVAIL);
	assert_returns(entry.len, size);
	assert_returns(entry.err_data_size, sender->name_size);
	cr_assert_eq(entry.op_context, recv);
	pattern_check(recv->buf, size, 1);

	addr = test_ep_insert_name(receiver, entry.err_data);
	assert_returns(receive_source(), addr);
	transfer_and_verify((struct route){receiver, sender, addr}, SMALL, 2);
	MUST(fi_av_remove(receiver->av, &addr, 1, 0));
}

Test(sources, an_unknown_sender_is_reported_with_its_address)
{
	open_server(FI_FORMAT_UNSPEC);
	learn_unknown_sender(SMALL, 0);
	learn_unknown_sender(LARGE, MAX_NAME_SIZE);
}

Test(sources, that_address_is_in_the_domains_format)
{
	open_server(FI_SOCKADDR_IN);
	learn_unknown_sender(SMALL, 0);
}

Test(sources, a_user_id_replaces_the_index_until_removal)
{
	fi_addr_t addr = USER_ID;

	sender = OPEN_ENDPOINT(0);
	receiver = OPEN_ENDPOINT(.caps = FI_AV_USER_ID);
	forward = make_route(sender, receiver);
	assert_returns(fi_av_insert(receiver->av, sender->name, 1, &addr,
				    FI_AV_USER_ID, NULL),
		       1);
	for (int i = 0; i < 2; i++)
		assert_returns(receive_source(), USER_ID);
	transfer_and_verify((struct route){receiver, sender, addr}, SMALL, 2);
	MUST(fi_av_remove(receiver->av, &addr, 1, 0));
	assert_returns(receive_source(), FI_ADDR_NOTAVAIL);
	addr = test_ep_insert_name(receiver, sender->name);
	assert_returns(receive_source(), addr);
}

/* fi_av_set_user_id() of API 1.20, which is the eleventh word of the table. */
static int set_user_id(struct fid_av *av, fi_addr_t addr, fi_addr_t id)
{
	int (*call)(struct fid_av *, fi_addr_t, fi_addr_t, uint64_t) =
		((void **) av->ops)[10];

	return call(av, addr, id, 0);
}

Test(sources, a_user_id_can_be_set_later)
{
	set_pair(OPEN_ENDPOINT(0), OPEN_ENDPOINT(.caps = FI_AV_USER_ID,
						 .av_flags = FI_AV_USER_ID));
	assert_returns(receive_source(), FI_ADDR_NOTAVAIL);
	for (fi_addr_t id = USER_ID; id < USER_ID + 2; id++) {
		MUST(set_user_id(receiver->av, reverse.dest, id));
		assert_returns(receive_source(), id);
	}
	assert_returns(set_user_id(receiver->av, reverse.dest + 1, 0),
		       -FI_EINVAL);
	assert_returns(set_user_id(sender->av, forward.dest, 0), -FI_EINVAL);
}

Test(sources, addresses_may_be_strings)
{
	const char *names[3] = {"not an address", NULL};
	char name[MAX_NAME_SIZE];
	size_t length = sizeof(name);
	fi_addr_t addrs[3];

	sender = OPEN_ENDPOINT(.addr_format = FI_ADDR_STR);
	receiver = OPEN_ENDPOINT(.addr_format = FI_ADDR_STR);
	assert_returns(receiver->name_size, strlen(receiver->name) + 1);
	names[2] = receiver->name;
	assert_returns(fi_av_insert(sender->av, names, 3, addrs, 0, NULL), 1);
	MUST(fi_av_lookup(sender->av, addrs[2], name, &length));
	cr_assert_str_eq(name, receiver->name);
	transfer_and_verify((struct route){sender, receiver, addrs[2]}, LARGE,
			    1);
}
