#include "destinations.h"

/* Lower is tried first. Within a rank, the peer's own order decides. */
enum rank {
	RANK_THIS_HOST,
	RANK_ON_LINK,
	RANK_ROUTED,
	RANK_LINK_LOCAL,
	/* Usually a container bridge, whose address every host has. */
	RANK_DUPLICATE,
	RANK_UNUSABLE,
};

bool ibres_udp_has_ipv6(const struct ibres_udp_host *host)
{
	for (int i = 0; i < host->ips.count; i++) {
		if (!IN6_IS_ADDR_V4MAPPED(&host->ips.entries[i].ip))
			return true;
	}
	return false;
}

static bool can_send_to(const struct ibres_udp_host *host,
			const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? host->can_send_ipv4 :
					  host->can_send_ipv6;
}

static bool can_send_from(const struct ibres_udp_host *host,
			  const struct ibres_local_ip *local)
{
	return can_send_to(host, &local->ip) &&
	       (!host->bound_interface_index ||
		host->bound_interface_index == local->interface_index);
}

/* Returns whether they all fit. */
static bool append_selected_ips(const struct ibres_ip_table *table,
				const bool *is_selected,
				struct ibres_ip_list *list)
{
	for (int i = 0; i < table->count; i++) {
		if (is_selected[i] &&
		    !ibres_ip_list_append(list, &table->entries[i].ip))
			return false;
	}
	return true;
}

void ibres_udp_append_alternate_ips(const struct ibres_udp_host *host,
				    const struct in6_addr *main_ip,
				    struct ibres_ip_list *list)
{
	bool is_selected[IBRES_MAX_LOCAL_IPS] = {};

	for (int is_routed = 1; is_routed >= 0; is_routed--) {
		for (int i = 0; i < host->ips.count; i++) {
			const struct ibres_local_ip *local =
				&host->ips.entries[i];
			struct ibres_ip_list trial = *list;

			if (local->is_routed != is_routed ||
			    !can_send_from(host, local) ||
			    IN6_ARE_ADDR_EQUAL(&local->ip, main_ip))
				continue;
			is_selected[i] = true;
			is_selected[i] = append_selected_ips(
				&host->ips, is_selected, &trial);
		}
	}
	append_selected_ips(&host->ips, is_selected, list);
}

static bool is_own_address(const struct ibres_udp_host *host,
			   const struct in6_addr *ip)
{
	for (int i = 0; i < host->ips.count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&host->ips.entries[i].ip, ip))
			return true;
	}
	return ibres_ip_is_loopback(ip);
}

static bool is_on_link(const struct ibres_local_ip *local,
		       const struct in6_addr *ip)
{
	if (IN6_IS_ADDR_LINKLOCAL(ip))
		return IN6_IS_ADDR_LINKLOCAL(&local->ip) &&
		       local->interface_index == ip->s6_addr32[1];
	for (size_t i = 0; i < ARRAY_SIZE(ip->s6_addr32); i++) {
		if ((ip->s6_addr32[i] ^ local->ip.s6_addr32[i]) &
		    local->netmask.s6_addr32[i])
			return false;
	}
	return true;
}

/* Returns the local address whose subnet contains ip, or NULL. */
static const struct ibres_local_ip *
find_subnet(const struct ibres_udp_host *host, const struct in6_addr *ip)
{
	for (int i = 0; i < host->ips.count; i++) {
		if (is_on_link(&host->ips.entries[i], ip))
			return &host->ips.entries[i];
	}
	return NULL;
}

bool ibres_udp_needs_broadcast(const struct ibres_udp_host *host,
			       const struct ibres_local_ip *local,
			       const struct ibres_rail_address *destinations,
			       int destination_count)
{
	for (int i = 0; i < destination_count; i++) {
		const struct in6_addr *ip = &destinations[i].ip;
		const struct ibres_local_ip *subnet = find_subnet(host, ip);

		/* The interface of a link-local destination is a guess. */
		if (subnet &&
		    subnet->interface_index == local->interface_index &&
		    !ibres_ip_is_link_local(ip))
			return false;
	}
	return can_send_from(host, local);
}

