/*
 * Receives the reports of ranks that cannot write to the stats directory. Each
 * connection carries "TOKEN NAME\nREPORT\0", and gets one byte as its
 * acknowledgement. A later report replaces an earlier one of the same NAME.
 */
#include "run.h"
#include "tools/tcp_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <search.h>
#include <unistd.h>

#define MAX_MESSAGE_SIZE 16384
#define RECEIVE_TIMEOUT_SECONDS 1
#define ACCEPT_DEFERRAL_SECONDS 30
#define ACCEPT_RETRY_MICROSECONDS 10000

static char contact[IBRES_CONTACT_SIZE];
static int listener = -1;
static pthread_t thread;

/* A tsearch() tree of messages. Only the thread uses it, until it is joined. */
static void *messages;

static int compare_first_lines(const void *a, const void *b)
{
	return strncmp(a, b, strcspn(a, "\n") + 1);
}

static void store_message(const char *message)
{
	char *copy = format_string("%s", message);
	char **node = (char **) tsearch(copy, &messages, compare_first_lines);

	if (!node) {
		free(copy);
	} else if (*node != copy) {
		free(*node);
		*node = copy;
	}
}

static void serve_connection(int fd)
{
	struct timeval timeout = {.tv_sec = RECEIVE_TIMEOUT_SECONDS};
	char message[MAX_MESSAGE_SIZE];
	ssize_t length;

	/* The sender shuts down its side after the message. */
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	length = recv(fd, message, sizeof(message), MSG_WAITALL);
	if (length <= 0 || message[length - 1] || !strchr(message, '\n') ||
	    strncmp(message, contact,
		    ibres_contact_get_token_length(contact)) != 0)
		return;
	store_message(message);
	send(fd, "", 1, MSG_NOSIGNAL);
}

static void *accept_connections(void *)
{
	for (;;) {
		int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (fd >= 0) {
			serve_connection(fd);
			close(fd);
		} else if (errno == EINVAL) {
			/* stop_collector() has shut the listener down. */
			return NULL;
		} else {
			usleep(ACCEPT_RETRY_MICROSECONDS);
		}
	}
}

const char *open_collector(void)
{
	listener = listen_with_contact(contact);
	if (listener < 0)
		return NULL;
	/* A connection that has sent nothing must not delay the others. */
	setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT,
		   &(int){ACCEPT_DEFERRAL_SECONDS}, sizeof(int));
	return contact;
}

void start_collector(void)
{
	if (listener >= 0 &&
	    pthread_create(&thread, NULL, accept_connections, NULL)) {
		close(listener);
		listener = -1;
	}
}

static void add_message(const void *node, VISIT visit, void *stats)
{
	char *report = strchr(*(char *const *) node, '\n') + 1;
	FILE *file;

	if (visit != postorder && visit != leaf)
		return;
	file = fmemopen(report, strlen(report), "r");
	if (file) {
		add_report(stats, file);
		fclose(file);
	}
}

void stop_collector(struct job_stats *stats)
{
	if (listener < 0)
		return;
	shutdown(listener, SHUT_RDWR);
	pthread_join(thread, NULL);
	close(listener);
	twalk_r(messages, add_message, stats);
	tdestroy(messages, free);
}
