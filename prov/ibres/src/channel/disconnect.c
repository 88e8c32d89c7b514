#include "disconnect.h"
#include "channel/path_probe.h"
#include "output.h"
#include "reroute.h"

/*
 * DISCONNECT repeats the last ack, without which the peer would retransmit
 * until its timeout. The peer may already have exited, so the retries are few.
 */
#define MAX_RETRIES 12
#define MAX_RETRY_INTERVAL (50 * IBRES_MS)

void ibres_disconnect_start(struct ibres_channel *channel)
{
	if (channel->close_status || channel->disconnect_retries ||
	    !ibres_channel_is_in_use(channel))
		return;
	channel->disconnect_retries = MAX_RETRIES;
	channel->keepalive_deadline = 0;
	channel->set->disconnecting_count++;
	ibres_channel_schedule(channel);
}

IBRES_OUTLINE void ibres_disconnect_handle_packet(struct ibres_channel *channel,
						  enum ibres_packet_type type)
{
	if (type == IBRES_PACKET_DISCONNECT) {
		ibres_output_send_control(channel, IBRES_PACKET_DISCONNECT_ACK);
		ibres_channel_mark_closed(channel, ESHUTDOWN);
	} else if (type == IBRES_PACKET_DISCONNECT_ACK &&
		   channel->set->is_disconnecting) {
		ibres_channel_mark_closed(channel, ESHUTDOWN);
	} else {
		/* The channel may be newer than the set's disconnect. */
		ibres_disconnect_start(channel);
	}
}

/* channel->path may be down, and validation takes longer than the retries. */
static void send_on_other_rails(struct ibres_channel *channel, ibres_time now)
{
	for (int i = 0; i < channel->set->rail_count; i++) {
		struct ibres_rail *rail = channel->set->rails[i];
		struct ibres_path path = ibres_path_make(
			channel, rail,
			ibres_path_select_remote_rail(channel, rail));

		if (rail != channel->path.rail && !rail->is_standby &&
		    (rail->link != IBRES_UDP ||
		     ibres_path_probe_acquire_udp_token(channel, rail, now)) &&
		    ibres_path_is_ready(&path))
			ibres_output_send_control_on_path(
				channel, &path, IBRES_PACKET_DISCONNECT);
	}
}

IBRES_OUTLINE ibres_time ibres_disconnect_process(struct ibres_channel *channel,
						  ibres_time now)
{
	ibres_time pto = ibres_recovery_compute_pto(
		&channel->path_state.recovery, &channel->set->tuning, true);
	ibres_time interval = pto
			      << (MAX_RETRIES - channel->disconnect_retries);

	if (now < channel->keepalive_deadline)
		return channel->keepalive_deadline;
	if (channel->disconnect_retries == 1) {
		ibres_channel_mark_closed(channel, ESHUTDOWN);
		return 0;
	}
	/* With many peers the rail is often full, which is not a retry. */
	if (!ibres_output_send_control(channel, IBRES_PACKET_DISCONNECT)) {
		ibres_channel_schedule(channel);
		return 0;
	}
	if (--channel->disconnect_retries < MAX_RETRIES / 2)
		send_on_other_rails(channel, now);
	/* The flow may be dead, as lost acks alone do not show that. */
	if (channel->disconnect_retries < MAX_RETRIES - 1)
		ibres_reroute_change_flow(channel,
					  "its DISCONNECT is unanswered");
	channel->keepalive_deadline = now + MIN(interval, MAX_RETRY_INTERVAL);
	return channel->keepalive_deadline;
}
