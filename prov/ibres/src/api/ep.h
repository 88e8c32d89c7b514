/*
 * Endpoints, aliases and shared contexts.
 *
 * Locking: context.handle's lock covers an endpoint and its aliases. Data calls
 * read caps and the flags before locking, so those are written only when they
 * change.
 */
#ifndef IBRES_EP_H
#define IBRES_EP_H

#include "links.h"
#include "provider.h"
#include "rma/initiator.h"

/* Which receives may take the fast path. */
enum ibres_fast_recv : uint8_t {
	IBRES_FAST_ANY_SOURCE = 1 << 0,
	IBRES_FAST_DIRECTED = 1 << 1,
};

/* What the data calls need of an endpoint, an alias or a shared rx context. */
struct ibres_context {
	union {
		struct fid_ep fid;
		void *fid_words[IBRES_FID_WORDS];
	};
	struct ibres_progress_handle handle;
	struct ibres_domain *domain;
	uint64_t caps; /* those of an endpoint are 0 until it is enabled */
	uint64_t tx_flags, rx_flags; /* op_flags */
	/* FI_COMPLETION, unless the queue was bound as selective. */
	uint64_t tx_forced_flags, rx_forced_flags;
	struct ibres_match_context
		*match_context; /* the endpoint's, or the srx's */

	/*
	 * ep->peers, for the fast paths. It is empty in an alias or a shared
	 * context, and with a named AV, which another process can change.
	 */
	struct ibres_peer **fast_peers;
	size_t fast_peer_count;
	enum ibres_fast_recv fast_recv[2]; /* untagged, tagged */
	uint32_t fast_recv_flags;	   /* rx_flags and rx_always */

	size_t inject_size;
	/* For a shared context: the endpoint that resolves sources, or NULL. */
	struct ibres_ep *ep;
};

struct ibres_srx {
	struct ibres_context context;
	struct ibres_match_context match_context;
	/* Those with a receive CQ come first. */
	TAILQ_HEAD(ibres_ep_list, ibres_ep) enabled_endpoints;
	size_t av_change_count; /* neighbours in that list whose AVs differ */
	atomic_uint reference_count;
};

struct ibres_alias {
	struct ibres_context context;
	LIST_ENTRY(ibres_alias) link;
};

struct ibres_stx {
	struct fid_stx fid;
	struct ibres_domain *domain;
	atomic_uint reference_count;
};

/* One direction's bindings. */
struct ibres_ep_binding {
	struct ibres_cq *cq;
	struct ibres_cntr *cntr;
};

static inline struct ibres_completion_target
ibres_get_completion_target(const struct ibres_ep_binding *binding)
{
	return (struct ibres_completion_target) {
		binding->cq ? &binding->cq->queue : NULL,
		binding->cntr ? &binding->cntr->counter : NULL};
}

#define IBRES_SIZE_OPTION_COUNT 8

/* The values that only fi_getopt() reads. */
struct ibres_ep_options {
	size_t sizes[IBRES_SIZE_OPTION_COUNT];
	int p2p_mode;
	bool permits_cuda;
};

struct ibres_ep {
	struct ibres_context context;
	struct ibres_match_context
		match_context;	   /* unused with a shared context */
	struct ibres_peer **peers; /* by fi_addr_t; NULL until first used */
	struct ibres_resolution *resolutions; /* by fi_addr_t */
	size_t peer_capacity;
	struct ibres_progress_entry entry;
	struct ibres_links links;
	struct ibres_stats_file *stats_file; /* may be NULL */

	uint64_t requested_caps;
	struct ibres_ep_options options;
	struct ibres_ep_binding tx, rx;
	struct ibres_cntr *rma_cntrs[IBRES_RMA_EVENTS];
	struct ibres_av *av;
	LIST_ENTRY(ibres_ep) av_link; /* the domain's lock covers it */
	struct ibres_eq *eq;
	struct ibres_stx *stx;
	struct ibres_srx *srx;
	TAILQ_ENTRY(ibres_ep) srx_link; /* while it is enabled */
	LIST_HEAD(, ibres_alias) aliases;
	atomic_bool is_polled_by_eq;

	struct ibres_hash_table groups; /* of struct ibres_mc */
	fi_addr_t last_group;
	struct ibres_locality locality; /* set by the first join */
};

static inline struct ibres_context *ibres_context_of(struct fid *fid)
{
	return container_of(fid, struct ibres_context, fid.fid);
}

/* For an alias, its parent. */
static inline struct ibres_ep *ibres_ep_of(struct fid *fid)
{
	return ibres_context_of(fid)->ep;
}

int ibres_ep_open(struct fid_domain *domain, struct fi_info *info,
		  struct fid_ep **fid, void *context);
