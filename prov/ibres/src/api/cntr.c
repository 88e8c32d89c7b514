/* Counters. */
#include "provider.h"

/* A thread in fi_cntr_wait(). */
struct ibres_cntr_waiter {
	LIST_ENTRY(ibres_cntr_waiter) link;
	const struct ibres_cntr *cntr;
	uint64_t threshold, error_change_count;
	uint64_t change_count;	    /* as of the last is_ready() */
	bool has_reached_threshold; /* even if the value was lowered since */
};

static uint64_t count_error_changes(const struct ibres_cntr *cntr)
{
	return cntr->counter.errors + cntr->error_offset;
}

static bool is_ready(void *argument)
{
	struct ibres_cntr_waiter *waiter = argument;

	/* Before the read, so that a concurrent change stays unread. */
	waiter->change_count = ibres_cntr_count_changes(waiter->cntr);
	if (ibres_counter_get_successes(&waiter->cntr->counter) >=
	    waiter->threshold)
		waiter->has_reached_threshold = true;
	return waiter->has_reached_threshold ||
	       count_error_changes(waiter->cntr) != waiter->error_change_count;
}

static uint64_t read_counter(struct fid_cntr *fid, bool is_error)
{
	struct ibres_cntr *cntr = ibres_cntr_of(&fid->fid);
	const struct ibres_counter *counter = &cntr->counter;
	uint64_t value;

	ibres_progress_lock(&cntr->base.handle);
	ibres_progress_poll(&cntr->base.handle);
	/* Before the read, so that a concurrent change stays unread. */
	cntr->seen_change_count = ibres_cntr_count_changes(cntr);
	value = is_error ? counter->errors :
			   ibres_counter_get_successes(counter);
	if (is_error)
		cntr->seen_error_change_count = count_error_changes(cntr);
	ibres_progress_unlock(&cntr->base.handle);
	return value;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return read_counter(fid, false);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return read_counter(fid, true);
}

static int write_counter(struct fid_cntr *fid, bool is_error, bool is_addition,
			 uint64_t value)
{
	struct ibres_cntr *cntr = ibres_cntr_of(&fid->fid);
	uint64_t *field =
		is_error ? &cntr->counter.errors : &cntr->counter.successes;
	uint64_t *offset =
		is_error ? &cntr->error_offset : &cntr->success_offset;
	struct ibres_cntr_waiter *waiter;
	bool clears_errors;

	ibres_progress_lock(&cntr->base.handle);
	cntr->counter.successes +=
		atomic_exchange(&cntr->counter.unlocked_successes, 0);
	LIST_FOREACH (waiter, &cntr->waiters, link)
		is_ready(waiter);
	value += is_addition ? *field : 0;
	clears_errors = is_error && !value;
	/* A write counts as one change, but clearing errors reports none. */
	*offset += *field - value + (value != *field && !clears_errors);
	*field = value;
	if (clears_errors)
		cntr->seen_error_change_count = count_error_changes(cntr);
	ibres_wait_object_signal_if_armed(&cntr->counter.wait_object);
	ibres_progress_unlock(&cntr->base.handle);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return write_counter(fid, false, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return write_counter(fid, false, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return write_counter(fid, true, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return write_counter(fid, true, false, value);
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct ibres_cntr *cntr = ibres_cntr_of(&fid->fid);
	struct ibres_cntr_waiter waiter = {.cntr = cntr,
					   .threshold = threshold};
	int ret;

	/* Applications wait even with FI_WAIT_NONE, and a futex allows it. */
	ibres_progress_lock(&cntr->base.handle);
	/* The progress thread may have counted an error before this call. */
	waiter.error_change_count = cntr->seen_error_change_count;
	LIST_INSERT_HEAD(&cntr->waiters, &waiter, link);
	ret = ibres_progress_wait(&cntr->base.handle,
				  &cntr->counter.wait_object, is_ready, &waiter,
				  timeout);
	LIST_REMOVE(&waiter, link);
	if (!ret && !waiter.has_reached_threshold) {
		cntr->seen_error_change_count = count_error_changes(cntr);
		ret = -FI_EAVAIL;
	}
	cntr->seen_change_count =
		MAX(cntr->seen_change_count, waiter.change_count);
	ibres_progress_unlock(&cntr->base.handle);
	return ret;
}

static int cntr_control(struct fid *fid, int command, void *argument)
{
	struct ibres_cntr *cntr = ibres_cntr_of(fid);

	return ibres_wait_control(&cntr->counter.wait_object,
				  cntr->base.wait_obj, command, argument);
}

static void destroy_cntr(struct fid *fid)
{
	struct ibres_cntr *cntr = ibres_cntr_of(fid);

	ibres_progress_handle_cleanup(&cntr->base.handle);
	ibres_wait_object_cleanup(&cntr->counter.wait_object);
	free(cntr);
}

static int cntr_close(struct fid *fid)
{
	struct ibres_cntr *cntr = ibres_cntr_of(fid);

	if (cntr->base.reference_count)
		return -FI_EBUSY;
	return ibres_domain_close_object(cntr->base.domain, fid, destroy_cntr);
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, cntr_fid_ops) = {{
	.close = cntr_close,
	.control = cntr_control,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_cntr, cntr_ops) = {{
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
}};

int ibres_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		    struct fid_cntr **fid, void *context)
{
	struct ibres_cntr *cntr;
	int ret;

	if (!attr || attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_EINVAL;
	ret = attr->flags ? -FI_EBADFLAGS :
			    ibres_check_wait_obj(attr->wait_obj);
	if (ret)
		return ret;
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	ret = ibres_wait_object_init(&cntr->counter.wait_object,
				     ibres_wait_needs_fd(attr->wait_obj));
	if (ret) {
		free(cntr);
		return ret;
	}
	ibres_waitable_init(&cntr->base, ibres_domain_of(domain),
			    attr->wait_obj, &cntr->counter.wait_object);
	cntr->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, cntr_fid_ops},
				      cntr_ops};
	*fid = &cntr->fid;
	return 0;
}
