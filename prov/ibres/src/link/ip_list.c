/* The compressed part of an address: an adapter, and further IP addresses. */
#include "link/address.h"

/*
 * The low bits of an entry's tag give its type. An IP address is stored as its
 * differences from the previous one of its family, and the tag's other bits
 * select the bytes (IPv4) or 16-bit groups (IPv6) that follow.
 */
#define IPV6_FLAG 1 /* also selects the first group */
#define TYPE_MASK 0x0f
#define IPV4_TYPE 2
#define WAKEUP_PORT_TAG 6 /* of the last entry */
#define HIGH_NIBBLE_SHIFT 4

/* An adapter's type selects a format. The high nibble is log2 of its MTU. */
#define ADAPTER_TYPE_SHIFT 2
#define QPN_BYTES 3

static const struct gid_format {
	uint8_t prefix[12];
	uint8_t prefix_length;
} gid_formats[] = {
	[1] = {{[10] = 0xff, 0xff}, 12}, /* RoCE over IPv4 */
	[2] = {{0xfe, 0x80}, 8},	 /* InfiniBand's default subnet */
	[3] = {{}, 0},
};

/* The state after some of a list's entries. */
struct cursor {
	size_t offset;
	struct in6_addr ipv4, ipv6; /* the last of each family */
};

/* Returns NULL unless the tag is an adapter's. */
static const struct gid_format *get_gid_format(uint8_t tag)
{
	unsigned type = tag & TYPE_MASK, index = type >> ADAPTER_TYPE_SHIFT;

	return index && type == index << ADAPTER_TYPE_SHIFT ?
		       &gid_formats[index] :
		       NULL;
}

void ibres_addr_set_adapter(struct ibres_addr *addr,
			    const struct ibres_rail_address *adapter)
{
	const struct gid_format *format = &gid_formats[1];
	uint8_t *next = addr->alternate_ips.bytes;

	addr->alternate_ips = (struct ibres_ip_list){};
	if (!adapter->mtu)
		return;
	while (memcmp(adapter->gid, format->prefix, format->prefix_length) != 0)
		format++;
	*next++ = __builtin_ctz(adapter->mtu) << HIGH_NIBBLE_SHIFT |
		  (format - gid_formats) << ADAPTER_TYPE_SHIFT;
	next = mempcpy(next, &adapter->qpn, QPN_BYTES);
	next = mempcpy(next, &adapter->lid, sizeof(adapter->lid));
	memcpy(next, adapter->gid + format->prefix_length,
	       sizeof(adapter->gid) - format->prefix_length);
}

/* Returns the length of the list's adapter entry, which is 0 if it has none. */
static size_t decode_adapter(const struct ibres_ip_list *list,
			     struct ibres_rail_address *adapter)
{
	const struct gid_format *format = get_gid_format(list->bytes[0]);
	size_t gid_offset = 1 + QPN_BYTES + sizeof(adapter->lid), gid_length;

	*adapter = (struct ibres_rail_address){};
	if (!format)
		return 0;
	gid_length = sizeof(adapter->gid) - format->prefix_length;
	adapter->mtu = 1 << (list->bytes[0] >> HIGH_NIBBLE_SHIFT);
	memcpy(&adapter->qpn, &list->bytes[1], QPN_BYTES);
	memcpy(&adapter->lid, &list->bytes[1 + QPN_BYTES],
	       sizeof(adapter->lid));
	memcpy(mempcpy(adapter->gid, format->prefix, format->prefix_length),
	       &list->bytes[gid_offset], gid_length);
	return gid_offset + gid_length;
}

struct ibres_rail_address ibres_addr_get_adapter(const struct ibres_addr *addr)
{
	struct ibres_rail_address adapter;

	decode_adapter(&addr->alternate_ips, &adapter);
	return adapter;
}

/* The part of an address that an entry may change, and in what units. */
struct ip_fields {
	uint8_t *bytes;
	size_t field_length, field_count;
	unsigned first_tag_bit;
};

static struct ip_fields get_fields(struct in6_addr *ip, bool is_ipv6)
{
	return is_ipv6 ? (struct ip_fields){ip->s6_addr, 2, 8, 0} :
			 (struct ip_fields){&ip->s6_addr[12], 1, 4,
					    HIGH_NIBBLE_SHIFT};
}

