#include "uffd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct uffdio_range to_uffdio_range(struct ibres_range span)
{
	return (struct uffdio_range){span.start, span.end - span.start};
}

int ibres_uffd_register(int fd, struct ibres_range span)
{
	struct uffdio_register request = {.range = to_uffdio_range(span),
					  .mode = UFFDIO_REGISTER_MODE_WP};

	if (ioctl(fd, UFFDIO_REGISTER, &request))
		return -errno;
	/* Only hugetlbfs has no zero page. */
	return request.ioctls & (1U << _UFFDIO_ZEROPAGE) ? 0 : -EMEDIUMTYPE;
}

void ibres_uffd_unregister(int fd, struct ibres_range span)
{
	struct uffdio_range range = to_uffdio_range(span);

	ioctl(fd, UFFDIO_UNREGISTER, &range);
}

bool ibres_uffd_read(int fd, struct ibres_uffd_event *event)
{
	struct uffd_msg message;

	if (read(fd, &message, sizeof(message)) != sizeof(message))
		return false;

	if (message.event == UFFD_EVENT_REMAP) {
		event->kind = IBRES_UFFD_MOVED;
		event->span.start = message.arg.remap.from;
		event->span.end = event->span.start + message.arg.remap.len;
	} else {
		event->kind = message.event == UFFD_EVENT_UNMAP ?
				      IBRES_UFFD_UNMAPPED :
				      IBRES_UFFD_DISCARDING;
		event->span.start = message.arg.remove.start;
		event->span.end = message.arg.remove.end;
	}
	return true;
}

/*
 * UFFDIO_CONTINUE maps pages that a shared-memory file already holds, which is
 * harmless. We call it for the way it fails, in this order: EAGAIN from the
 * moment registered memory changes until the event is read, ENOENT unless the
 * span lies in one registered mapping, and EINVAL if that mapping has no file.
 */
static int probe_range(int fd, struct ibres_range span)
{
	struct uffdio_continue request = {.range = to_uffdio_range(span)};

	if (!ioctl(fd, UFFDIO_CONTINUE, &request) || request.mapped > 0)
		return -EMEDIUMTYPE;
	if (errno == EAGAIN || errno == ENOENT)
		return -errno;
	return errno == EINVAL ? 0 : -EMEDIUMTYPE;
}

bool ibres_uffd_has_pending_event(int fd)
{
	return probe_range(fd, (struct ibres_range){0, 0}) == -EAGAIN;
}

int ibres_uffd_verify(int fd, struct ibres_range span)
{
	uintptr_t middle;
	int ret = probe_range(fd, span);

	if (ret != -ENOENT)
		return ret;

	/* It may only be that the span crosses from one mapping to the next. */
	middle = ibres_range_get_middle(span);
	if (middle == span.start)
		return ret;
	ret = ibres_uffd_verify(fd, (struct ibres_range){span.start, middle});
	if (ret)
		return ret;
	return ibres_uffd_verify(fd, (struct ibres_range){middle, span.end});
}

/* probe_range() depends on error codes, so check them on this kernel. */
static bool probe_detects_shared_memory(int fd)
{
	size_t page = getpagesize();
	void *shared = mmap(NULL, page, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibres_range span = {(uintptr_t) shared,
				   (uintptr_t) shared + page};
	bool is_detected;

	if (shared == MAP_FAILED)
		return false;

	is_detected = probe_range(fd, span) == -ENOENT;
	/* Before Linux 5.19 shared memory cannot be registered at all. */
	if (is_detected && !ibres_uffd_register(fd, span)) {
		is_detected = probe_range(fd, span) == -EMEDIUMTYPE;
		ibres_uffd_unregister(fd, span);
	}
	munmap(shared, page);
	return is_detected;
}

int ibres_uffd_open(void)
{
	struct uffdio_api api = {.api = UFFD_API,
				 .features = UFFD_FEATURE_EVENT_UNMAP |
					     UFFD_FEATURE_EVENT_REMOVE |
					     UFFD_FEATURE_EVENT_REMAP};
	int fd = (int) syscall(SYS_userfaultfd,
			       O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd < 0)
		return -errno;
	if (ioctl(fd, UFFDIO_API, &api) || !probe_detects_shared_memory(fd)) {
		close(fd);
		return -EOPNOTSUPP;
	}
	return fd;
}

bool ibres_uffd_has_other(int fd)
{
	DIR *directory = opendir("/proc/self/fd");
	struct dirent *entry;
	bool found = false;
	int directory_fd;

	if (!directory)
		return false;
	directory_fd = dirfd(directory);
	while (directory_fd >= 0 && !found && (entry = readdir(directory))) {
		char target[32] = "";

		found = readlinkat(directory_fd, entry->d_name, target,
				   sizeof(target) - 1) > 0 &&
			!strcmp(target, "anon_inode:[userfaultfd]") &&
			strtol(entry->d_name, NULL, 10) != fd;
	}
	closedir(directory);
	return found;
}
