#include "base/memfd.h"
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* If one process could shrink the file, the others would get SIGBUS. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int ibres_memfd_create(size_t size)
{
	struct rlimit limit;
	int fd, ret;

	/* Past this limit, ftruncate() would kill the process with SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return -EFBIG;
	fd = memfd_create("ibres", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return -errno;
	if (!ftruncate(fd, (off_t) size) && !fcntl(fd, F_ADD_SEALS, SEALS))
		return fd;
	ret = -errno;
	close(fd);
	return ret;
}

size_t ibres_memfd_get_size(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &file))
		return 0;
	return file.st_size;
}

/* O_PATH has no effect on a file that turns out to be another. */
int ibres_memfd_open_remote(pid_t pid, uint64_t fd, uint64_t inode)
{
	char path[64];
	struct stat file;
	int path_fd, local_fd = -1;

	snprintf(path, sizeof(path), "/proc/%d/fd/%" PRIu64, pid, fd);
	path_fd = open(path, O_PATH | O_CLOEXEC);
	if (path_fd < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", path_fd);
	if (!fstat(path_fd, &file) && S_ISREG(file.st_mode) && !file.st_nlink &&
	    file.st_ino == inode)
		local_fd = open(path, O_RDWR | O_CLOEXEC);
	close(path_fd);
	return local_fd;
}
