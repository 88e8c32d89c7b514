/* Event queues, for the application's own events and asynchronous calls. */
#include "provider.h"

/* fi_eq_sread() repeats its takeover request this often: a poll cancels it. */
#define TAKEOVER_REQUEST_INTERVAL (16 * IBRES_MS)

struct polled_domain {
	LIST_ENTRY(polled_domain) link;
	struct ibres_domain *domain;
	size_t reference_count;
};

struct event {
	STAILQ_ENTRY(event) link;
	uint32_t type;
	int error;
	size_t length;
	char data[];
};

struct ibres_eq {
	struct fid_eq fid;
	struct ibres_fabric *fabric;
	atomic_uint reference_count;
	enum fi_wait_obj wait_obj;
	pthread_mutex_t events_mutex;
	STAILQ_HEAD(, event) events;
	struct ibres_wait_object
		wait_object; /* its fd is ready while events is not empty */
	atomic_bool has_sleeper;

	atomic_uint pending_join_count;
	pthread_mutex_t domains_mutex;
	LIST_HEAD(, polled_domain) domains;
};

static struct ibres_eq *eq_of(struct fid *fid)
{
	return container_of(fid, struct ibres_eq, fid.fid);
}

static struct polled_domain *find_domain(struct ibres_eq *eq,
					 const struct ibres_domain *domain)
{
	struct polled_domain *entry;

	LIST_FOREACH (entry, &eq->domains, link) {
		if (entry->domain == domain)
			break;
	}
	return entry;
}

int ibres_eq_add_domain(struct ibres_eq *eq, struct ibres_domain *domain)
{
	struct polled_domain *entry;

	pthread_mutex_lock(&eq->domains_mutex);
	entry = find_domain(eq, domain);
	if (!entry && (entry = calloc(1, sizeof(*entry)))) {
		entry->domain = domain;
		LIST_INSERT_HEAD(&eq->domains, entry, link);
	}
	if (entry)
		entry->reference_count++;
	pthread_mutex_unlock(&eq->domains_mutex);
	return entry ? 0 : -FI_ENOMEM;
}

void ibres_eq_remove_domain(struct ibres_eq *eq, struct ibres_domain *domain)
{
	struct polled_domain *entry;

	pthread_mutex_lock(&eq->domains_mutex);
	entry = find_domain(eq, domain);
	if (entry && !--entry->reference_count) {
		LIST_REMOVE(entry, link);
		free(entry);
	}
	pthread_mutex_unlock(&eq->domains_mutex);
}

void ibres_eq_begin_join(struct ibres_eq *eq)
{
	eq->pending_join_count++;
}

void ibres_eq_end_join(struct ibres_eq *eq)
{
	eq->pending_join_count--;
}

bool ibres_eq_has_sleeper(const struct ibres_eq *eq)
{
	return eq->has_sleeper;
}

/* Only a pending join needs progress, so otherwise no domain is locked. */
static void visit_domains(struct ibres_eq *eq,
			  void (*visit)(struct ibres_progress *progress))
{
	struct polled_domain *entry;

	if (!eq->pending_join_count)
		return;
	pthread_mutex_lock(&eq->domains_mutex);
	LIST_FOREACH (entry, &eq->domains, link)
		visit(&entry->domain->progress);
	pthread_mutex_unlock(&eq->domains_mutex);
}

static void poll_domain(struct ibres_progress *progress)
{
	ibres_progress_lock_control(&progress->handle);
	ibres_progress_poll(&progress->handle);
	ibres_progress_unlock(&progress->handle);
}

/* A join that begins later sees has_sleeper, and requests the takeover. */
static void prepare_to_sleep(struct ibres_eq *eq)
{
	eq->has_sleeper = true;
	visit_domains(eq, ibres_progress_request_takeover);
}

static ssize_t enqueue_event(struct ibres_eq *eq, uint32_t type, int error,
			     const void *data, size_t length)
{
	struct event *event = malloc(sizeof(*event) + length);

	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->error = error;
	event->length = length;
	memcpy(event->data, data, length);
	pthread_mutex_lock(&eq->events_mutex);
	STAILQ_INSERT_TAIL(&eq->events, event, link);
	eq->has_sleeper = false;
	ibres_wait_object_signal_if_armed(&eq->wait_object);
	pthread_mutex_unlock(&eq->events_mutex);
	return (ssize_t) length;
}

int ibres_eq_report(struct ibres_eq *eq, uint32_t type, struct fid *fid,
		    void *context, uint64_t data, int error)
{
	struct fi_eq_entry entry = {fid, context, data};

	if (type == FI_JOIN_COMPLETE)
		ibres_eq_end_join(eq);
	return enqueue_event(eq, type, error, &entry, sizeof(entry)) < 0 ?
		       -FI_ENOMEM :
		       0;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *data,
			size_t length, uint64_t flags)
{
	if (flags)
		return -FI_EBADFLAGS;
	if (!data || length > INT32_MAX)
		return -FI_EINVAL;
	return enqueue_event(eq_of(&fid->fid), type, 0, data, length);
}

