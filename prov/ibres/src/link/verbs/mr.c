/*
 * Memory registration, and its interaction with fork().
 *
 * After ibv_fork_init() or with IBV_FORK_SAFE, libibverbs applies MADV_DONTFORK
 * to every registered range, which splits its mapping and removes it from
 * children. Only a kernel that does not copy pinned pages at fork() needs that.
 */
#include "base/log.h"
#include "memory/device.h"
#include "numa.h"
#include "rail.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * Exported by libibverbs since IBVERBS_1.1, but declared in no installed
 * header. madvise(MADV_DOFORK) cannot replace it: libibverbs counts references
 * to each range, and would apply MADV_DONTFORK again if ibv_dereg_mr() failed
 * to release one that has since been partly unmapped.
 */
int ibv_dofork_range(void *base, size_t size);

/* fork() takes it for writing, to wait until no MADV_DONTFORK is applied. */
static const pthread_rwlock_t unlocked =
	PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_rwlock_t fork_lock =
	PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void lock_before_fork(void)
{
	pthread_rwlock_wrlock(&fork_lock);
}

static void unlock_in_parent(void)
{
	pthread_rwlock_unlock(&fork_lock);
}

static void reset_lock_in_child(void)
{
	memcpy(&fork_lock, &unlocked, sizeof(unlocked));
}

static void install_fork_handlers(void)
{
	pthread_atfork(lock_before_fork, unlock_in_parent, reset_lock_in_child);
}

/* By dma-buf, or else through a peer-memory module such as nvidia-peermem. */
static struct ibv_mr *register_device_memory(struct ibv_pd *pd, void *start,
					     size_t length, unsigned flags)
{
	uint64_t iova = (uintptr_t) start, offset;
	int fd = ibres_device_export_dmabuf((struct iovec){start, length},
					    &offset);
	struct ibv_mr *mr = NULL;

	if (fd >= 0) {
		mr = ibv_reg_dmabuf_mr(pd, offset, length, iova, fd,
				       (int) flags);
		if (!mr)
			ibres_log_info(FI_LOG_MR,
				       "ibv_reg_dmabuf_mr() failed: %s",
				       strerror(errno));
		close(fd);
	}
	return mr ? mr :
		    ibv_reg_mr_iova2(pd, ibres_remove_tag(start), length, iova,
				     flags);
}

static int register_memory(void *pd, void *start, size_t length,
			   unsigned access,
			   struct ibres_registration *registration)
{
	unsigned flags = 0;
	struct ibv_mr *mr;

	if (access & IBRES_LOCAL_WRITE)
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (access & IBRES_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & IBRES_REMOTE_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	/*
	 * Nobody reads a transfer's buffer before a completion or a flush, and
	 * those are strictly ordered. But the target of a lease may poll it.
	 */
	if (!(access & IBRES_EXACT_RANGE))
		flags |= IBV_ACCESS_RELAXED_ORDERING;
	mr = ibres_is_device_pointer(start) ?
		     register_device_memory(pd, start, length, flags) :
		     ibv_reg_mr(pd, start, length, flags);
	if (!mr)
		return -errno;
	*registration = (struct ibres_registration){mr, mr->lkey, mr->rkey};
	return 0;
}

/* Only for a kernel that copies pinned pages at fork(). */
static int register_inheritable_memory(void *pd, void *start, size_t length,
				       unsigned access,
				       struct ibres_registration *registration)
{
	int ret;

	pthread_rwlock_rdlock(&fork_lock);
	ret = register_memory(pd, start, length, access, registration);
	/* A length of 0 stops ibv_dereg_mr() from releasing the range again. */
	if (!ret && !ibres_is_device_pointer(start) &&
	    !ibv_dofork_range(start, length))
		((struct ibv_mr *) registration->handle)->length = 0;
	pthread_rwlock_unlock(&fork_lock);
	return ret;
}

static void deregister_memory(void *pd, struct ibres_registration *registration)
{
	ibv_dereg_mr(registration->handle);
}

/* Called by the regcache, as registrations may outlive the rail. */
static void release_device(void *pd)
{
	struct ibv_context *context = ((struct ibv_pd *) pd)->context;

	ibv_dealloc_pd(pd);
	ibv_close_device(context);
}

int ibres_mr_open_cache(struct ibres_verbs_rail *verbs)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	enum ibv_fork_status status = ibv_is_fork_initialized();
	bool copies_on_fork = status == IBV_FORK_UNNEEDED;
	/* An idle registration would keep MADV_DONTFORK on freed memory. */
	size_t max_count =
		copies_on_fork ? verbs->tuning.max_cached_mr_count : 0;
	size_t max_bytes = verbs->tuning.max_cached_mr_bytes;
	struct ibres_mr_ops ops = {
		copies_on_fork ? register_inheritable_memory : register_memory,
		deregister_memory, release_device,
		ibv_alloc_pd(verbs->port.context)};

	if (!ops.device)
		return -errno;
	pthread_once(&once, install_fork_handlers);
	verbs->pd = ops.device;
	verbs->is_fork_safe = status != IBV_FORK_DISABLED;
	if (max_count)
		ibres_log_info(
			FI_LOG_MR,
			"%s: the registration cache holds up to %zu idle entries and %zu bytes",
			verbs->port.name, max_count, max_bytes);
	else
		ibres_log_info(
			FI_LOG_MR,
			"%s: the registration cache is off, because %s",
			verbs->port.name,
			copies_on_fork ?
				"its limit is 0" :
				"the kernel does not copy pinned pages at fork()");
	verbs->rail.regcache = ibres_regcache_open(&ops, max_count, max_bytes);
	if (verbs->rail.regcache)
		return 0;
	ibv_dealloc_pd(verbs->pd);
	return -ENOMEM;
}

struct ibv_mr *ibres_mr_allocate(struct ibres_verbs_rail *verbs, size_t length,
				 unsigned flags)
{
	void *start = mmap(NULL, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	if (start == MAP_FAILED)
		return NULL;
	/* fork() then neither copies the pages nor makes them copy-on-write. */
	madvise(start, length, MADV_WIPEONFORK);
	ibres_device_set_preferred_node(verbs->port.context->device, start,
					length);
	mr = ibv_reg_mr(verbs->pd, start, length, flags);
	if (!mr)
		munmap(start, length);
	return mr;
}

void ibres_mr_free(struct ibv_mr *mr)
{
	struct ibv_mr copy = *mr;

	ibv_dereg_mr(mr);
	munmap(copy.addr, copy.length);
}
