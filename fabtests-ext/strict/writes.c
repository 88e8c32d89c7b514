/*
 * RDMA writes that complete before their data is visible at the target. The
 * data is copied and withheld until a read on the queue pair, or a delay.
 */
#include "strict.h"
#include <time.h>

#define DELAY_NS 200000000

struct delayed_write {
	TAILQ_ENTRY(delayed_write) link;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_send_wr wr;
	int64_t deadline; /* 0 once it has been posted */
	char data[];
};

static TAILQ_HEAD(, delayed_write) writes = TAILQ_HEAD_INITIALIZER(writes);

static int64_t get_time_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Whether a read is executed before any completion could report the write. */
static bool is_flushed_by_chain(const struct ibv_send_wr *wr)
{
	while (wr->opcode != IBV_WR_RDMA_READ && wr->next &&
	       !(wr->send_flags & IBV_SEND_SIGNALED))
		wr = wr->next;
	return wr->opcode == IBV_WR_RDMA_READ;
}

/* Turns *wr into a zero-length write, which generates the completion. */
static void withhold_data(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct delayed_write *write;
	size_t length = 0;
	char *end;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	write = malloc(sizeof(*write) + length);
	ENFORCE(write, "malloc() succeeds");
	*write = (struct delayed_write){
		.qp = qp,
		.mr = REAL(ibv_reg_mr_iova2)(qp->pd, write->data, length,
					     (uintptr_t) write->data, 0),
		.wr = {.num_sge = 1, .opcode = wr->opcode, .wr = wr->wr},
		.deadline = get_time_ns() + DELAY_NS,
	};
	ENFORCE(write->mr, "the wrapper can register memory");
	end = write->data;
	for (int i = 0; i < wr->num_sge; i++)
		end = mempcpy(end,
			      strict_get_host_address(qp->pd, &wr->sg_list[i]),
			      wr->sg_list[i].length);
	TAILQ_INSERT_TAIL(&writes, write, link);
	wr->num_sge = 0;
}

static void post_data(struct delayed_write *write)
{
	struct ibv_sge sge = {(uintptr_t) write->data, write->mr->length,
			      write->mr->lkey};
	struct ibv_send_wr wr = write->wr, *bad_wr;

	wr.sg_list = &sge;
	strict_find_context(write->qp->context)
		->real.post_send(write->qp, &wr, &bad_wr);
	write->deadline = 0;
}

void strict_delay_write(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct delayed_write *write;

	if (!wr->num_sge)
		return;
	if (!is_flushed_by_chain(wr)) {
		withhold_data(qp, wr);
		return;
	}
	TAILQ_FOREACH (write, &writes, link) {
		if (write->qp == qp && write->deadline)
			post_data(write);
	}
}

void strict_post_due_writes(void)
{
	struct delayed_write *write;

	TAILQ_FOREACH (write, &writes, link) {
		if (write->deadline && write->deadline <= get_time_ns())
			post_data(write);
	}
}

void strict_discard_writes(const struct ibv_qp *qp)
{
	struct delayed_write *write, *next;

	TAILQ_FOREACH_SAFE (write, &writes, link, next) {
		if (write->qp != qp)
			continue;
		TAILQ_REMOVE(&writes, write, link);
		ibv_dereg_mr(write->mr);
		free(write);
	}
}