/* Returns the next address, or NULL at the end or at an invalid entry. */
static const struct in6_addr *decode_next_ip(const struct ibres_ip_list *list,
					     struct cursor *cursor)
{
	uint8_t tag = cursor->offset < sizeof(list->bytes) ?
			      list->bytes[cursor->offset] :
			      0;
	bool is_ipv6 = tag & IPV6_FLAG;
	struct in6_addr *ip = is_ipv6 ? &cursor->ipv6 : &cursor->ipv4;
	struct ip_fields fields = get_fields(ip, is_ipv6);
	size_t offset = cursor->offset + 1;

	if (!is_ipv6 && (tag & TYPE_MASK) != IPV4_TYPE)
		return NULL;
	for (size_t i = 0; i < fields.field_count; i++) {
		if (!(tag >> (fields.first_tag_bit + i) & 1))
			continue;
		if (offset + fields.field_length > sizeof(list->bytes))
			return NULL;
		memcpy(&fields.bytes[i * fields.field_length],
		       &list->bytes[offset], fields.field_length);
		offset += fields.field_length;
	}
	cursor->offset = offset;
	return ip;
}

static int decode_ips(const struct ibres_ip_list *list, struct cursor *cursor,
		      struct in6_addr ips[static IBRES_MAX_LISTED_IPS])
{
	struct ibres_rail_address adapter;
	const struct in6_addr *ip;
	int count = 0;

	*cursor = (struct cursor){.offset = decode_adapter(list, &adapter),
				  .ipv4.s6_addr = {[10] = 0xff, 0xff}};
	if (IN6_IS_ADDR_V4MAPPED(&adapter.ip))
		cursor->ipv4 = adapter.ip;
	while (count < IBRES_MAX_LISTED_IPS &&
	       (ip = decode_next_ip(list, cursor)))
		ips[count++] = *ip;
	return count;
}

int ibres_ip_list_decode(const struct ibres_ip_list *list,
			 struct in6_addr ips[static IBRES_MAX_LISTED_IPS])
{
	return decode_ips(list, &(struct cursor){}, ips);
}

/* Returns 0 if there is no room for the entry after the IP addresses. */
static size_t find_wakeup_port_offset(const struct ibres_ip_list *list)
{
	struct in6_addr ips[IBRES_MAX_LISTED_IPS];
	struct cursor cursor;
	size_t offset;

	decode_ips(list, &cursor, ips);
	offset = cursor.offset + 1;
	return offset + sizeof(uint16_t) <= sizeof(list->bytes) ? offset : 0;
}

bool ibres_addr_set_wakeup_port(struct ibres_addr *addr, uint16_t port)
{
	size_t offset = find_wakeup_port_offset(&addr->alternate_ips);

	if (!offset)
		return false;
	addr->alternate_ips.bytes[offset - 1] = WAKEUP_PORT_TAG;
	memcpy(&addr->alternate_ips.bytes[offset], &port, sizeof(port));
	return true;
}

uint16_t ibres_addr_get_wakeup_port(const struct ibres_addr *addr)
{
	size_t offset = find_wakeup_port_offset(&addr->alternate_ips);
	uint16_t port = 0;

	if (offset && addr->alternate_ips.bytes[offset - 1] == WAKEUP_PORT_TAG)
		memcpy(&port, &addr->alternate_ips.bytes[offset], sizeof(port));
	return port;
}

bool ibres_ip_list_append(struct ibres_ip_list *list, const struct in6_addr *ip)
{
	bool is_ipv6 = !IN6_IS_ADDR_V4MAPPED(ip);
	uint8_t entry[1 + sizeof(*ip)] = {is_ipv6 ? IPV6_FLAG : IPV4_TYPE};
	struct in6_addr ips[IBRES_MAX_LISTED_IPS], copy = *ip;
	struct ip_fields fields = get_fields(&copy, is_ipv6), previous;
	struct cursor cursor;
	size_t length = 1;

	if (decode_ips(list, &cursor, ips) == IBRES_MAX_LISTED_IPS)
		return false;
	previous = get_fields(is_ipv6 ? &cursor.ipv6 : &cursor.ipv4, is_ipv6);
	for (size_t i = 0; i < fields.field_count; i++) {
		size_t offset = i * fields.field_length;
		uint8_t bit = 1 << (fields.first_tag_bit + i);

		if (bit != IPV6_FLAG &&
		    !memcmp(&fields.bytes[offset], &previous.bytes[offset],
			    fields.field_length))
			continue;
		entry[0] |= bit;
		memcpy(&entry[length], &fields.bytes[offset],
		       fields.field_length);
		length += fields.field_length;
	}
	if (cursor.offset + length > sizeof(list->bytes))
		return false;
	memcpy(&list->bytes[cursor.offset], entry, length);
	return true;
}
