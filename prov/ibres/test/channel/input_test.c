#include "core/frame.h"
#include "sim/pair.h"

SIM_PAIR_SUITE(admission);

/* Injects a packet at the receiver, where it may change only counters. */
static void check_dropped(const void *packet, size_t length,
			  struct ibres_channel_stats expected)
{
	*sim_stats(receiver) = (struct ibres_channel_stats){};
	sim_rail_inject(receiver_rail, packet, length);
	sim_run();
	sim_assert_eq(sim_stats(receiver)->malformed, expected.malformed);
	sim_assert_eq(sim_stats(receiver)->unknown_key_drops,
		      expected.unknown_key_drops);
	sim_assert_eq(sim_stats(receiver)->stale, expected.stale);
	sim_assert_eq(receiver->worker.channels.channels.count, 1);
	sim_check_idle(receiver);
	sim_transfer(sender, receiver, 8);
}

#define CHECK_DROPPED(packet, length, counter)                                 \
	check_dropped(packet, length,                                          \
		      (struct ibres_channel_stats){.counter = 1})

struct first_packet {
	struct ibres_header header;
	struct ibres_addr addr;
};

static struct first_packet make_first_packet(void)
{
	return (struct first_packet){
		sim_pair_header(sender,
				IBRES_PACKET_DATA | IBRES_PACKET_HAS_SRC_ADDR),
		sender->self.addr};
}

Test(admission, drops_packets_of_invalid_length)
{
	struct first_packet packets[20] = {make_first_packet()};

	for (size_t length = 0; length < sizeof(packets[0]); length++)
		CHECK_DROPPED(packets, length, malformed);
	CHECK_DROPPED(packets, receiver_rail->rail.mtu + 1, malformed);
}

Test(admission, drops_unknown_types)
{
	struct first_packet packet = make_first_packet();

	packet.header.kind = IBRES_PACKET_TYPES;
	CHECK_DROPPED(&packet, sizeof(packet), malformed);
	packet.header.kind |= IBRES_PACKET_HAS_SRC_ADDR;
	CHECK_DROPPED(&packet, sizeof(packet), malformed);
}

Test(admission, reports_a_version_mismatch)
{
	struct first_packet packet = make_first_packet();

	packet.header.version = packet.addr.version = 99;
	CHECK_DROPPED(&packet, sizeof(packet), malformed);
	sim_assert(strstr(sim_reports(), "version 99, as this library speaks"));
}

Test(admission, drops_a_wrong_key)
{
	struct first_packet packet = make_first_packet();

	packet.header.key++;
	CHECK_DROPPED(&packet, sizeof(packet), unknown_key_drops);
	packet.header.kind = IBRES_PACKET_DATA;
	CHECK_DROPPED(&packet, sizeof(packet.header), unknown_key_drops);
}

Test(admission, drops_a_packet_beyond_the_window)
{
	struct ibres_header header = sim_pair_header(sender, IBRES_PACKET_DATA);

	header.seq += IBRES_WINDOW;
	CHECK_DROPPED(&header, sizeof(header), stale);
}

Test(admission, a_wrong_job_key_creates_no_channel_and_gets_no_ack)
{
	sim_send(sim_open(.job_secret = 1), receiver, 8);
	sim_run();
	sim_assert(sim_stats(receiver)->unknown_key_drops);
	sim_assert_eq(receiver->worker.channels.channels.count, 1);
	sim_assert_eq(receiver_rail->sent[IBRES_PACKET_ACK], 0);
}

static struct ibres_frame replacement;

static void replace_frame(struct sim_rail *from, struct sim_packet *packet)
{
	memcpy(sim_header(packet) + 1, &replacement, sizeof(replacement));
	sim.tap = NULL;
}

Test(admission, drops_malformed_frames)
{
	enum {
		LENGTH = 64
	};
	static const struct ibres_frame frames[] = {
		{IBRES_FRAME_TYPE_COUNT, 0, LENGTH},
		{IBRES_FRAME_EAGER, 0, LENGTH + 1},
		{IBRES_FRAME_EAGER, 0, 0},
		{IBRES_FRAME_EAGER_MIDDLE, 0, LENGTH},
		{IBRES_FRAME_CTS, 0, LENGTH},
		{IBRES_FRAME_DATA, 0, LENGTH},
		{IBRES_FRAME_WRITE_FIN, 0, LENGTH},
		{IBRES_FRAME_FRAGMENT, 0, LENGTH},
		{IBRES_FRAME_READ_RESPONSE, 0, LENGTH},
		{IBRES_FRAME_FIN, 0, LENGTH},
		{IBRES_FRAME_THROTTLE, IBRES_THROTTLE_REFUSED + 1, LENGTH},
	};

	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		replacement = frames[i];
		sim.tap = replace_frame;
		sim_send(sender, receiver,
			 LENGTH - sizeof(struct ibres_eager_frame));
		sim_run();
		sim_assert_eq(sim_stats(receiver)->malformed, i + 1);
		sim_check_idle(receiver);
	}
	sim_transfer(sender, receiver, 8);
}
