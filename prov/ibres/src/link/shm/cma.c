/*
 * Cross-memory attach (CMA): process_vm_readv() and process_vm_writev().
 *
 * A PID may have been reused, or name another process in this PID namespace. So
 * a read also fetches the peer's incarnation, and a write needs a recent proof
 * that the PID is the peer's.
 *
 * The memory's owner must be able to revoke the access of a copier that is
 * stopped by a signal, a debugger or a freezer. All of those take effect
 * outside the system call, and the kernel copies iovec entries in order until
 * one faults. So each call accesses a guard page before the payload, and the
 * owner revokes by protecting that page.
 *
 * The owner must also wait for a write that has passed the guard. So a write
 * sets copy_started before the guard and copy_finished after the payload. These
 * are separate entries because the kernel pins a page before it copies: a
 * marker in the guard page could be set after the owner had protected that page
 * and found the marker clear. A read changes nothing at the owner, so it omits
 * both markers, and fails if it finds the ring closed afterwards.
 */
#include "cma.h"
#include "base/clock.h"
#include "base/log.h"
#include "socket.h"
#include <sys/mman.h>
#include <unistd.h>

/* How often ibres_cma_revoke() checks the copier. */
#define POLL_INTERVAL_US 100

/* After so many polls, a copier that has not set copy_started is revoked. */
#define MAX_ENTRY_POLLS 100

/* Bounds how long one copy holds the endpoint's lock. */
#define MAX_LENGTH (1 << 20)

/* Beyond this length, the cost of a system call is negligible. */
#define MAX_BATCH_LENGTH (256 << 10)

/*
 * How long a proof of the peer's identity is trusted. That is too short for its
 * PID to be reused, or for execve() to map memory at the ring's address.
 */
#define IDENTITY_LIFETIME (100 * IBRES_US)

static struct ibres_shm_pair *get_pair(struct ibres_conn *conn)
{
	return container_of(conn, struct ibres_shm_pair, conn);
}

/* Returns 0, -ESRCH if pair->pid is another process, or the kernel's error. */
static int verify_peer_identity(const struct ibres_shm_pair *pair)
{
	uint64_t cookie = 0;
	struct iovec local = {&cookie, sizeof(cookie)};
	struct iovec remote = {(void *) pair->cookie_address, sizeof(cookie)};

	if (process_vm_readv(pair->pid, &local, 1, &remote, 1, 0) < 0)
		return -errno;
	return cookie == pair->addr->incarnation ? 0 : -ESRCH;
}

static void set_entry(struct ibres_cma_batch *batch, size_t local_index,
		      size_t remote_index, const void *local, uint64_t remote)
{
	batch->local[local_index] =
		(struct iovec){(void *) local, sizeof(uint64_t)};
	batch->remote[remote_index] =
		(struct iovec){(void *) remote, sizeof(uint64_t)};
}

static void set_guard_entry(struct ibres_cma_batch *batch,
			    const uint64_t *local)
{
	set_entry(batch, IBRES_CMA_PREFIX - 1, IBRES_CMA_PREFIX - 1, local,
		  batch->pair->in.shared->guard_page_address +
			  offsetof(struct ibres_ring_shared, guard));
}

/* The guard holds the peer's incarnation, which proves the payload's origin. */
static bool read_checked(struct ibres_cma_batch *batch)
{
	const struct ibres_shm_pair *pair = batch->pair;
	size_t first = IBRES_CMA_PREFIX - 1;
	ssize_t length;

	set_guard_entry(batch, &batch->cookie);
	length = process_vm_readv(pair->pid, batch->local + first,
				  1 + batch->local_count, batch->remote + first,
				  1 + batch->remote_count, 0);
	/* Once the ring is closed, the owner may have reused the memory. */
	atomic_thread_fence(memory_order_acquire);
	return length == (ssize_t) (sizeof(batch->cookie) + batch->length) &&
	       batch->cookie == pair->addr->incarnation &&
	       !atomic_load(&pair->in.shared->closed);
}

