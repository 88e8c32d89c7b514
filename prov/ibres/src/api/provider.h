/*
 * libfabric's objects. An object's reference_count counts the objects opened on
 * it or bound to it, and fi_close() returns -FI_EBUSY unless that is 0.
 * progress/group.h says which lock covers an object, and gives the lock order.
 */
#ifndef IBRES_PROVIDER_H
#define IBRES_PROVIDER_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

#include "format.h"
#include "progress/progress.h"
#include "rma/region.h"
#include "settings.h"

/* Still in the ABI, but libfabric 2 warns about their names or lacks them. */
#define IBRES_FI_MR_BASIC (1 << 0)
#define IBRES_FI_MR_SCALABLE (1 << 1)
#define IBRES_FI_ORDER_STRICT 0x1ff
#define IBRES_FI_REG_MR (1ULL << 59)
#define IBRES_FI_PROV_SPECIFIC (1U << 31)

/* Added since libfabric 1.17. */
#define IBRES_FI_TAGGED_DIRECTED_RECV (1ULL << 45)
#define IBRES_FI_TAGGED_MULTI_RECV (1ULL << 46)
#define IBRES_FI_EXACT_DIRECTED_RECV (1ULL << 48)
#define IBRES_FI_PROGRESS_CONTROL_UNIFIED ((enum fi_progress) 3)

#define IBRES_DIRECTED_CAPS                                                    \
	(FI_DIRECTED_RECV | IBRES_FI_TAGGED_DIRECTED_RECV |                    \
	 IBRES_FI_EXACT_DIRECTED_RECV)

#define IBRES_NAME "ibres"
#define IBRES_PROVIDER_VERSION FI_VERSION(0, 1)
#define IBRES_MAX_AUTH_KEY 256

#define IBRES_TX_FLAGS                                                         \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE |                      \
	 FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define IBRES_RX_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* The orderings that always hold. Any other serializes rendezvous RMA. */
#define IBRES_DEFAULT_ORDERS                                                   \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |            \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/* The entry of an operation table for an unsupported call. */
ssize_t ibres_nosys(void);
#define IBRES_NOSYS ((void *) ibres_nosys)

/*
 * Later libfabric headers append calls to the operation tables, and tables to
 * the objects, and use some of them without checking the size field. So each
 * table is padded to this many words, and each object that has several tables
 * to IBRES_FID_WORDS.
 */
#define IBRES_OPS_WORDS 64
#define IBRES_FID_WORDS 24

/* Sets the table's size, and points its empty slots at ibres_nosys(). */
void ibres_complete_ops(void *table[IBRES_OPS_WORDS]);

/*
 * Defines name as a pointer to a padded table, in which every call that the
 * initializer omits returns -FI_ENOSYS. The pointer has external linkage.
 *
 *	IBRES_DEFINE_OPS(struct fi_ops_mr, ibres_mr_ops) = {{.reg = mr_reg}};
 */
#define IBRES_DEFINE_OPS(type, name)                                           \
	IBRES_DECLARE_PADDED_OPS(type, name);                                  \
	typeof(type) *const name = &name##_padded.ops;                         \
	static union name##_union name##_padded

#define IBRES_DEFINE_STATIC_OPS(type, name)                                    \
	IBRES_DECLARE_PADDED_OPS(type, name);                                  \
	static typeof(type) *const name = &name##_padded.ops;                  \
	static union name##_union name##_padded

