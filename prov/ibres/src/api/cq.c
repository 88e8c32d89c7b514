/* Completion queues. */
#include "format.h"
#include "provider.h"

static inline ssize_t read_entries(struct ibres_cq *cq, char *entries,
				   size_t entry_size, size_t count,
				   fi_addr_t *sources)
{
	struct ibres_completion_queue *queue = &cq->queue;
	size_t ready_count = queue->tail - queue->head, read_count = 0;

	if (!ready_count)
		return unlikely(queue->overrun) ? -FI_EOVERRUN : -FI_EAGAIN;
	do {
		const struct ibres_completion *first =
			&queue->ring[queue->head & queue->mask];

		if (unlikely(first->error))
			return read_count ? (ssize_t) read_count : -FI_EAVAIL;
		if (unlikely(read_count == count))
			break;
		queue->head++;
		memcpy(entries + read_count * entry_size, &first->entry,
		       entry_size);
		if (sources)
			sources[read_count] = first->source;
	} while (++read_count < ready_count);
	return (ssize_t) read_count;
}

static inline bool needs_poll(struct ibres_cq *cq,
			      struct ibres_progress *progress, size_t count)
{
	/* Applications pass a count of 0 to request progress only. */
	return !ibres_completion_queue_peek(&cq->queue) || !count ||
	       ibres_progress_is_poll_due(progress);
}

static IBRES_OUTLINE ssize_t cq_readfrom(struct fid_cq *fid, void *entries,
					 size_t count, fi_addr_t *sources)
{
	struct ibres_cq *cq = ibres_cq_of(&fid->fid);
	ssize_t ret;

	ibres_progress_lock(&cq->base.handle);
	if (needs_poll(cq, &cq->base.domain->progress, count))
		ibres_progress_poll(&cq->base.handle);
	ret = read_entries(cq, entries, cq->entry_size, count, sources);
	ibres_progress_unlock(&cq->base.handle);
	return ret;
}

/* The fast path is for FI_CQ_FORMAT_TAGGED, which MPI libraries use. */
static IBRES_FLATTEN ssize_t cq_read(struct fid_cq *fid, void *entries,
				     size_t count)
{
	struct ibres_cq *cq = ibres_cq_of(&fid->fid);
	struct ibres_progress_group *group =
		ibres_progress_get_group(&cq->base.handle);
	ssize_t ret;

	if (unlikely(!ibres_lock_try_bias(&group->lock) ||
		     cq->entry_size != sizeof(struct fi_cq_tagged_entry))) {
		ibres_lock_release_bias(&group->lock);
		return cq_readfrom(fid, entries, count, NULL);
	}
	if (needs_poll(cq, ibres_progress_of_biased(group), count))
		ibres_progress_poll_biased(ibres_progress_of_biased(group));
	ret = read_entries(cq, entries, sizeof(struct fi_cq_tagged_entry),
			   count, NULL);
	ibres_lock_release_bias(
		&ibres_progress_get_group(&cq->base.handle)->lock);
	return ret;
}

/* From API 1.20 on, the caller's structure ends with a source address. */
static void write_error_source(struct ibres_cq *cq,
			       struct fi_cq_err_entry *entry, fi_addr_t source)
{
	if (cq->base.domain->fabric->fid.api_version >= FI_VERSION(1, 20))
		memcpy((char *) &entry->err_data_size +
			       sizeof(entry->err_data_size),
		       &source, sizeof(source));
}

/* Frees addr. From API 1.5 on, the caller may give a buffer for err_data. */
static void write_unknown_source(struct ibres_cq *cq,
				 struct fi_cq_err_entry *entry,
				 struct ibres_addr *addr)
{
	const struct ibres_domain *domain = cq->base.domain;
	bool has_size = domain->fabric->fid.api_version >= FI_VERSION(1, 5);
	size_t capacity = has_size ? entry->err_data_size : 0, length;

	if (!capacity || !entry->err_data) {
		entry->err_data = cq->error_data;
		capacity = sizeof(cq->error_data);
	}
	length = ibres_format_write(domain->addr_format, addr, entry->err_data,
				    capacity);
	if (has_size)
		entry->err_data_size = MIN(length, capacity);
	entry->err = entry->prov_errno = FI_EADDRNOTAVAIL;
	write_error_source(cq, entry, FI_ADDR_NOTAVAIL);
	free(addr);
}

