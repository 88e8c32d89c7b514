/*
 * What runs in an agent's child process. Each of the coordinator's commands
 * gets one reply, which is {"error"} if it fails:
 *
 *   list_rails      {"list": [{"link", "device"}]}
 *   list_providers  {"list": [{"provider", "device"}]}
 *   open            {"address"}, given "provider", "device" and for ibres
 * "link" measure         the results, given the peer's "address" and "is_first"
 *   stop            the agent replies once the child has ended
 */
#ifndef IBRES_QUALIFY_TASK_H
#define IBRES_QUALIFY_TASK_H

#include "fi_ext_ibres.h"
#include "message.h"
#include "qualify.h"

#include <rdma/fi_errno.h>

/* The most messages in flight. */
#define MAX_WINDOW 128

/* agent.c. Replies with the error, and ends the child. */
[[noreturn]] void fail_task(const char *format, ...)
	__attribute__((format(printf, 1, 2)));

/* discovery.c */
json_object *list_rails(void);
json_object *list_providers(void);

/* endpoint.c */

struct endpoint {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr; /* NULL unless the provider needs one */
	fi_addr_t peer;
	unsigned char *buffer; /* holds every message */
	unsigned pending_sends, pending_recvs;
	size_t received_bytes;
	/* A context is reused only after its operation has completed. */
	struct fi_context2 send_contexts[MAX_WINDOW], recv_contexts[MAX_WINDOW];
	unsigned send_count, recv_count;
};

/* Returns the matches, or NULL. Either argument may be NULL, for any. */
struct fi_info *find_provider(const char *provider, const char *domain);

void open_endpoint(struct endpoint *endpoint, const char *provider,
		   const char *domain, size_t buffer_size);
void close_endpoint(struct endpoint *endpoint);

/* Addresses are hexadecimal text. The result is in a static buffer. */
const char *get_address(const struct endpoint *endpoint);
void set_peer(struct endpoint *endpoint, const char *address);

void post_send(struct endpoint *endpoint, size_t offset, size_t length);
void post_recv(struct endpoint *endpoint, size_t offset, size_t length);
void poll_completions(struct endpoint *endpoint);

/* Returns ibres's counters in a static array, or none for another provider. */
size_t read_counters(const struct endpoint *endpoint,
		     const struct fi_ibres_counter **counters);

/* measurement.c */
size_t get_buffer_size(void);

/* Returns the results for the direction toward this endpoint. */
json_object *measure_pair(struct endpoint *endpoint, bool is_first);

#endif
