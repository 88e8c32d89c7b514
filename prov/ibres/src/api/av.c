/* fi_av(3). */
#include "av_set.h"
#include "ep.h"
#include "format.h"
#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>

static struct ibres_av *av_of(struct fid *fid)
{
	return container_of(fid, struct ibres_av, fid.fid);
}

static void begin_write(struct ibres_av *av)
{
	ibres_domain_lock(av->domain);
	ibres_av_table_begin_write(&av->table);
}

static void end_write(struct ibres_av *av)
{
	ibres_av_table_end_write(&av->table);
	ibres_domain_unlock(av->domain);
}

/* The state of one insert call. */
struct insertion {
	struct ibres_av *av;
	fi_addr_t *results;
	uint64_t flags;
	void *context;
	size_t count, inserted_count;
};

static int check_insertion(const struct insertion *insertion)
{
	if (insertion->flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID) ||
	    insertion->flags & insertion->av->flags & FI_AV_USER_ID)
		return -FI_EBADFLAGS;
	if (insertion->flags & FI_AV_USER_ID && !insertion->results)
		return -FI_EINVAL;
	if (insertion->av->flags & FI_READ)
		return -FI_EACCES;
	if (insertion->av->flags & FI_EVENT && !insertion->av->eq)
		return -FI_ENOEQ;
	if (insertion->flags & FI_SYNC_ERR &&
	    (!insertion->context || insertion->av->flags & FI_EVENT))
		return -FI_EINVAL;
	return 0;
}

/* With FI_AV_USER_ID, the array of results first holds the IDs. */
static int insert_address(const struct insertion *insertion,
			  const struct ibres_addr *addr, fi_addr_t *index)
{
	struct ibres_av *av = insertion->av;
	int ret = ibres_av_table_insert(&av->table, addr, index);

	if (ret || !(insertion->flags & FI_AV_USER_ID))
		return ret;
	ret = ibres_av_set_user_id(av, *index,
				   insertion->results[insertion->count]);
	if (ret) {
		ibres_av_table_remove(&av->table, *index);
		*index = FI_ADDR_NOTAVAIL;
	}
	return ret;
}

/* After begin_write(): inserts the next address, unless error is set. */
static void insert_next(struct insertion *insertion,
			const struct ibres_addr *addr, int error)
{
	struct ibres_av *av = insertion->av;
	fi_addr_t index = FI_ADDR_NOTAVAIL;

	if (!error && (!addr->port || ibres_addr_is_any(addr)))
		error = -FI_EADDRNOTAVAIL;
	if (!error)
		error = insert_address(insertion, addr, &index);
	if (insertion->results)
		insertion->results[insertion->count] = index;
	if (insertion->flags & FI_SYNC_ERR)
		((int *) insertion->context)[insertion->count] = -error;
	if (error && av->flags & FI_EVENT)
		ibres_eq_report(av->eq, FI_AV_COMPLETE, &av->fid.fid,
				insertion->context, insertion->count, -error);
	insertion->inserted_count += !error;
	insertion->count++;
}

static int finish_insertion(const struct insertion *insertion)
{
	struct ibres_av *av = insertion->av;

	if (!(av->flags & FI_EVENT))
		return (int) insertion->inserted_count;
	return ibres_eq_report(av->eq, FI_AV_COMPLETE, &av->fid.fid,
			       insertion->context, insertion->inserted_count,
			       0);
}

static int av_insert(struct fid_av *fid, const void *names, size_t count,
		     fi_addr_t *results, uint64_t flags, void *context)
{
	struct insertion insertion = {av_of(&fid->fid), results, flags,
				      context,		0,	 0};
	uint32_t format = insertion.av->domain->addr_format;
	const char *next = names;
	struct ibres_addr addr;
	int ret = check_insertion(&insertion);

	if (ret)
		return ret;
	if ((count && !names) || count > IBRES_MAX_ADDRESSES)
		return -FI_EINVAL;
	begin_write(insertion.av);
	while (insertion.count < count) {
		/* Strings are passed as an array of pointers. */
		const char *name =
			format == FI_ADDR_STR ?
				((const char *const *) names)[insertion.count] :
				next;
		size_t length = name ? ibres_format_length(format, name) : 0;

		insert_next(&insertion, &addr,
			    ibres_format_read(format, name, length, &addr));
		next += length;
	}
	end_write(insertion.av);
	return finish_insertion(&insertion);
}

