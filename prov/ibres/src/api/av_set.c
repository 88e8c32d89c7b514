#include "av_set.h"

/* Apart from FI_UNIVERSE, these only declare which collectives will be used. */
#define SET_FLAGS                                                              \
	(FI_UNIVERSE | FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET |   \
	 FI_ALLREDUCE_SET | FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET |         \
	 FI_REDUCE_SET | FI_SCATTER_SET | FI_GATHER_SET)

static struct ibres_av_set *get_set(const struct fid_av_set *fid)
{
	return container_of(fid, struct ibres_av_set, fid);
}

static struct ibres_av_set *find_set(const struct ibres_av *av,
				     const struct fid_av_set *fid)
{
	if (!fid || !ibres_fid_is(&fid->fid, FI_CLASS_AV_SET))
		return NULL;
	return get_set(fid)->av == av ? get_set(fid) : NULL;
}

static bool has_member(const struct ibres_av_set *set, fi_addr_t index)
{
	return index < set->position_count && set->positions[index];
}

/* Makes room for added_count members with indices below position_count. */
static int reserve_members(struct ibres_av_set *set, size_t added_count,
			   size_t position_count)
{
	if (set->count + added_count > set->capacity) {
		size_t capacity = 2 * set->count + added_count;
		fi_addr_t *members =
			reallocarray(set->members, capacity, sizeof(*members));

		if (!members)
			return -FI_ENOMEM;
		set->members = members;
		set->capacity = capacity;
	}
	if (position_count > set->position_count) {
		uint32_t *positions = reallocarray(
			set->positions, 2 * position_count, sizeof(*positions));

		if (!positions)
			return -FI_ENOMEM;
		memset(positions + set->position_count, 0,
		       (2 * position_count - set->position_count) *
			       sizeof(*positions));
		set->positions = positions;
		set->position_count = 2 * position_count;
	}
	return 0;
}

static void append_member(struct ibres_av_set *set, fi_addr_t index)
{
	set->members[set->count++] = index;
	set->positions[index] = set->count;
}

static int insert_member(struct ibres_av_set *set, fi_addr_t index)
{
	int ret;

	if (has_member(set, index) ||
	    !ibres_av_table_get(&set->av->table, index, NULL))
		return -FI_EINVAL;
	ret = reserve_members(set, 1, index + 1);
	if (!ret)
		append_member(set, index);
	return ret;
}

/* Closes the gaps that removed members have left. */
static void compact_members(struct ibres_av_set *set)
{
	size_t count = set->count;

	if (!set->removed_count)
		return;
	set->count = set->removed_count = 0;
	for (size_t i = 0; i < count; i++) {
		if (has_member(set, set->members[i]))
			append_member(set, set->members[i]);
	}
}

/* Compacting only when half are gaps keeps a removal's cost constant. */
static void compact_if_sparse(struct ibres_av_set *set)
{
	if (2 * set->removed_count > set->count)
		compact_members(set);
}

const struct ibres_av_set *ibres_av_set_get(const struct ibres_av *av,
					    const struct fid_av_set *fid)
{
	struct ibres_av_set *set = find_set(av, fid);

	if (!set)
		return NULL;
	ibres_domain_lock(av->domain);
	compact_members(set);
	ibres_domain_unlock(av->domain);
	return set;
}

static int remove_member(struct ibres_av_set *set, fi_addr_t index)
{
	if (!has_member(set, index))
		return -FI_EINVAL;
	set->members[set->positions[index] - 1] = FI_ADDR_NOTAVAIL;
	set->positions[index] = 0;
	set->removed_count++;
	return 0;
}

static int apply_to_index(struct fid_av_set *fid, fi_addr_t index,
			  int (*operation)(struct ibres_av_set *set,
					   fi_addr_t index))
{
	struct ibres_domain *domain = get_set(fid)->av->domain;
	int ret;

	ibres_domain_lock(domain);
	ret = operation(get_set(fid), index);
	compact_if_sparse(get_set(fid));
	ibres_domain_unlock(domain);
	return ret;
}

static int set_insert(struct fid_av_set *fid, fi_addr_t index)
{
	return apply_to_index(fid, index, insert_member);
}

static int set_remove(struct fid_av_set *fid, fi_addr_t index)
{
	return apply_to_index(fid, index, remove_member);
}

enum set_operation {
	UNION,
	INTERSECTION,
	DIFFERENCE,
};

