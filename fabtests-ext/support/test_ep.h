/*
 * An endpoint with its fabric, domain, AV and CQ, and a loop that polls every
 * open one. Open and close endpoints only while no other thread polls.
 */
#ifndef SUPPORT_TEST_EP_H
#define SUPPORT_TEST_EP_H

#include "check.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sys/queue.h>

#define API_VERSION FI_VERSION(1, 17)
#define LOOPBACK "127.0.0.1"
#define MAX_ADOPTED 8

/* Other providers' names can exceed FI_NAME_MAX. */
#define MAX_NAME_SIZE 256

/* A zero field selects the value that an MPI library would use. */
struct test_ep_attr {
	/* If set, the endpoint owns it and ignores the next group of fields. */
	struct fi_info *info;

	/* Arguments and hints for fi_getinfo(). */
	const char *service; /* a port to bind on loopback */
	const char *auth_key;
	uint64_t caps, order;  /* added to those of allocate_hints() */
	uint64_t omitted_caps; /* removed from them */
	uint64_t op_flags;
	uint32_t api_version;
	uint32_t addr_format;
	enum fi_threading threading;
	enum fi_progress progress;
	bool shared_tx;

	enum fi_av_type av_type;
	const char *av_name;
	size_t av_count;
	uint64_t av_flags;
	struct fi_cq_attr cq;
	uint64_t cq_bind_flags;
	struct test_ep *sibling; /* owns the domain and AV; must close later */
	bool disabled;		 /* the caller calls test_ep_enable() */
};

struct test_ep {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	char name[MAX_NAME_SIZE];
	size_t name_size;
	bool has_sibling;
	bool skip_polling;	    /* in poll_endpoints() */
	struct op *null_context_op; /* gets the next entry without a context */
	struct fid *adopted[MAX_ADOPTED];
	size_t adopted_count;
	LIST_ENTRY(test_ep) link;
};

/* Hints for messaging, as an MPI library sets them. The caller frees them. */
struct fi_info *allocate_hints(void);

/*
 * Returns the first match for hints from the provider that FI_PROVIDER names
 * in full, such as "tcp;ofi_rxm", or else from ibres. Frees hints.
 */
struct fi_info *get_provider_info(uint32_t api_version, struct fi_info *hints);

#define OPEN_ENDPOINT(...) test_ep_open(&(struct test_ep_attr) {__VA_ARGS__})
struct test_ep *test_ep_open(const struct test_ep_attr *attr);

/* Also fills in name. */
void test_ep_enable(struct test_ep *endpoint);

/* Closes only the fid_ep. */
void test_ep_close_fid(struct test_ep *endpoint);
void test_ep_close(struct test_ep *endpoint);
void close_all_endpoints(void);

/* test_ep_close() closes adopted objects after the fid_ep, newest first. */
void test_ep_adopt(struct test_ep *endpoint, struct fid *fid);

/* Registers a region, which the endpoint adopts. */
struct fid_mr *test_ep_register_memory(struct test_ep *endpoint, void *start,
				       size_t size, uint64_t access,
				       uint64_t key);

fi_addr_t test_ep_insert_name(struct test_ep *endpoint, const void *name);

/*
 * Reads each CQ once and passes its entries to op_complete(). It requires
 * FI_CQ_FORMAT_TAGGED, the default, and a struct op as every context.
 */
void poll_endpoints(void);

/*
 * Under ThreadSanitizer, orders the caller with the progress thread of every
 * RMA target; otherwise it does nothing. The test and that thread both access
 * the target's memory, ordered by the request and its response. On shm those
 * pass through two mappings of one ring, which the sanitizer cannot relate.
 */
void synchronize_rma_targets(void);

#define WAIT_UNTIL(condition)                                                  \
	do {                                                                   \
		REPEAT_UNTIL(condition, poll_endpoints());                     \
		synchronize_rma_targets();                                     \
	} while (0)

/* Repeats a call while it returns -FI_EAGAIN, and fails on any other error. */
#define POST(call)                                                             \
	do {                                                                   \
		ssize_t posted;                                                \
		synchronize_rma_targets();                                     \
		WAIT_UNTIL((posted = (call)) != -FI_EAGAIN);                   \
		must_succeed(posted, #call);                                   \
	} while (0)

#endif
