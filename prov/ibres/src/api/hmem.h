/*
 * FI_HMEM. The API finds each buffer's kind of memory, and passes it on as a
 * host or a device pointer (memory/device.h). None of this needs a lock.
 */
#ifndef IBRES_API_HMEM_H
#define IBRES_API_HMEM_H

#include "memory/device.h"
#include "provider.h"

/* Added since libfabric 1.17. */
#define IBRES_FI_MR_DMABUF (1ULL << 40)

/* struct fi_mr_dmabuf */
struct ibres_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	void *base_address;
};

/* What fi_mr_desc() returns. */
struct ibres_memory_desc {
	enum ibres_driver_type driver;
	/* For IBRES_DRIVER_DMABUF: the range, and its address in the driver. */
	struct iovec user_range;
	char *driver_address;
};

/* Loads the drivers. Returns whether to offer FI_HMEM, or logs why not. */
bool ibres_hmem_is_available(const struct ibres_settings *settings);

/*
 * Sets the driver of a region that starts with range, from its iface. Returns
 * 0, or an error whose cause has been reported.
 */
int ibres_memory_desc_init(struct ibres_memory_desc *desc,
			   const struct ibres_domain *domain,
			   enum fi_hmem_iface iface, struct iovec range);

/* The same for FI_MR_DMABUF. It sets *range to the address in the driver. */
int ibres_memory_desc_init_dmabuf(struct ibres_memory_desc *desc,
				  const struct ibres_domain *domain,
				  enum fi_hmem_iface iface,
				  const struct ibres_mr_dmabuf *dmabuf,
				  struct iovec *range);
void ibres_memory_desc_cleanup(struct ibres_memory_desc *desc);

/* False if a buffer with this descriptor is certainly in host memory. */
static inline bool ibres_may_be_device_memory(const struct ibres_domain *domain,
					      const void *desc)
{
	const struct ibres_memory_desc *memory = desc;

	return domain->hmem_mode == IBRES_HMEM_BY_QUERY ||
	       (memory && domain->hmem_mode && memory->driver);
}

/*
 * Turns the entries that are in device memory into device pointers. descs may
 * be NULL. Returns 0, or -FI_EFAULT after reporting the invalid entry.
 */
int ibres_hmem_resolve(const struct ibres_domain *domain, struct iovec *iov,
		       void *const *descs, size_t count);

/* The same, at almost no cost in a domain without FI_HMEM. */
static inline int ibres_resolve_buffers(const struct ibres_domain *domain,
					struct iovec *iov, void *const *descs,
					size_t count)
{
	return unlikely(domain->hmem_mode) ?
		       ibres_hmem_resolve(domain, iov, descs, count) :
		       0;
}

/* hmem_msg.c: the calls of a domain with FI_HMEM. */
extern struct fi_ops_msg *const ibres_hmem_msg_ops;
extern struct fi_ops_tagged *const ibres_hmem_tagged_ops;

#endif
