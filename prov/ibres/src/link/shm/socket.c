#include "socket.h"
#include "base/siphash.h"
#include "base/unix_socket.h"
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET_TYPE (SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

static socklen_t format_socket_name(const struct ibres_addr *addr,
				    struct sockaddr_un *name)
{
	/* The name is public, and must not reveal the incarnation. */
	unsigned long long number = ibres_compute_siphash(
		addr->incarnation, addr->incarnation, addr->host);

	return ibres_format_unix_address(name, "ibres-%012llx", number >> 16);
}

int ibres_socket_open(const struct ibres_addr *self)
{
	struct sockaddr_un name;
	socklen_t length = format_socket_name(self, &name);
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0), on = 1, ret;

	if (fd < 0)
		return -errno;
	if (!setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) &&
	    !bind(fd, (struct sockaddr *) &name, length))
		return fd;
	ret = -errno;
	close(fd);
	return ret;
}

uint32_t ibres_socket_get_capacity(void)
{
	FILE *file = fopen("/proc/sys/net/unix/max_dgram_qlen", "re");
	char text[16] = "";

	if (file) {
		if (!fgets(text, sizeof(text), file))
			text[0] = 0;
		fclose(file);
	}
	/* The kernel queues one more than its limit. */
	return strtoul(text, NULL, 10) + 1;
}

static bool is_writable(int fd)
{
	struct pollfd request = {fd, POLLOUT, 0};

	return poll(&request, 1, 0) > 0 && request.revents & POLLOUT;
}

/*
 * A datagram is charged to its sender's socket until it is read, so stopped
 * peers can fill the send buffer. Closing a socket loses no queued datagram.
 */
static int ensure_send_space(struct ibres_shm *shm)
{
	int fd;

	if (is_writable(shm->send_fd))
		return 0;
	if (shm->send_fd != shm->rail.fd)
		close(shm->send_fd);
	fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	shm->send_fd = fd < 0 ? shm->rail.fd : fd;
	return fd < 0 ? -errno : 0;
}

static int send_message(int socket, const struct msghdr *message)
{
	return sendmsg(socket, message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int ibres_socket_send(struct ibres_shm *shm, const struct ibres_addr *to,
		      const void *data, size_t length, int fd)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
	struct cmsghdr *header = (struct cmsghdr *) control;
	struct iovec iov = {(void *) data, length};
	struct sockaddr_un name;
	struct msghdr message = {
		.msg_name = &name,
		.msg_namelen = format_socket_name(to, &name),
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = fd < 0 ? 0 : sizeof(control),
	};
	int ret;

	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	header->cmsg_len = CMSG_LEN(sizeof(fd));
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	ret = send_message(shm->send_fd, &message);
	if (ret != -EAGAIN)
		return ret;
	ret = ensure_send_space(shm);
	return ret ? ret : send_message(shm->send_fd, &message);
}

int ibres_socket_peek(int socket, struct ibres_socket_message *message)
{
	/* With room for one descriptor only, the kernel closes any others. */
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred)) +
					     CMSG_LEN(sizeof(int))];
	struct iovec iov = {message, sizeof(message->proc_hello)};
	struct msghdr request = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	struct ucred credentials = {};
	ssize_t length;

	*message = (struct ibres_socket_message){.fd = -1};
	length = recvmsg(socket, &request,
			 MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC);
	if (length < 0)
		return -errno;
	for (struct cmsghdr *header = CMSG_FIRSTHDR(&request); header;
	     header = CMSG_NXTHDR(&request, header)) {
		if (header->cmsg_type == SCM_RIGHTS)
			memcpy(&message->fd, CMSG_DATA(header),
			       sizeof(message->fd));
		else if (header->cmsg_type == SCM_CREDENTIALS)
			memcpy(&credentials, CMSG_DATA(header),
			       sizeof(credentials));
	}
	message->length = length;
	message->pid = credentials.pid;
	return message->fd < 0 && request.msg_flags & MSG_CTRUNC ? -EMFILE : 0;
}

void ibres_socket_discard(int socket)
{
	recv(socket, NULL, 0, 0);
}

int ibres_socket_probe(const struct ibres_addr *addr)
{
	struct sockaddr_un name;
	socklen_t length = format_socket_name(addr, &name);
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0), ret;

	if (fd < 0)
		return 0;
	if (connect(fd, (struct sockaddr *) &name, length))
		ret = errno == ECONNREFUSED ? -ECONNREFUSED : 0;
	else
		ret = is_writable(fd) ? 0 : -EAGAIN;
	close(fd);
	return ret;
}