/* Adds n to a numeric address, or to the number that ends a host name. */
static int resolve_nth_node(uint32_t format, const char *node, size_t n,
			    const char *service, struct ibres_addr *addr)
{
	size_t prefix_length = strlen(node);
	char name[NI_MAXHOST];

	if (!ibres_format_resolve(format, node, service, n ? FI_NUMERICHOST : 0,
				  addr)) {
		addr->ip.s6_addr32[3] = htonl(ntohl(addr->ip.s6_addr32[3]) + n);
		return 0;
	}
	while (prefix_length &&
	       isdigit((unsigned char) node[prefix_length - 1]))
		prefix_length--;
	if (!n || !node[prefix_length])
		return -FI_EADDRNOTAVAIL;
	snprintf(name, sizeof(name), "%.*s%0*lu", (int) prefix_length, node,
		 (int) strlen(node + prefix_length),
		 strtoul(node + prefix_length, NULL, 10) + n);
	return ibres_format_resolve(format, name, service, 0, addr) ?
		       -FI_EADDRNOTAVAIL :
		       0;
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t node_count,
			const char *service, size_t service_count,
			fi_addr_t *results, uint64_t flags, void *context)
{
	struct insertion insertion = {av_of(&fid->fid), results, flags,
				      context,		0,	 0};
	struct ibres_addr addr = {};
	int ret = check_insertion(&insertion);

	if (ret)
		return ret;
	if (!node || (!service && !ibres_format_is_uri(node)) ||
	    service_count > UINT16_MAX ||
	    node_count > IBRES_MAX_ADDRESSES / MAX(service_count, 1))
		return -FI_EINVAL;
	for (size_t n = 0; n < node_count; n++) {
		ret = resolve_nth_node(insertion.av->domain->addr_format, node,
				       n, service, &addr);
		begin_write(insertion.av);
		for (size_t i = 0; i < service_count; i++) {
			insert_next(&insertion, &addr, ret);
			/* After 65535 it stays 0, which is rejected. */
			addr.port += !!addr.port;
		}
		end_write(insertion.av);
	}
	return finish_insertion(&insertion);
}

static int av_insertsvc(struct fid_av *fid, const char *node,
			const char *service, fi_addr_t *result, uint64_t flags,
			void *context)
{
	return av_insertsym(fid, node, 1, service, 1, result, flags, context);
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count,
		     uint64_t flags)
{
	struct ibres_av *av = av_of(&fid->fid);
	struct ibres_ep *ep;
	int ret = 0;

	if (flags)
		return -FI_EBADFLAGS;
	if (av->flags & FI_READ)
		return -FI_EACCES;
	if (count && !indices)
		return -FI_EINVAL;
	begin_write(av);
	for (size_t i = 0; i < count; i++) {
		int error = ibres_av_table_remove(&av->table, indices[i]);

		ibres_av_clear_user_id(av, indices[i]);
		ret = ret ? ret : error;
	}
	/* Under the domain's lock, no insertion can reuse an index yet. */
	LIST_FOREACH (ep, &av->endpoints, av_link) {
		ibres_progress_lock_nested(&ep->context.handle);
		for (size_t i = 0; i < count; i++)
			ibres_ep_invalidate_index(ep, indices[i]);
		ibres_progress_unlock_nested(&ep->context.handle);
	}
	end_write(av);
	return ret;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t index, fi_addr_t id,
			  uint64_t flags)
{
	struct ibres_av *av = av_of(&fid->fid);
	struct ibres_ep *ep;
	int ret = -FI_EINVAL;

	if (flags)
		return -FI_EBADFLAGS;
	ibres_domain_lock(av->domain);
	if (av->flags & FI_AV_USER_ID &&
	    ibres_av_table_get(&av->table, index, NULL))
		ret = ibres_av_set_user_id(av, index, id);
	LIST_FOREACH (ep, &av->endpoints, av_link) {
		ibres_progress_lock_nested(&ep->context.handle);
		ibres_ep_update_source(ep, index);
		ibres_progress_unlock_nested(&ep->context.handle);
	}
	ibres_domain_unlock(av->domain);
	return ret;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *name,
		     size_t *length)
{
	struct ibres_av *av = av_of(&fid->fid);
	struct ibres_addr addr;
	bool is_found;

	if (!length)
		return -FI_EINVAL;
	ibres_domain_lock(av->domain);
	is_found = ibres_av_table_get(&av->table, index, &addr);
	ibres_domain_unlock(av->domain);
	if (!is_found)
		return -FI_EINVAL;
	*length = ibres_format_write(av->domain->addr_format, &addr, name,
				     *length);
	return 0;
}

