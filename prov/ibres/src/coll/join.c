/*
 * Joining a group: an allgather of every member's struct ibres_join_record, and
 * a second one if the members set up shared segments (mapping.c).
 *
 * The joins of the same members with the same key form a sequence. A member
 * runs them one at a time under one tag, so their messages match in order, and
 * it keeps no state once it has left the sequence's groups. The group's own id
 * is a hash of the records, and so differs for every join.
 *
 * A join runs to completion even if its owner leaves. It fails only if a member
 * is lost or memory runs out. Messages may then be missing, so the sequence
 * continues under a tag with the next attempt number. Other members may have
 * completed that join, so the groups that were joined under the old tag fail
 * too.
 */
#include "group.h"

/* Sequences that are kept only for their attempt numbers. */
#define MAX_IDLE_SEQUENCES 256

struct ibres_join_sequence {
	struct ibres_hash_node node; /* by the tag of attempt 0 */
	struct ibres_coll_context *coll;
	struct ibres_group_list joins; /* only the first may be running */
	struct ibres_group_list groups;
	uint32_t attempt;	  /* of this member's next join */
	uint32_t failed_attempts; /* lower numbers failed at some member */
	bool is_starting;	  /* start_joins() is on the stack */
	bool is_idle;		  /* it is in idle_sequences */
	TAILQ_ENTRY(ibres_join_sequence) idle_link;
};

static void clear_idle(struct ibres_join_sequence *sequence)
{
	if (!sequence->is_idle)
		return;
	sequence->is_idle = false;
	TAILQ_REMOVE(&sequence->coll->idle_sequences, sequence, idle_link);
	sequence->coll->idle_sequence_count--;
}

static void free_sequence(struct ibres_join_sequence *sequence)
{
	clear_idle(sequence);
	ibres_hash_table_remove(&sequence->coll->sequences, &sequence->node);
	free(sequence);
}

/* Finds or creates a sequence. The caller must then call release_sequence(). */
static struct ibres_join_sequence *
acquire_sequence(struct ibres_coll_context *coll, uint64_t key)
{
	struct ibres_hash_node *node =
		ibres_hash_table_find(&coll->sequences, key);
	struct ibres_join_sequence *sequence;

	if (node) {
		sequence = container_of(node, struct ibres_join_sequence, node);
		clear_idle(sequence);
		return sequence;
	}
	sequence = malloc(sizeof(*sequence));
	if (!sequence)
		return NULL;
	*sequence = (struct ibres_join_sequence){.node.key = key, .coll = coll};
	TAILQ_INIT(&sequence->joins);
	TAILQ_INIT(&sequence->groups);
	ibres_hash_table_insert(&coll->sequences, &sequence->node);
	return sequence;
}

static void release_sequence(struct ibres_join_sequence *sequence)
{
	struct ibres_coll_context *coll = sequence->coll;

	if (sequence->is_starting || !TAILQ_EMPTY(&sequence->joins) ||
	    !TAILQ_EMPTY(&sequence->groups))
		return;
	if (!sequence->failed_attempts) {
		free_sequence(sequence);
		return;
	}
	sequence->is_idle = true;
	TAILQ_INSERT_TAIL(&coll->idle_sequences, sequence, idle_link);
	if (++coll->idle_sequence_count > MAX_IDLE_SEQUENCES)
		free_sequence(TAILQ_FIRST(&coll->idle_sequences));
}

void ibres_join_sequence_remove(struct ibres_group *group)
{
	TAILQ_REMOVE(&group->sequence->groups, group, sequence_link);
	release_sequence(group->sequence);
}

static uint64_t get_join_tag(const struct ibres_join_sequence *sequence,
			     uint32_t attempt)
{
	return sequence->node.key | (attempt & IBRES_SERIAL_MASK);
}

/* Fails every group and running join of that attempt or an earlier one. */
static void fail_attempts(struct ibres_join_sequence *sequence,
			  uint32_t attempt)
{
	struct ibres_group *group = TAILQ_FIRST(&sequence->joins);

	if (attempt < sequence->failed_attempts)
		return;
	sequence->failed_attempts = attempt + 1;
	if (group && group->running_count)
		ibres_group_abort(group);
	TAILQ_FOREACH (group, &sequence->groups, sequence_link)
		ibres_group_abort(group);
}

void ibres_join_handle_notice(struct ibres_coll_context *coll, uint64_t tag)
{
	struct ibres_join_sequence *sequence =
		acquire_sequence(coll, tag & ~IBRES_SERIAL_MASK);

	if (!sequence)
		return;
	fail_attempts(sequence, tag & IBRES_SERIAL_MASK);
	release_sequence(sequence);
}

