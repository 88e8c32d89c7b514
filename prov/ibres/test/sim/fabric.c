#include "fabric.h"
#include "arena.h"
#include "rdma.h"
#include <arpa/inet.h>
#include <sys/mman.h>
#include <unistd.h>

#define POLL_BATCH 32

struct sim_fabric sim;

void *sim_reserve(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	sim_assert(memory != MAP_FAILED);
	return memory;
}

void sim_fabric_init(void)
{
	static struct sim_rail *rails;

	rails = rails ?: sim_reserve(SIM_MAX_RAILS * sizeof(*rails));

	sim = (struct sim_fabric){.now = IBRES_S,
				  .rails = rails,
				  .faults.latency = 10 * IBRES_US};
}

void sim_rail_schedule_wake(struct sim_rail *rail, ibres_time due)
{
	if (rail->wake_timer)
		ibres_timer_heap_set(&sim.wake_timers, rail->wake_timer, due);
}

static struct sim_packet *make_packet(const struct ibres_datagram *datagram)
{
	struct sim_packet *packet =
		malloc(sizeof(*packet) + ibres_datagram_get_length(datagram));

	sim_assert(packet);
	*packet = (struct sim_packet){};
	for (size_t i = 0; i < ARRAY_SIZE(datagram->part); i++) {
		struct iovec part = datagram->part[i];

		if (!part.iov_len)
			continue;
		sim_check(
			!sim_arena_contains(part.iov_base) ||
				sim_arena_is_live(part.iov_base, part.iov_len),
			"a packet was sent from a buffer after its completion");
		memcpy(packet->data + packet->length, part.iov_base,
		       part.iov_len);
		packet->length += part.iov_len;
	}
	return packet;
}

/* The copy is no longer than its data, so a sanitizer sees any read beyond. */
static struct sim_packet *enqueue(struct sim_rail *rail, const void *data,
				  size_t length, ibres_time due)
{
	struct ibres_datagram datagram = {{{(void *) data, length}}};
	struct sim_packet *packet = make_packet(&datagram);
	struct sim_packet *previous = TAILQ_LAST(&rail->inbound, sim_packets);

	packet->arrival_time = due;
	rail->inbound_count++;
	sim_rail_schedule_wake(rail, due);
	while (previous && previous->arrival_time > due)
		previous = TAILQ_PREV(previous, sim_packets, link);
	if (previous)
		TAILQ_INSERT_AFTER(&rail->inbound, previous, packet, link);
	else
		TAILQ_INSERT_HEAD(&rail->inbound, packet, link);
	return packet;
}

void sim_rail_inject(struct sim_rail *rail, const void *data, size_t length)
{
	enqueue(rail, data, length, sim.now);
}

struct sim_path *sim_get_path(const struct sim_rail *from,
			      const struct sim_rail *to, uint32_t entropy)
{
	static struct sim_path only_path;
	uint64_t hash = (uint64_t) (from - sim.rails) << 44 ^
			(uint64_t) (to - sim.rails) << 24 ^ entropy;

	if (!sim.faults.path_count || from->rail.link != IBRES_VERBS)
		return &only_path;
	for (int i = 0; i < 3; i++)
		hash = ibres_mix_key(hash ^ hash >> 32);
	return &sim.faults.paths[(hash >> 32) % sim.faults.path_count];
}

static bool is_rx_queue_full(const struct sim_rail *rail)
{
	return rail->rx_queue_depth &&
	       rail->inbound_count >= rail->rx_queue_depth;
}

struct datagram_transit {
	struct sim_transit transit;
	struct sim_rail *to;
	uint8_t data[];
};

static void finish_transit(struct sim_transit *transit, ibres_time time,
			   bool is_dropped)
{
	struct datagram_transit *datagram =
		container_of(transit, struct datagram_transit, transit);

	if (is_rx_queue_full(datagram->to))
		sim.overflow_count++;
	else if (!is_dropped && !datagram->to->is_closed)
		enqueue(datagram->to, datagram->data, transit->length, time);
	free(datagram);
}

static void send_through_clos(struct sim_rail *from, struct sim_rail *to,
			      const struct sim_path *path,
			      const struct sim_packet *packet)
{
	struct datagram_transit *datagram =
		malloc(sizeof(*datagram) + packet->length);

	sim_assert(datagram);
	datagram->transit = (struct sim_transit){
		.from_port = from->port,
		.to_port = to->port,
		.spine = path - sim.faults.paths,
		.length = packet->length,
		.may_drop = true,
		.finish = finish_transit,
	};
	datagram->to = to;
	memcpy(datagram->data, packet->data, packet->length);
	sim_clos_send(&datagram->transit, sim.now + sim.cpu_time);
}

