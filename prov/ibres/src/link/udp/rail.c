/*
 * Datagrams over a UDP socket, batched by segmentation offload (GSO and GRO).
 */
#include "base/exhaustion.h"
#include "base/log.h"
#include "socket.h"
#include <time.h>

#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <unistd.h>

#define MAX_GSO_BYTES 65000 /* in one GSO or GRO batch */
#define RECV_BATCH 4

#define MAX_RECENT_ERRORS 64
#define MAX_DISCARDED_WAKEUPS 1024 /* in one call */

struct send_error {
	struct ibres_rail_address to;
	int error; /* 0 if the entry is free */
};

struct udp_rail {
	struct ibres_rail rail;
	const union ibres_sockaddr *remote; /* while the listener runs */
	bool supports_gso;    /* no send has refused UDP_SEGMENT */
	bool may_have_errors; /* in the socket's error queue */
	int recv_batch_size;  /* for the next recvmmsg() */
	struct mmsghdr messages[RECV_BATCH];
	struct iovec iov[RECV_BATCH];
	union ibres_sockaddr sources[RECV_BATCH];
	struct ibres_udp_host host;
	struct send_error errors[MAX_RECENT_ERRORS];
	unsigned next_error_index;
	alignas(struct cmsghdr) char control[RECV_BATCH]
					    [CMSG_SPACE(sizeof(int))];
	char buffers[RECV_BATCH][1 << 16];
};

static struct udp_rail *to_udp_rail(struct ibres_rail *rail)
{
	return container_of(rail, struct udp_rail, rail);
}

/* A GSO batch is datagrams of one size, of which the last may be shorter. */
static int count_gso_segments(const struct ibres_datagram *datagrams, int count)
{
	size_t size = ibres_datagram_get_length(&datagrams[0]);
	int length = 1;

	count = MIN(count, (int) (MAX_GSO_BYTES / size));
	while (length < count &&
	       ibres_datagram_get_length(&datagrams[length - 1]) == size &&
	       ibres_datagram_get_length(&datagrams[length]) <= size)
		length++;
	return length;
}

[[gnu::always_inline]] static inline ssize_t
send_gso_batch(int fd, const struct ibres_rail_address *to,
	       const struct ibres_datagram *datagrams, int count)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))] = {
		0};
	uint16_t size = ibres_datagram_get_length(&datagrams[0]);
	union ibres_sockaddr sockaddr;
	struct msghdr message = {
		.msg_name = &sockaddr,
		.msg_namelen = ibres_rail_address_to_sockaddr(to, &sockaddr),
		.msg_iov = (struct iovec *) datagrams,
		.msg_iovlen = count * ARRAY_SIZE(datagrams->part),
	};
	struct cmsghdr *header = (struct cmsghdr *) control;

	if (count == 1 && !datagrams->part[1].iov_len)
		return sendto(fd, datagrams->part[0].iov_base, size, 0,
			      &sockaddr.any, message.msg_namelen);
	if (count > 1) {
		header->cmsg_level = SOL_UDP;
		header->cmsg_type = UDP_SEGMENT;
		header->cmsg_len = CMSG_LEN(sizeof(size));
		memcpy(CMSG_DATA(header), &size, sizeof(size));
		message.msg_control = control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(fd, &message, 0);
}

static struct send_error *find_error(struct udp_rail *udp,
				     const struct ibres_rail_address *to)
{
	for (int i = 0; i < MAX_RECENT_ERRORS; i++) {
		if (ibres_rail_address_is_same_socket(&udp->errors[i].to, to))
			return &udp->errors[i];
	}
	return NULL;
}

/* Records only errors that depend on the destination, not on load or length. */
static void record_error(struct udp_rail *udp,
			 const struct ibres_rail_address *to, int error)
{
	struct send_error *entry;

	if (error != ECONNREFUSED && error != EHOSTUNREACH &&
	    error != ENETUNREACH && error != EADDRNOTAVAIL && error != EACCES &&
	    error != EAFNOSUPPORT)
		return;
	entry = find_error(udp, to);
	if (!entry)
		entry = &udp->errors[udp->next_error_index++ %
				     MAX_RECENT_ERRORS];
	*entry = (struct send_error){*to, error};
}

