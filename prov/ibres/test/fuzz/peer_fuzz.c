/*
 * Fuzzes all that a peer can send. The first byte of an input selects the
 * parser, and the rest is records, each after a byte that gives its length. The
 * receiver has a transfer of every kind in progress with the sender.
 */
#include "link/shm/socket.h"
#include "sim/pair.h"
#include "sim/window.h"
#include "worker/events.h"
#include <unistd.h>

#define LARGE_LENGTH 40000
#define RING_BYTES 8192

enum parser {
	DATAGRAMS, /* with any key */
	PACKETS,   /* with the right key */
	FRAMES,
	RING, /* one record is the hello, and the rest the shared memory */
	PARSER_COUNT,
};

static void set_up(enum parser parser)
{
	struct sim_window *remote_window;

	sim_seed(1);
	sim_start();

	sim_pair_open((struct sim_options){
		.config.max_rc = 2,
		.adapters = 2,
		.links = IBRES_VERBS | IBRES_UDP |
			 (parser == RING ? IBRES_SHM : 0),
	});
	sim_window_open(receiver, true);
	if (parser == RING)
		return;
	remote_window = sim_window_open(sender, false);
	sim_transfer(sender, receiver, LARGE_LENGTH);
	sim_send(sender, receiver, LARGE_LENGTH, FI_TAGGED);
	sim_run_for(IBRES_MS);
	sender->is_paused = true;
	sim_recv(receiver, sender, LARGE_LENGTH, FI_TAGGED);
	sim_recv(receiver, NULL, 100, .iov_count = 3);
	sim_send(receiver, sender, LARGE_LENGTH);
	sim_access(receiver, remote_window, IBRES_RMA_READ, LARGE_LENGTH);
	sim_access(receiver, remote_window, IBRES_RMA_WRITE, LARGE_LENGTH);
	sim_access(receiver, remote_window, IBRES_RMA_FETCH_ATOMIC, 0);
}

static void send_packet(uint8_t *packet, size_t length)
{
	struct ibres_header valid = sim_pair_header(sender, 0);
	struct ibres_header *header = (void *) packet;

	if (length < sizeof(*header))
		return;
	header->version = valid.version;
	header->key = valid.key;
	header->seq += valid.seq;
	header->ack += valid.ack;
	if (header->kind & IBRES_PACKET_HAS_SRC_ADDR &&
	    length >= IBRES_HEADROOM)
		memcpy(header + 1, &sender->self.addr,
		       sizeof(sender->self.addr));
	sim_rail_inject(receiver_rail, packet, length);
}

static void send_ring(const uint8_t *data, size_t size)
{
	struct ibres_hello hello = {};
	size_t skip = MIN(size, sizeof(hello));
	struct ibres_ring ring;
	int fd = ibres_ring_create(&ring, RING_BYTES);

	sim_assert(fd >= 0);
	memcpy(&hello, data, skip);
	if (hello.key & 1) {
		hello.addr.version = IBRES_WIRE_VERSION;
		hello.key =
			ibres_compute_key(hello.addr.incarnation,
					  receiver->self.addr.incarnation, 0);
	}
	memcpy(ring.shared->lines, data + skip, MIN(size - skip, ring.size));
	ibres_socket_send(sender->worker.shm, &receiver->self.addr, &hello,
			  sizeof(hello), fd);
	ibres_ring_unmap(&ring);
	close(fd);
}

/* The copy is no longer than the record, so that any read beyond it shows. */
static void send_record(enum parser parser, const uint8_t *data, size_t length)
{
	uint8_t *copy = malloc(MAX(length, 1));

	sim_assert(copy);
	memcpy(copy, data, length);
	if (parser == DATAGRAMS)
		sim_rail_inject(receiver_rail, copy, length);
	else if (parser == PACKETS)
		send_packet(copy, length);
	else
		ibres_dispatch_frames(sim_peer(receiver, sender), copy, length);
	free(copy);
	sim_wake(receiver);
	sim_run_for(2 * IBRES_US);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum parser parser = size ? data[0] % PARSER_COUNT : DATAGRAMS;

	set_up(parser);
	sim.is_corrupting = true;
	if (parser == RING)
		send_ring(data + 1, size - 1);
	for (size_t offset = 1, length; parser != RING && offset < size;
	     offset += 1 + length) {
		length = MIN(data[offset], size - offset - 1);
		send_record(parser, data + offset + 1, length);
	}
	sim_run_for(20 * IBRES_MS);
	sim_finish();
	return 0;
}