static void charge_packet(size_t length)
{
	if (sim_has_clos())
		sim.cpu_time += sim.profile.packet_time +
				length / sim.profile.copied_bytes_per_ns;
}

static void forward_packet(struct sim_rail *from, struct sim_rail *to,
			   struct sim_path *path,
			   const struct sim_packet *packet)
{
	const struct sim_fault_model *faults = &sim.faults;
	ibres_time start = MAX(sim.now, to->port_free_at);
	ibres_time delay =
		faults->latency + from->extra_latency + path->extra_latency;

	path->carried_bytes += packet->length;
	if (sim_has_clos() && from->rail.link == IBRES_VERBS) {
		send_through_clos(from, to, path, packet);
		return;
	}
	if (start - sim.now > faults->switch_buffer * faults->ns_per_byte ||
	    is_rx_queue_full(to)) {
		sim.overflow_count++;
		return;
	}
	to->port_free_at = start + packet->length * faults->ns_per_byte;
	if (sim_chance(faults->reorder_percent))
		delay += sim_below(faults->max_reorder_delay);
	enqueue(to, packet->data, packet->length, to->port_free_at + delay);
}

bool sim_rail_reaches(const struct sim_rail *from, const struct sim_rail *to)
{
	return !from->is_link_down && !to->is_link_down && !from->drops_tx &&
	       !from->needs_recovery && !to->needs_recovery &&
	       (from->plane == to->plane || sim.faults.has_single_plane);
}

static void route_packet(struct sim_rail *from, uint32_t address, uint8_t flow,
			 const struct sim_packet *packet)
{
	uint32_t port = address & SIM_MAX_RAILS;
	struct sim_path *path;
	struct sim_rail *to;

	if (!port || port > sim.rail_count)
		return;
	to = &sim.rails[port - 1];
	if (to->rail.link != from->rail.link || to->rail.address.qpn != address)
		return;
	sim_check(sim.is_corrupting || packet->length <= to->rail.mtu,
		  "%zu bytes exceed the receiver's MTU", packet->length);
	if (!sim_rail_reaches(from, to) || sim_chance(sim.faults.loss_percent))
		return;
	path = sim_get_path(from, to, flow);
	if (path->is_down ||
	    (path->loss_percent && sim_chance(path->loss_percent)))
		return;
	if (to->is_closed) {
		if (sim.faults.sends_port_unreachable)
			enqueue(from, packet->data, packet->length,
				sim.now + 2 * sim.faults.latency)
				->is_icmp_error = true;
		return;
	}
	forward_packet(from, to, path, packet);
	if (sim_chance(sim.faults.duplicate_percent))
		forward_packet(from, to, path, packet);
}

static void send_one(struct sim_rail *from, uint32_t port, uint8_t flow,
		     const struct ibres_datagram *datagram)
{
	struct sim_packet *packet = make_packet(datagram);
	unsigned type = sim_header(packet)->kind & IBRES_PACKET_TYPE_MASK;
	bool dropped = from->drops[type] & 1;

	sim_assert(packet->length <= from->rail.mtu);
	from->rail.stats.tx_packets++;
	from->rail.stats.tx_bytes += packet->length;
	charge_packet(packet->length);
	from->sent[type]++;
	from->drops[type] >>= 1;
	if (sim.tap)
		sim.tap(from, packet);
	if (!dropped)
		route_packet(from, port, flow, packet);
	free(packet);
}

static int rail_send_on_flow(struct ibres_rail *rail,
			     const struct ibres_rail_address *to, uint8_t flow,
			     const struct ibres_datagram *datagrams, int count)
{
	struct sim_rail *from = sim_rail_of(rail);

	int sent = 0;

	sim_assert(count <= IBRES_SEND_BATCH);
	sim_assert(flow < (rail->has_flows ? IBRES_FLOW_COUNT : 1));
	/* The kernel refuses a list with a wild address, even of no bytes. */
	for (int i = 0; count > 1 && i < count; i++)
		sim_assert(datagrams[i].part[1].iov_len ||
			   !datagrams[i].part[1].iov_base);
	while (sent < count && !from->is_send_queue_full &&
	       !sim_chance(sim.faults.queue_full_percent))
		send_one(from, to->qpn, flow, &datagrams[sent++]);
	return sent;
}

static int rail_send(struct ibres_rail *rail,
		     const struct ibres_rail_address *to, void **route,
		     const struct ibres_datagram *datagrams, int count)
{
	return rail_send_on_flow(rail, to, 0, datagrams, count);
}

