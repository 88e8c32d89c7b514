/* pair.h on MPI. MPI's default error handler terminates the job. */
#include "pair.h"

#include <err.h>
#include <stdint.h>
#include <stdlib.h>

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static MPI_Request requests[PAIR_WINDOW + 1];
static int pending;
static int rank, peer;

static char *base;
static MPI_Win window = MPI_WIN_NULL;

int pair_open(const struct pair_options *options, char **)
{
	int level =
		options->thread_safe ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
	int ranks, provided;

	MPI_Init_thread(NULL, NULL, level, &provided);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	if (ranks != 2 || provided < level)
		errx(EXIT_FAILURE, "requires 2 ranks and thread level %d",
		     level);
	peer = !rank;
	base = options->memory;
	/* Only on demand: some transports fail MPI_Win_create(). */
	if (options->operations &
	    (1 << PAIR_PUT | 1 << PAIR_GET | 1 << PAIR_SWAP)) {
		MPI_Win_create(base, (MPI_Aint) options->size, 1, MPI_INFO_NULL,
			       WORLD, &window);
		MPI_Win_lock_all(0, window);
	}
	return rank;
}

void pair_close(void)
{
	if (window != MPI_WIN_NULL) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	MPI_Finalize();
}

bool pair_is_supported(enum pair_operation operation, size_t)
{
	return operation != PAIR_UNTAGGED && operation != PAIR_MULTI_RECV;
}

/* The datatype is valid until a call with a different size. */
static MPI_Datatype get_vector_type(size_t size)
{
	static MPI_Datatype type;
	static size_t cached_size = SIZE_MAX;
	int lengths[PAIR_SEGMENT_COUNT], offsets[PAIR_SEGMENT_COUNT];

	if (size == cached_size)
		return type;
	if (cached_size != SIZE_MAX)
		MPI_Type_free(&type);
	for (int i = 0; i < PAIR_SEGMENT_COUNT; i++) {
		offsets[i] = (int) pair_get_segment_offset(
			size, PAIR_SEGMENT_COUNT - 1 - i);
		lengths[i] = (int) pair_get_segment_offset(
				     size, PAIR_SEGMENT_COUNT - i) -
			     offsets[i];
	}
	MPI_Type_indexed(PAIR_SEGMENT_COUNT, lengths, offsets, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	cached_size = size;
	return type;
}

void pair_send(enum pair_operation operation, void *buffer, size_t size)
{
	bool vector = operation == PAIR_VECTOR;

	MPI_Isend(buffer, vector ? 1 : (int) size,
		  vector ? get_vector_type(size) : MPI_BYTE, peer,
		  operation == PAIR_CONTROL, WORLD, &requests[pending++]);
}

void pair_receive(enum pair_operation operation, void *buffer, size_t size)
{
	bool vector = operation == PAIR_VECTOR;

	MPI_Irecv(buffer, vector ? 1 : (int) size,
		  vector ? get_vector_type(size) : MPI_BYTE, peer,
		  operation == PAIR_CONTROL, WORLD, &requests[pending++]);
}

void pair_receive_multi(void *buffer, size_t size, int count)
{
	errx(EXIT_FAILURE, "MPI has no multi-receive (%d x %zu bytes at %p)",
	     count, size, buffer);
}

void pair_wait_all(void)
{
	static MPI_Status statuses[PAIR_WINDOW + 1];

	/* The analyzer cannot see requests that other functions started. */
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker) */
	MPI_Waitall(pending, requests, statuses);
	pending = 0;
}

static void run_rma_operation(enum pair_operation operation, char *buffer,
			      int size)
{
	MPI_Aint displacement = buffer - base;
	int words = size / 8;

	if (rank != (operation == PAIR_GET))
		return;
	if (operation == PAIR_PUT)
		MPI_Put(buffer, size, MPI_BYTE, peer, displacement, size,
			MPI_BYTE, window);
	else if (operation == PAIR_GET)
		MPI_Get(buffer, size, MPI_BYTE, peer, displacement, size,
			MPI_BYTE, window);
	else
		MPI_Get_accumulate(buffer, words, MPI_UINT64_T, buffer + size,
				   words, MPI_UINT64_T, peer, displacement,
				   words, MPI_UINT64_T, MPI_REPLACE, window);
	MPI_Win_flush(peer, window);
}

/*
 * Where a collective takes two blocks, they start at buffer or at before, so
 * that rank 0's buffer is the block that arrives in rank 1's buffer. In a
 * reduction, rank 1 contributes its zeroed scratch.
 */
void pair_run_operation(enum pair_operation operation, char *buffer,
			size_t bytes)
{
	char *before = buffer - bytes, *after = buffer + bytes;
	int size = (int) bytes;

	switch (operation) {
	case PAIR_BARRIER:
		MPI_Barrier(WORLD);
		break;
	case PAIR_BROADCAST:
		MPI_Bcast(buffer, size, MPI_BYTE, 0, WORLD);
		break;
	case PAIR_SCATTER:
		MPI_Scatter(before, size, MPI_BYTE, rank ? buffer : after, size,
			    MPI_BYTE, 0, WORLD);
		break;
	case PAIR_GATHER:
		MPI_Gather(rank ? before : buffer, size, MPI_BYTE, buffer, size,
			   MPI_BYTE, 1, WORLD);
		break;
	case PAIR_ALLGATHER:
		MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, buffer, size, MPI_BYTE,
			      WORLD);
		break;
	case PAIR_ALLTOALL:
		MPI_Alltoall(rank ? before - bytes : before, size, MPI_BYTE,
			     rank ? buffer : after, size, MPI_BYTE, WORLD);
		break;
	case PAIR_REDUCE:
		MPI_Reduce(rank ? after : buffer, rank ? buffer : after, size,
			   MPI_BYTE, MPI_BOR, 1, WORLD);
		break;
	case PAIR_ALLREDUCE:
		MPI_Allreduce(rank ? after : buffer, rank ? buffer : after,
			      size, MPI_BYTE, MPI_BOR, WORLD);
		break;
	default:
		run_rma_operation(operation, buffer, size);
	}
}