static int udp_take_error(struct ibres_rail *rail,
			  const struct ibres_rail_address *to)
{
	struct send_error *entry = find_error(to_udp_rail(rail), to);
	int error = entry ? entry->error : 0;

	if (entry)
		entry->error = 0;
	return error;
}

/* The first failure may only report an ICMP error for an earlier datagram. */
static IBRES_OUTLINE ssize_t retry_send(struct udp_rail *udp,
					const struct ibres_rail_address *to,
					const struct ibres_datagram *datagrams,
					int count)
{
	udp->may_have_errors = true;
	return send_gso_batch(udp->rail.fd, to, datagrams, count);
}

static int udp_send(struct ibres_rail *rail,
		    const struct ibres_rail_address *to, void **route,
		    const struct ibres_datagram *datagrams, int count)
{
	struct udp_rail *udp = to_udp_rail(rail);
	int sent = 0;

	while (sent < count) {
		int length = udp->supports_gso ?
				     count_gso_segments(&datagrams[sent],
							count - sent) :
				     1;
		ssize_t bytes =
			send_gso_batch(rail->fd, to, &datagrams[sent], length);

		if (unlikely(bytes < 0) && errno != EAGAIN)
			bytes = retry_send(udp, to, &datagrams[sent], length);
		if (bytes >= 0) {
			rail->stats.tx_packets += length;
			rail->stats.tx_bytes += bytes;
		} else if (errno == EAGAIN || errno == ECONNREFUSED) {
			/* ECONNREFUSED is always for an earlier datagram. */
			break;
		} else if (length > 1 && (errno == EIO || errno == EINVAL ||
					  errno == EMSGSIZE)) {
			ibres_log_info(
				FI_LOG_EP_DATA,
				"%s refuses UDP segmentation offload, so each datagram takes a system call: %s",
				rail->name, strerror(errno));
			udp->supports_gso = false;
			continue;
		} else {
			record_error(udp, to, errno);
		}
		sent += length;
	}
	return sent;
}

static void read_error_queue(struct udp_rail *udp)
{
	alignas(struct cmsghdr) char control[256];
	union ibres_sockaddr destination;
	struct msghdr message = {
		.msg_name = &destination,
		.msg_iov = udp->iov,
		.msg_iovlen = 1,
		.msg_control = control,
	};
	struct ibres_rail *rail = &udp->rail;
	struct ibres_rail_address to;
	struct sock_extended_err error;
	struct cmsghdr *header;
	ssize_t length;

	udp->may_have_errors = false;
	for (;;) {
		message.msg_namelen = sizeof(destination);
		message.msg_controllen = sizeof(control);
		length = recvmsg(rail->fd, &message, MSG_ERRQUEUE);
		header = CMSG_FIRSTHDR(&message);
		if (length < 0 || !header)
			return;
		memcpy(&error, CMSG_DATA(header), sizeof(error));
		if (!message.msg_namelen)
			continue;
		to = ibres_rail_address_from_sockaddr(&destination);
		record_error(udp, &to, (int) error.ee_errno);
		if (error.ee_errno != ECONNREFUSED)
			continue;
		udp->remote = &destination;
		rail->listener.port_unreachable(rail->listener.context,
						udp->buffers[0], length);
		udp->remote = NULL;
	}
}

static void deliver_gro_segments(struct ibres_rail *rail,
				 struct mmsghdr *message)
{
	struct cmsghdr *header = CMSG_FIRSTHDR(&message->msg_hdr);
	const char *data = message->msg_hdr.msg_iov->iov_base;
	int total = (int) message->msg_len, size = total, offset = 0;

	if (header)
		memcpy(&size, CMSG_DATA(header), sizeof(size));
	to_udp_rail(rail)->remote = message->msg_hdr.msg_name;
	do {
		ibres_rail_deliver(rail, data + offset,
				   MIN(size, total - offset));
		offset += size;
	} while (offset < total);
	to_udp_rail(rail)->remote = NULL;
	message->msg_hdr.msg_controllen = CMSG_SPACE(sizeof(size));
}