static bool write_checked(struct ibres_cma_batch *batch, ibres_time now)
{
	const struct ibres_shm_pair *pair = batch->pair;
	const uint64_t *incarnation = &pair->addr->incarnation;
	uint64_t ring_address = pair->in.shared->ring_address;

	set_entry(batch, 0, 0, incarnation,
		  ring_address +
			  offsetof(struct ibres_ring_shared, copy_started));
	set_guard_entry(batch, incarnation);
	set_entry(batch, IBRES_CMA_PREFIX + batch->local_count,
		  IBRES_CMA_PREFIX + batch->remote_count, incarnation,
		  ring_address +
			  offsetof(struct ibres_ring_shared, copy_finished));
	if (now >= pair->identity_deadline && verify_peer_identity(pair))
		return false;
	/* Only the peer has the ring mapped, so copy_finished proves its
	 * identity. */
	return process_vm_writev(pair->pid, batch->local,
				 IBRES_CMA_EXTRA + batch->local_count,
				 batch->remote,
				 IBRES_CMA_EXTRA + batch->remote_count, 0) ==
		       (ssize_t) (IBRES_CMA_EXTRA * sizeof(uint64_t) +
				  batch->length) &&
	       pair->in.shared->copy_finished == *incarnation;
}

/*
 * A page fault on the source may block indefinitely, on NFS or a userfaultfd.
 * Inside process_vm_writev() it would block the peer's ibres_cma_revoke() too.
 */
[[gnu::no_sanitize_thread]] static void
prefault_source(const struct ibres_cma_batch *batch)
{
	uintptr_t page_mask = getpagesize() - 1;

	for (size_t i = 0; i < batch->local_count; i++) {
		const struct iovec *source =
			&batch->local[IBRES_CMA_PREFIX + i];
		uintptr_t address = (uintptr_t) source->iov_base;
		uintptr_t end = address + source->iov_len;

		for (; address < end; address = (address | page_mask) + 1)
			(void) *(const volatile char *) address;
	}
}

static bool copy_batch(struct ibres_cma_batch *batch)
{
	struct ibres_ring_shared *ring = batch->pair->in.shared;
	ibres_time now;
	bool copied;

	if (batch->is_write)
		prefault_source(batch);
	now = ibres_read_clock();
	atomic_store_explicit(&ring->copy_started, 0, memory_order_relaxed);
	atomic_store_explicit(&ring->copy_finished, 0, memory_order_relaxed);
	/* The peer sets closed, then reads cma_active. */
	atomic_store(&ring->cma_active, true);
	copied = !atomic_load(&ring->closed) &&
		 (batch->is_write ? write_checked(batch, now) :
				    read_checked(batch));
	atomic_store_explicit(&ring->cma_active, false, memory_order_release);
	batch->pair->identity_deadline = copied ? now + IDENTITY_LIFETIME : 0;
	return copied;
}

static void flush_batch(struct ibres_cma_batch *batch)
{
	struct ibres_shm_pair *pair = batch->pair;
	struct ibres_rail_stats *stats = &pair->shm->rail.stats;

	if (pair->cma_result >= 0 && copy_batch(batch)) {
		pair->cma_result += batch->remote_count;
		*(batch->is_write ? &stats->write_bytes : &stats->read_bytes) +=
			batch->length;
	} else if (pair->cma_result >= 0) {
		ibres_log_info(FI_LOG_EP_DATA,
			       "shm: a CMA %s of %zu bytes failed with peer %s",
			       batch->is_write ? "write" : "read",
			       batch->length,
			       ibres_addr_format(pair->addr).text);
		pair->cma_result = -EIO;
	}
	batch->pair = NULL;
}

static int cma_post(struct ibres_conn *conn,
		    const struct ibres_rdma_request *rdma)
{
	struct ibres_shm_pair *pair = get_pair(conn);
	struct ibres_cma_batch *batch = &pair->shm->batch;

	if (batch->pair &&
	    (batch->pair != pair || batch->is_write != rdma->write))
		flush_batch(batch);
	if (!batch->pair) {
		batch->pair = pair;
		batch->is_write = rdma->write;
		batch->remote_count = batch->local_count = batch->length = 0;
	}
	for (size_t i = 0; i < rdma->sge_count; i++)
		batch->local[IBRES_CMA_PREFIX + batch->local_count++] =
			(struct iovec){rdma->sges[i].start,
				       rdma->sges[i].length};
	batch->remote[IBRES_CMA_PREFIX + batch->remote_count++] =
		(struct iovec){(void *) rdma->remote, rdma->length};
	batch->length += rdma->length;
	ibres_rail_count_sge_list(conn->rail, rdma);
	return 0;
}

static int cma_poll_completions(struct ibres_conn *conn)
{
	struct ibres_shm_pair *pair = get_pair(conn);
	int copied;

	if (pair->shm->batch.pair == pair)
		flush_batch(&pair->shm->batch);
	copied = pair->cma_result;
	pair->cma_result = 0;
	return copied;
}

static void cma_close(struct ibres_conn *conn)
{
	struct ibres_shm_pair *pair = get_pair(conn);

	if (pair->shm->batch.pair == pair)
		pair->shm->batch.pair = NULL;
	pair->pid = 0;
}

