/*
 * The shm link: a ring in each direction between two endpoints of one host, and
 * cross-memory attach (CMA) where the kernel allows it.
 *
 * The writer creates its ring in a memfd and passes it through the reader's
 * abstract socket, so no file can outlive the processes. A doorbell datagram on
 * the same socket wakes a sleeping reader. Rings are reliable, so they carry
 * frames directly. The endpoint's lock covers every call.
 *
 * No call visits every pair, unless the socket's queue has overflowed: a
 * doorbell names its sender, and a pair is on a list only while it needs that
 * list's service.
 */
#ifndef IBRES_LINK_SHM_H
#define IBRES_LINK_SHM_H

#include "base/hash_table.h"
#include "base/tuning.h"
#include "link/rail.h"
#include "link/ring.h"

/* The measured speed of recent long writes to the outgoing ring. */
struct ibres_copy_estimator {
	uint16_t ring_ns_per_kib[2]; /* the latest sample first */
	uint32_t untimed_count;	     /* payloads since the latest sample */
};

/* The time that a CMA copy takes on this host. Zero until it is measured. */
struct ibres_cma_cost {
	ibres_time setup_ns, ns_per_kib;
};

enum ibres_shm_list {
	IBRES_SHM_ALL,	     /* in the order of the scan for dead peers */
	IBRES_SHM_WAITING,   /* out is polled for released space */
	IBRES_SHM_MONITORED, /* in order of check_time */
	IBRES_SHM_RETRYING,  /* a hello or a doorbell could not be sent */
	IBRES_SHM_LOST,	     /* awaiting the lost() callback */
	IBRES_SHM_LIST_COUNT,
};

/* The two rings shared with one peer, for one epoch. */
struct ibres_shm_pair {
	struct ibres_ring out, in;
	void *owner;
	struct ibres_shm *shm;
	const struct ibres_addr *addr; /* the owner's */
	uint16_t epoch;
	bool hello_pending;
	bool is_listed[IBRES_SHM_LIST_COUNT];

	/* CMA access to the peer's memory, usable if pid is not 0. */
	struct ibres_conn conn;
	pid_t pid;
	uint64_t cookie_address;
	ibres_time identity_deadline; /* until then, pid needs no new check */
	void *guard_page;	      /* a second mapping of out's first page */
	int cma_result; /* completions not yet polled, or an error */
	uint32_t last_claim_token;
	struct ibres_copy_estimator estimator;

	/* Sending the outgoing ring, and doorbells. */
	bool descriptor_in_flight; /* counted in shm->in_flight_count */
	bool needs_pong;	   /* a descriptor could not be passed */
	bool doorbell_pending;
	int exported_fd; /* of out, for the peer to open through /proc; or -1 */
	ibres_time retry_delay, retry_time;

	/* Suspending the polls of an idle pair until its next doorbell. */
	uint32_t reader_index; /* in shm->readers, unless in_suspended */
	bool in_suspended, wait_suspended;
	bool in_armed, wait_armed; /* by the previous periodic pass */
	uint64_t position_seen, released_seen;

	/* Liveness. */
	bool needs_keepalive; /* the owner is waiting for this peer */
	int error;	      /* the reason for lost(), or 0 */
	uint32_t heartbeats_seen, unresponsive_check_count;
	uint64_t released_at_check;
	ibres_time unresponsive_since, check_time;

	struct ibres_hash_node node; /* by the peer's incarnation */
	TAILQ_ENTRY(ibres_shm_pair) links[IBRES_SHM_LIST_COUNT];
};

struct ibres_shm_listener {
	/*
	 * Finds or opens the pair for a new writer. After -ENOMEM it is called
	 * again later; any other error rejects the writer.
	 */
	int (*accept_peer)(void *context, const struct ibres_addr *addr,
			   uint16_t epoch, struct ibres_shm_pair **pair);
	/* Returns less than length to be given the record again later. */
	size_t (*received)(void *owner, const void *record, size_t length);
	/* Answers ibres_shm_request_release_event(). */
	void (*released)(void *owner);
	/*
	 * The owner must close the pair: the peer closed (ESHUTDOWN), died
	 * (ECONNRESET), aborted the connection (ECONNABORTED) or is
	 * unresponsive (ETIMEDOUT). All of its records have been delivered.
	 */
	void (*lost)(void *owner, int error);
	void *context;
};

#define IBRES_CMA_DEPTH 16

/* The entries of an iovec array before and after the payload: see cma.c. */
#define IBRES_CMA_PREFIX 2
#define IBRES_CMA_EXTRA (IBRES_CMA_PREFIX + 1)

/* CMA copies that will share one system call. */
struct ibres_cma_batch {
	struct ibres_shm_pair *pair; /* NULL while it is empty */
	bool is_write;
	size_t remote_count, local_count, length;
	uint64_t cookie; /* read from the guard */
	struct iovec remote[IBRES_CMA_EXTRA + IBRES_CMA_DEPTH];
	struct iovec local[IBRES_CMA_EXTRA + IBRES_CMA_DEPTH * IBRES_MAX_SGES];
};

struct ibres_shm {
	struct ibres_rail rail; /* for its name, descriptor and counters */
	struct ibres_shm_listener listener;
	const struct ibres_identity *self;
	struct ibres_shm_tuning tuning;
	ibres_time timeout;
	ibres_time now; /* of the latest slow-path poll */
	ibres_time next_scan, next_retry;
	uint64_t unknown_key_drops;

