/* fi_join_collective(), and fi_close() of a group. */
#include "av_set.h"

#include "collective.h"

#define JOIN_FLAGS (FI_COLLECTIVE | FI_SEND | FI_RECV)

static void handle_join_complete(void *owner, int error)
{
	struct ibres_mc *mc = owner;

	mc->is_joined = true;
	ibres_eq_report(mc->ep->eq, FI_JOIN_COMPLETE, &mc->fid.fid,
			mc->fid.fid.context, 0, error);
}

static int mc_close(struct fid *fid)
{
	struct ibres_mc *mc = container_of(fid, struct ibres_mc, fid.fid);
	struct ibres_progress_handle *handle = &mc->ep->context.handle;
	bool is_inherited = mc->ep->context.domain->progress.is_inherited;

	ibres_progress_lock_control(handle);
	if (mc->group && !is_inherited)
		ibres_group_leave(mc->group);
	if (!mc->is_joined && !is_inherited)
		ibres_eq_end_join(mc->ep->eq);
	ibres_hash_table_remove(&mc->ep->groups, &mc->node);
	ibres_progress_unlock(handle);
	free(mc);
	return 0;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, mc_fid_ops) = {{.close = mc_close}};

static int compare_members(const void *left, const void *right)
{
	const struct ibres_mc_member *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

bool ibres_mc_find_rank(const struct ibres_mc *mc, fi_addr_t address,
			uint32_t *rank)
{
	const struct ibres_mc_member *member = bsearch(
		&(struct ibres_mc_member){.address = address}, mc->members,
		mc->count, sizeof(*member), compare_members);

	if (member)
		*rank = member->rank;
	return member;
}

/* Fills join->peers. join->rank is join->count if we are not a member. */
static int find_members(const struct ibres_mc *mc, struct ibres_join *join)
{
	join->rank = join->count = mc->count;
	for (uint32_t i = 0; i < mc->count; i++) {
		uint32_t rank = mc->members[i].rank;
		int ret = ibres_ep_get_peer(mc->ep, mc->members[i].address,
					    &join->peers[rank]);

		if (ret)
			return ret;
		if (join->peers[rank]->channel.addr.incarnation !=
		    mc->ep->links.self.addr.incarnation)
			continue;
		if (join->rank != join->count)
			return -FI_EINVAL;
		join->rank = rank;
	}
	return 0;
}

static int join_group(struct ibres_mc *mc, uint64_t key)
{
	struct ibres_ep *ep = mc->ep;
	struct ibres_join join = {
		.peers = calloc(mc->count, sizeof(void *)),
		.key = key,
		.locality = ep->locality,
		.options = ep->context.domain->settings.collectives,
		.joined = handle_join_complete,
		.owner = mc,
	};
	int ret = join.peers ? find_members(mc, &join) : -FI_ENOMEM;

	mc->rank = join.rank;
	/*
	 * Some programs make the call on all of a parent group, members or not.
	 */
	if (!ret && join.rank == join.count)
		handle_join_complete(mc, 0);
	else if (!ret)
		ret = ibres_group_join(&ep->entry.worker, &join, &mc->group);
	free(join.peers);
	if (ret == IBRES_DEFERRED)
		ibres_progress_start_deferred(&ep->context.handle, true);
	else if (!ret && !mc->is_joined)
		ibres_progress_shorten_tick(&ep->context.domain->progress);
	return MIN(ret, 0);
}

static int open_mc(struct ibres_ep *ep, const struct ibres_av_set *set,
		   struct fid_mc **fid, void *context)
{
	size_t size = set->count * sizeof(struct ibres_mc_member);
	struct ibres_mc *mc;
	int ret;

	if (!set->count || set->count > IBRES_MAX_MEMBERS)
		return -FI_EINVAL;
	mc = malloc(sizeof(*mc) + size);
	if (!mc)
		return -FI_ENOMEM;
	*mc = (struct ibres_mc){
		.fid = {{FI_CLASS_MC, context, mc_fid_ops}, ++ep->last_group},
		.node.key = ep->last_group,
		.ep = ep,
		.count = set->count,
	};
	for (uint32_t rank = 0; rank < mc->count; rank++)
		mc->members[rank] =
			(struct ibres_mc_member){set->members[rank], rank};
	qsort(mc->members, mc->count, sizeof(*mc->members), compare_members);
	/* Another thread may read the event before this call returns. */
	*fid = &mc->fid;
	ibres_hash_table_insert(&ep->groups, &mc->node);
	ret = join_group(mc, set->key);
	if (ret) {
		ibres_hash_table_remove(&ep->groups, &mc->node);
		*fid = NULL;
		free(mc);
	}
	return ret;
}

int ibres_ep_join(struct fid_ep *ep_fid, const void *address, uint64_t flags,
		  struct fid_mc **fid, void *context)
{
	const struct fi_collective_addr *collective_address = address;
	struct ibres_ep *ep = ibres_ep_of(&ep_fid->fid);
	struct ibres_progress_handle *handle = &ep->context.handle;
	const struct ibres_av_set *set;
	struct ibres_locality locality;
	int ret = 0;

	if (!(flags & FI_COLLECTIVE))
		return -FI_ENOSYS;
	if (flags & ~JOIN_FLAGS)
		return -FI_EBADFLAGS;
	if (!ep->context.caps)
		return -FI_EOPBADSTATE;
	if (!(ep->context.caps & FI_COLLECTIVE) || ep->srx || !ep->tx.cq)
		return -FI_EOPNOTSUPP;
	if (!ep->eq)
		return -FI_ENOEQ;
	set = collective_address ?
		      ibres_av_set_get(ep->av, collective_address->set) :
		      NULL;
	if (!set || !fid)
		return -FI_EINVAL;

	ibres_progress_lock_control(handle);
	locality = ep->locality;
	if (!locality.node[IBRES_LEVEL_TOP]) {
		ibres_progress_unlock(handle);
		ret = ibres_discover_locality(&ep->context.domain->settings,
					      &ep->links, &locality);
		ibres_progress_lock_control(handle);
	}
	if (!ret) {
		ep->locality = locality;
		ret = open_mc(ep, set, fid, context);
	}
	ibres_progress_unlock(handle);
	return ret;
}
