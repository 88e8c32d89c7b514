/*
 * Sends and receives that check themselves. Each completes at most once; a
 * message matches one receive that accepts it, in order, and arrives intact.
 * Whether an operation had to succeed is for the test to say.
 */
#ifndef SIM_OPS_H
#define SIM_OPS_H

#include "node.h"
#include "rma/initiator.h"
#include <rdma/fi_errno.h>

struct sim_spec {
	size_t length;
	uint64_t flags; /* FI_CLAIM peeks first, and claims what it finds */
	uint64_t tag, ignore; /* with FI_TAGGED */
	size_t iov_count;
};

struct sim_access {
	struct sim_window *window;
	enum ibres_rma_opcode opcode;
	size_t offset;
	bool refused; /* by a window that was closing, or a write in doubt */
};

struct sim_op {
	struct sim_spec spec;
	struct sim_node *node, *other; /* other is NULL for any source */
	struct iovec iov[IBRES_IOV_LIMIT];
	struct sim_op *match;	  /* once the receive has completed */
	struct sim_access access; /* if it has a window */
	bool is_send, peeking, holds_buffer;
	bool done; /* it has completed, or its node has closed */
	int error; /* truncation is checked, and is not one */
	ibres_time done_at;
};

/* Returns NULL, with errno set, if the worker refuses. */
struct sim_op *sim_try_send(struct sim_node *from, struct sim_node *to,
			    struct sim_spec spec);
struct sim_op *sim_post_send(struct sim_node *from, struct sim_node *to,
			     struct sim_spec spec);
struct sim_op *sim_post_recv(struct sim_node *node, struct sim_node *from,
			     struct sim_spec spec);

#define sim_send(from, to, ...)                                                \
	sim_post_send(from, to, (struct sim_spec) {.length = __VA_ARGS__})
#define sim_recv(node, from, ...)                                              \
	sim_post_recv(node, from, (struct sim_spec) {.length = __VA_ARGS__})

/* Posts that many receives and sends, and returns the last receive. */
struct sim_op *sim_stream(struct sim_node *from, struct sim_node *to,
			  unsigned count, size_t length);

/* Runs until the operation is done, and returns its error. */
int sim_wait(const struct sim_op *op);

/* Runs until idle. Every operation must have succeeded and matched. */
void sim_complete_all(void);

/* Transfers one message, and runs until idle. */
void sim_transfer(struct sim_node *from, struct sim_node *to, size_t length);

void sim_for_each_op(void (*visit)(const struct sim_op *op));

/* For windows. */
struct sim_op *sim_op_make(struct sim_node *node, struct sim_node *other,
			   struct sim_spec spec);
void sim_op_handle_post_result(struct sim_op *op, int ret);
const char *sim_op_get_payload(const struct sim_op *op);

/* For the nodes. */
void sim_ops_poll_completions(struct sim_node *node);
void sim_ops_abandon(struct sim_node *node);
void sim_ops_finish(void);

#endif
