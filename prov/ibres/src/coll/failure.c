/*
 * Failure notices, and the messages that still arrive for a failed group.
 *
 * A failure record keeps a receive posted that discards those messages, so that
 * their sends complete. Only recent records are kept. A member whose send
 * outlives the record repeats the notice, which recreates it.
 */
#include "core/tx_queue.h"
#include "group.h"

#define MAX_RECORDS 64

/* A notice for a group's id may arrive before the join has computed that id. */
#define MAX_RECORDS_WHILE_JOINING 16384

struct ibres_failure {
	struct ibres_hash_node node;	 /* by tag, until it expires */
	TAILQ_ENTRY(ibres_failure) link; /* in failures or expired_failures */
	struct ibres_coll_context *coll;
	struct ibres_waiter waiter;
	bool is_posted; /* waiter has a completion to come */
	bool is_expired;
};

/* Receives an empty message, or the envelope of any other, from any peer. */
static int post_empty_recv(struct ibres_coll_context *coll, uint64_t tag,
			   uint64_t ignore, struct ibres_waiter *waiter)
{
	static const struct iovec empty;
	struct ibres_msg_request request = {.iov = &empty,
					    .iov_count = 1,
					    .flags = IBRES_COLLECTIVE_FLAGS,
					    .tag = tag,
					    .ignore = ignore,
					    .context = waiter};
	int ret = ibres_post_recv(coll->worker->match_context, NULL, &request);

	coll->is_deferred |= ret == IBRES_DEFERRED;
	return MIN(ret, 0);
}

static void post_discard(struct ibres_failure *failure)
{
	uint64_t tag = failure->node.key;

	failure->is_posted = !post_empty_recv(
		failure->coll, tag,
		tag & IBRES_JOIN_TAG ? 0 : IBRES_SERIAL_MASK, &failure->waiter);
}

/* Frees an expired record once its receive has completed. */
static void release_expired(struct ibres_failure *failure)
{
	if (failure->is_posted) {
		ibres_cancel_recv(failure->coll->worker->match_context,
				  &failure->waiter);
		return;
	}
	TAILQ_REMOVE(&failure->coll->expired_failures, failure, link);
	free(failure);
}

static void handle_discard(struct ibres_waiter *waiter,
			   const struct ibres_completion *completion)
{
	struct ibres_failure *failure =
		container_of(waiter, struct ibres_failure, waiter);

	failure->is_posted = false;
	if (!failure->is_expired || completion->error != FI_ECANCELED)
		post_discard(failure);
	if (failure->is_expired)
		release_expired(failure);
}

void ibres_failures_trim(struct ibres_coll_context *coll)
{
	size_t limit =
		coll->join_count ? MAX_RECORDS_WHILE_JOINING : MAX_RECORDS;

	while (coll->failure_table.count > limit) {
		struct ibres_failure *oldest = TAILQ_FIRST(&coll->failures);

		ibres_hash_table_remove(&coll->failure_table, &oldest->node);
		TAILQ_REMOVE(&coll->failures, oldest, link);
		TAILQ_INSERT_TAIL(&coll->expired_failures, oldest, link);
		oldest->is_expired = true;
		release_expired(oldest);
	}
}

void ibres_failure_add(struct ibres_coll_context *coll, uint64_t tag)
{
	struct ibres_failure *failure;

	if (ibres_has_failed(coll, tag))
		return;
	failure = malloc(sizeof(*failure));
	if (!failure)
		return;
	*failure = (struct ibres_failure){
		.node.key = tag, .coll = coll, .waiter.done = handle_discard};
	ibres_hash_table_insert(&coll->failure_table, &failure->node);
	TAILQ_INSERT_TAIL(&coll->failures, failure, link);
	post_discard(failure);
	ibres_failures_trim(coll);
}

/*
 * A notice bypasses full queues and flow control. A member whose epoch has
 * ended learns of the failure from that.
 */
void ibres_send_notice(struct ibres_group *group, uint32_t rank, uint64_t tag)
{
	const struct ibres_group_member *member = &group->members[rank];
	struct ibres_eager_frame notice = {
		.frame = {IBRES_FRAME_EAGER, IBRES_COLLECTIVE, sizeof(notice)},
		.tag = IBRES_NOTICE_TAG | tag};

	if (member->peer->generation != member->generation)
		return;
	ibres_tx_send_frame(member->peer, &notice.frame);
	group->coll->is_deferred = true;
}

static int post_notice_recv(struct ibres_coll_context *coll)
{
	return post_empty_recv(coll, IBRES_NOTICE_TAG, ~IBRES_NOTICE_TAG,
			       &coll->notice_waiter);
}

static void handle_notice(struct ibres_waiter *notice_waiter,
			  const struct ibres_completion *notice)
{
	struct ibres_coll_context *coll = container_of(
		notice_waiter, struct ibres_coll_context, notice_waiter);
	uint64_t tag = notice->entry.tag & ~IBRES_NOTICE_TAG;
	struct ibres_hash_node *node;

	if (tag == IBRES_WAKE_TAG) {
		post_notice_recv(coll);
		return;
	}
	if (tag & IBRES_JOIN_TAG)
		ibres_join_handle_notice(coll, tag);
	else
		tag &= IBRES_GROUP_MASK;
	node = ibres_hash_table_find(&coll->groups, tag);
	if (node)
		ibres_group_abort(container_of(node, struct ibres_group, node));
	ibres_failure_add(coll, tag);
	post_notice_recv(coll);
}

int ibres_failures_init(struct ibres_coll_context *coll)
{
	ibres_hash_table_init(&coll->failure_table);
	TAILQ_INIT(&coll->failures);
	TAILQ_INIT(&coll->expired_failures);
	coll->notice_waiter.done = handle_notice;
	return post_notice_recv(coll);
}

void ibres_failures_cleanup(struct ibres_coll_context *coll)
{
	struct ibres_failure *failure, *next;

	ibres_hash_table_cleanup(&coll->failure_table);
	TAILQ_CONCAT(&coll->failures, &coll->expired_failures, link);
	TAILQ_FOREACH_SAFE (failure, &coll->failures, link, next)
		free(failure);
}