static int build_topology(struct ibres_group *group)
{
	const struct ibres_join_record *records = group->records;
	struct ibres_topology topology;
	struct ibres_locality *localities;
	int ret;

	for (uint32_t rank = 0; rank < group->count; rank++) {
		if (records[rank].options_hash == records[0].options_hash)
			continue;
		ibres_report_once(
			"members 0 and %u of a group differ in FI_IBRES_COLLECTIVES or FI_IBRES_COLLECTIVE_SGE",
			rank);
		return FI_EINVAL;
	}
	localities = calloc(MAX(group->count, 1), sizeof(*localities));
	if (!localities)
		return FI_ENOMEM;
	for (uint32_t rank = 0; rank < group->count; rank++)
		memcpy(&localities[rank].node[IBRES_LEVEL_NUMA],
		       records[rank].locality, sizeof(records->locality));
	ret = ibres_topology_init(&topology, localities, group->count);
	free(localities);
	if (ret)
		return FI_ENOMEM;
	ibres_topology_cleanup(&group->topology);
	group->topology = topology;
	return 0;
}

/*
 * Members may differ in their links and settings, but must select the same
 * algorithms, so the model uses the lowest limits and rate in the group.
 */
static void set_link_parameters(struct ibres_group *group)
{
	uint64_t bytes_per_second = UINT64_MAX;
	size_t intra_host_kib = UINT16_MAX, inter_host_kib = UINT16_MAX;

	for (uint32_t rank = 0; rank < group->count; rank++) {
		const struct ibres_join_record *record = &group->records[rank];

		intra_host_kib =
			MIN(intra_host_kib, record->intra_host_eager_kib);
		inter_host_kib =
			MIN(inter_host_kib, record->inter_host_eager_kib);
		if (record->bytes_per_second)
			bytes_per_second =
				MIN(bytes_per_second, record->bytes_per_second);
	}
	for (int level = IBRES_LEVEL_SWITCH;
	     level < IBRES_LEVELS && bytes_per_second != UINT64_MAX; level++)
		group->model.levels[level].per_byte =
			(double) IBRES_S / (double) bytes_per_second;
	group->model.limits.intra_host_eager_limit = intra_host_kib << 10;
	group->model.limits.inter_host_eager_limit = inter_host_kib << 10;
}

/* Moves the group from the join's tag to its own id, which may fail it. */
static void activate_group(struct ibres_group *group)
{
	struct ibres_coll_context *coll = group->coll;
	uint64_t id = ibres_hash(group->node.key, group->records,
				 group->count * sizeof(*group->records)) &
		      IBRES_GROUP_MASK;
	int error = ibres_hash_table_find(&coll->groups, id) ? FI_EADDRINUSE :
		    group->owner ? group->topology_error :
				   FI_ECANCELED;

	set_link_parameters(group);
	group->model.limits.has_segments = ibres_host_has_agreement(group);
	group->coll->stats.segments +=
		group->model.limits.has_segments && group->host.segment;
	ibres_hash_table_remove(&coll->groups, &group->node);
	group->node.key = id;
	group->serial = 0;
	ibres_hash_table_insert(&coll->groups, &group->node);
	if (error)
		ibres_group_fail(group, error);
	else if (ibres_has_failed(coll, id))
		ibres_group_abort(group);
}

static void finish_join(struct ibres_group *group);

static void start_allgather(struct ibres_group *group)
{
	struct ibres_collective allgather = {
		.collective = FI_ALLGATHER,
		.input = &group->records[group->rank],
		.output = group->records,
		.size = sizeof(*group->records),
		.datatype = FI_UINT8,
	};
	int ret;

	group->serial = 0;
	ret = ibres_coll_request_start(group, &allgather);
	if (ret) {
		ibres_group_fail(group, -ret);
		finish_join(group);
	}
}

static void start_join(struct ibres_group *group)
{
	struct ibres_join_sequence *sequence = group->sequence;

	group->node.key = get_join_tag(sequence, sequence->attempt);
	ibres_hash_table_insert(&group->coll->groups, &group->node);
	/* A member that missed the last notice would wait under the old tag. */
	if (sequence->attempt)
		ibres_group_notify(
			group, get_join_tag(sequence, sequence->attempt - 1),
			false);
	if (sequence->attempt < sequence->failed_attempts ||
	    ibres_has_failed(group->coll, group->node.key))
		ibres_group_abort(group);
	start_allgather(group);
}

/* A join may complete within start_join(), so iterate instead of recursing. */
static void start_joins(struct ibres_join_sequence *sequence)
{
	struct ibres_group *group;

	if (sequence->is_starting)
		return;
	sequence->is_starting = true;
	while ((group = TAILQ_FIRST(&sequence->joins)) && !group->running_count)
		start_join(group);
	sequence->is_starting = false;
	release_sequence(sequence);
}