	int send_fd;		 /* rail.fd, until its send buffer has filled */
	uint32_t queue_capacity; /* of rail.fd in datagrams, or less */
	uint32_t backlog;	 /* datagrams read since it was last empty */
	bool is_drained;	 /* the latest read left it empty */
	bool missed_doorbells;	 /* every pair must be serviced */

	/* Pairs with a ring to read. The first few are read at every poll. */
	struct ibres_shm_pair **readers;
	uint32_t reader_count, next_inactive, next_evicted;
	uint32_t in_count, reader_capacity; /* suspended rings included */
	uint32_t writer_count, unsent_count;
	uint32_t in_flight_count, max_in_flight, exported_count;
	uint32_t scan_credit; /* pairs that the scan is due to visit */
	struct ibres_hash_table pairs;
	TAILQ_HEAD(, ibres_shm_pair) lists[IBRES_SHM_LIST_COUNT];
	struct ibres_cma_batch batch;
	struct ibres_cma_cost cma_cost;
	bool refuses_cma; /* peers may not use CMA on this process */
};

/*
 * Hashes the caller's network namespace into addr->host, and sets
 * IBRES_HOST_HAS_NAMESPACE, unless the namespace cannot be identified.
 */
void ibres_shm_add_namespace_to_host(struct ibres_addr *addr);

/* Whether addr is known to be in the network namespace of self. */
bool ibres_shm_is_local(const struct ibres_addr *self,
			const struct ibres_addr *addr);

/* self must outlive the link. */
int ibres_shm_open(const struct ibres_identity *self,
		   const struct ibres_tuning *tuning, ibres_time timeout,
		   struct ibres_shm **shm);

/* Every pair is already closed. */
void ibres_shm_close(struct ibres_shm *shm);

/* Reads some of the rings, and returns the number of events. */
int ibres_shm_poll(struct ibres_shm *shm);

/* Reads the socket and all rings that are not suspended, and checks peers. */
int ibres_shm_progress_slow_path(struct ibres_shm *shm, ibres_time now);

/*
 * Asks peers for a doorbell at their next event. The caller runs the slow path
 * once more, and then sleeps until the returned deadline at most: writers use
 * no fence, so one may miss the request just as the reader misses its record.
 */
ibres_time ibres_shm_arm(struct ibres_shm *shm, ibres_time now);

/* NULL without memory. */
struct ibres_shm_pair *ibres_shm_pair_open(struct ibres_shm *shm,
					   const struct ibres_addr *addr,
					   uint16_t epoch, void *owner);

/*
 * Creates the outgoing ring. With has_fallback, a shortage of resources is an
 * error; without, the ring is usable at once and is sent to the peer later.
 * Returns -ECONNREFUSED if the peer is in another network namespace, or
 * -ECONNRESET if it has exited, which the slow path will report through lost().
 * After any other error the owner closes a pair that has no incoming ring.
 */
int ibres_shm_pair_connect(struct ibres_shm_pair *pair, bool has_fallback);

/*
 * Passes reason, ESHUTDOWN or ECONNABORTED, to the peer, and returns once the
 * peer can no longer write this process's memory.
 */
void ibres_shm_pair_close(struct ibres_shm_pair *pair, int reason);

/* Delivers a lost peer's records. False if the listener deferred some. */
bool ibres_shm_read_remaining(struct ibres_shm_pair *pair);

/* Requests one call of released(), when the reader next frees space. */
void ibres_shm_request_release_event(struct ibres_shm_pair *pair);

/* Whether the peer has yet to be sent the outgoing ring. */
static inline bool ibres_shm_is_hello_pending(const struct ibres_shm_pair *pair)
{
	return pair->hello_pending;
}

/* Checks the peer periodically, while it has a keepalive or unread records. */
void ibres_shm_monitor(struct ibres_shm_pair *pair);

static inline void ibres_shm_set_keepalive(struct ibres_shm_pair *pair,
					   bool is_needed)
{
	pair->needs_keepalive = is_needed;
	if (is_needed && !pair->is_listed[IBRES_SHM_MONITORED])
		ibres_shm_monitor(pair);
}

/* Wakes the peer, now or at a retry. */
void ibres_shm_ring_doorbell(struct ibres_shm_pair *pair);

/* The slow path of ibres_shm_commit(). */
void ibres_shm_notify_reader(struct ibres_shm_pair *pair);

static inline void ibres_shm_commit(struct ibres_shm_pair *pair, size_t length)
{
	atomic_bool *asleep = &pair->out.shared->reader_asleep;

	ibres_ring_commit(&pair->out, length);
	pair->shm->rail.stats.tx_packets++;
	pair->shm->rail.stats.tx_bytes += length;
	/* True if the reader sleeps or the pair is not monitored. */
	if (unlikely(atomic_load_explicit(asleep, memory_order_relaxed) >=
		     pair->is_listed[IBRES_SHM_MONITORED]))
		ibres_shm_notify_reader(pair);
}

/* Call it once for each payload that could use either the ring or CMA. */
bool ibres_shm_should_use_ring(struct ibres_shm_pair *pair, size_t length);

/* Whether to time a ring write of length, for ibres_shm_record_copy_time(). */
bool ibres_shm_should_time_copy(const struct ibres_shm_pair *pair,
				size_t length);
void ibres_shm_record_copy_time(struct ibres_shm_pair *pair, size_t length,
				ibres_time elapsed);

/*
 * A claim token assigns part of a CMA copy to the side that claims it first:
 * the peer through its incoming ring, or the issuer through its outgoing one.
 * Returns 0 if no token is free.
 */
uint32_t ibres_shm_issue_claim_token(struct ibres_shm_pair *pair);
bool ibres_shm_claim_token(struct ibres_ring *ring, uint32_t token);

#endif
