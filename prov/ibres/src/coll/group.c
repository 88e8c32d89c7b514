/*
 * The lifetime of groups.
 *
 * The member that detects a failure notifies every member. In case it dies
 * meanwhile, each that gets a notice forwards it to the members at distances 1,
 * 2, 4 and so on.
 */
#include "group.h"

struct ibres_group *ibres_group_create(struct ibres_coll_context *coll,
				       const struct ibres_join *join)
{
	struct ibres_group *group = calloc(
		1, sizeof(*group) + join->count * sizeof(*group->members));
	struct ibres_locality *unknown_localities =
		calloc(join->count, sizeof(*unknown_localities));
	int ret = group && unknown_localities ?
			  ibres_topology_init(&group->topology,
					      unknown_localities, join->count) :
			  -FI_ENOMEM;

	free(unknown_localities);
	if (ret) {
		free(group);
		return NULL;
	}
	for (uint32_t rank = 0; rank < join->count; rank++) {
		group->members[rank] = (struct ibres_group_member){
			join->peers[rank], join->peers[rank]->generation};
		ibres_peer_acquire(join->peers[rank]);
	}
	group->coll = coll;
	group->count = join->count;
	group->rank = join->rank;
	group->options = join->options;
	group->model = ibres_default_model;
	group->model.limits.max_sge_count =
		join->options.without_lists ? 1 : IBRES_IOV_LIMIT;
	group->joined = join->joined;
	group->owner = join->owner;
	group->host.fd = -1;
	TAILQ_INIT(&group->host.requests);
	TAILQ_INIT(&group->host.blocked_requests);
	TAILQ_INIT(&group->requests);
	TAILQ_INIT(&group->cached_requests);
	return group;
}

void ibres_group_free(struct ibres_group *group)
{
	ibres_group_free_requests(group);
	ibres_host_unmap(group);
	ibres_topology_cleanup(&group->topology);
	free(group->records);
	free(group);
}

void ibres_group_notify(struct ibres_group *group, uint64_t tag, bool to_all)
{
	for (uint32_t distance = 1; distance < group->count;
	     distance += to_all ? 1 : distance)
		ibres_send_notice(group,
				  (group->rank + distance) % group->count, tag);
}

static void fail_group(struct ibres_group *group, int error, bool notifies_all)
{
	if (group->error)
		return;
	group->error = error;
	group->coll->stats.failures++;
	ibres_hash_table_remove(&group->coll->groups, &group->node);
	ibres_group_cancel_requests(group);
	ibres_failure_add(group->coll, group->node.key);
	ibres_group_notify(group, group->node.key, notifies_all);
}

void ibres_group_fail(struct ibres_group *group, int error)
{
	fail_group(group, error, true);
}

void ibres_group_abort(struct ibres_group *group)
{
	fail_group(group, FI_ECONNABORTED, false);
}

void ibres_group_release_if_unused(struct ibres_group *group)
{
	if (group->owner || group->running_count || group->records)
		return;
	if (!group->error)
		ibres_hash_table_remove(&group->coll->groups, &group->node);
	for (uint32_t rank = 0; rank < group->count; rank++)
		ibres_peer_release(group->members[rank].peer);
	ibres_join_sequence_remove(group);
	ibres_group_free(group);
}

void ibres_group_leave(struct ibres_group *group)
{
	struct ibres_coll_context *coll = group->coll;

	group->owner = NULL;
	if (group->running_count && !group->records)
		ibres_group_fail(group, FI_ECANCELED);
	ibres_group_release_if_unused(group);
	ibres_coll_process_pending(coll);
}

int ibres_collectives_open(struct ibres_worker *worker)
{
	struct ibres_coll_context *coll = calloc(1, sizeof(*coll));
	int ret = coll ? ibres_completion_queue_init(&coll->queue, false) :
			 -FI_ENOMEM;

	if (ret) {
		free(coll);
		return ret;
	}
	coll->worker = worker;
	TAILQ_INIT(&coll->running);
	TAILQ_INIT(&coll->cached_requests);
	TAILQ_INIT(&coll->retries);
	TAILQ_INIT(&coll->backlogs);
	TAILQ_INIT(&coll->idle_sequences);
	ibres_hash_table_init(&coll->backlog_table);
	ibres_hash_table_init(&coll->groups);
	ibres_hash_table_init(&coll->sequences);
	worker->coll.queue = &coll->queue;
	worker->match_context->collective_queue = &coll->queue;
	ret = ibres_failures_init(coll);
	if (ret)
		ibres_collectives_close(worker);
	return ret;
}

void ibres_collectives_close(struct ibres_worker *worker)
{
	struct ibres_coll_context *coll = ibres_get_coll_context(worker);

	ibres_backlogs_cleanup(coll);
	ibres_hash_table_cleanup(&coll->groups);
	ibres_join_sequences_cleanup(coll);
	ibres_failures_cleanup(coll);
	ibres_completion_queue_cleanup(&coll->queue);
	worker->coll.queue = worker->match_context->collective_queue = NULL;
	worker->coll.running_count = 0;
	free(coll);
}

const struct ibres_collective_stats *
ibres_collective_stats(const struct ibres_worker *worker)
{
	return worker->coll.queue ? &ibres_get_coll_context(worker)->stats :
				    NULL;
}