static int rail_poll(struct ibres_rail *rail)
{
	struct sim_rail *self = sim_rail_of(rail);
	struct sim_packet *packet, *next;
	int count = 0;

	self->has_rdma_completion = false;
	TAILQ_FOREACH_SAFE (packet, &self->inbound, link, next) {
		if (packet->arrival_time > sim.now || count == POLL_BATCH)
			break;
		TAILQ_REMOVE(&self->inbound, packet, link);
		self->inbound_count--;
		charge_packet(packet->length);
		if (packet->is_icmp_error)
			rail->listener.port_unreachable(rail->listener.context,
							packet->data,
							packet->length);
		else
			ibres_rail_deliver(rail, packet->data, packet->length);
		free(packet);
		count++;
	}
	return count;
}

static void rail_close(struct ibres_rail *rail)
{
	struct sim_rail *self = sim_rail_of(rail);
	struct sim_packet *packet, *next;

	TAILQ_FOREACH_SAFE (packet, &self->inbound, link, next)
		free(packet);
	TAILQ_INIT(&self->inbound);
	if (rail->regcache)
		ibres_regcache_close(rail->regcache);
	self->is_closed = true;
	sim_assert_eq(self->conn_count, 0);
	sim_assert_eq(self->registration_count, 0);
}

void sim_rail_inject_error(struct sim_rail *rail, bool is_fatal,
			   ibres_time duration)
{
	rail->needs_recovery = true;
	rail->is_device_fatal |= is_fatal;
	rail->recoverable_at = sim.now + duration;
}

static bool rail_needs_recovery(struct ibres_rail *rail)
{
	return sim_rail_of(rail)->needs_recovery;
}

static int rail_recover(struct ibres_rail *rail)
{
	struct sim_rail *self = sim_rail_of(rail);

	sim_assert_eq(self->conn_count, 0);
	if (self->is_device_fatal && rail->regcache) {
		ibres_regcache_close(rail->regcache);
		rail->regcache = NULL;
	}
	self->needs_recovery = sim.now < self->recoverable_at;
	rail->address.mtu = self->needs_recovery ? 0 : rail->mtu;
	if (self->needs_recovery)
		return -ENETDOWN;
	if (self->is_device_fatal) {
		self->generation++;
		rail->address.qpn += 1 << SIM_PORT_BITS;
		rail->regcache = sim_rdma_open_regcache(self);
	}
	self->is_device_fatal = false;
	return 0;
}

static const struct ibres_rail_ops udp_ops = {
	.send = rail_send,
	.poll = rail_poll,
	.close = rail_close,
};

static const struct ibres_rail_ops verbs_ops = {
	.send = rail_send,
	.send_on_flow = rail_send_on_flow,
	.poll = rail_poll,
	.open_conn = sim_rdma_open,
	.needs_recovery = rail_needs_recovery,
	.recover = rail_recover,
	.close = rail_close,
};

struct sim_rail *sim_rail_open(unsigned index, uint8_t plane, uint16_t mtu,
			       struct ibres_addr *self)
{
	struct sim_rail *rail = &sim.rails[sim.rail_count++];
	struct ibres_rail_address *address = &rail->rail.address;

	sim_assert(sim.rail_count <= SIM_MAX_RAILS && mtu <= IBRES_MAX_MTU);
	/* Concurrent tests must not share the log's rate limit for a peer. */
	self->ip.s6_addr32[2] = htonl(0xffff);
	self->ip.s6_addr32[3] = htonl(127 << 24 | getpid());
	*rail = (struct sim_rail){.plane = plane};
	rail->rail = (struct ibres_rail){
		.fd = -1,
		.mtu = mtu,
		.index = index,
		.address = {.ip = self->ip, .qpn = sim.rail_count, .mtu = mtu},
	};
	TAILQ_INIT(&rail->inbound);
	if (index == IBRES_UDP_RAIL) {
		rail->rail.link = IBRES_UDP;
		rail->rail.ops = &udp_ops;
		self->port = sim.rail_count;
		self->udp_mtu = mtu;
		strcpy(rail->rail.name, "socket");
	} else {
		rail->rail.link = IBRES_VERBS;
		rail->rail.ops = &verbs_ops;
		rail->rail.has_flows = sim.faults.path_count;
		rail->rail.regcache = sim_rdma_open_regcache(rail);
		if (!index)
			ibres_addr_set_adapter(self, address);
		snprintf(rail->rail.name, sizeof(rail->rail.name), "adapter%u",
			 index);
	}
	self->links |= rail->rail.link;
	return rail;
}

ibres_time sim_rail_get_deadline(const struct sim_rail *rail)
{
	const struct sim_packet *first = TAILQ_FIRST(&rail->inbound);

	if (rail->has_rdma_completion)
		return sim.now;
	return MIN(first ? first->arrival_time : IBRES_NEVER,
		   rail->needs_recovery ? rail->rail.check_at : IBRES_NEVER);
}
