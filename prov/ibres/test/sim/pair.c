#include "pair.h"

struct sim_node *sender, *receiver;
struct sim_rail *sender_rail, *receiver_rail;
struct ibres_channel *forward_channel, *reverse_channel;

void sim_pair_open(struct sim_options options)
{
	sender = sim_open_with(options);
	receiver = sim_open_with(options);
	sender_rail = sender->rails[0];
	receiver_rail = receiver->rails[0];
	forward_channel = sim_channel(sender, receiver);
	reverse_channel = sim_channel(receiver, sender);
	/* With a prompt ack, so that the round trip is known. */
	sim_recv(receiver, sender, 0);
	sim_send(sender, receiver, 0, .flags = FI_TRANSMIT_COMPLETE);
	sim_run();
	memset(sender_rail->sent, 0, sizeof(sender_rail->sent));
	memset(receiver_rail->sent, 0, sizeof(receiver_rail->sent));
}

void sim_pair_start(void)
{
	sim_start();
	sim_pair_open((struct sim_options){});
}

struct ibres_header sim_pair_header(struct sim_node *from, uint8_t kind)
{
	const struct ibres_channel *channel =
		from == sender ? forward_channel : reverse_channel;

	return (struct ibres_header){
		.version = IBRES_WIRE_VERSION,
		.kind = kind,
		.epoch = channel->epoch,
		.last_rx_packet_number =
			channel->path_state.last_rx_packet_number,
		.seq = channel->tx.next_seq,
		.ack = channel->rx.expected,
		.key = ibres_compute_tx_key(&from->self,
					    channel->addr.incarnation),
	};
}