static int udp_poll(struct ibres_rail *rail)
{
	struct udp_rail *udp = to_udp_rail(rail);
	int count = recvmmsg(rail->fd, udp->messages, udp->recv_batch_size, 0,
			     NULL);

	/* Asking for a second datagram would add latency to a single one. */
	udp->recv_batch_size = count > 0 ? RECV_BATCH : 1;
	for (int i = 0; i < count; i++)
		deliver_gro_segments(rail, &udp->messages[i]);
	if (count >= 0)
		return count;
	if (errno != EAGAIN) {
		udp->may_have_errors = true;
		return 1;
	}
	/* Errors come last, so that a closed peer's datagrams are not lost. */
	if (udp->may_have_errors)
		read_error_queue(udp);
	return 0;
}

/* An unread entry in the error queue would keep the descriptor ready. */
static void udp_arm(struct ibres_rail *rail)
{
	to_udp_rail(rail)->may_have_errors = true;
}

static void udp_send_wakeup(struct ibres_rail *rail,
			    const struct ibres_rail_address *to, void **route,
			    const struct ibres_addr *peer,
			    const struct ibres_datagram *datagram)
{
	struct ibres_rail_address wakeup_socket = *to;

	wakeup_socket.port = ibres_addr_get_wakeup_port(peer);
	if (wakeup_socket.port)
		udp_send(rail, &wakeup_socket, route, datagram, 1);
}

static void udp_arm_wakeup(struct ibres_rail *rail)
{
	for (int i = 0; rail->wakeup_fd >= 0 && i < MAX_DISCARDED_WAKEUPS;
	     i++) {
		if (recv(rail->wakeup_fd, NULL, 0, 0) < 0)
			break;
	}
}

static void udp_close(struct ibres_rail *rail)
{
	if (rail->wakeup_fd >= 0)
		close(rail->wakeup_fd);
	close(rail->fd);
	free(to_udp_rail(rail));
}

static int udp_list_destinations(
	const struct ibres_rail *rail, const struct ibres_addr *peer,
	const struct ibres_ip_list *alternate_ips,
	struct ibres_rail_address destinations[static IBRES_MAX_DESTINATIONS])
{
	const struct udp_rail *udp = container_of(rail, struct udp_rail, rail);

	return ibres_udp_rank_destinations(&udp->host, peer, alternate_ips,
					   destinations);
}

static bool udp_get_remote_address(const struct ibres_rail *rail,
				   struct ibres_rail_address *remote)
{
	const struct udp_rail *udp = container_of(rail, struct udp_rail, rail);

	if (!udp->remote)
		return false;
	*remote = ibres_rail_address_from_sockaddr(udp->remote);
	remote->mtu = ibres_udp_get_mtu(&udp->host, &remote->ip);
	return true;
}

static void udp_broadcast(struct ibres_rail *rail,
			  const struct ibres_rail_address *destinations,
			  int destination_count,
			  const struct ibres_datagram *datagram)
{
	struct udp_rail *udp = to_udp_rail(rail);

	for (int i = 0; i < udp->host.ips.count; i++) {
		const struct ibres_local_ip *source = &udp->host.ips.entries[i];

		/* As in retry_send(), the first failure may be an earlier one.
		 */
		if (!ibres_udp_needs_broadcast(&udp->host, source, destinations,
					       destination_count) ||
		    ibres_udp_socket_broadcast(rail->fd, source,
					       destinations->port,
					       datagram) >= 0)
			continue;
		udp->may_have_errors = true;
		ibres_udp_socket_broadcast(rail->fd, source, destinations->port,
					   datagram);
	}
}

static const struct ibres_rail_ops udp_ops = {
	.send = udp_send,
	.poll = udp_poll,
	.arm = udp_arm,
	.send_wakeup = udp_send_wakeup,
	.arm_wakeup = udp_arm_wakeup,
	.list_destinations = udp_list_destinations,
	.get_remote_address = udp_get_remote_address,
	.take_error = udp_take_error,
	.broadcast = udp_broadcast,
	.close = udp_close,
};

