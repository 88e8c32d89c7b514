#include "progress/debug_socket.h"
#include "base/unix_socket.h"
#include "progress/progress.h"
#include "worker/stats.h"
#include <inttypes.h>
#include <unistd.h>

int ibres_debug_socket_listen(void)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un name;
	socklen_t length = ibres_format_unix_address(
		&name, IBRES_DEBUG_SOCKET_PREFIX "%d-%" PRIx64, getpid(),
		ibres_read_clock());

	if (fd < 0)
		return -1;
	if (!bind(fd, (struct sockaddr *) &name, length) && !listen(fd, 4))
		return fd;
	close(fd);
	return -1;
}

static bool is_client_authorized(int fd)
{
	struct ucred client;
	socklen_t length = sizeof(client);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client, &length) &&
	       (!client.uid || client.uid == geteuid());
}

static void dump_worker(struct ibres_worker *worker, void *file)
{
	ibres_worker_dump(worker, file);
}

static void dump_domain(struct ibres_progress *progress, FILE *file)
{
	ibres_lock_acquire_mutex(&progress->groups[0].lock);
	ibres_progress_visit_workers(progress, dump_worker, file);
	ibres_lock_release(&progress->groups[0].lock);
}

/* It never blocks on the client, so the reply ends where the socket is full. */
void ibres_debug_socket_serve(struct ibres_progress *progress)
{
	int fd = accept4(progress->thread.debug_fd, NULL, NULL,
			 SOCK_NONBLOCK | SOCK_CLOEXEC);
	char *text = NULL;
	size_t length;
	FILE *file;

	/* After EMFILE the socket stays ready, and the caller would spin. */
	if (fd < 0) {
		usleep(1000);
		return;
	}
	file = is_client_authorized(fd) ? open_memstream(&text, &length) : NULL;
	if (file) {
		dump_domain(progress, file);
		if (!fclose(file))
			send(fd, text, length, MSG_NOSIGNAL);
	}
	free(text);
	close(fd);
}