#define IBRES_DECLARE_PADDED_OPS(type, name)                                   \
	static union name##_union {                                            \
		type ops;                                                      \
		void *words[IBRES_OPS_WORDS];                                  \
	} name##_padded;                                                       \
	__attribute__((constructor)) static void complete_##name(void)         \
	{                                                                      \
		ibres_complete_ops(name##_padded.words);                       \
	}                                                                      \
	static_assert(sizeof(type) <= sizeof(name##_padded.words))

/* A table of any type, in which every call returns -FI_ENOSYS. */
extern void *ibres_nosys_ops[IBRES_OPS_WORDS];

/* Points each table that a zero-padded object lacks at ibres_nosys_ops. */
void ibres_complete_fid(void *words[IBRES_FID_WORDS]);

struct ibres_fabric {
	struct fid_fabric fid;
	atomic_uint reference_count;
};

/* How a domain learns which buffers are in device memory. */
enum ibres_hmem_mode : uint8_t {
	IBRES_HMEM_NONE,     /* it lacks FI_HMEM */
	IBRES_HMEM_BY_DESC,  /* FI_MR_HMEM: each has a descriptor */
	IBRES_HMEM_BY_QUERY, /* it asks the drivers about every buffer */
};

/* The fid comes first, though progress is aligned to a cache line. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct ibres_domain {
	union {
		struct fid_domain fid;
		void *fid_words[IBRES_FID_WORDS];
	};
	struct ibres_progress progress;
	struct ibres_fabric *fabric;
	enum ibres_hmem_mode hmem_mode;
	atomic_uint reference_count;
	uint64_t caps; /* the default for a shared receive context */
	bool chooses_keys, uses_virtual_addresses;
	_Atomic uint64_t last_key;
	uint32_t addr_format;
	uint32_t tclass;
	/* From domain_attr->auth_key, or 0. FI_IBRES_JOB_KEY does not count. */
	uint64_t auth_secret;

	struct ibres_eq *eq;
	bool async_registration;
	struct ibres_settings settings;
	struct ibres_region_table regions;
};

/* For control calls on the domain, its AVs, regions and poll sets. */
static inline void ibres_domain_lock(struct ibres_domain *domain)
{
	ibres_progress_lock_control(&domain->progress.handle);
}

static inline void ibres_domain_unlock(struct ibres_domain *domain)
{
	ibres_progress_unlock(&domain->progress.handle);
}

/*
 * The last step of closing an object: frees it with destroy(), and drops its
 * reference on the domain. A forked child does not call destroy(). The fork may
 * have interrupted an update, and the object's files are still the parent's.
 */
int ibres_domain_close_object(struct ibres_domain *domain, struct fid *fid,
			      void (*destroy)(struct fid *fid));

/* What completion queues and counters have in common. */
struct ibres_waitable {
	struct ibres_progress_handle handle;
	struct ibres_domain *domain;
	enum fi_wait_obj wait_obj;
	struct ibres_wait_object *wait_object;
	LIST_HEAD(, ibres_poll_member) poll_members;
	atomic_uint reference_count;
};

struct ibres_cq {
	struct fid_cq fid;
	struct ibres_waitable base;
	struct ibres_completion_queue queue;
	size_t entry_size;
	_Atomic uint64_t signal_count; /* calls of fi_cq_signal() */
	_Atomic uint64_t
		waited_signal_count; /* those that ended a fi_cq_sread() */
	uint64_t tried_signal_count; /* those that fi_trywait() has seen */
	alignas(max_align_t) char error_data[IBRES_MAX_NAME_SIZE];
};

struct ibres_cntr {
	struct fid_cntr fid;
	struct ibres_waitable base;
	struct ibres_counter counter;
	/* A value plus its offset is a monotonic count of changes. */
	uint64_t success_offset, error_offset;
	uint64_t seen_error_change_count; /* by readerr or a failed wait */
	uint64_t seen_change_count;	  /* by any read or wait */
	LIST_HEAD(, ibres_cntr_waiter) waiters;
};

static inline uint64_t ibres_cntr_count_changes(const struct ibres_cntr *cntr)
{
	return ibres_counter_get_total(&cntr->counter) + cntr->success_offset +
	       cntr->error_offset;
}

static inline struct ibres_domain *ibres_domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct ibres_domain, fid);
}

static inline struct ibres_cq *ibres_cq_of(struct fid *fid)
{
	return container_of(fid, struct ibres_cq, fid.fid);
}

static inline struct ibres_cntr *ibres_cntr_of(struct fid *fid)
{
	return container_of(fid, struct ibres_cntr, fid.fid);
}

/* Whether fid has that class and belongs to this provider. */
static inline bool ibres_fid_is(const struct fid *fid, size_t fclass)
{
	return fid && fid->fclass == fclass &&
	       fid->ops->ops_open == IBRES_NOSYS;
}

/* NULL unless it is one of our completion queues or counters. */
static inline struct ibres_waitable *ibres_waitable_of(struct fid *fid)
{
	if (ibres_fid_is(fid, FI_CLASS_CQ))
		return &ibres_cq_of(fid)->base;
	return ibres_fid_is(fid, FI_CLASS_CNTR) ? &ibres_cntr_of(fid)->base :
						  NULL;
}

