/* Shared contexts, aliases, and the calls that they share with endpoints. */
#include "ep.h"

static ssize_t context_cancel(struct fid *fid, void *op_context)
{
	struct ibres_context *context = ibres_context_of(fid);

	ibres_progress_lock(&context->handle);
	ibres_cancel_recv(context->match_context, op_context);
	ibres_progress_unlock(&context->handle);
	return 0;
}

/* NULL unless flags has exactly one of FI_TRANSMIT and FI_RECV. */
static uint64_t *find_op_flags(struct ibres_context *context, uint64_t flags)
{
	switch (flags & (FI_TRANSMIT | FI_RECV)) {
	case FI_TRANSMIT:
		return &context->tx_flags;
	case FI_RECV:
		return &context->rx_flags;
	default:
		return NULL;
	}
}

static int get_op_flags(struct ibres_context *context, uint64_t *flags)
{
	const uint64_t *op_flags = find_op_flags(context, *flags);

	if (!op_flags)
		return -FI_EINVAL;
	*flags = *op_flags;
	return 0;
}

static int set_op_flags(struct ibres_context *context, uint64_t flags)
{
	uint64_t *op_flags = find_op_flags(context, flags);
	uint64_t valid = flags & FI_RECV ? IBRES_RX_FLAGS : IBRES_TX_FLAGS;

	if (!op_flags)
		return -FI_EINVAL;
	flags &= ~(FI_TRANSMIT | FI_RECV);
	if (flags & ~valid)
		return -FI_EBADFLAGS;
	*op_flags = flags;
	ibres_select_msg_ops(context);
	return 0;
}

int ibres_context_control(struct fid *fid, int command, void *argument)
{
	struct ibres_context *context = ibres_context_of(fid);
	uint64_t *flags = argument;
	int ret;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return command == FI_ENABLE ? 0 : -FI_ENOSYS;
	if (!flags)
		return -FI_EINVAL;
	ibres_progress_lock_control(&context->handle);
	ret = command == FI_GETOPSFLAG ? get_op_flags(context, flags) :
					 set_op_flags(context, *flags);
	ibres_progress_unlock(&context->handle);
	return ret;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops_ep, ep_ops) = {{
	.cancel = context_cancel,
	.getopt = ibres_context_getopt,
	.setopt = ibres_context_setopt,
}};

void ibres_context_init(struct ibres_context *context, struct fid fid,
			struct ibres_domain *domain)
{
	context->fid.fid = fid;
	context->fid.ops = ep_ops;
	ibres_complete_fid(context->fid_words);
	ibres_progress_handle_init(&context->handle, &domain->progress);
	context->domain = domain;
	domain->reference_count++;
}

static void update_alias(struct ibres_context *alias)
{
	const struct ibres_context *parent = &alias->ep->context;

	alias->caps = parent->caps;
	alias->tx_forced_flags = parent->tx_forced_flags;
	alias->rx_forced_flags = parent->rx_forced_flags;
	alias->match_context = parent->match_context;
	ibres_select_msg_ops(alias);
}

void ibres_ep_update_contexts(struct ibres_ep *ep)
{
	struct ibres_alias *alias;

	ibres_select_msg_ops(&ep->context);
	LIST_FOREACH (alias, &ep->aliases, link)
		update_alias(&alias->context);
}

static int alias_close(struct fid *fid)
{
	struct ibres_alias *alias =
		container_of(fid, struct ibres_alias, context.fid.fid);
	struct ibres_progress_handle *handle = &alias->context.handle;

	ibres_progress_lock_control(handle);
	LIST_REMOVE(alias, link);
	ibres_progress_unlock(handle);
	ibres_progress_handle_cleanup(handle);
	free(alias);
	return 0;
}

static int alias_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return fi_ep_bind(&ibres_ep_of(fid)->context.fid, other, flags);
}

/* The endpoint's control call accepts the fid of an alias. */
static int alias_control(struct fid *fid, int command, void *argument)
{
	return ibres_ep_of(fid)->context.fid.fid.ops->control(fid, command,
							      argument);
}

static int alias_open_ops(struct fid *fid, const char *name, uint64_t flags,
			  void **ops, void *context)
{
	return fi_open_ops(&ibres_ep_of(fid)->context.fid.fid, name, flags, ops,
			   context);
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, alias_fid_ops) = {{
	.close = alias_close,
	.bind = alias_bind,
	.control = alias_control,
	.ops_open = alias_open_ops,
}};

int ibres_alias_open(struct ibres_context *parent,
		     const struct fi_alias *request)
{
	struct ibres_alias *alias;
	int ret;

	if (!request || !request->fid)
		return -FI_EINVAL;
	alias = malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	ibres_domain_lock(parent->domain);
	ibres_progress_lock_nested(&parent->handle);
	alias->context = *parent;
	ibres_progress_handle_init(&alias->context.handle,
				   &parent->domain->progress);
	alias->context.fid.fid.ops = alias_fid_ops;
	alias->context.fast_peers = NULL;
	alias->context.fast_peer_count = 0;
	ret = request->flags ? set_op_flags(&alias->context, request->flags) :
			       0;
	if (!ret)
		LIST_INSERT_HEAD(&parent->ep->aliases, alias, link);
	ibres_progress_unlock_nested(&parent->handle);
	if (!ret)
		ibres_progress_merge_groups(&parent->handle,
					    &alias->context.handle);
	ibres_domain_unlock(parent->domain);
	if (ret)
		free(alias);
	else
		*request->fid = &alias->context.fid.fid;
	return ret;
}

