#include "base/tcp_contact.h"
#include "base/clock.h"
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <unistd.h>

struct candidate {
	struct sockaddr_storage address;
	socklen_t length;
	bool is_local;
};

struct candidate_list {
	struct candidate entries[IBRES_MAX_CONTACT_HOSTS];
	int count, remote_count;
};

/* Only an address of this host can be bound. */
static bool is_local_address(const struct addrinfo *info)
{
	int fd = socket(info->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool is_local;

	if (fd < 0)
		return false;
	is_local = !bind(fd, info->ai_addr, info->ai_addrlen) ||
		   errno == EADDRINUSE;
	close(fd);
	return is_local;
}

static void add_candidates(struct candidate_list *list, const char *host,
			   const char *port)
{
	struct addrinfo *results, hints = {.ai_socktype = SOCK_STREAM};

	if (getaddrinfo(host, port, &hints, &results))
		return;
	for (struct addrinfo *info = results;
	     info && list->count < IBRES_MAX_CONTACT_HOSTS;
	     info = info->ai_next) {
		struct candidate *candidate = &list->entries[list->count++];

		memcpy(&candidate->address, info->ai_addr, info->ai_addrlen);
		candidate->length = info->ai_addrlen;
		candidate->is_local = is_local_address(info);
		list->remote_count += !candidate->is_local;
	}
	freeaddrinfo(results);
}

static void parse_contact(const char *contact, struct candidate_list *list)
{
	char copy[IBRES_CONTACT_SIZE], *fields = copy;
	const char *port;

	snprintf(copy, sizeof(copy), "%s", contact);
	strsep(&fields, ",");
	port = strsep(&fields, ",");
	while (fields)
		add_candidates(list, strsep(&fields, ","), port);
}

/* Returns a socket whose connection is in progress, or a negative errno. */
static int start_connect(const struct candidate *candidate)
{
	int fd = socket(candidate->address.ss_family,
			SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int ret;

	if (fd < 0)
		return -errno;
	if (!connect(fd, (const struct sockaddr *) &candidate->address,
		     candidate->length) ||
	    errno == EINPROGRESS)
		return fd;
	ret = -errno;
	close(fd);
	return ret;
}

/* Removes the socket from *attempt. Returns it, or a negative errno. */
static int finish_connect(struct pollfd *attempt)
{
	int fd = attempt->fd, error = 0;
	socklen_t length = sizeof(error);

	attempt->fd = -1;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
	if (!error && !fcntl(fd, F_SETFL, 0))
		return fd;
	close(fd);
	return error ? -error : -EIO;
}

static int wait_for_connection(struct pollfd *attempts, int count,
			       ibres_time deadline)
{
	for (int pending_count = count;;) {
		ibres_time now = ibres_read_clock();

		if (now >= deadline)
			return -ETIMEDOUT;
		if (poll(attempts, count,
			 (int) ((deadline - now) / IBRES_MS) + 1) <= 0)
			continue;
		for (int i = 0; i < count; i++) {
			int ret;

			if (!attempts[i].revents)
				continue;
			ret = finish_connect(&attempts[i]);
			if (ret >= 0 || !--pending_count)
				return ret;
		}
	}
}

int ibres_contact_connect(const char *contact, ibres_time timeout)
{
	struct pollfd attempts[IBRES_MAX_CONTACT_HOSTS];
	struct candidate_list list = {};
	int count = 0, ret = -EHOSTUNREACH;

	parse_contact(contact, &list);
	for (int i = 0; i < list.count; i++) {
		/* Both hosts may have one address, such as that of docker0. */
		if (list.entries[i].is_local && list.remote_count)
			continue;
		ret = start_connect(&list.entries[i]);
		if (ret >= 0)
			attempts[count++] = (struct pollfd){ret, POLLOUT, 0};
	}
	if (count)
		ret = wait_for_connection(attempts, count,
					  ibres_read_clock() + timeout);
	for (int i = 0; i < count; i++) {
		if (attempts[i].fd >= 0)
			close(attempts[i].fd);
	}
	return ret;
}