int ibres_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr,
		   struct fid_stx **fid, void *context);
int ibres_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr,
		   struct fid_ep **fid, void *context);

/* ep_bind.c. Call these with no lock held. */

int ibres_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);
int ibres_ep_enable(struct ibres_ep *ep);

/* For a close, once the worker is gone. */
void ibres_ep_unbind_all(struct ibres_ep *ep);

/* context.c: the calls that every kind of context has. */

void ibres_context_init(struct ibres_context *context, struct fid fid,
			struct ibres_domain *domain);
int ibres_context_control(struct fid *fid, int command, void *argument);

/* With the lock held, after a change to the endpoint's bindings or state. */
void ibres_ep_update_contexts(struct ibres_ep *ep);

/* With the endpoint's lock, as it is enabled and as it is closed. */
void ibres_srx_add_endpoint(struct ibres_ep *ep);
void ibres_srx_remove_endpoint(struct ibres_ep *ep);

int ibres_alias_open(struct ibres_context *parent,
		     const struct fi_alias *request);

/* options.c */

/* Call it once context.inject_size is set. */
void ibres_ep_init_options(struct ibres_ep *ep);

int ibres_context_getopt(struct fid *fid, int level, int name, void *value,
			 size_t *length);
int ibres_context_setopt(struct fid *fid, int level, int name,
			 const void *value, size_t length);

/* peers.c: between fi_addr_t and peer. These need the endpoint's lock. */

/* Returns NULL if the caller must use ibres_ep_resolve(). */
static inline struct ibres_peer *
ibres_get_fast_peer(const struct ibres_context *context, fi_addr_t index)
{
	return likely(index < context->fast_peer_count) ?
		       context->fast_peers[index] :
		       NULL;
}

/*
 * The same, but also NULL once the peer has been reset: another process may
 * have taken its IP address and port.
 */
static inline struct ibres_peer *
ibres_get_current_peer(const struct ibres_context *context, fi_addr_t index)
{
	struct ibres_peer *peer = ibres_get_fast_peer(context, index);

	return likely(peer && !peer->generation) ? peer : NULL;
}

/* Direction is FI_SEND or FI_RECV. Returns -FI_EAGAIN during a lookup. */
int ibres_ep_resolve(struct ibres_ep *ep, fi_addr_t index, uint64_t direction,
		     struct ibres_peer **peer);

/* Finds the destination of a transmit operation. */
static inline int ibres_ep_get_peer(struct ibres_ep *ep, fi_addr_t index,
				    struct ibres_peer **peer)
{
	*peer = ibres_get_current_peer(&ep->context, index);
	return likely(*peer) ? 0 : ibres_ep_resolve(ep, index, FI_SEND, peer);
}

/* The index has been removed from the AV. */
void ibres_ep_invalidate_index(struct ibres_ep *ep, fi_addr_t index);

/* The index has a new user ID. */
void ibres_ep_update_source(struct ibres_ep *ep, fi_addr_t index);

/* The worker's forget_peer() and find_source() callbacks. */
void ibres_ep_forget_peer(struct ibres_peer *peer);
fi_addr_t ibres_ep_find_source(struct ibres_peer *peer);

/* The error for a call that the context's caps do not allow. */
static inline int ibres_get_caps_error(const struct ibres_context *context)
{
	return context->caps ? -FI_EOPNOTSUPP : -FI_EOPBADSTATE;
}

/* post.c */

/* Selects the calls and the fast paths that suit caps and op_flags. */
void ibres_select_msg_ops(struct ibres_context *context);

/*
 * Polls if a post returned IBRES_DEFERRED or -FI_EAGAIN, and returns the call's
 * result. may_coalesce lets consecutive deferred operations share one poll.
 */
int ibres_handle_post_result(struct ibres_progress_handle *handle, int ret,
			     bool may_coalesce);

/* rma.c: what reads, writes and atomics have in common. */

/* Checks the capabilities, flags and counts, and allocates an operation. */
int ibres_ep_allocate_rma_op(struct fid_ep *fid, enum ibres_rma_opcode opcode,
			     struct ibres_rma_list_counts counts,
			     uint64_t flags, struct ibres_rma_op **op);

/* Posts the operation unless error is set. Frees it on any error. */
ssize_t ibres_ep_post_rma_op(struct fid_ep *fid, fi_addr_t dest,
			     struct ibres_rma_op *op, int error);

static inline uint64_t ibres_get_default_tx_flags(struct fid_ep *fid)
{
	const struct ibres_context *context = ibres_context_of(&fid->fid);

	return (context->tx_flags | context->tx_forced_flags) & IBRES_TX_FLAGS;
}

extern struct fi_ops_rma *const ibres_rma_ops;
extern struct fi_ops_atomic *const ibres_atomic_ops;

#endif
