#include "socket.h"
#include <netinet/udp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define SOCKET_BYTES (4 << 20)

static void set_option(int fd, int level, int name, int value)
{
	/* The socket works without any of them. */
	(void) setsockopt(fd, level, name, &value, sizeof(value));
}

/* An IPv6 socket takes the IPv4 options too, for its IPv4 traffic. */
static void set_socket_options(int fd, int family, int traffic_class)
{
	set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BYTES);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BYTES);
	set_option(fd, SOL_SOCKET, SO_BROADCAST, 1);
	set_option(fd, SOL_UDP, UDP_GRO, 1);
	set_option(fd, SOL_IP, IP_RECVERR, 1);
	if (traffic_class >= 0)
		set_option(fd, SOL_IP, IP_TOS, traffic_class);
	if (family != AF_INET6)
		return;
	set_option(fd, SOL_IPV6, IPV6_RECVERR, 1);
	if (traffic_class >= 0)
		set_option(fd, SOL_IPV6, IPV6_TCLASS, traffic_class);
}

/* Binds to bound->ip, and sets bound->port if that is 0. */
static int bind_port(int fd, const struct ibres_udp_options *options,
		     struct ibres_addr *bound)
{
	unsigned first = bound->port ? bound->port : options->first_port;
	unsigned count = bound->port ? 1 : options->last_port - first + 1;
	struct ibres_addr candidate = *bound;
	union ibres_sockaddr sockaddr;
	socklen_t length;

	for (unsigned i = 0; i < count; i++) {
		/* Processes that start together try different ports. */
		candidate.port = first + (getpid() + i) % count;
		length = ibres_addr_to_sockaddr(&candidate, &sockaddr);
		if (!bind(fd, &sockaddr.any, length) &&
		    !getsockname(fd, &sockaddr.any, &length)) {
			bound->port = ntohs(sockaddr.in.sin_port);
			return 0;
		}
		if (errno != EADDRINUSE)
			break;
	}
	return -errno;
}