static void write_error(struct ibres_cq *cq, struct fi_cq_err_entry *entry,
			const struct ibres_completion *completion)
{
	memcpy(entry, &completion->entry, sizeof(completion->entry));
	entry->olen = completion->overflow;
	if (completion->error == IBRES_UNKNOWN_SOURCE) {
		write_unknown_source(cq, entry, (void *) completion->source);
		return;
	}
	entry->err = entry->prov_errno = completion->error;
	ibres_clear_error_data(cq->base.domain->fabric, &entry->err_data,
			       &entry->err_data_size);
	write_error_source(cq, entry, completion->source);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry,
			  uint64_t flags)
{
	struct ibres_cq *cq = ibres_cq_of(&fid->fid);
	const struct ibres_completion *first;
	ssize_t ret = -FI_EAGAIN;

	if (flags)
		return -FI_EBADFLAGS;
	ibres_progress_lock(&cq->base.handle);
	first = ibres_completion_queue_peek(&cq->queue);
	if (first && first->error) {
		write_error(cq, entry, first);
		cq->queue.head++;
		ret = 1;
	}
	ibres_progress_unlock(&cq->base.handle);
	return ret;
}

/* A thread in fi_cq_sread(). */
struct cq_waiter {
	struct ibres_cq *cq;
	uint64_t signal_count; /* any later signal ends the wait */
};

static bool is_ready(void *argument)
{
	const struct cq_waiter *waiter = argument;
	struct ibres_cq *cq = waiter->cq;
	uint64_t signal_count = cq->signal_count;

	if (ibres_has_unread_events(&cq->fid.fid))
		return true;
	if (signal_count == waiter->signal_count)
		return false;
	cq->waited_signal_count = signal_count;
	return true;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count,
			    fi_addr_t *sources, const void *condition,
			    int timeout)
{
	struct ibres_cq *cq = ibres_cq_of(&fid->fid);
	struct cq_waiter waiter = {cq, cq->waited_signal_count};
	ssize_t ret;

	if (cq->base.wait_obj == FI_WAIT_NONE)
		return -FI_EINVAL;
	ibres_progress_lock(&cq->base.handle);
	ibres_progress_wait(&cq->base.handle, &cq->queue.wait_object, is_ready,
			    &waiter, timeout);
	ret = read_entries(cq, entries, cq->entry_size, count, sources);
	ibres_progress_unlock(&cq->base.handle);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *entries, size_t count,
			const void *condition, int timeout)
{
	return cq_sreadfrom(fid, entries, count, NULL, condition, timeout);
}

/* It takes no lock, as a second thread calls it even under FI_THREAD_DOMAIN. */
static int cq_signal(struct fid_cq *fid)
{
	struct ibres_cq *cq = ibres_cq_of(&fid->fid);

	if (cq->base.wait_obj == FI_WAIT_NONE)
		return -FI_EINVAL;
	cq->signal_count++;
	ibres_wait_object_signal(&cq->queue.wait_object);
	return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int error, const void *data,
			       char *buffer, size_t length)
{
	return ibres_strerror(error, buffer, length);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	struct ibres_cq *cq = ibres_cq_of(fid);

	return ibres_wait_control(&cq->queue.wait_object, cq->base.wait_obj,
				  command, argument);
}

static void destroy_cq(struct fid *fid)
{
	struct ibres_cq *cq = ibres_cq_of(fid);

	ibres_progress_handle_cleanup(&cq->base.handle);
	ibres_completion_queue_cleanup(&cq->queue);
	free(cq);
}

static int cq_close(struct fid *fid)
{
	struct ibres_cq *cq = ibres_cq_of(fid);

	if (cq->base.reference_count)
		return -FI_EBUSY;
	return ibres_domain_close_object(cq->base.domain, fid, destroy_cq);
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, cq_fid_ops) = {{
	.close = cq_close,
	.control = cq_control,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_cq, cq_ops) = {{
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
}};

int ibres_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		  struct fid_cq **fid, void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct ibres_cq *cq;
	int ret;

	if (!attr || attr->format >= ARRAY_SIZE(entry_sizes) ||
	    (attr->wait_obj != FI_WAIT_NONE &&
	     attr->wait_cond > FI_CQ_COND_THRESHOLD))
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	ret = ibres_check_wait_obj(attr->wait_obj);
	if (ret)
		return ret;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	ret = ibres_completion_queue_init(&cq->queue,
					  ibres_wait_needs_fd(attr->wait_obj));
	if (ret) {
		free(cq);
		return ret;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->entry_size = entry_sizes[attr->format];
	ibres_waitable_init(&cq->base, ibres_domain_of(domain), attr->wait_obj,
			    &cq->queue.wait_object);
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, cq_fid_ops}, cq_ops};
	*fid = &cq->fid;
	return 0;
}
