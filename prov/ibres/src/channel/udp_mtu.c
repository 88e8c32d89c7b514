#include "udp_mtu.h"
#include "base/log.h"
#include "channel/path_probe.h"
#include "udp_discovery.h"

/* Random loss is unlikely to drop only the longest probes this many times. */
#define MIN_MTU_FAILURE_COUNT 6
#define MIN_MTU_FAILURE_TIME (250 * IBRES_MS)

#define MIN_RAISE_INTERVAL IBRES_S
#define MAX_RAISE_BACKOFF 5

/* Ethernet, common tunnels over it, and the minimums of IPv6 and IPv4. */
static const uint16_t common_link_mtus[] = {1500, 1400, 1280, 576};

void ibres_udp_mtu_reset(struct ibres_channel *channel)
{
	struct ibres_udp_discovery *discovery = channel->udp_discovery;

	discovery->stall_time = discovery->raise_time = 0;
	discovery->mtu_limit = discovery->raise_backoff = 0;
	channel->pending_probes &= ~IBRES_PENDING_MTU_PROBE;
}

static void lower_mtu(struct ibres_channel *channel, uint16_t mtu)
{
	struct ibres_udp_discovery *discovery = channel->udp_discovery;

	ibres_log_rate_limited(
		"udp mtu",
		"peer %s: the network drops UDP payloads of %u bytes, so using %u; check the MTU of the interfaces and switches on the path",
		ibres_addr_format(&channel->addr).text, channel->path.to.mtu,
		mtu);
	if (!discovery->mtu_limit)
		discovery->max_mtu = channel->path.to.mtu;
	discovery->mtu_limit = mtu;
	discovery->stall_time = 0;
	channel->pending_probes |= IBRES_PENDING_MTU_PROBE;
	ibres_udp_update_path(channel, true);
}

static void raise_mtu(struct ibres_channel *channel, uint16_t mtu)
{
	channel->udp_discovery->mtu_limit = mtu;
	if (mtu == channel->udp_discovery->max_mtu)
		ibres_udp_mtu_reset(channel);
	ibres_udp_update_path(channel, false);
}

void ibres_udp_mtu_handle_response(struct ibres_channel *channel,
				   uint16_t length)
{
	struct ibres_udp_discovery *discovery = channel->udp_discovery;

	if (discovery->mtu_limit && length > discovery->mtu_limit &&
	    length <= discovery->max_mtu)
		raise_mtu(channel, length);
	if (length >= channel->path.to.mtu) {
		discovery->stall_time = 0;
	} else if (length >= IBRES_MIN_MTU) {
		discovery->is_short_probe_answered = true;
		discovery->largest_answered_length =
			MAX(discovery->largest_answered_length, length);
	}
}

/* Probes max_mtu, and each common MTU between known_mtu and it. */
static void send_probes(struct ibres_channel *channel, uint16_t known_mtu,
			uint16_t max_mtu, ibres_time now)
{
	unsigned overhead = ibres_ip_get_udp_overhead(&channel->path.to.ip);
	struct ibres_probe_id id = {IBRES_PROBE_MTU, max_mtu};

	if (!ibres_probe_limiter_acquire_token(&channel->set->probe_limiter,
					       now))
		return;
	ibres_udp_send_challenge(channel, channel->path, id, id.value);
	for (size_t i = 0; i < ARRAY_SIZE(common_link_mtus); i++) {
		id.value = common_link_mtus[i] - overhead;
		if (id.value > known_mtu && id.value < max_mtu)
			ibres_udp_send_challenge(channel, channel->path, id,
						 id.value);
	}
}

void ibres_udp_mtu_probe_higher(struct ibres_channel *channel, ibres_time now)
{
	struct ibres_udp_discovery *discovery = channel->udp_discovery;

	if (!ibres_channel_uses_link(channel, IBRES_UDP)) {
		ibres_udp_mtu_reset(channel);
		return;
	}
	if (now < discovery->raise_time)
		return;
	if (discovery->raise_time)
		send_probes(channel, discovery->mtu_limit, discovery->max_mtu,
			    now);
	discovery->raise_time =
		now + (MIN_RAISE_INTERVAL << discovery->raise_backoff);
	discovery->raise_backoff +=
		discovery->raise_backoff < MAX_RAISE_BACKOFF;
}

void ibres_udp_mtu_handle_ack_timeout(struct ibres_channel *channel,
				      ibres_time now)
{
	const struct ibres_packet *oldest = TAILQ_FIRST(&channel->tx.packets);
	uint16_t mtu = channel->path.to.mtu;
	struct ibres_udp_discovery *discovery;

	if (!oldest || mtu == IBRES_MIN_MTU ||
	    IBRES_HEADROOM + oldest->length + oldest->body.iov_len <=
		    IBRES_MIN_MTU)
		return;
	discovery = ibres_udp_open_state(channel);
	if (!discovery)
		return;
	if (!discovery->stall_time || discovery->stalled_seq != oldest->seq) {
		discovery->stall_time = now;
		discovery->stalled_seq = oldest->seq;
		discovery->largest_answered_length = 0;
		discovery->mtu_failure_count = 0;
	} else if (discovery->mtu_failure_count < MIN_MTU_FAILURE_COUNT) {
		discovery->mtu_failure_count +=
			discovery->is_short_probe_answered;
	} else if (now - discovery->stall_time >= MIN_MTU_FAILURE_TIME) {
		lower_mtu(channel, discovery->largest_answered_length);
		return;
	}
	discovery->is_short_probe_answered = false;
	send_probes(channel, 0, mtu, now);
}