static int create_socket(int family)
{
	return socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Replaces an IPv4 socket by a dual-stack one if the host uses IPv6. */
static int enable_ipv6(const struct ibres_udp_host *host, int *fd, int *family)
{
	if (*family == AF_INET && ibres_udp_has_ipv6(host)) {
		close(*fd);
		*fd = create_socket(AF_INET6);
		if (*fd >= 0)
			*family = AF_INET6;
		else
			*fd = create_socket(AF_INET);
	}
	if (*fd < 0)
		return -errno;
	if (*family == AF_INET6)
		set_option(*fd, SOL_IPV6, IPV6_V6ONLY, 0);
	return 0;
}

/* Sets *bound to the address to bind to, and *self to the one to advertise. */
static int choose_addresses(int fd, const struct ibres_udp_options *options,
			    struct ibres_addr *self, struct ibres_addr *bound,
			    struct ifreq *iface)
{
	int ret = 0;

	*bound = *self;
	if (ibres_addr_is_any(self))
		ret = ibres_udp_choose_ip(options->iface,
					  ibres_addr_is_ipv4(self) ? AF_INET :
								     AF_INET6,
					  NULL, self);
	return ret ? ret :
		     ibres_iface_describe(fd, self, options->iface, iface);
}

static int store_bound_interface(struct ibres_udp_host *host, int fd,
				 struct ifreq iface)
{
	if (ioctl(fd, SIOCGIFINDEX, &iface))
		return -errno;
	host->bound_interface_index = iface.ifr_ifindex;
	return 0;
}

int ibres_udp_socket_open(const struct ibres_udp_options *options,
			  struct ibres_addr *self, struct ibres_udp_host *host,
			  struct ifreq *iface)
{
	bool uses_all_interfaces =
		self->links & IBRES_ANY_INTERFACE && !options->iface;
	int family = ibres_addr_is_ipv4(self) ? AF_INET : AF_INET6;
	int fd = create_socket(family);
	int ret = fd < 0 ? -errno : ibres_ip_table_read(&host->ips, fd);
	struct ibres_addr bound;

	self->links &= ~IBRES_ANY_INTERFACE;
	if (!ret)
		ret = choose_addresses(fd, options, self, &bound, iface);
	host->bound_interface_index = 0;
	if (!ret)
		ret = uses_all_interfaces ?
			      enable_ipv6(host, &fd, &family) :
			      store_bound_interface(host, fd, *iface);
	if (ret)
		goto close_socket;
	if (uses_all_interfaces && family == AF_INET6)
		bound.ip = in6addr_any;
	else if (uses_all_interfaces)
		bound.ip.s6_addr32[3] = INADDR_ANY;
	host->id = self->host;
	host->link_mtu = MIN(iface->ifr_mtu, IBRES_MAX_MTU);

	host->can_send_ipv4 = uses_all_interfaces || family == AF_INET;
	host->can_send_ipv6 = family == AF_INET6;
	if (IN6_IS_ADDR_LINKLOCAL(&bound.ip))
		bound.ip.s6_addr32[1] = host->bound_interface_index;
	set_socket_options(fd, family, options->traffic_class);
	ret = bind_port(fd, options, &bound);
	self->port = bound.port;
	if (!ret)
		return fd;
close_socket:
	if (fd >= 0)
		close(fd);
	return ret;
}

int ibres_udp_socket_open_wakeup(int fd, struct ibres_addr *self)
{
	union ibres_sockaddr sockaddr = {};
	socklen_t length = sizeof(sockaddr);
	int wakeup_fd, ret;

	if (getsockname(fd, &sockaddr.any, &length))
		return -errno;
	wakeup_fd = create_socket(sockaddr.any.sa_family);
	if (wakeup_fd < 0)
		return -errno;
	if (sockaddr.any.sa_family == AF_INET6)
		set_option(wakeup_fd, SOL_IPV6, IPV6_V6ONLY, 0);
	sockaddr.in.sin_port = 0;
	if (bind(wakeup_fd, &sockaddr.any, length) ||
	    getsockname(wakeup_fd, &sockaddr.any, &length))
		ret = -errno;
	else if (!ibres_addr_set_wakeup_port(self, ntohs(sockaddr.in.sin_port)))
		ret = -ENOSPC;
	else
		return wakeup_fd;
	close(wakeup_fd);
	return ret;
}

static void set_control_message(struct msghdr *message, int level, int type,
				const void *data, size_t length)
{
	struct cmsghdr *header = message->msg_control;

	*header = (struct cmsghdr){.cmsg_len = CMSG_LEN(length),
				   .cmsg_level = level,
				   .cmsg_type = type};
	memcpy(CMSG_DATA(header), data, length);
	message->msg_controllen = CMSG_SPACE(length);
}

/* 255.255.255.255 also reaches a host whose netmask differs from ours. */
ssize_t ibres_udp_socket_broadcast(int fd, const struct ibres_local_ip *source,
				   uint16_t port,
				   const struct ibres_datagram *datagram)
{
	static const struct in6_addr ipv4_hosts = {
		.s6_addr = {[10] = 0xff, 0xff, 255, 255, 255, 255}};
	static const struct in6_addr ipv6_hosts = {
		.s6_addr = {0xff, 0x02, [15] = 1}};
	struct in_pktinfo ipv4_source = {
		.ipi_ifindex = (int) source->interface_index,
		.ipi_spec_dst.s_addr = source->ip.s6_addr32[3]};
	struct in6_pktinfo ipv6_source = {source->ip, source->interface_index};
	bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&source->ip);
	struct ibres_rail_address to = {.ip = is_ipv4 ? ipv4_hosts : ipv6_hosts,
					.port = port};
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(ipv6_source))] =
		{};
	union ibres_sockaddr sockaddr;
	struct msghdr message = {
		.msg_name = &sockaddr,
		.msg_namelen = ibres_rail_address_to_sockaddr(&to, &sockaddr),
		.msg_iov = (struct iovec *) datagram->part,
		.msg_iovlen = ARRAY_SIZE(datagram->part),
		.msg_control = control,
	};

	if (is_ipv4)
		set_control_message(&message, SOL_IP, IP_PKTINFO, &ipv4_source,
				    sizeof(ipv4_source));
	else
		set_control_message(&message, SOL_IPV6, IPV6_PKTINFO,
				    &ipv6_source, sizeof(ipv6_source));
	return sendmsg(fd, &message, 0);
}