static void dequeue_event(struct ibres_eq *eq)
{
	struct event *event = STAILQ_FIRST(&eq->events);

	STAILQ_REMOVE_HEAD(&eq->events, link);
	free(event);
	if (STAILQ_EMPTY(&eq->events))
		ibres_wait_object_arm(&eq->wait_object);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *data,
		       size_t length, uint64_t flags)
{
	struct ibres_eq *eq = eq_of(&fid->fid);
	const struct event *event;
	ssize_t ret;

	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;
	if (!type)
		return -FI_EINVAL;
	visit_domains(eq, poll_domain);
	pthread_mutex_lock(&eq->events_mutex);
	event = STAILQ_FIRST(&eq->events);
	if (!event || event->error) {
		ret = event ? -FI_EAVAIL : -FI_EAGAIN;
	} else if (data && length < event->length) {
		ret = -FI_ETOOSMALL;
	} else {
		*type = event->type;
		/* With no buffer, only the type is returned. */
		ret = data ? (ssize_t) event->length : 0;
		if (data)
			memcpy(data, event->data, event->length);
		if (!flags)
			dequeue_event(eq);
	}
	pthread_mutex_unlock(&eq->events_mutex);
	return ret;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry,
			  uint64_t flags)
{
	struct ibres_eq *eq = eq_of(&fid->fid);
	const struct event *event;
	ssize_t ret = -FI_EAGAIN;

	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;
	pthread_mutex_lock(&eq->events_mutex);
	event = STAILQ_FIRST(&eq->events);
	if (event && event->error) {
		memcpy(entry, event->data, event->length);
		entry->err = entry->prov_errno = event->error;
		ibres_clear_error_data(eq->fabric, &entry->err_data,
				       &entry->err_data_size);
		if (!(flags & FI_PEEK))
			dequeue_event(eq);
		ret = sizeof(*entry);
	}
	pthread_mutex_unlock(&eq->events_mutex);
	return ret;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *data,
			size_t length, int timeout, uint64_t flags)
{
	struct ibres_eq *eq = eq_of(&fid->fid);
	ibres_time start_time = ibres_read_clock(), elapsed;
	ibres_time timeout_ns = ibres_convert_timeout(timeout);
	uint32_t generation;
	ssize_t ret;

	if (eq->wait_obj == FI_WAIT_NONE)
		return -FI_EINVAL;
	for (;;) {
		ibres_time duration;

		generation = eq->wait_object.generation;
		ret = eq_read(fid, type, data, length, flags);
		elapsed = ibres_read_clock() - start_time;
		if (ret != -FI_EAGAIN || elapsed >= timeout_ns)
			return ret;
		duration = timeout_ns - elapsed;
		if (eq->pending_join_count) {
			if (elapsed < ibres_default_tuning.progress.spin_time)
				continue;
			duration = MIN(duration, TAKEOVER_REQUEST_INTERVAL);
		}
		prepare_to_sleep(eq);
		if (!ibres_wait_object_sleep(&eq->wait_object, generation,
					     duration))
			return ret;
	}
}

int ibres_eq_trywait(struct fid *fid)
{
	struct ibres_eq *eq = eq_of(fid);
	bool is_empty;

	if (eq->wait_obj == FI_WAIT_NONE)
		return -FI_EINVAL;
	visit_domains(eq, poll_domain);
	pthread_mutex_lock(&eq->events_mutex);
	is_empty = STAILQ_EMPTY(&eq->events);
	pthread_mutex_unlock(&eq->events_mutex);
	if (!is_empty)
		return -FI_EAGAIN;
	prepare_to_sleep(eq);
	return 0;
}

static const char *eq_strerror(struct fid_eq *fid, int error, const void *data,
			       char *buffer, size_t length)
{
	return ibres_strerror(error, buffer, length);
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	return ibres_wait_control(&eq_of(fid)->wait_object,
				  eq_of(fid)->wait_obj, command, argument);
}

static int eq_close(struct fid *fid)
{
	struct ibres_eq *eq = eq_of(fid);
	struct event *event, *next;

	if (eq->reference_count)
		return -FI_EBUSY;
	/* Not dequeue_event(): a parent process may share the descriptor. */
	STAILQ_FOREACH_SAFE (event, &eq->events, link, next)
		free(event);
	ibres_wait_object_cleanup(&eq->wait_object);
	eq->fabric->reference_count--;
	free(eq);
	return 0;
}

void ibres_eq_add_binding(struct ibres_eq **slot, struct ibres_eq *eq)
{
	*slot = eq;
	if (eq)
		eq->reference_count++;
}

int ibres_eq_bind(struct ibres_eq **slot, struct fid *fid)
{
	if (*slot || !ibres_fid_is(fid, FI_CLASS_EQ))
		return -FI_EINVAL;
	ibres_eq_add_binding(slot, eq_of(fid));
	return 0;
}

void ibres_eq_unbind(struct ibres_eq *eq)
{
	if (eq)
		eq->reference_count--;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, eq_fid_ops) = {{
	.close = eq_close,
	.control = eq_control,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_eq, eq_ops) = {{
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
}};

int ibres_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		  struct fid_eq **fid, void *context)
{
	struct ibres_eq *eq;
	int ret;

	if (!attr)
		return -FI_EINVAL;
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return -FI_EBADFLAGS;
	ret = ibres_check_wait_obj(attr->wait_obj);
	if (ret)
		return ret;
	eq = malloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	*eq = (struct ibres_eq){
		.fid = {{FI_CLASS_EQ, context, eq_fid_ops}, eq_ops},
		.fabric = container_of(fabric, struct ibres_fabric, fid),
		.wait_obj = attr->wait_obj,
		.events_mutex = PTHREAD_MUTEX_INITIALIZER,
		.domains_mutex = PTHREAD_MUTEX_INITIALIZER,
		.events = STAILQ_HEAD_INITIALIZER(eq->events),
	};
	ret = ibres_wait_object_init(&eq->wait_object,
				     ibres_wait_needs_fd(attr->wait_obj));
	if (ret) {
		free(eq);
		return ret;
	}
	ibres_wait_object_arm(&eq->wait_object);
	eq->fabric->reference_count++;
	*fid = &eq->fid;
	return 0;
}
