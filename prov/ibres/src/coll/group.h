/* The state of groups, shared by the files of this directory. */
#ifndef IBRES_COLL_GROUP_H
#define IBRES_COLL_GROUP_H

#include "coll/collective.h"
#include "coll/segment.h"
#include "core/liveness.h"
#include "core/peer.h"
#include "core/tx_queue.h"

/*
 * A tag consists of a bit for failure notices, a bit for joins, the id of a
 * group or of a join sequence, and the serial number of a collective or of a
 * join attempt.
 */
#define IBRES_NOTICE_TAG ((uint64_t) 1 << 63)
#define IBRES_JOIN_TAG ((uint64_t) 1 << 62)
#define IBRES_SERIAL_MASK (((uint64_t) 1 << 22) - 1)
#define IBRES_GROUP_MASK ((IBRES_JOIN_TAG - 1) & ~IBRES_SERIAL_MASK)

/* A notice that names no group. It only wakes its receiver. */
#define IBRES_WAKE_TAG ((uint64_t) 1)

#define IBRES_COLLECTIVE_FLAGS (FI_COLLECTIVE | FI_TAGGED | FI_COMPLETION)

/* The context of an internal message, or NULL if its completion is ignored. */
struct ibres_waiter {
	void (*done)(struct ibres_waiter *waiter,
		     const struct ibres_completion *completion);
};

TAILQ_HEAD(ibres_coll_request_list, ibres_coll_request);
TAILQ_HEAD(ibres_group_list, ibres_group);

/* The state that all of a worker's groups share. */
struct ibres_coll_context {
	struct ibres_completion_queue queue;
	struct ibres_worker *worker;
	/* A post has returned IBRES_DEFERRED since the last API call. */
	bool is_deferred;
	struct ibres_hash_table groups; /* by tag, until they fail */
	struct ibres_collective_stats stats;

	/* request.c: of all groups, the most recent first. */
	struct ibres_coll_request_list cached_requests;
	size_t cached_bytes;

	/* executor.c */
	struct ibres_coll_request_list running;
	TAILQ_HEAD(, ibres_coll_backlog) backlogs;
	struct ibres_hash_table backlog_table;	/* by peer */
	struct ibres_coll_request_list retries; /* stalled, but in no backlog */
	uint64_t step_count;			/* started, by all requests */

	/* start.c: the request of an FI_IBRES_IMMEDIATE call in progress. */
	struct ibres_coll_request *immediate_request;
	bool has_immediate_result;

	/* monitor.c */
	ibres_time next_check, next_repeated_notice, spin_deadline;
	uint64_t armed_step_count;

	/* mapping.c */
	size_t segment_count; /* mapped, or reserved by a join */

	/* join.c */
	struct ibres_hash_table sequences;
	TAILQ_HEAD(, ibres_join_sequence) idle_sequences; /* the oldest first */
	size_t idle_sequence_count;
	size_t join_count; /* queued or running */
	uint32_t join_serial;

	/* failure.c */
	struct ibres_hash_table failure_table; /* by tag */
	TAILQ_HEAD(, ibres_failure) failures, expired_failures;
	struct ibres_waiter notice_waiter;
};

struct ibres_group_member {
	struct ibres_peer *peer;
	uint32_t generation; /* the peer's, at the join */
};

/* A member's part in setting up its host's segment. */
struct ibres_segment_offer {
	uint32_t is_usable; /* also set by a member that is alone on its host */
	uint32_t pid;	    /* 0 unless this member created a segment */
	uint64_t fd, inode;
};

struct ibres_join_record {
	/* The member's eager limits in KiB, rounded down and saturated. */
	uint16_t intra_host_eager_kib, inter_host_eager_kib;
	uint32_t locality[IBRES_LEVELS - IBRES_LEVEL_NUMA]; /* from NUMA up */
	uint32_t options_hash;
	uint32_t join_serial;	   /* counts the member's joins */
	uint64_t bytes_per_second; /* of its link to other hosts, or 0 */
	struct ibres_segment_offer offer;
};

static_assert(sizeof(struct ibres_join_record) == 72);

/* The members on this host, if they may share a segment. */
struct ibres_group_host {
	uint32_t member_count; /* 0 unless a segment is reserved */
	int fd;		       /* the creator's, during the join; or -1 */
	void *memory;
	struct ibres_segment *segment;
	const uint32_t *ranks; /* by index in the segment */

	/* Those with shared steps to run, in order. Only the first may. */
	struct ibres_coll_request_list requests;
	struct ibres_coll_request_list blocked_requests; /* a stall queue */

	/* What the first was waiting for at the last check. */
	uint64_t checked_round;
	const struct ibres_group_member *checked_member;
	struct ibres_peer *probed_peer; /* holds a liveness wait, or NULL */
};