static int insert_all(struct ibres_av_set *set,
		      const struct ibres_av_set *other)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < other->count; i++) {
		fi_addr_t index = other->members[i];

		if (has_member(other, index) && !has_member(set, index))
			ret = insert_member(set, index);
	}
	return ret;
}

static int combine_sets(struct fid_av_set *fid,
			const struct fid_av_set *other_fid,
			enum set_operation operation)
{
	struct ibres_av_set *set = get_set(fid);
	const struct ibres_av_set *other = find_set(set->av, other_fid);
	int ret = 0;

	if (!other)
		return -FI_EINVAL;
	ibres_domain_lock(set->av->domain);
	if (operation == UNION) {
		ret = insert_all(set, other);
	} else if (operation == DIFFERENCE) {
		for (size_t i = 0; i < other->count; i++)
			remove_member(set, other->members[i]);
	} else {
		for (size_t i = 0; i < set->count; i++) {
			if (!has_member(other, set->members[i]))
				remove_member(set, set->members[i]);
		}
	}
	compact_if_sparse(set);
	ibres_domain_unlock(set->av->domain);
	return ret;
}

static int set_union(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return combine_sets(fid, other, UNION);
}

static int set_intersect(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return combine_sets(fid, other, INTERSECTION);
}

static int set_diff(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return combine_sets(fid, other, DIFFERENCE);
}

/* The address is used only for a join, which needs nothing but the set. */
static int set_addr(struct fid_av_set *fid, fi_addr_t *address)
{
	if (!address)
		return -FI_EINVAL;
	*address = 0;
	return 0;
}

static int set_close(struct fid *fid)
{
	struct ibres_av_set *set =
		container_of(fid, struct ibres_av_set, fid.fid);

	set->av->sets--;
	free(set->members);
	free(set->positions);
	free(set);
	return 0;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, set_fid_ops) = {{
	.close = set_close,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_av_set, set_ops) = {{
	.set_union = set_union,
	.intersect = set_intersect,
	.diff = set_diff,
	.insert = set_insert,
	.remove = set_remove,
	.addr = set_addr,
}};

/* Inserts the indices of the range that are in use in the AV. */
static int insert_range(struct ibres_av_set *set, fi_addr_t first,
			fi_addr_t last, uint64_t stride)
{
	struct ibres_av_table *table = &set->av->table;
	size_t extent = ibres_av_table_get_extent(table);
	int ret = 0;

	for (fi_addr_t i = first; !ret && i <= last && i < extent;
	     i += MIN(stride, extent))
		ret = ibres_av_table_get(table, i, NULL) ?
			      insert_member(set, i) :
			      0;
	return ret;
}

static int insert_initial_members(struct ibres_av_set *set,
				  const struct fi_av_set_attr *attr)
{
	int ret;

	if (attr->flags & FI_UNIVERSE)
		return insert_range(set, 0, IBRES_MAX_ADDRESSES, 1);
	if (attr->start_addr == FI_ADDR_NOTAVAIL &&
	    attr->end_addr == FI_ADDR_NOTAVAIL)
		return 0;
	if (attr->start_addr > attr->end_addr ||
	    attr->end_addr >= IBRES_MAX_ADDRESSES || !attr->stride)
		return -FI_EINVAL;
	ret = insert_range(set, attr->start_addr, attr->end_addr, attr->stride);
	return !ret && attr->count && set->count > attr->count ? -FI_EINVAL :
								 ret;
}

int ibres_av_set_open(struct fid_av *av, struct fi_av_set_attr *attr,
		      struct fid_av_set **fid, void *context)
{
	struct ibres_av_set *set;
	int ret;

	if (!attr || !fid || (attr->comm_key_size && !attr->comm_key))
		return -FI_EINVAL;
	if (attr->flags & ~SET_FLAGS)
		return -FI_EBADFLAGS;
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid = (struct fid_av_set){{FI_CLASS_AV_SET, context, set_fid_ops},
				       set_ops};
	set->key = ibres_hash(0, attr->comm_key, attr->comm_key_size);
	set->av = container_of(av, struct ibres_av, fid);
	set->av->sets++;
	ibres_domain_lock(set->av->domain);
	ret = insert_initial_members(set, attr);
	ibres_domain_unlock(set->av->domain);
	if (ret)
		set_close(&set->fid.fid);
	else
		*fid = &set->fid;
	return ret;
}
