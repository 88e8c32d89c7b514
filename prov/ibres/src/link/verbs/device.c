/* Opening an adapter's device, and reading its asynchronous events. */
#include "base/log.h"
#include "rail.h"
#include <fcntl.h>
#include <sys/epoll.h>

static int open_comp_channel(struct ibres_verbs_rail *verbs)
{
	struct ibv_context *context = verbs->port.context;

	verbs->comp_channel = ibv_create_comp_channel(context);
	if (!verbs->comp_channel ||
	    fcntl(verbs->comp_channel->fd, F_SETFL, O_NONBLOCK) ||
	    fcntl(context->async_fd, F_SETFL, O_NONBLOCK) ||
	    epoll_ctl(verbs->rail.fd, EPOLL_CTL_ADD, verbs->comp_channel->fd,
		      &(struct epoll_event){.events = EPOLLIN}))
		return -errno;
	return 0;
}

int ibres_device_open(struct ibres_verbs_rail *verbs,
		      struct ibres_error_message *message)
{
	int ret = ibres_port_open(&verbs->port, message);

	if (ret)
		return ret;
	ret = ibres_mr_open_cache(verbs);
	if (!ret)
		ret = open_comp_channel(verbs);
	if (ret) {
		ibres_set_error_message(message, "cannot set up %s: %s",
					verbs->port.name,
					ibres_describe_error(ret).text);
		ibres_device_close(verbs);
	}
	return ret;
}

void ibres_device_close(struct ibres_verbs_rail *verbs)
{
	ibres_rc_destroy_abandoned(verbs, true);
	if (verbs->comp_channel) {
		epoll_ctl(verbs->rail.fd, EPOLL_CTL_DEL,
			  verbs->comp_channel->fd, NULL);
		ibv_destroy_comp_channel(verbs->comp_channel);
	}
	if (verbs->rail.regcache)
		ibres_regcache_close(verbs->rail.regcache);
	else if (verbs->port.context)
		ibv_close_device(verbs->port.context);
	verbs->comp_channel = NULL;
	verbs->rail.regcache = NULL;
	verbs->port.context = NULL;
}

/* Only the queues of an RC connection have a context. */
static void record_queue_error(void *context, bool *ud_error_flag)
{
	if (context)
		ibres_rc_mark_failed(context);
	else
		*ud_error_flag = true;
}

/* Returns whether the port may have changed. */
static bool handle_event(struct ibres_verbs_rail *verbs,
			 const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		verbs->device_fatal = true;
		return false;
	case IBV_EVENT_CQ_ERR:
		record_queue_error(event->element.cq->cq_context,
				   &verbs->device_fatal);
		return false;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		record_queue_error(event->element.qp->qp_context,
				   &verbs->qp_error);
		return false;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		return event->element.port_num == verbs->port.id.number;
	default:
		return false;
	}
}

bool ibres_device_read_events(struct ibres_verbs_rail *verbs)
{
	struct ibv_async_event event;
	bool changed = false;

	while (!ibv_get_async_event(verbs->port.context, &event)) {
		ibres_log_info(FI_LOG_EP_CTRL, "%s: asynchronous event: %s",
			       verbs->port.name,
			       ibv_event_type_str(event.event_type));
		changed |= handle_event(verbs, &event);
		ibv_ack_async_event(&event);
	}
	verbs->device_fatal |= errno == EIO;
	ibres_rc_destroy_abandoned(verbs, false);
	return changed;
}
