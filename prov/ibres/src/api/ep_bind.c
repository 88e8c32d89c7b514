/* Binding objects to an endpoint, and enabling it. */
#include "av.h"
#include "ep.h"
#include "stats_file.h"

static int bind_av(struct ibres_ep *ep, struct ibres_av *av)
{
	if (av->domain != ep->context.domain)
		return -FI_EDOMAIN;
	if (ep->av)
		return -FI_EINVAL;
	ep->av = av;
	LIST_INSERT_HEAD(&av->endpoints, ep, av_link);
	return 0;
}

static int bind_cq(struct ibres_ep *ep, struct ibres_cq *cq, uint64_t flags)
{
	uint64_t forced_flags =
		flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return -FI_EBADFLAGS;
	if ((flags & FI_TRANSMIT && ep->tx.cq) ||
	    (flags & FI_RECV && ep->rx.cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT) {
		ep->tx.cq = cq;
		ep->context.tx_forced_flags = forced_flags;
		cq->base.reference_count++;
	}
	if (flags & FI_RECV) {
		ep->rx.cq = cq;
		ep->context.rx_forced_flags = forced_flags;
		cq->base.reference_count++;
	}
	return 0;
}

static int bind_cntr(struct ibres_ep *ep, struct ibres_cntr *cntr,
		     uint64_t flags)
{
	const struct {
		uint64_t flag;
		struct ibres_cntr **slot;
	} events[] = {
		{FI_SEND, &ep->tx.cntr},
		{FI_RECV, &ep->rx.cntr},
		{FI_READ, &ep->rma_cntrs[IBRES_READS]},
		{FI_WRITE, &ep->rma_cntrs[IBRES_WRITES]},
		{FI_REMOTE_READ, &ep->rma_cntrs[IBRES_REMOTE_READS]},
		{FI_REMOTE_WRITE, &ep->rma_cntrs[IBRES_REMOTE_WRITES]},
	};
	uint64_t unknown_flags = flags;

	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		if (flags & events[i].flag && *events[i].slot)
			return -FI_EINVAL;
		unknown_flags &= ~events[i].flag;
	}
	if (unknown_flags)
		return -FI_EBADFLAGS;
	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		if (flags & events[i].flag) {
			*events[i].slot = cntr;
			cntr->base.reference_count++;
		}
	}
	return 0;
}

static int bind_stx(struct ibres_ep *ep, struct ibres_stx *stx)
{
	if (stx->domain != ep->context.domain)
		return -FI_EDOMAIN;
	if (ep->stx)
		return -FI_EINVAL;
	ep->stx = stx;
	stx->reference_count++;
	return 0;
}

static int bind_srx(struct ibres_ep *ep, struct ibres_srx *srx)
{
	if (srx->context.domain != ep->context.domain)
		return -FI_EDOMAIN;
	if (ep->srx)
		return -FI_EINVAL;
	ep->srx = srx;
	ep->context.match_context = ep->entry.worker.match_context =
		&srx->match_context;
	srx->reference_count++;
	return 0;
}

static void update_completion_targets(struct ibres_ep *ep)
{
	ibres_worker_bind(&ep->entry.worker,
			  ibres_get_completion_target(&ep->tx),
			  ibres_get_completion_target(&ep->rx));
	for (int i = 0; i < IBRES_RMA_EVENTS; i++)
		ep->entry.worker.rma.counters[i] =
			ep->rma_cntrs[i] ? &ep->rma_cntrs[i]->counter : NULL;
	if (!ep->rx.cq)
		return;
	/* A shared context completes to the CQ of the endpoint bound last. */
	ep->context.match_context->completion_target =
		ibres_get_completion_target(&ep->rx);
	/* Data calls in other threads read these fields without the lock. */
	if (ep->srx &&
	    ep->srx->context.rx_forced_flags != ep->context.rx_forced_flags) {
		ep->srx->context.rx_forced_flags = ep->context.rx_forced_flags;
		ibres_select_msg_ops(&ep->srx->context);
	}
}