uint16_t ibres_udp_get_mtu(const struct ibres_udp_host *host,
			   const struct in6_addr *ip)
{
	const struct ibres_local_ip *local = find_subnet(host, ip);
	int link_mtu =
		local ? MIN(local->link_mtu, host->link_mtu) : host->link_mtu;

	return MAX(link_mtu - (int) ibres_ip_get_udp_overhead(ip),
		   IBRES_MIN_MTU);
}

/* Whether the host has a source address from which a router could reach ip. */
static bool has_routable_source(const struct ibres_udp_host *host,
				const struct in6_addr *ip)
{
	for (int i = 0; i < host->ips.count; i++) {
		const struct ibres_local_ip *local = &host->ips.entries[i];

		if (!IN6_IS_ADDR_LINKLOCAL(&local->ip) &&
		    IN6_IS_ADDR_V4MAPPED(&local->ip) ==
			    IN6_IS_ADDR_V4MAPPED(ip))
			return true;
	}
	return false;
}

static enum rank rank_address(const struct ibres_udp_host *host,
			      const struct ibres_addr *peer,
			      const struct in6_addr *ip)
{
	if (!can_send_to(host, ip))
		return RANK_UNUSABLE;
	if (IN6_IS_ADDR_LINKLOCAL(ip))
		return is_own_address(host, ip) && peer->host != host->id ?
			       RANK_UNUSABLE :
			       RANK_LINK_LOCAL;
	if (is_own_address(host, ip))
		return peer->host == host->id ? RANK_THIS_HOST : RANK_DUPLICATE;
	if (find_subnet(host, ip))
		return RANK_ON_LINK;
	return has_routable_source(host, ip) ? RANK_ROUTED : RANK_UNUSABLE;
}

struct destination_list {
	struct ibres_rail_address *entries;
	int count;
};

static void add_destination(struct destination_list *list,
			    const struct ibres_udp_host *host,
			    const struct ibres_addr *peer, struct in6_addr ip)
{
	if (list->count < IBRES_MAX_DESTINATIONS)
		list->entries[list->count++] = (struct ibres_rail_address){
			.ip = ip,
			.port = peer->port,
			.mtu = ibres_udp_get_mtu(host, &ip),
		};
}

/* A link-local address may be on any interface that has one. */
static void add_link_local(struct destination_list *list,
			   const struct ibres_udp_host *host,
			   const struct ibres_addr *peer, struct in6_addr ip)
{
	for (int i = 0; i < host->ips.count; i++) {
		const struct ibres_local_ip *local = &host->ips.entries[i];

		ip.s6_addr32[1] = local->interface_index;
		if (IN6_IS_ADDR_LINKLOCAL(&local->ip) &&
		    can_send_from(host, local))
			add_destination(list, host, peer, ip);
	}
}

int ibres_udp_rank_destinations(
	const struct ibres_udp_host *host, const struct ibres_addr *peer,
	const struct ibres_ip_list *alternate_ips,
	struct ibres_rail_address destinations[static IBRES_MAX_DESTINATIONS])
{
	struct in6_addr ips[1 + IBRES_MAX_LISTED_IPS] = {peer->ip};
	int ip_count = 1 + ibres_ip_list_decode(alternate_ips, &ips[1]);
	struct destination_list list = {.entries = destinations};
	enum rank ranks[ARRAY_SIZE(ips)] = {};

	for (int i = 0; i < ip_count; i++)
		ranks[i] = rank_address(host, peer, &ips[i]);
	/* The others may be on the adapters whose failure udp must survive. */
	if (ranks[0] == RANK_ROUTED && ibres_addr_has_adapter(peer))
		ranks[0] = RANK_ON_LINK;
	for (enum rank rank = RANK_THIS_HOST; rank < RANK_UNUSABLE; rank++) {
		for (int i = 0; i < ip_count; i++) {
			if (ranks[i] != rank)
				continue;
			if (rank == RANK_LINK_LOCAL)
				add_link_local(&list, host, peer, ips[i]);
			else
				add_destination(&list, host, peer, ips[i]);
			/* All of this host's addresses are equivalent. */
			if (rank == RANK_THIS_HOST || rank == RANK_DUPLICATE)
				return list.count;
		}
	}
	/* A broadcast may yet find an address that the peer did not list. */
	if (!list.count && !host->bound_interface_index)
		add_destination(&list, host, peer, peer->ip);
	return list.count;
}
