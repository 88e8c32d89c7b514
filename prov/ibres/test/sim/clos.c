#include "clos.h"
#include "fabric.h"

#define MAX_PORTS 8192
#define HOP_COUNT 4

/* Ethernet, IPv4, UDP and InfiniBand headers, CRCs, preamble and gap. */
#define PACKET_OVERHEAD_BYTES 82
#define PACKET_PAYLOAD_BYTES 4096

#define PS_PER_NS 1000

const struct sim_profile sim_hardware_profile = {
	/* ConnectX-7, and NDR or 400 GbE switches. */
	.gigabits_per_second = 400,
	/* A round trip of 2 us, the design target. */
	.hop_latency = 250,
	/* A Tomahawk 4 has about 114 MB for 64 ports; half of an equal share.
	 */
	.buffer_bytes = 1 << 20,
	/* An assumption: about 2.5 times the bandwidth-delay product. */
	.rc_window_bytes = 256 << 10,
	.ports_per_leaf = 32,

	/* Half of 1,100 instructions for a message, at 3.7 in a nanosecond. */
	.packet_time = 150,
	/* One core's memcpy of 1 MiB, measured at 18 GB/s. */
	.copied_bytes_per_ns = 18,
	/* An assumption: a hit in the registration cache, with one ioctl. */
	.registration_time = 500,
	/* An assumption: two creations and three transitions in firmware. */
	.connection_time = IBRES_MS,
};

/* When each link will have sent its queue, in picoseconds. */
static uint64_t port_up[MAX_PORTS], port_down[MAX_PORTS];
static uint64_t spine_up[MAX_PORTS][SIM_MAX_PATHS];
static uint64_t spine_down[MAX_PORTS][SIM_MAX_PATHS];
static struct ibres_timer_heap transits;

void sim_clos_start(struct sim_profile profile, unsigned spine_count)
{
	sim_assert(spine_count <= SIM_MAX_PATHS);
	sim.profile = profile;
	sim.faults.path_count = spine_count;
	sim.faults.latency = HOP_COUNT * profile.hop_latency;
	memset(port_up, 0, sizeof(port_up));
	memset(port_down, 0, sizeof(port_down));
	memset(spine_up, 0, sizeof(spine_up));
	memset(spine_down, 0, sizeof(spine_down));
}

static struct sim_transit *pop_transit(void)
{
	return container_of(ibres_timer_heap_pop(&transits), struct sim_transit,
			    timer);
}

void sim_clos_finish(void)
{
	while (transits.count) {
		struct sim_transit *transit = pop_transit();

		transit->finish(transit, sim.now, true);
	}
	ibres_timer_heap_cleanup(&transits);
	transits = (struct ibres_timer_heap){};
}

static void schedule_hop(struct sim_transit *transit, ibres_time time)
{
	sim_assert(!ibres_timer_heap_reserve(&transits, transits.count + 1));
	transit->timer.deadline = IBRES_NEVER;
	ibres_timer_heap_set(&transits, &transit->timer, time);
}

void sim_clos_send(struct sim_transit *transit, ibres_time time)
{
	sim_assert(transit->from_port < MAX_PORTS &&
		   transit->to_port < MAX_PORTS);
	transit->hop = 0;
	schedule_hop(transit, time);
}

/* Returns NULL for the spine's links, if both ports are on one leaf. */
static uint64_t *get_link(const struct sim_transit *transit)
{
	unsigned from_leaf = transit->from_port / sim.profile.ports_per_leaf;
	unsigned to_leaf = transit->to_port / sim.profile.ports_per_leaf;

	if (transit->hop == 0)
		return &port_up[transit->from_port];
	if (transit->hop == HOP_COUNT - 1)
		return &port_down[transit->to_port];
	if (from_leaf == to_leaf)
		return NULL;
	return transit->hop == 1 ? &spine_up[from_leaf][transit->spine] :
				   &spine_down[to_leaf][transit->spine];
}

static uint64_t compute_wire_time_ps(size_t length)
{
	return length * CHAR_BIT * PS_PER_NS / sim.profile.gigabits_per_second;
}

/* Switches cut through, so only the last link adds the time to serialize. */
static void cross_link(struct sim_transit *transit, ibres_time time)
{
	const struct sim_profile *profile = &sim.profile;
	size_t packet_count = howmany(transit->length, PACKET_PAYLOAD_BYTES);
	uint64_t *link = get_link(transit), start = time * PS_PER_NS;

	if (link) {
		if (transit->hop && transit->may_drop && !profile->has_pfc &&
		    *link > start + compute_wire_time_ps(
					    profile->buffer_bytes)) {
			sim.overflow_count++;
			transit->finish(transit, time, true);
			return;
		}
		start = MAX(start, *link);
		*link = start + compute_wire_time_ps(
					transit->length +
					packet_count * PACKET_OVERHEAD_BYTES);
		if (transit->hop == HOP_COUNT - 1)
			start = *link;
	}
	transit->hop++;
	schedule_hop(transit, start / PS_PER_NS + profile->hop_latency);
}

void sim_clos_run(void)
{
	ibres_time time;

	while ((time = sim_clos_get_deadline()) <= sim.now) {
		struct sim_transit *transit = pop_transit();

		if (transit->hop == HOP_COUNT)
			transit->finish(transit, time, false);
		else
			cross_link(transit, time);
	}
}

ibres_time sim_clos_get_deadline(void)
{
	return ibres_timer_heap_get_deadline(&transits);
}