static void finish_join(struct ibres_group *group)
{
	struct ibres_join_sequence *sequence = group->sequence;
	struct ibres_coll_context *coll = group->coll;

	TAILQ_REMOVE(&sequence->joins, group, sequence_link);
	TAILQ_INSERT_TAIL(&sequence->groups, group, sequence_link);
	if (group->error) {
		fail_attempts(sequence, sequence->attempt);
		sequence->attempt++;
	} else {
		activate_group(group);
	}
	ibres_host_close_offer(group);
	if (!group->model.limits.has_segments)
		ibres_host_unmap(group);
	free(group->records);
	group->records = NULL;
	coll->join_count--;
	coll->stats.joins += !group->error;
	ibres_failures_trim(coll);
	if (group->owner)
		group->joined(group->owner, group->error);
	start_joins(sequence);
	ibres_group_release_if_unused(group);
}

void ibres_join_advance(struct ibres_group *group)
{
	if (group->error || group->is_confirming) {
		finish_join(group);
		return;
	}
	group->topology_error = build_topology(group);
	if (!ibres_host_has_agreement(group)) {
		finish_join(group);
		return;
	}
	if (!group->topology_error)
		ibres_host_accept_offer(group);
	group->is_confirming = true;
	start_allgather(group);
}

static uint64_t hash_members(const struct ibres_join *join)
{
	uint64_t hash = join->key;

	for (uint32_t rank = 0; rank < join->count; rank++)
		hash = ibres_hash(hash,
				  &join->peers[rank]->channel.addr.incarnation,
				  sizeof(uint64_t));
	return IBRES_JOIN_TAG | (hash & IBRES_GROUP_MASK);
}

static struct ibres_join_record make_record(struct ibres_group *group,
					    const struct ibres_join *join)
{
	struct ibres_coll_context *coll = group->coll;
	const struct ibres_worker *worker = coll->worker;
	bool has_rc = worker->rc_pool.limit &&
		      worker->channels.self->addr.links & IBRES_VERBS;
	size_t inter_host_limit =
		has_rc ? worker->tuning.protocol.verbs.eager_limit :
			 worker->tuning.protocol.copy.eager_limit;
	size_t intra_host_limit =
		worker->shm ? worker->tuning.protocol.shm.eager_limit :
			      inter_host_limit;
	struct ibres_join_record record = {
		.intra_host_eager_kib = MIN(intra_host_limit >> 10, UINT16_MAX),
		.inter_host_eager_kib = MIN(inter_host_limit >> 10, UINT16_MAX),
		.options_hash =
			ibres_hash(0, &join->options, sizeof(join->options)),
		.join_serial = coll->join_serial++,
		.bytes_per_second =
			worker->tuning.protocol.verbs.bytes_per_second,
		.offer = ibres_host_make_offer(group),
	};

	memcpy(record.locality, &join->locality.node[IBRES_LEVEL_NUMA],
	       sizeof(record.locality));
	return record;
}

int ibres_group_join(struct ibres_worker *worker, const struct ibres_join *join,
		     struct ibres_group **group)
{
	int ret = worker->coll.queue ? 0 : ibres_collectives_open(worker);
	struct ibres_join_record *records;
	struct ibres_coll_context *coll;
	struct ibres_join_sequence *sequence;

	if (ret)
		return ret;
	coll = ibres_get_coll_context(worker);
	sequence = acquire_sequence(coll, hash_members(join));
	if (!sequence)
		return -FI_ENOMEM;
	records = calloc(MAX(join->count, 1), sizeof(*records));
	*group = records ? ibres_group_create(coll, join) : NULL;
	if (!*group) {
		free(records);
		release_sequence(sequence);
		return -FI_ENOMEM;
	}
	records[join->rank] = make_record(*group, join);
	(*group)->records = records;
	(*group)->sequence = sequence;
	TAILQ_INSERT_TAIL(&sequence->joins, *group, sequence_link);
	coll->join_count++;
	start_joins(sequence);
	return ibres_coll_process_pending(coll);
}

static void destroy_sequence(struct ibres_hash_node *node)
{
	struct ibres_join_sequence *sequence =
		container_of(node, struct ibres_join_sequence, node);
	struct ibres_group *group, *next;

	TAILQ_CONCAT(&sequence->groups, &sequence->joins, sequence_link);
	TAILQ_FOREACH_SAFE (group, &sequence->groups, sequence_link, next)
		ibres_group_free(group);
	free_sequence(sequence);
}

void ibres_join_sequences_cleanup(struct ibres_coll_context *coll)
{
	ibres_hash_table_visit(&coll->sequences, destroy_sequence);
	ibres_hash_table_cleanup(&coll->sequences);
}