static const char *av_straddr(struct fid_av *fid, const void *name,
			      char *buffer, size_t *length)
{
	uint32_t format = av_of(&fid->fid)->domain->addr_format;
	struct ibres_addr addr;

	if (!name || !length ||
	    ibres_format_read(format, name, SIZE_MAX, &addr))
		return NULL;
	*length = ibres_format_write(FI_ADDR_STR, &addr, buffer, *length);
	return buffer;
}

static int av_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct ibres_av *av = av_of(fid);
	int ret;

	if (flags)
		return -FI_EBADFLAGS;
	ibres_domain_lock(av->domain);
	ret = ibres_eq_bind(&av->eq, eq);
	ibres_domain_unlock(av->domain);
	return ret;
}

static void destroy_av(struct fid *fid)
{
	struct ibres_av *av = av_of(fid);

	ibres_av_table_close(&av->table);
	free(av->user_ids);
	free(av->map);
	free(av);
}

static int av_close(struct fid *fid)
{
	struct ibres_av *av = av_of(fid);
	bool is_busy;

	ibres_domain_lock(av->domain);
	is_busy = !LIST_EMPTY(&av->endpoints) || av->sets;
	ibres_domain_unlock(av->domain);
	if (is_busy)
		return -FI_EBUSY;
	ibres_eq_unbind(av->eq);
	return ibres_domain_close_object(av->domain, fid, destroy_av);
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, av_fid_ops) = {{
	.close = av_close,
	.bind = av_bind,
}};

/* struct fi_ops_av as of API 1.20, whichever headers this is built on. */
union av_ops_1_20 {
	struct fi_ops_av common;
	struct {
		void *earlier_words[10];
		typeof(av_set_user_id) *set_user_id;
	};
};

#if FI_MAJOR_VERSION >= 2
static_assert(offsetof(union av_ops_1_20, set_user_id) ==
	      offsetof(struct fi_ops_av, set_user_id));
#endif

IBRES_DEFINE_STATIC_OPS(union av_ops_1_20, av_ops) = {{
	.common.insert = av_insert,
	.common.insertsvc = av_insertsvc,
	.common.insertsym = av_insertsym,
	.common.remove = av_remove,
	.common.lookup = av_lookup,
	.common.straddr = av_straddr,
	.common.av_set = ibres_av_set_open,
}};

__attribute__((constructor)) static void extend_av_ops(void)
{
	av_ops->set_user_id = av_set_user_id;
}

/* Processes that share a named AV read its fi_addr_t values at map_addr. */
static int allocate_map(struct ibres_av *av, struct fi_av_attr *attr)
{
	size_t count = MAX(attr->count, 1024);

	av->map = calloc(count, sizeof(*av->map));
	if (!av->map)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count; i++)
		av->map[i] = i;
	attr->map_addr = av->map;
	return 0;
}

int ibres_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		  struct fid_av **fid, void *context)
{
	struct ibres_av *av;
	int ret;

	if (!attr || attr->type > FI_AV_TABLE || attr->rx_ctx_bits ||
	    attr->count > IBRES_MAX_ADDRESSES ||
	    (attr->flags & FI_READ && !attr->name))
		return -FI_EINVAL;
	if (attr->flags & ~(FI_EVENT | FI_READ | FI_SYMMETRIC | FI_AV_USER_ID))
		return -FI_EBADFLAGS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	ret = attr->name ? allocate_map(av, attr) : 0;
	if (!ret)
		ret = ibres_av_table_open(
			&av->table, attr->name, attr->flags & FI_READ,
			!ibres_domain_of(domain)->progress.is_serialized);
	if (ret) {
		free(av->map);
		free(av);
		return ret;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->flags = attr->flags;
	av->domain = ibres_domain_of(domain);
	av->domain->reference_count++;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, av_fid_ops},
				  &av_ops->common};
	*fid = &av->fid;
	return 0;
}
