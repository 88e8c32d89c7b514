/* Wait objects, and fi_trywait(). */
#include "provider.h"

int ibres_check_wait_obj(enum fi_wait_obj wait_obj)
{
	switch (wait_obj) {
	case FI_WAIT_NONE:
	case FI_WAIT_UNSPEC:
	case FI_WAIT_FD:
	case FI_WAIT_YIELD:
		return 0;
	default:
		return wait_obj <= FI_WAIT_POLLFD ? -FI_ENOSYS : -FI_EINVAL;
	}
}

void ibres_waitable_init(struct ibres_waitable *waitable,
			 struct ibres_domain *domain, enum fi_wait_obj wait_obj,
			 struct ibres_wait_object *wait_object)
{
	wait_object->notify = ibres_poll_notify;
	wait_object->notify_argument = waitable;
	waitable->wait_object = wait_object;
	ibres_progress_handle_init(&waitable->handle, &domain->progress);
	waitable->wait_obj = wait_obj;
	waitable->domain = domain;
	domain->reference_count++;
}

int ibres_wait_control(const struct ibres_wait_object *wait_object,
		       enum fi_wait_obj wait_obj, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *) argument =
			wait_object->fd < 0 ? wait_obj : FI_WAIT_FD;
	else if (wait_object->fd < 0)
		return -FI_ENODATA;
	else
		*(int *) argument = wait_object->fd;
	return 0;
}

const char *ibres_strerror(int error, char *buffer, size_t length)
{
	if (!buffer || !length)
		return fi_strerror(error);
	snprintf(buffer, length, "%s", fi_strerror(error));
	return buffer;
}

void ibres_clear_error_data(const struct ibres_fabric *fabric, void **data,
			    size_t *size)
{
	/* Before API 1.5, struct fi_cq_err_entry has no err_data_size. */
	bool has_size = fabric->fid.api_version >= FI_VERSION(1, 5);

	/* A nonzero size means that the caller supplied the buffer. */
	if (has_size && *size)
		*size = 0;
	else
		*data = NULL;
}

bool ibres_has_unread_events(struct fid *fid)
{
	const struct ibres_completion_queue *queue;

	if (fid->fclass == FI_CLASS_CNTR)
		return ibres_cntr_count_changes(ibres_cntr_of(fid)) !=
		       ibres_cntr_of(fid)->seen_change_count;
	queue = &ibres_cq_of(fid)->queue;
	return ibres_completion_queue_peek(queue) || queue->overrun;
}

/* Arming clears the descriptor, so each new fi_cq_signal() is reported once. */
static bool consume_signal(struct ibres_cq *cq)
{
	uint64_t count = cq->signal_count;
	bool is_new = count != cq->tried_signal_count &&
		      count != cq->waited_signal_count;

	cq->tried_signal_count = count;
	return is_new;
}

static int prepare_to_wait(struct fid *fid, struct ibres_waitable *base)
{
	bool has_events;

	if (base->wait_obj == FI_WAIT_NONE)
		return -FI_EINVAL;
	ibres_progress_lock(&base->handle);
	ibres_progress_poll(&base->handle);
	ibres_wait_object_arm(base->wait_object);
	has_events = (fid->fclass == FI_CLASS_CQ &&
		      consume_signal(ibres_cq_of(fid))) ||
		     ibres_has_unread_events(fid);
	ibres_progress_unlock(&base->handle);
	if (has_events)
		return -FI_EAGAIN;
	ibres_progress_request_takeover(&base->domain->progress);
	return 0;
}

int ibres_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int ret = 0;

	for (int i = 0; i < count && !ret; i++) {
		struct fid *fid = fids[i];
		struct ibres_waitable *waitable = ibres_waitable_of(fid);

		if (waitable)
			ret = prepare_to_wait(fid, waitable);
		else if (ibres_fid_is(fid, FI_CLASS_EQ))
			ret = ibres_eq_trywait(fid);
		else
			ret = -FI_EINVAL;
	}
	return ret;
}
