#include "stats_file.h"
#include "base/exhaustion.h"
#include "base/log.h"
#include "base/tcp_contact.h"
#include "worker/stats.h"
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

/* Long enough for TCP to repeat a lost SYN twice. */
#define COLLECTOR_TIMEOUT (4 * IBRES_S)

/* It holds no descriptor, which the program might close or run short of. */
struct ibres_stats_file {
	LIST_ENTRY(ibres_stats_file) link;
	const struct ibres_worker *worker;
	pid_t pid; /* a forked child must not write its parent's file */
	bool is_tagged;
	char host_name[HOST_NAME_MAX + 1];
	char path[PATH_MAX]; /* empty if the reports go to the collector */
	char collector[IBRES_CONTACT_SIZE];
	uint64_t id; /* distinguishes the endpoints at the collector */
};

static pthread_mutex_t files_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, ibres_stats_file) files;

static void print_report(const struct ibres_stats_file *file, bool is_final,
			 FILE *stream)
{
	fprintf(stream, "host=%s pid=%d tagged=%d final=%d\n", file->host_name,
		file->pid, file->is_tagged, is_final);
	if (is_final)
		ibres_worker_print_stats(file->worker, stream, "");
}

/* The text only grows, so it needs no truncation. */
static int write_file(const struct ibres_stats_file *file, bool is_final)
{
	FILE *stream = fopen(file->path, "r+e");

	if (!stream)
		return -errno;
	print_report(file, is_final, stream);
	return fclose(stream) ? -errno : 0;
}

/* Waits for the acknowledgement, so that the job cannot end before it. */
static int send_message(const char *collector, const char *message,
			size_t length)
{
	struct timeval timeout = {.tv_sec = COLLECTOR_TIMEOUT / IBRES_S};
	int fd = ibres_contact_connect(collector, COLLECTOR_TIMEOUT), ret = 0;
	char ack;

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	/* At exit this blocks under files_mutex, for at most the timeout. */
	/* NOLINTBEGIN(clang-analyzer-unix.BlockInCriticalSection) */
	if (send(fd, message, length, MSG_NOSIGNAL) < 0 ||
	    shutdown(fd, SHUT_WR) || recv(fd, &ack, 1, 0) < 0)
		ret = -errno;
	/* NOLINTEND(clang-analyzer-unix.BlockInCriticalSection) */
	close(fd);
	return ret;
}

/* util/tools/run/collector.c gives the format. */
static void send_report(const struct ibres_stats_file *file, bool is_final)
{
	/*
	 * Behind a firewall, only a process's first report waits. Even a
	 * rejection can take seconds, as hosts limit the rate of ICMP errors.
	 */
	static atomic_bool is_unreachable;
	char *message = NULL;
	size_t length;
	FILE *stream =
		is_unreachable ? NULL : open_memstream(&message, &length);
	int ret;

	if (!stream)
		return;
	fprintf(stream, "%.*s %s.%" PRIx64 "\n",
		ibres_contact_get_token_length(file->collector),
		file->collector, file->host_name, file->id);
	print_report(file, is_final, stream);
	ret = fclose(stream) ?
		      -ENOMEM :
		      send_message(file->collector, message, length + 1);
	free(message);
	if (ret && ret != -EINTR && !ibres_is_exhaustion(ret))
		is_unreachable = true;
	if (ret)
		ibres_log_info(FI_LOG_EP_CTRL,
			       "cannot report to FI_IBRES_STATS_COLLECTOR: %s",
			       strerror(-ret));
}

static void publish_final_report(const struct ibres_stats_file *file)
{
	if (file->path[0])
		write_file(file, true);
	else
		send_report(file, true);
}

/*
 * Creates the file with its first report, which fails if a quota is exceeded.
 * The path is absolute, in case the program changes its working directory.
 */
static int create_file(struct ibres_stats_file *file, const char *directory)
{
	char *template;
	int fd, ret;

	if (asprintf(&template, "%s/%s.%d.XXXXXX", directory, file->host_name,
		     file->pid) < 0)
		return -ENOMEM;
	fd = mkostemp(template, O_CLOEXEC);
	ret = fd >= 0 ? 0 : -errno;
	if (!ret) {
		close(fd);
		ret = realpath(template, file->path) ? write_file(file, false) :
						       -errno;
		if (ret)
			unlink(template);
	}
	free(template);
	return ret;
}

/* Chooses the destination of the reports. Returns false if there is none. */
static bool publish_first_report(struct ibres_stats_file *file,
				 const struct ibres_settings *settings)
{
	if (settings->stats_directory[0]) {
		int ret = create_file(file, settings->stats_directory);

		if (!ret)
			return true;
		ibres_log_info(
			FI_LOG_EP_CTRL,
			"cannot create a file in FI_IBRES_STATS_DIR, %s: %s",
			settings->stats_directory, strerror(-ret));
	}
	file->path[0] = '\0';
	memcpy(file->collector, settings->stats_collector,
	       sizeof(file->collector));
	if (!file->collector[0] || getentropy(&file->id, sizeof(file->id)))
		return false;
	send_report(file, false);
	return true;
}

struct ibres_stats_file *
ibres_stats_file_open(const struct ibres_settings *settings,
		      const struct ibres_worker *worker, uint64_t caps)
{
	struct ibres_stats_file *file;

	if (!settings->stats_directory[0] && !settings->stats_collector[0])
		return NULL;
	file = calloc(1, sizeof(*file));
	if (!file)
		return NULL;
	file->worker = worker;
	file->pid = getpid();
	file->is_tagged = caps & FI_TAGGED;
	gethostname(file->host_name, HOST_NAME_MAX);
	if (!publish_first_report(file, settings)) {
		free(file);
		return NULL;
	}
	pthread_mutex_lock(&files_mutex);
	LIST_INSERT_HEAD(&files, file, link);
	pthread_mutex_unlock(&files_mutex);
	return file;
}

void ibres_stats_file_close(struct ibres_stats_file *file)
{
	if (!file)
		return;
	pthread_mutex_lock(&files_mutex);
	LIST_REMOVE(file, link);
	pthread_mutex_unlock(&files_mutex);
	publish_final_report(file);
	free(file);
}

/*
 * Reads the counters without the workers' locks, which the exiting thread may
 * hold. files_mutex keeps the workers allocated, and a stale count is harmless.
 */
void ibres_stats_files_flush(void)
{
	struct ibres_stats_file *file;

	if (pthread_mutex_trylock(&files_mutex))
		return;
	LIST_FOREACH (file, &files, link) {
		if (file->pid == getpid())
			publish_final_report(file);
	}
	pthread_mutex_unlock(&files_mutex);
}