static int open_socket(struct udp_rail *udp,
		       const struct ibres_udp_options *options,
		       struct ibres_addr *self)
{
	struct ibres_rail *rail = &udp->rail;
	struct ifreq iface;

	rail->fd = ibres_udp_socket_open(options, self, &udp->host, &iface);
	if (rail->fd < 0)
		return rail->fd;
	rail->mtu = ibres_udp_get_mtu(&udp->host, &self->ip);
	snprintf(rail->name, sizeof(rail->name), "%s", iface.ifr_name);
	if (udp->host.bound_interface_index)
		return 0;
	ibres_udp_append_alternate_ips(&udp->host, &self->ip,
				       &rail->alternate_ips);
	ibres_udp_append_alternate_ips(&udp->host, &self->ip,
				       &self->alternate_ips);
	return 0;
}

/*
 * Every datagram would wake a thread that slept on the main socket. With a port
 * range, a firewall is likely to drop what is sent to any other port.
 */
static int open_wakeup_socket(int fd, const struct ibres_udp_options *options,
			      struct ibres_addr *self)
{
	int wakeup_fd;

	if (!options->needs_wakeup || options->first_port)
		return -1;
	wakeup_fd = ibres_udp_socket_open_wakeup(fd, self);
	if (wakeup_fd < 0)
		ibres_log_info(
			FI_LOG_EP_CTRL,
			"peers cannot wake the progress thread over udp: %s",
			wakeup_fd == -ENOSPC ?
				"the address has no room for another port" :
				strerror(-wakeup_fd));
	return wakeup_fd;
}

static int report_open_error(const struct ibres_addr *self, int error)
{
	ibres_report(
		"cannot open a UDP socket at %s: %s%s",
		ibres_addr_format(self).text, ibres_describe_error(error).text,
		ibres_is_exhaustion(error) ?
			"" :
			"; check the service, FI_IBRES_IFACE and FI_IBRES_PORT_RANGE");
	return error;
}

int ibres_udp_open(const struct ibres_udp_options *options,
		   struct ibres_addr *self, struct ibres_rail **rail)
{
	/* The buffers stay untouched, and so unmapped, until they are needed */
	struct udp_rail *udp = malloc(sizeof(*udp));
	int ret;

	if (!udp)
		return report_open_error(self, -ENOMEM);
	udp->rail = (struct ibres_rail){
		.ops = &udp_ops,
		.link = IBRES_UDP,
		.index = IBRES_UDP_RAIL,
		.poll_is_syscall = true,
	};
	ret = open_socket(udp, options, self);
	if (ret) {
		free(udp);
		return report_open_error(self, ret);
	}
	udp->rail.wakeup_fd = open_wakeup_socket(udp->rail.fd, options, self);
	udp->remote = NULL;
	memset(udp->errors, 0, sizeof(udp->errors));
	udp->next_error_index = 0;
	udp->supports_gso = true;
	udp->may_have_errors = false;
	udp->recv_batch_size = 1;
	for (int i = 0; i < RECV_BATCH; i++) {
		udp->iov[i] = (struct iovec){udp->buffers[i],
					     sizeof(udp->buffers[i])};
		udp->messages[i].msg_hdr = (struct msghdr){
			.msg_name = &udp->sources[i],
			.msg_namelen = sizeof(udp->sources[i]),
			.msg_iov = &udp->iov[i],
			.msg_iovlen = 1,
			.msg_control = udp->control[i],
			.msg_controllen = sizeof(udp->control[i]),
		};
	}
	self->udp_mtu = udp->rail.mtu;
	udp->rail.address = ibres_addr_get_udp_address(self);
	ibres_log_info(FI_LOG_EP_CTRL, "the UDP socket is at %s on %s, MTU %u",
		       ibres_addr_format(self).text, udp->rail.name,
		       udp->rail.mtu);
	*rail = &udp->rail;
	return 0;
}