int ibres_getinfo(uint32_t version, const char *node, const char *service,
		  uint64_t flags, const struct fi_info *hints,
		  struct fi_info **info);

/* Returns -FI_ENODATA unless the provider supports all of the hints. */
int ibres_check_hints(uint32_t api_version, const struct fi_info *hints);

/* Returns -FI_EINVAL unless an object with these attributes can be opened. */
static inline int ibres_check_info(const struct ibres_fabric *fabric,
				   const struct fi_info *info)
{
	return !info || ibres_check_hints(fabric->fid.api_version, info) ?
		       -FI_EINVAL :
		       0;
}

/* Adds the capabilities that the requested ones imply. */
uint64_t ibres_complete_caps(uint64_t caps);

/* info->caps, without the directions that tx_attr and rx_attr omit. */
uint64_t ibres_get_endpoint_caps(const struct fi_info *info);

int ibres_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		      struct fid_domain **fid, void *context);
int ibres_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		  struct fid_cq **fid, void *context);
int ibres_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		    struct fid_cntr **fid, void *context);
int ibres_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		    struct fid_poll **fid);
/* Marks a struct ibres_waitable as ready in each poll set that contains it. */
void ibres_poll_notify(void *waitable);

int ibres_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

int ibres_query_atomic(struct fid_domain *domain, enum fi_datatype datatype,
		       enum fi_op op, struct fi_atomic_attr *attr,
		       uint64_t flags);

extern struct fi_ops_mr *const ibres_mr_ops;

/* Serves a domain's fi_mr_map_raw() and fi_mr_unmap_key(). */
int ibres_mr_control_domain(struct fid *domain, int command, void *argument);

/* wait.c: what CQs, counters and EQs have in common. */

int ibres_check_wait_obj(enum fi_wait_obj wait_obj);

void ibres_waitable_init(struct ibres_waitable *waitable,
			 struct ibres_domain *domain, enum fi_wait_obj wait_obj,
			 struct ibres_wait_object *wait_object);

static inline bool ibres_wait_needs_fd(enum fi_wait_obj wait_obj)
{
	return wait_obj == FI_WAIT_FD || wait_obj == FI_WAIT_UNSPEC;
}

int ibres_wait_control(const struct ibres_wait_object *wait_object,
		       enum fi_wait_obj wait_obj, int command, void *argument);

/* Whether a CQ has entries, or a counter has changed since it was last read. */
bool ibres_has_unread_events(struct fid *fid);

/* Sets an error entry's err_data and err_data_size to say that it has none. */
void ibres_clear_error_data(const struct ibres_fabric *fabric, void **data,
			    size_t *size);

/* Serves as fi_cq_strerror() and fi_eq_strerror(). */
const char *ibres_strerror(int error, char *buffer, size_t length);

/* eq.c. An EQ has two mutexes: for its list of domains, and for its events. */

int ibres_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		  struct fid_eq **fid, void *context);

/* Binds the queue at *slot, which must be empty, until ibres_eq_unbind(). */
int ibres_eq_bind(struct ibres_eq **slot, struct fid *fid);
/* The same for an EQ that is already bound to another object, or NULL. */
void ibres_eq_add_binding(struct ibres_eq **slot, struct ibres_eq *eq);
void ibres_eq_unbind(struct ibres_eq *eq);

/* Writes an event; an error entry if error is not 0. */
int ibres_eq_report(struct ibres_eq *eq, uint32_t type, struct fid *fid,
		    void *context, uint64_t data, int error);
int ibres_eq_trywait(struct fid *fid);

/*
 * While a join is pending, reading the EQ polls the domains that were added to
 * it. Additions are reference-counted. Call these with no lock held.
 */
int ibres_eq_add_domain(struct ibres_eq *eq, struct ibres_domain *domain);
void ibres_eq_remove_domain(struct ibres_eq *eq, struct ibres_domain *domain);

/* A join is pending until FI_JOIN_COMPLETE or ibres_eq_end_join(). */
void ibres_eq_begin_join(struct ibres_eq *eq);
void ibres_eq_end_join(struct ibres_eq *eq);

/* Whether a thread may be asleep on the queue or on its descriptor. */
bool ibres_eq_has_sleeper(const struct ibres_eq *eq);

#endif