static int bind_object(struct ibres_ep *ep, struct fid *fid, uint64_t flags)
{
	struct ibres_waitable *waitable = ibres_waitable_of(fid);

	if (waitable && waitable->domain != ep->context.domain)
		return -FI_EDOMAIN;
	/* OpenSHMEM binds its counters after enabling. */
	if (ibres_fid_is(fid, FI_CLASS_CNTR))
		return bind_cntr(ep, ibres_cntr_of(fid), flags);
	if (ep->context.caps)
		return -FI_EOPBADSTATE;
	if (ibres_fid_is(fid, FI_CLASS_CQ))
		return bind_cq(ep, ibres_cq_of(fid), flags);
	if (flags)
		return -FI_EBADFLAGS;
	if (ibres_fid_is(fid, FI_CLASS_AV))
		return bind_av(ep, container_of(fid, struct ibres_av, fid.fid));
	if (ibres_fid_is(fid, FI_CLASS_STX_CTX))
		return bind_stx(ep,
				container_of(fid, struct ibres_stx, fid.fid));
	if (ibres_fid_is(fid, FI_CLASS_SRX_CTX))
		return bind_srx(ep, container_of(fid, struct ibres_srx,
						 context.fid.fid));
	return ibres_eq_bind(&ep->eq, fid);
}

/* The handle of an object that must share the endpoint's lock, or NULL. */
static struct ibres_progress_handle *find_handle(struct ibres_domain *domain,
						 struct fid *fid)
{
	struct ibres_waitable *waitable = ibres_waitable_of(fid);

	if (waitable && waitable->domain == domain)
		return &waitable->handle;
	if (ibres_fid_is(fid, FI_CLASS_SRX_CTX) &&
	    ibres_context_of(fid)->domain == domain)
		return &ibres_context_of(fid)->handle;
	return NULL;
}

int ibres_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibres_ep *ep = ibres_ep_of(fid);
	struct ibres_domain *domain = ep->context.domain;
	struct ibres_progress_handle *other_handle = find_handle(domain, other);
	int ret;

	ibres_domain_lock(domain);
	if (other_handle)
		ibres_progress_merge_groups(&ep->context.handle, other_handle);
	ibres_progress_lock_nested(&ep->context.handle);
	ret = bind_object(ep, other, flags);
	update_completion_targets(ep);
	if (!ep->context.caps)
		ibres_ep_update_contexts(ep);
	if (!ret && flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		ibres_rma_revoke_all_leases(&ep->entry.worker);
	ibres_progress_unlock_nested(&ep->context.handle);
	ibres_domain_unlock(domain);
	return ret;
}

static int enable_endpoint(struct ibres_ep *ep)
{
	uint64_t caps = ep->requested_caps;
	int ret;

	if (ep->context.caps)
		return 0;
	if (!ep->av)
		return -FI_ENOAV;
	if ((caps & FI_SEND && !ep->tx.cq) || (caps & FI_RECV && !ep->rx.cq))
		return -FI_ENOCQ;
	ret = ibres_progress_add_entry(&ep->context.handle, &ep->entry);
	if (ret)
		return ret;
	ep->context.caps = caps;
	ep->stats_file = ibres_stats_file_open(&ep->context.domain->settings,
					       &ep->entry.worker, caps);
	ibres_ep_update_contexts(ep);
	if (ep->srx)
		ibres_srx_add_endpoint(ep);
	return 0;
}

int ibres_ep_enable(struct ibres_ep *ep)
{
	int ret;

	ibres_domain_lock(ep->context.domain);
	ibres_progress_assign_group(&ep->context.handle);
	ibres_progress_lock_nested(&ep->context.handle);
	ret = enable_endpoint(ep);
	ibres_progress_unlock_nested(&ep->context.handle);
	ibres_domain_unlock(ep->context.domain);
	return ret;
}

static void release_binding(struct ibres_ep_binding *binding)
{
	if (binding->cq)
		binding->cq->base.reference_count--;
	if (binding->cntr)
		binding->cntr->base.reference_count--;
}

void ibres_ep_unbind_all(struct ibres_ep *ep)
{
	ibres_domain_lock(ep->context.domain);
	if (ep->av)
		LIST_REMOVE(ep, av_link);
	ibres_domain_unlock(ep->context.domain);
	release_binding(&ep->tx);
	release_binding(&ep->rx);
	for (size_t i = 0; i < ARRAY_SIZE(ep->rma_cntrs); i++)
		release_binding(
			&(struct ibres_ep_binding){.cntr = ep->rma_cntrs[i]});
	ibres_eq_unbind(ep->eq);
	if (ep->srx)
		ep->srx->reference_count--;
	if (ep->stx)
		ep->stx->reference_count--;
}