/* Freed once its owner has left, and its join and its requests have ended. */
struct ibres_group {
	struct ibres_hash_node node; /* the join's tag, later the group's id */
	struct ibres_coll_context *coll;
	struct ibres_join_sequence *sequence;
	TAILQ_ENTRY(ibres_group) sequence_link;
	uint32_t count, rank;
	uint32_t serial; /* of the next collective */
	uint32_t running_count;
	int error;

	struct ibres_topology topology;
	struct ibres_model model;
	struct ibres_collective_options options;
	struct ibres_group_host host;
	/* By collective: whether ibres_needs_summary() was called, and held. */
	unsigned summary_known_mask, summary_needed_mask;
	int topology_error; /* which fails the group once it has joined */
	bool is_confirming; /* the join is in its second allgather */
	/* By rank. NULL once the join has ended. */
	struct ibres_join_record *records;
	void (*joined)(void *owner, int error);
	void *owner; /* NULL once it has left */

	struct ibres_coll_request_list requests;
	struct ibres_coll_request_list
		cached_requests; /* the most recent first */
	uint32_t cached_count;
	struct ibres_group_member members[]; /* each holds a peer reference */
};

static inline struct ibres_coll_context *
ibres_get_coll_context(const struct ibres_worker *worker)
{
	return container_of(worker->coll.queue, struct ibres_coll_context,
			    queue);
}

/* start.c */

/* Like ibres_collective_start(), but it leaves completions in the queue. */
int ibres_coll_request_start(struct ibres_group *group,
			     const struct ibres_collective *collective);

/* mapping.c, in the order of a join. */

struct ibres_segment_offer ibres_host_make_offer(struct ibres_group *group);

/* Whether the records offer a segment, and every member can use its host's. */
bool ibres_host_has_agreement(const struct ibres_group *group);

/* Needs the topology. Updates this member's record with the outcome. */
void ibres_host_accept_offer(struct ibres_group *group);
void ibres_host_close_offer(struct ibres_group *group);
void ibres_host_unmap(struct ibres_group *group);

/* monitor.c */

void ibres_host_end_probe(struct ibres_group_host *host);

/* executor.c */

/* Handles the queued completions. Returns 0 or IBRES_DEFERRED. */
int ibres_coll_process_pending(struct ibres_coll_context *coll);

/* Cancels the receives of a group that has failed. */
void ibres_group_cancel_requests(struct ibres_group *group);

void ibres_backlogs_cleanup(struct ibres_coll_context *coll);

/* request.c */

/* Frees the cached requests, and when the worker closes the running ones. */
void ibres_group_free_requests(struct ibres_group *group);

/* group.c */

int ibres_collectives_open(struct ibres_worker *worker);

/* Returns NULL if out of memory. */
struct ibres_group *ibres_group_create(struct ibres_coll_context *coll,
				       const struct ibres_join *join);

/* Fails the group for an error that this member has detected. */
void ibres_group_fail(struct ibres_group *group, int error);

/* Fails the group for an error that another member has reported. */
void ibres_group_abort(struct ibres_group *group);

/* Sends a notice to every member, or to those at power-of-two distances. */
void ibres_group_notify(struct ibres_group *group, uint64_t tag, bool to_all);

/* Frees the group if nothing uses it. */
void ibres_group_release_if_unused(struct ibres_group *group);

/* Frees only the memory: it updates no peer, sequence or table. */
void ibres_group_free(struct ibres_group *group);

/* join.c */

/*
 * Called when an allgather of the records ends. It may start other joins, and
 * free the group.
 */
void ibres_join_advance(struct ibres_group *group);
void ibres_join_handle_notice(struct ibres_coll_context *coll, uint64_t tag);

/* Removes a group whose join has ended from its sequence. */
void ibres_join_sequence_remove(struct ibres_group *group);

/* Frees every sequence and every group. */
void ibres_join_sequences_cleanup(struct ibres_coll_context *coll);

/* failure.c. A tag is the node.key of a group. */

int ibres_failures_init(struct ibres_coll_context *coll);
void ibres_failures_cleanup(struct ibres_coll_context *coll);

/* Discards the messages with that tag, until the record expires. */
void ibres_failure_add(struct ibres_coll_context *coll, uint64_t tag);

/* Expires the oldest records, down to a limit that depends on join_count. */
void ibres_failures_trim(struct ibres_coll_context *coll);
void ibres_send_notice(struct ibres_group *group, uint32_t rank, uint64_t tag);

static inline bool ibres_has_failed(const struct ibres_coll_context *coll,
				    uint64_t tag)
{
	return ibres_hash_table_find(&coll->failure_table, tag);
}

#endif
