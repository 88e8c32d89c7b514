/*
 * Poll sets. fi_poll() visits only ready_members: each other member's wait
 * object has a request to add it to that list at its next event.
 */
#include "provider.h"

struct ibres_poll_member {
	struct ibres_hash_node node; /* by fid */
	struct ibres_poll *poll;
	struct fid *fid;
	struct ibres_waitable *base;
	uint64_t reported_change_count; /* for a counter */

	/* The domain's poll_set_mutex covers these. */
	LIST_ENTRY(ibres_poll_member) waitable_link;
	TAILQ_ENTRY(ibres_poll_member) ready_link;
	bool is_ready;
};

struct ibres_poll {
	struct fid_poll fid;
	struct ibres_domain *domain;
	struct ibres_hash_table members;
	/* In FIFO order, so that a small count starves no member. */
	TAILQ_HEAD(, ibres_poll_member) ready_members;
	_Atomic size_t ready_count;
};

static struct ibres_poll *poll_of(struct fid_poll *fid)
{
	return container_of(fid, struct ibres_poll, fid);
}

static void set_ready(struct ibres_poll_member *member, bool is_ready)
{
	struct ibres_poll *poll = member->poll;

	ibres_optional_mutex_lock(&poll->domain->progress.poll_set_mutex);
	if (is_ready && !member->is_ready) {
		TAILQ_INSERT_TAIL(&poll->ready_members, member, ready_link);
		poll->ready_count++;
	} else if (!is_ready && member->is_ready) {
		TAILQ_REMOVE(&poll->ready_members, member, ready_link);
		poll->ready_count--;
	}
	member->is_ready = is_ready;
	ibres_optional_mutex_unlock(&poll->domain->progress.poll_set_mutex);
}

void ibres_poll_notify(void *argument)
{
	struct ibres_waitable *waitable = argument;
	struct ibres_poll_member *member;

	ibres_optional_mutex_lock(&waitable->domain->progress.poll_set_mutex);
	LIST_FOREACH (member, &waitable->poll_members, waitable_link)
		set_ready(member, true);
	ibres_optional_mutex_unlock(&waitable->domain->progress.poll_set_mutex);
}

static struct ibres_poll_member *pop_ready_member(struct ibres_poll *poll)
{
	struct ibres_poll_member *member;

	ibres_optional_mutex_lock(&poll->domain->progress.poll_set_mutex);
	member = TAILQ_FIRST(&poll->ready_members);
	set_ready(member, false);
	ibres_optional_mutex_unlock(&poll->domain->progress.poll_set_mutex);
	return member;
}

/*
 * A CQ is reported for as long as it has entries. A counter is reported once
 * for each change, whether or not it is read.
 */
static bool should_report(struct ibres_poll_member *member)
{
	uint64_t last_count = member->reported_change_count;

	ibres_wait_object_add_request(member->base->wait_object,
				      IBRES_WAIT_NOTIFY);
	if (member->fid->fclass == FI_CLASS_CNTR) {
		member->reported_change_count =
			ibres_cntr_count_changes(ibres_cntr_of(member->fid));
		return member->reported_change_count != last_count;
	}
	if (!ibres_has_unread_events(member->fid))
		return false;
	set_ready(member, true);
	return true;
}

static int poll_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct ibres_poll *poll = poll_of(fid);
	struct ibres_progress_handle *handle = &poll->domain->progress.handle;
	int found_count = 0;

	ibres_progress_lock(handle);
	ibres_progress_poll(handle);
	for (size_t i = poll->ready_count; i && found_count < count; i--) {
		struct ibres_poll_member *member = pop_ready_member(poll);

		ibres_progress_lock_nested(&member->base->handle);
		if (should_report(member))
			contexts[found_count++] = member->fid->context;
		ibres_progress_unlock_nested(&member->base->handle);
	}
	ibres_progress_unlock(handle);
	return found_count;
}

static int poll_add(struct fid_poll *fid, struct fid *event_fid, uint64_t flags)
{
	struct ibres_poll *poll = poll_of(fid);
	struct ibres_waitable *base = ibres_waitable_of(event_fid);
	struct ibres_poll_member *member;

	if (flags)
		return -FI_EBADFLAGS;
	if (!base || base->domain != poll->domain)
		return -FI_EINVAL;
	member = malloc(sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	*member = (struct ibres_poll_member){
		.node.key = (uintptr_t) event_fid,
		.poll = poll,
		.fid = event_fid,
		.base = base,
	};
	base->reference_count++;
	ibres_domain_lock(poll->domain);
	ibres_hash_table_insert(&poll->members, &member->node);
	ibres_optional_mutex_lock(&poll->domain->progress.poll_set_mutex);
	LIST_INSERT_HEAD(&base->poll_members, member, waitable_link);
	ibres_optional_mutex_unlock(&poll->domain->progress.poll_set_mutex);
	set_ready(member, true);
	ibres_domain_unlock(poll->domain);
	return 0;
}

static void remove_member(struct ibres_hash_node *node)
{
	struct ibres_poll_member *member =
		container_of(node, struct ibres_poll_member, node);
	struct ibres_poll *poll = member->poll;

	ibres_hash_table_remove(&poll->members, node);
	ibres_optional_mutex_lock(&poll->domain->progress.poll_set_mutex);
	LIST_REMOVE(member, waitable_link);
	set_ready(member, false);
	ibres_optional_mutex_unlock(&poll->domain->progress.poll_set_mutex);
	member->base->reference_count--;
	free(member);
}

static int poll_del(struct fid_poll *fid, struct fid *event_fid, uint64_t flags)
{
	struct ibres_poll *poll = poll_of(fid);
	struct ibres_hash_node *node;
	int ret = 0;

	if (flags)
		return -FI_EBADFLAGS;
	ibres_domain_lock(poll->domain);
	node = ibres_hash_table_find(&poll->members, (uintptr_t) event_fid);
	if (node)
		remove_member(node);
	else
		ret = -FI_ENOENT;
	ibres_domain_unlock(poll->domain);
	return ret;
}

static int poll_close(struct fid *fid)
{
	struct ibres_poll *poll = container_of(fid, struct ibres_poll, fid.fid);

	ibres_domain_lock(poll->domain);
	ibres_hash_table_visit(&poll->members, remove_member);
	ibres_domain_unlock(poll->domain);
	ibres_hash_table_cleanup(&poll->members);
	poll->domain->reference_count--;
	free(poll);
	return 0;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, poll_fid_ops) = {{
	.close = poll_close,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_poll, poll_ops) = {{
	.poll = poll_poll,
	.poll_add = poll_add,
	.poll_del = poll_del,
}};

int ibres_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		    struct fid_poll **fid)
{
	struct ibres_poll *poll;

	if (attr && attr->flags)
		return -FI_EBADFLAGS;
	poll = calloc(1, sizeof(*poll));
	if (!poll)
		return -FI_ENOMEM;
	poll->fid = (struct fid_poll){{FI_CLASS_POLL, NULL, poll_fid_ops},
				      poll_ops};
	poll->domain = ibres_domain_of(domain);
	poll->domain->reference_count++;
	TAILQ_INIT(&poll->ready_members);
	ibres_hash_table_init(&poll->members);
	*fid = &poll->fid;
	return 0;
}
