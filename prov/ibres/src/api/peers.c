/* An endpoint's cache of the peer at each index of its AV. */
#include "av.h"
#include "channel/resolve.h"
#include "core/transport.h"
#include "ep.h"

/* How ep->peers[index] was resolved. It remains if an idle peer is freed. */
struct ibres_resolution {
	uint64_t entry_key;  /* get_entry_key() of the address at the index */
	uint32_t generation; /* the peer's, at the last resolution */
};

static uint64_t get_entry_key(const struct ibres_addr *entry)
{
	return entry->incarnation ? entry->incarnation :
				    ibres_addr_hash_ip_port(entry);
}

static int reserve_index(struct ibres_ep *ep, fi_addr_t index)
{
	size_t old_capacity = ep->peer_capacity;
	size_t capacity = MAX(2 * old_capacity, index + 1);
	struct ibres_resolution *resolutions;
	struct ibres_peer **peers;

	if (index < old_capacity)
		return 0;
	resolutions =
		reallocarray(ep->resolutions, capacity, sizeof(*resolutions));
	if (!resolutions)
		return -FI_ENOMEM;
	ep->resolutions = resolutions;
	memset(resolutions + old_capacity, 0,
	       (capacity - old_capacity) * sizeof(*resolutions));
	peers = calloc(capacity, sizeof(void *));
	if (!peers)
		return -FI_ENOMEM;
	if (ep->peers)
		memcpy(peers, ep->peers, old_capacity * sizeof(void *));
	free(ep->peers);
	ep->peers = peers;
	ep->peer_capacity = capacity;
	if (!ibres_av_table_is_named(&ep->av->table)) {
		ep->context.fast_peers = peers;
		ep->context.fast_peer_count = capacity;
	}
	return 0;
}

static void uncache_peer(struct ibres_ep *ep, fi_addr_t index)
{
	struct ibres_peer *peer =
		index < ep->peer_capacity ? ep->peers[index] : NULL;

	if (!peer)
		return;
	/* It may be this index's user ID. Another index is found on demand. */
	peer->source_addr = FI_ADDR_NOTAVAIL;
	if (peer->av_index == index)
		peer->av_index = FI_ADDR_NOTAVAIL;
	peer->av_index_count--;
	ep->peers[index] = NULL;
}

void ibres_ep_invalidate_index(struct ibres_ep *ep, fi_addr_t index)
{
	uncache_peer(ep, index);
	if (index < ep->peer_capacity)
		ep->resolutions[index].entry_key = 0;
}

void ibres_ep_update_source(struct ibres_ep *ep, fi_addr_t index)
{
	/* Another process may remove an index from a named AV at any time. */
	if (index < ep->peer_capacity && ep->peers[index] &&
	    ep->context.caps & FI_SOURCE &&
	    !ibres_av_table_is_named(&ep->av->table))
		ep->peers[index]->source_addr =
			ibres_av_get_source_addr(ep->av, index);
}

static void cache_peer(struct ibres_ep *ep, fi_addr_t index,
		       const struct ibres_addr *entry, struct ibres_peer *peer)
{
	uncache_peer(ep, index);
	ep->peers[index] = peer;
	ep->resolutions[index] = (struct ibres_resolution){get_entry_key(entry),
							   peer->generation};
	peer->av_index_count++;
	peer->has_partial_address |= !entry->incarnation;
	peer->av_index = index;
	if (peer->source_addr == FI_ADDR_NOTAVAIL)
		ibres_ep_update_source(ep, index);
}

/* NULL unless the index was resolved while it held this address. */
static struct ibres_peer *get_cached_peer(const struct ibres_ep *ep,
					  fi_addr_t index,
					  const struct ibres_addr *entry)
{
	if (index >= ep->peer_capacity || !ep->peers[index] ||
	    ep->resolutions[index].entry_key != get_entry_key(entry))
		return NULL;
	return ep->peers[index];
}

/* Whether the peer at a partial address may have been replaced. */
static bool needs_resolution(const struct ibres_ep *ep, fi_addr_t index,
			     uint64_t direction)
{
	const struct ibres_peer *peer = ep->peers[index];

	/* Messages already received stay matchable. */
	if (direction == FI_RECV && peer->msg.unexpected_count)
		return false;
	return peer->channel.close_status ||
	       (peer->generation != ep->resolutions[index].generation &&
		!peer->channel.is_established &&
		!ibres_transport_is_connected(peer));
}

