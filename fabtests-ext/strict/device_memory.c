/*
 * Registration of the test CUDA driver's memory, by dma-buf and as peer memory.
 * Soft-RoCE does neither, so it is given a host mapping of the same pages.
 */
#include "strict.h"
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* An MR whose iova is not the address of its host mapping. */
struct device_mr {
	LIST_ENTRY(device_mr) link;
	struct ibv_mr *mr;
	uint64_t iova;
	char *start;
	struct iovec mapping; /* of a dma-buf, or empty */
};

static LIST_HEAD(, device_mr) device_mrs;

static struct ibv_mr *register_mapping(struct ibv_pd *pd,
				       struct device_mr entry, size_t length,
				       unsigned access)
{
	struct device_mr *added;
	LOCKED;

	ENFORCE((entry.iova - (uintptr_t) entry.start) % getpagesize() == 0,
		"iova has the page offset of the memory");
	entry.mr = REAL(ibv_reg_mr_iova2)(pd, entry.start, length, entry.iova,
					  access);
	if (!entry.mr)
		return NULL;
	added = malloc(sizeof(*added));
	ENFORCE(added, "malloc() succeeds");
	*added = entry;
	LIST_INSERT_HEAD(&device_mrs, added, link);
	return entry.mr;
}

struct ibv_mr *strict_register_peer_memory(struct ibv_pd *pd, void *start,
					   size_t length, uint64_t iova,
					   unsigned access)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	void *(*find_backing)(const void *, size_t) =
		driver ? dlsym(driver, "cuda_find_backing") : NULL;
	char *backing = find_backing ? find_backing(start, length) : NULL;

	return register_mapping(
		pd, (struct device_mr){.iova = iova, .start = backing ?: start},
		length, access);
}

/* The descriptor is a memfd, and the dma-buf starts at its file position. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
				 size_t length, uint64_t iova, int fd,
				 int access)
{
	off_t position = lseek(fd, 0, SEEK_CUR) + (off_t) offset;
	size_t page_offset = position % getpagesize();
	struct iovec mapping = {.iov_len = page_offset + length};
	struct ibv_mr *mr;

	if (!strict_may_register(pd))
		return NULL;
	mapping.iov_base = mmap(NULL, mapping.iov_len, PROT_READ | PROT_WRITE,
				MAP_SHARED, fd, position - (off_t) page_offset);
	ENFORCE(mapping.iov_base != MAP_FAILED, "fd is a dma-buf");
	mr = register_mapping(
		pd,
		(struct device_mr){.iova = iova,
				   .start = (char *) mapping.iov_base +
					    page_offset,
				   .mapping = mapping},
		length, access);
	if (!mr)
		munmap(mapping.iov_base, mapping.iov_len);
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct device_mr *entry;
	LOCKED;

	LIST_FOREACH (entry, &device_mrs, link) {
		if (entry->mr != mr)
			continue;
		if (entry->mapping.iov_len)
			munmap(entry->mapping.iov_base, entry->mapping.iov_len);
		LIST_REMOVE(entry, link);
		free(entry);
		break;
	}
	return REAL(ibv_dereg_mr)(mr);
}

void *strict_get_host_address(const struct ibv_pd *pd,
			      const struct ibv_sge *sge)
{
	const struct device_mr *entry;

	LIST_FOREACH (entry, &device_mrs, link) {
		if (entry->mr->pd == pd && entry->mr->lkey == sge->lkey)
			return entry->start + (sge->addr - entry->iova);
	}
	return (void *) sge->addr;
}