static const struct ibres_conn_ops cma_ops = {
	.post = cma_post,
	.poll_completions = cma_poll_completions,
	.close = cma_close,
};

/* Returns why CMA cannot be used with the peer, or NULL if it can. */
static const char *find_cma_obstacle(const struct ibres_shm_pair *pair)
{
	int ret;

	if (!pair->pid)
		return "its PID namespace is not visible";
	if (!pair->in.shared->guard_page_address)
		return "it runs under Valgrind, or could not map a guard page";
	ret = verify_peer_identity(pair);
	if (ret == -EPERM)
		return "process_vm_readv() is not permitted; check kernel.yama.ptrace_scope and seccomp";
	return ret ? strerror(-ret) : NULL;
}

void ibres_cma_open(struct ibres_shm_pair *pair, pid_t pid,
		    uint64_t cookie_address)
{
	const char *obstacle;

	pair->conn = (struct ibres_conn){
		.ops = &cma_ops,
		.rail = &pair->shm->rail,
		.depth = IBRES_CMA_DEPTH,
		.max_backlog = MAX_BATCH_LENGTH,
		.max_length = MAX_LENGTH,
		.max_read_sges = IBRES_MAX_SGES,
		.max_write_sges = IBRES_MAX_SGES,
	};
	pair->pid = pid;
	pair->cookie_address = cookie_address;
	obstacle = find_cma_obstacle(pair);
	if (obstacle)
		pair->pid = 0;
	ibres_log_info(FI_LOG_EP_CTRL, "shm: CMA with peer %s is %s%s",
		       ibres_addr_format(pair->addr).text,
		       obstacle ? "unavailable: " : "available",
		       obstacle ? obstacle : "");
}

static void unmap_guard_page(struct ibres_shm_pair *pair)
{
	if (pair->guard_page)
		munmap(pair->guard_page, getpagesize());
	pair->guard_page = NULL;
}

void ibres_cma_allow(struct ibres_shm_pair *pair, int ring_fd)
{
	void *page = MAP_FAILED;

	unmap_guard_page(pair);
	if (!pair->shm->refuses_cma)
		page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE,
			    MAP_SHARED, ring_fd, 0);
	pair->guard_page = page == MAP_FAILED ? NULL : page;
	pair->out.shared->guard = pair->shm->self->addr.incarnation;
	pair->out.shared->guard_page_address = (uintptr_t) pair->guard_page;
	pair->out.shared->ring_address = (uintptr_t) pair->out.shared;
}

static bool has_unfinished_copy(const struct ibres_shm_pair *pair)
{
	return pair->guard_page && pair->out.shared->cma_active &&
	       !pair->out.shared->copy_finished &&
	       !ibres_socket_is_gone(pair->addr);
}

bool ibres_cma_is_copying(const struct ibres_shm_pair *pair)
{
	return has_unfinished_copy(pair) && pair->out.shared->copy_started;
}

/*
 * The copier may resume at any time, even after this endpoint has closed, so
 * the guard page and the page that holds the markers stay mapped.
 */
static void leak_guard_mappings(struct ibres_shm_pair *pair)
{
	size_t bytes = sizeof(*pair->out.shared) + pair->out.size;
	size_t page_size = getpagesize();

	if (bytes > page_size)
		munmap((char *) pair->out.shared + page_size,
		       bytes - page_size);
	pair->guard_page = pair->out.shared = NULL;
}

void ibres_cma_revoke(struct ibres_shm_pair *pair)
{
	for (unsigned poll_count = 0; has_unfinished_copy(pair); poll_count++) {
		if (poll_count >= MAX_ENTRY_POLLS &&
		    !pair->out.shared->copy_started &&
		    !mprotect(pair->guard_page, getpagesize(), PROT_NONE) &&
		    !pair->out.shared->copy_started)
			leak_guard_mappings(pair);
		else
			usleep(POLL_INTERVAL_US);
	}
	unmap_guard_page(pair);
}

static bool swap_token(struct ibres_ring *ring, uint32_t token, uint32_t from,
		       uint32_t to)
{
	return atomic_compare_exchange_strong(
		&ring->shared->claim_tokens[token % IBRES_RING_CLAIM_TOKENS],
		&from, to);
}

uint32_t ibres_shm_issue_claim_token(struct ibres_shm_pair *pair)
{
	uint32_t token = ++pair->last_claim_token;

	return swap_token(&pair->out, token, 0, token) ? token : 0;
}

bool ibres_shm_claim_token(struct ibres_ring *ring, uint32_t token)
{
	return ring->shared && swap_token(ring, token, token, 0);
}