static int complete_address(struct ibres_ep *ep, struct ibres_addr *addr,
			    bool use_short_timeout)
{
	struct ibres_channel_set *channels = &ep->entry.worker.channels;
	ibres_time now = ibres_progress_get_time(&ep->context.domain->progress);
	int ret = use_short_timeout ?
			  ibres_resolve_address_with_timeout(channels, addr,
							     now) :
			  ibres_resolve_address(channels, addr, now);

	if (ret == -FI_ETIMEDOUT)
		ibres_report(
			"no reply to address resolution from %s; check that an endpoint is open on that service with the same job key",
			ibres_addr_format(addr).text);
	return ret;
}

/* An exited process cannot be resolved, but its messages stay matchable. */
static void find_exited_sender(struct ibres_ep *ep, struct ibres_addr *addr)
{
	if (ibres_resolve_take_refusal(&ep->entry.worker.channels, addr))
		ibres_unexpected_find_sender(ep->context.match_context, addr);
}

IBRES_OUTLINE int ibres_ep_resolve(struct ibres_ep *ep, fi_addr_t index,
				   uint64_t direction, struct ibres_peer **peer)
{
	struct ibres_addr entry, addr;
	struct ibres_peer *cached_peer;
	bool use_short_timeout;
	int ret;

	if (!ibres_av_table_get(&ep->av->table, index, &entry))
		return -FI_EINVAL;
	*peer = cached_peer = get_cached_peer(ep, index, &entry);
	if (cached_peer &&
	    (entry.incarnation || !needs_resolution(ep, index, direction)))
		return 0;
	addr = entry;
	ret = reserve_index(ep, index);
	if (ret)
		return ret;
	if (!addr.incarnation && !cached_peer && direction == FI_RECV)
		find_exited_sender(ep, &addr);
	/* A peer with a partial address is freed only after it has closed. */
	use_short_timeout = cached_peer ? cached_peer->channel.close_status ||
						  direction == FI_RECV :
					  ep->resolutions[index].entry_key ==
						  get_entry_key(&entry);
	if (!addr.incarnation)
		ret = complete_address(ep, &addr, use_short_timeout);
	/* If no new process has the port, a receive names the old peer. */
	if (ret == -FI_ECONNRESET && direction == FI_RECV && cached_peer)
		return 0;
	if (ret)
		return ret;
	*peer = ibres_peer_get(&ep->entry.worker, &addr);
	if (!*peer)
		return -FI_ENOMEM;
	cache_peer(ep, index, &entry, *peer);
	/* It replied at this port, so port unreachable proves its exit. */
	if (!entry.incarnation &&
	    IN6_ARE_ADDR_EQUAL(&(*peer)->channel.addr.ip, &entry.ip))
		(*peer)->channel.udp_worked = true;
	/* Another process has its port, so its operations must fail. */
	if (cached_peer && cached_peer != *peer)
		ibres_channel_mark_closed(&cached_peer->channel, ECONNRESET);
	return 0;
}

static struct ibres_ep *ep_of(const struct ibres_peer *peer)
{
	return container_of(peer->worker, struct ibres_ep, entry.worker);
}

void ibres_ep_forget_peer(struct ibres_peer *peer)
{
	uncache_peer(ep_of(peer), peer->av_index);
}

/* Whether the peer's index still holds the address that led to it. */
static bool has_valid_av_index(const struct ibres_peer *peer)
{
	struct ibres_ep *ep = ep_of(peer);
	struct ibres_addr entry;

	return ibres_av_table_get(&ep->av->table, peer->av_index, &entry) &&
	       get_cached_peer(ep, peer->av_index, &entry) == peer;
}

fi_addr_t ibres_ep_find_source(struct ibres_peer *peer)
{
	struct ibres_ep *ep = ep_of(peer);
	struct ibres_addr entry;
	fi_addr_t index;

	if (has_valid_av_index(peer)) {
		ibres_ep_update_source(ep, peer->av_index);
		return ibres_av_get_source_addr(ep->av, peer->av_index);
	}
	index = ibres_av_table_find(&ep->av->table, &peer->channel.addr);
	/* Cached, so that removing the index resets source_addr. */
	if (ibres_av_table_get(&ep->av->table, index, &entry) &&
	    !reserve_index(ep, index) && !get_cached_peer(ep, index, &entry))
		cache_peer(ep, index, &entry, peer);
	return ibres_av_get_source_addr(ep->av, index);
}