/*
 * A shared context completes to its first endpoint's CQ. That endpoint also
 * resolves source addresses, unless another has a different AV.
 */
static void select_srx_endpoint(struct ibres_srx *srx)
{
	struct ibres_ep *first = TAILQ_FIRST(&srx->enabled_endpoints);

	srx->match_context.completion_target =
		first ? ibres_get_completion_target(&first->rx) :
			(struct ibres_completion_target){};
	srx->context.ep = srx->av_change_count ? NULL : first;
}

static bool have_different_avs(const struct ibres_ep *a,
			       const struct ibres_ep *b)
{
	return a && b && a->av != b->av;
}

/* What an endpoint in enabled_endpoints contributes to av_change_count. */
static size_t count_av_changes(struct ibres_ep *ep)
{
	const struct ibres_ep *previous =
		TAILQ_PREV(ep, ibres_ep_list, srx_link);
	const struct ibres_ep *next = TAILQ_NEXT(ep, srx_link);

	return have_different_avs(previous, ep) + have_different_avs(ep, next) -
	       have_different_avs(previous, next);
}

void ibres_srx_add_endpoint(struct ibres_ep *ep)
{
	struct ibres_srx *srx = ep->srx;

	if (ep->rx.cq)
		TAILQ_INSERT_HEAD(&srx->enabled_endpoints, ep, srx_link);
	else
		TAILQ_INSERT_TAIL(&srx->enabled_endpoints, ep, srx_link);
	srx->av_change_count += count_av_changes(ep);
	select_srx_endpoint(srx);
}

void ibres_srx_remove_endpoint(struct ibres_ep *ep)
{
	struct ibres_srx *srx = ep->srx;

	if (ep->context.caps) {
		srx->av_change_count -= count_av_changes(ep);
		TAILQ_REMOVE(&srx->enabled_endpoints, ep, srx_link);
	}
	/* Binding alone may have made its CQ the completion target. */
	select_srx_endpoint(srx);
}

static struct ibres_srx *srx_of(struct fid *fid)
{
	return container_of(fid, struct ibres_srx, context.fid.fid);
}

static void destroy_srx(struct fid *fid)
{
	struct ibres_srx *srx = srx_of(fid);

	ibres_match_context_cleanup(&srx->match_context);
	ibres_progress_handle_cleanup(&srx->context.handle);
	free(srx);
}

static int srx_close(struct fid *fid)
{
	struct ibres_srx *srx = srx_of(fid);

	if (srx->reference_count)
		return -FI_EBUSY;
	return ibres_domain_close_object(srx->context.domain, fid, destroy_srx);
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, srx_fid_ops) = {{
	.close = srx_close,
	.control = ibres_context_control,
}};

int ibres_srx_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr,
		   struct fid_ep **fid, void *context)
{
	struct ibres_domain *domain = ibres_domain_of(domain_fid);
	struct ibres_srx *srx;
	uint64_t caps;

	if (!attr || ibres_check_info(domain->fabric,
				      &(struct fi_info){.rx_attr = attr}))
		return -FI_EINVAL;
	srx = calloc(1, sizeof(*srx));
	if (!srx)
		return -FI_ENOMEM;
	caps = (attr->caps ? attr->caps : domain->caps) &
	       (IBRES_DIRECTED_CAPS | IBRES_FI_TAGGED_MULTI_RECV);
	ibres_context_init(&srx->context,
			   (struct fid){FI_CLASS_SRX_CTX, context, srx_fid_ops},
			   domain);
	ibres_match_context_init(&srx->match_context);
	TAILQ_INIT(&srx->enabled_endpoints);
	srx->context.match_context = &srx->match_context;
	srx->context.caps = caps | FI_RECV;
	srx->context.rx_flags = attr->op_flags;
	srx->context.rx_forced_flags = FI_COMPLETION;
	ibres_select_msg_ops(&srx->context);
	*fid = &srx->context.fid;
	return 0;
}

static int stx_close(struct fid *fid)
{
	struct ibres_stx *stx = container_of(fid, struct ibres_stx, fid.fid);

	if (stx->reference_count)
		return -FI_EBUSY;
	stx->domain->reference_count--;
	free(stx);
	return 0;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, stx_fid_ops) = {{
	.close = stx_close,
}};

/* Sends are posted on endpoints, each of which keeps its own queue. */
int ibres_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr,
		   struct fid_stx **fid, void *context)
{
	struct ibres_stx *stx;

	if (ibres_check_info(ibres_domain_of(domain)->fabric,
			     &(struct fi_info){.tx_attr = attr}))
		return -FI_EINVAL;
	stx = calloc(1, sizeof(*stx));
	if (!stx)
		return -FI_ENOMEM;
	stx->fid = (struct fid_stx){{FI_CLASS_STX_CTX, context, stx_fid_ops},
				    (void *) ibres_nosys_ops};
	stx->domain = ibres_domain_of(domain);
	stx->domain->reference_count++;
	*fid = &stx->fid;
	return 0;
}
