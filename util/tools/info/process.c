/* ibres_info --pid: reads the debug socket of each domain of a process. */
#include "base/unix_socket.h"
#include "info.h"
#include "progress/debug_socket.h"
#include <err.h>
#include <signal.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 5

/* Returns a connected socket if pid is the process that listens, else -1. */
static int connect_to_process(const char *text, pid_t pid)
{
	struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
	struct sockaddr_un name;
	socklen_t length = ibres_format_unix_address(&name, "%s", text);
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct ucred owner;
	socklen_t size = sizeof(owner);

	if (fd < 0)
		err(EXIT_FAILURE, "socket");
	if (!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout,
			sizeof(timeout)) &&
	    !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout,
			sizeof(timeout)) &&
	    !connect(fd, (struct sockaddr *) &name, length) &&
	    !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size) &&
	    owner.pid == pid)
		return fd;
	close(fd);
	return -1;
}

static size_t copy_to_stdout(int fd, pid_t pid)
{
	size_t total = 0;
	char text[4096];
	ssize_t length;

	while ((length = read(fd, text, sizeof(text))) > 0)
		total += fwrite(text, 1, length, stdout);
	if (length)
		errx(EXIT_FAILURE, "process %d does not answer; is it stopped?",
		     pid);
	close(fd);
	return total;
}

int report_process(pid_t pid)
{
	FILE *sockets = fopen("/proc/net/unix", "r");
	char line[512], prefix[64], flags[16], name[100];
	size_t total = 0;

	if (kill(pid, 0) && errno == ESRCH)
		errx(EXIT_FAILURE,
		     "there is no process %d on this host, or in this PID namespace",
		     pid);
	if (!sockets)
		err(EXIT_FAILURE, "/proc/net/unix");
	snprintf(prefix, sizeof(prefix), IBRES_DEBUG_SOCKET_PREFIX "%d-", pid);
	while (fgets(line, sizeof(line), sockets)) {
		int fd = -1;

		/* Our own connections are listed too, but do not listen. */
		if (sscanf(line, "%*s %*s %*s %15s %*s %*s %*s @%99s", flags,
			   name) == 2 &&
		    strtol(flags, NULL, 16) &&
		    !strncmp(name, prefix, strlen(prefix)))
			fd = connect_to_process(name, pid);
		if (fd >= 0)
			total += copy_to_stdout(fd, pid);
	}
	fclose(sockets);
	if (!total)
		errx(EXIT_FAILURE,
		     "process %d has no visible ibres endpoint; run ibres_info as its owner, in its PID and network namespaces",
		     pid);
	return EXIT_SUCCESS;
}
