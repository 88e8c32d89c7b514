/*
 * A missing socket proves that its endpoint is gone only if the endpoint was in
 * our network namespace, which a host name does not show. So the host id of an
 * address also covers the namespace's identity.
 */
#include "link/shm.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct namespace_id {
	char boot_id[40];
	uint64_t inode;
};

static bool read_namespace_id(struct namespace_id *id)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	struct stat file;
	ssize_t length;

	if (fd < 0)
		return false;
	length = read(fd, id->boot_id, sizeof(id->boot_id));
	close(fd);
	if (length <= 0 || stat("/proc/thread-self/ns/net", &file))
		return false;
	id->inode = file.st_ino;
	return true;
}

void ibres_shm_add_namespace_to_host(struct ibres_addr *addr)
{
	struct namespace_id id = {};

	if (!read_namespace_id(&id))
		return;
	addr->host = ibres_hash(addr->host, &id, sizeof(id));
	addr->links |= IBRES_HOST_HAS_NAMESPACE;
}

static bool has_local_ip(const struct ibres_addr *addr)
{
	struct ibres_rail_address any_port = {.ip = addr->ip};
	union ibres_sockaddr name;
	socklen_t length = ibres_rail_address_to_sockaddr(&any_port, &name);
	int fd = socket(name.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool is_local;

	if (fd < 0)
		return false;
	is_local = !bind(fd, &name.any, length);
	close(fd);
	return is_local;
}

/* Virtual machines restored from one snapshot differ only in IP address. */
bool ibres_shm_is_local(const struct ibres_addr *self,
			const struct ibres_addr *addr)
{
	return addr->links & IBRES_HOST_HAS_NAMESPACE &&
	       addr->host == self->host && has_local_ip(addr);
}
