/*
 * A link failure is detected by every rank of a host at once. Only the first to
 * bind an abstract socket, named for the topic and the time, prints the
 * message.
 */
#include "base/log.h"
#include "base.h"
#include "base/unix_socket.h"
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define RATE_LIMIT_SECONDS 10

struct ibres_logger ibres_logger;

/*
 * The sockets of the latest topics. Each is a descriptor plus 1, or 0 if
 * unused.
 */
static atomic_int topic_sockets[4];
static atomic_uint topic_socket_count;

static void retain_topic_socket(int fd)
{
	int old = atomic_exchange(&topic_sockets[topic_socket_count++ %
						 ARRAY_SIZE(topic_sockets)],
				  fd + 1);

	if (old)
		close(old - 1);
}

static bool was_topic_logged(const char *topic)
{
	struct sockaddr_un name;
	socklen_t length = ibres_format_unix_address(
		&name, "ibres-notice-%u-%d-%ld-%s", getuid(), getppid(),
		(long) time(NULL) / RATE_LIMIT_SECONDS, topic);
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool is_in_use;

	if (fd < 0)
		return false;
	if (!bind(fd, (struct sockaddr *) &name, length)) {
		retain_topic_socket(fd);
		return false;
	}
	is_in_use = errno == EADDRINUSE;
	close(fd);
	return is_in_use;
}

void ibres_log_rate_limited(const char *topic, const char *format, ...)
{
	char host[HOST_NAME_MAX + 1] = "", text[400];
	va_list arguments;

	if (was_topic_logged(topic))
		return;
	gethostname(host, sizeof(host) - 1);
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	ibres_report("%s: %s", host, text);
}
