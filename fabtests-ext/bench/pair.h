/*
 * Two processes that exchange ordered messages. pair_fabric.c and pair_mpi.c
 * implement this interface, so timing.c measures both APIs with the same loops.
 * An error terminates both processes.
 */
#ifndef BENCH_PAIR_H
#define BENCH_PAIR_H

#include <stddef.h>

/* Messages that may be posted between waits, plus one PAIR_CONTROL message. */
#define PAIR_WINDOW 64

enum pair_operation {
	PAIR_TAGGED,
	PAIR_CONTROL,  /* tagged, with a separate tag */
	PAIR_REMAPPED, /* tagged, from newly mapped memory */
	PAIR_UNTAGGED,
	PAIR_VECTOR,	 /* tagged, as an iovec in reverse order */
	PAIR_MULTI_RECV, /* received by pair_receive_multi() */

	/* For pair_run_operation(): copy rank 0's buffer to rank 1's. */
	PAIR_PUT,
	PAIR_GET,
	PAIR_SWAP, /* an atomic on every 8 bytes */
	PAIR_BARRIER,
	PAIR_BROADCAST,
	PAIR_SCATTER,
	PAIR_GATHER,
	PAIR_ALLGATHER,
	PAIR_ALLTOALL,
	PAIR_REDUCE,
	PAIR_ALLREDUCE,
};

#define PAIR_SEGMENT_COUNT 4

/* The last segment includes the remainder; PAIR_SEGMENT_COUNT gives size. */
static inline size_t pair_get_segment_offset(size_t size, int index)
{
	return index < PAIR_SEGMENT_COUNT ? size / PAIR_SEGMENT_COUNT * index :
					    size;
}

struct pair_options {
	void *memory; /* contains every buffer */
	size_t size;
	unsigned operations; /* bit mask of enum pair_operation */
	bool thread_safe;
};

/* Returns the rank: 0 in one process and 1 in the other. */
int pair_open(const struct pair_options *options, char **arguments);
void pair_close(void);

bool pair_is_supported(enum pair_operation operation, size_t size);

void pair_send(enum pair_operation operation, void *buffer, size_t size);
void pair_receive(enum pair_operation operation, void *buffer, size_t size);

/* Receives count messages into one FI_MULTI_RECV buffer, and waits for them. */
void pair_receive_multi(void *buffer, size_t size, int count);

/*
 * Collective and blocking. It may use 2 * size bytes before the buffer, and as
 * many after it, as scratch.
 */
void pair_run_operation(enum pair_operation operation, char *buffer,
			size_t size);

/* Completes every posted send and receive. */
void pair_wait_all(void);

#endif
