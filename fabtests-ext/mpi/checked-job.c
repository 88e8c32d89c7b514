/*
 * An MPI job that checks every byte it receives. It does not depend on ibres:
 * the launcher selects the transport.
 */

#include <limits.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	MIB = 1 << 20,
	GUARD_SIZE = 64,
	GUARD_BYTE = 0xa5,
	BURST_LENGTH = 200,
	BURST_SLOT = 40000,
};

enum tag {
	TAG_POSTED,
	TAG_PROBED,
	TAG_SYNCHRONOUS,
	TAG_BURST,
	TAG_ANY_SOURCE
};

static int rank, rank_count, next, previous;

/* Sent to the next rank: a lower bound for the transport's counters. */
static uint64_t ring_bytes;

[[noreturn]] static void fail(const char *test, int size, const char *message)
{
	fprintf(stderr, "rank %d: %s, %d bytes: %s\n", rank, test, size,
		message);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

/* Returns size + GUARD_SIZE bytes, all set to GUARD_BYTE. */
static uint8_t *allocate_guarded(size_t size)
{
	uint8_t *buffer = malloc(size + GUARD_SIZE);

	if (!buffer)
		fail("allocation", (int) size, "out of memory");
	return memset(buffer, GUARD_BYTE, size + GUARD_SIZE);
}

/* Every word is distinct, so stale or misplaced data is detected. */
static void fill_pattern(uint8_t *buffer, int size, int sender,
			 int sequence_number)
{
	const uint64_t multiplier = 0x9e3779b97f4a7c15;
	uint64_t word =
		((size * multiplier + sender) * multiplier + sequence_number) *
		multiplier;
	int offset = 0;

	for (; size - offset >= 8; offset += 8, word += multiplier)
		memcpy(buffer + offset, &word, 8);
	memcpy(buffer + offset, &word, size - offset);
}

static uint8_t *make_message(int size, int sender, int sequence_number)
{
	uint8_t *message = allocate_guarded(size);

	fill_pattern(message, size, sender, sequence_number);
	return message;
}

[[noreturn]] static void fail_with_range(const char *test,
					 const uint8_t *buffer,
					 const uint8_t *expected, int size)
{
	int first = 0, end = size, unwritten = 0;
	char message[128];

	while (buffer[first] == expected[first])
		first++;
	while (buffer[end - 1] == expected[end - 1])
		end--;
	for (int i = first; i < end; i++)
		unwritten += buffer[i] == GUARD_BYTE;
	snprintf(
		message, sizeof(message),
		"wrong data from %d to %d of %p, where %d bytes look unwritten",
		first, end, (const void *) buffer, unwritten);
	fail(test, size, message);
}

/* Also checks the GUARD_SIZE bytes that follow the message. */
static void expect_message(const char *test, const uint8_t *buffer, int size,
			   int sender, int sequence_number)
{
	uint8_t *expected = make_message(size, sender, sequence_number);

	if (memcmp(buffer, expected, size) != 0)
		fail_with_range(test, buffer, expected, size);
	if (memcmp(buffer + size, expected + size, GUARD_SIZE) != 0)
		fail(test, size, "written past the end");
	free(expected);
}

static void expect_status(const char *test, MPI_Status *status, int size,
			  int sender, enum tag tag)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	if (count != size)
		fail(test, size, "wrong length");
	if (status->MPI_SOURCE != sender || status->MPI_TAG != (int) tag)
		fail(test, size, "wrong sender or tag");
}

/* The receive is posted before the message arrives. */
static void test_posted(int size)
{
	uint8_t *out = make_message(size, rank, TAG_POSTED);
	uint8_t *in = allocate_guarded(size);
	MPI_Request receive;
	MPI_Status status;

	MPI_Irecv(in, size, MPI_BYTE, previous, TAG_POSTED, MPI_COMM_WORLD,
		  &receive);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Send(out, size, MPI_BYTE, next, TAG_POSTED, MPI_COMM_WORLD);
	MPI_Wait(&receive, &status);
	expect_status("posted", &status, size, previous, TAG_POSTED);
	expect_message("posted", in, size, previous, TAG_POSTED);
	ring_bytes += size;
	free(in);
	free(out);
}

/* The message arrives before the receive is posted. */
static void test_probed(int size)
{
	uint8_t *out = make_message(size, rank, TAG_PROBED);
	uint8_t *in = allocate_guarded(size);
	MPI_Request send;
	MPI_Status status;

	MPI_Isend(out, size, MPI_BYTE, next, TAG_PROBED, MPI_COMM_WORLD, &send);
	MPI_Probe(previous, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
	expect_status("probe", &status, size, previous, TAG_PROBED);
	MPI_Recv(in, size, MPI_BYTE, previous, TAG_PROBED, MPI_COMM_WORLD,
		 MPI_STATUS_IGNORE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	expect_message("probe", in, size, previous, TAG_PROBED);
	ring_bytes += size;
	free(in);
	free(out);
}

static void test_synchronous(int size)
{
	uint8_t *out = make_message(size, rank, TAG_SYNCHRONOUS);
	uint8_t *in = allocate_guarded(size);
	MPI_Request send;
	int complete;

	MPI_Issend(out, size, MPI_BYTE, next, TAG_SYNCHRONOUS, MPI_COMM_WORLD,
		   &send);
	/* Between the barriers every message has arrived and none is matched.
	 */
	MPI_Probe(previous, TAG_SYNCHRONOUS, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Test(&send, &complete, MPI_STATUS_IGNORE);
	if (complete)
		fail("ssend", size, "completed before it was matched");
	MPI_Barrier(MPI_COMM_WORLD);

	MPI_Recv(in, size, MPI_BYTE, previous, TAG_SYNCHRONOUS, MPI_COMM_WORLD,
		 MPI_STATUS_IGNORE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	expect_message("ssend", in, size, previous, TAG_SYNCHRONOUS);
	ring_bytes += size;
	free(in);
	free(out);
}

static void receive_from_all_ranks(int size)
{
	bool *has_sent = calloc(rank_count, sizeof(*has_sent));

	if (!has_sent)
		fail("any source", size, "out of memory");
	for (int i = 1; i < rank_count; i++) {
		uint8_t *in = allocate_guarded(size);
		MPI_Status status;
		int sender;

		MPI_Recv(in, size, MPI_BYTE, MPI_ANY_SOURCE, TAG_ANY_SOURCE,
			 MPI_COMM_WORLD, &status);
		sender = status.MPI_SOURCE;
		if (sender < 1 || sender >= rank_count || has_sent[sender])
			fail("any source", size, "wrong sender");
		has_sent[sender] = true;
		expect_status("any source", &status, size, sender,
			      TAG_ANY_SOURCE);
		expect_message("any source", in, size, sender, TAG_ANY_SOURCE);
		free(in);
	}
	free(has_sent);
}

static void test_any_source(int size)
{
	uint8_t *out = make_message(size, rank, TAG_ANY_SOURCE);

	if (rank == 0)
		receive_from_all_ranks(size);
	else
		MPI_Send(out, size, MPI_BYTE, 0, TAG_ANY_SOURCE,
			 MPI_COMM_WORLD);
	/* Keeps the next size's messages out of this round. */
	MPI_Barrier(MPI_COMM_WORLD);
	free(out);
}

static int get_burst_message_size(int sequence_number, int max_size)
{
	int size = sequence_number % 4 ? sequence_number :
					 BURST_SLOT - sequence_number;

	return size < max_size ? size : max_size;
}

/* Small messages must not overtake the large ones between them. */
static void test_order(int max_size)
{
	MPI_Request sends[BURST_LENGTH];
	uint8_t *out[BURST_LENGTH];

	for (int i = 0; i < BURST_LENGTH; i++) {
		int size = get_burst_message_size(i, max_size);

		out[i] = make_message(size, rank, i);
		MPI_Isend(out[i], size, MPI_BYTE, next, TAG_BURST,
			  MPI_COMM_WORLD, &sends[i]);
		ring_bytes += size;
	}
	for (int i = 0; i < BURST_LENGTH; i++) {
		int size = get_burst_message_size(i, max_size);
		uint8_t *in = allocate_guarded(BURST_SLOT);
		MPI_Status status;

		MPI_Recv(in, BURST_SLOT, MPI_BYTE, previous, TAG_BURST,
			 MPI_COMM_WORLD, &status);
		expect_status("order", &status, size, previous, TAG_BURST);
		expect_message("order", in, size, previous, i);
		free(in);
	}
	for (int i = 0; i < BURST_LENGTH; i++) {
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
		free(out[i]);
	}
}

static void test_broadcast(int size)
{
	int root = size % rank_count;
	uint8_t *buffer = rank == root ? make_message(size, root, 0) :
					 allocate_guarded(size);

	MPI_Bcast(buffer, size, MPI_BYTE, root, MPI_COMM_WORLD);
	expect_message("bcast", buffer, size, root, 0);
	free(buffer);
}

static void test_allreduce(int size)
{
	uint8_t *sum = make_message(size, rank, 0);

	MPI_Allreduce(MPI_IN_PLACE, sum, size, MPI_BYTE, MPI_BXOR,
		      MPI_COMM_WORLD);
	/* XORing out the other ranks' inputs must leave this rank's. */
	for (int other = next; other != rank;
	     other = (other + 1) % rank_count) {
		uint8_t *contribution = make_message(size, other, 0);

		for (int i = 0; i < size; i++)
			sum[i] ^= contribution[i];
		free(contribution);
	}
	expect_message("allreduce", sum, size, rank, 0);
	free(sum);
}

static void test_alltoall(int size)
{
	size_t block = (size_t) size + GUARD_SIZE;
	uint8_t *out = allocate_guarded(block * rank_count);
	uint8_t *in = memset(allocate_guarded(block * rank_count), 0,
			     block * rank_count);

	for (int to = 0; to < rank_count; to++)
		fill_pattern(out + to * block, size, rank, to);
	MPI_Alltoall(out, (int) block, MPI_BYTE, in, (int) block, MPI_BYTE,
		     MPI_COMM_WORLD);
	for (int from = 0; from < rank_count; from++)
		expect_message("alltoall", in + from * block, size, from, rank);
	free(in);
	free(out);
}

/* The larger sizes get fewer tests, so that an emulated machine can finish. */
static void test_size(int size)
{
	test_posted(size);
	if (size > 4 * MIB + 1)
		return;
	test_probed(size);
	if (size > MIB / 4 + 1)
		return;
	test_synchronous(size);
	test_any_source(size);
	test_broadcast(size);
	test_allreduce(size);
	test_alltoall(size);
}

/* Protocol thresholds are usually powers of two, so test both sides of each. */
static void test_sizes_up_to(int max_size)
{
	for (long power = 1; power < max_size; power *= power < MIB ? 2 : 4) {
		test_size((int) power - 1);
		test_size((int) power);
		test_size((int) power + 1);
	}
	test_size(max_size);
}

/* Generates traffic for the fault tests until stop_file exists. */
static void repeat_until(const char *stop_file, int max_size)
{
	for (int stop = 0; !stop;) {
		double start = MPI_Wtime();

		test_order(max_size);
		test_posted(max_size);
		stop = !access(stop_file, F_OK);
		MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_LOR,
			      MPI_COMM_WORLD);
		if (rank == 0)
			printf("round %f\n", MPI_Wtime() - start);
		fflush(stdout);
	}
}

/* Returns -1 unless text is a number from 0 to INT_MAX. */
static int parse_size(const char *text)
{
	char *end;
	long size = strtol(text, &end, 10);

	return end == text || *end || size < 0 || size > INT_MAX ? -1 : size;
}

int main(int argc, char **argv)
{
	int max_size = argc == 2 || argc == 3 ? parse_size(argv[1]) : -1;

	if (max_size < 0) {
		fprintf(stderr,
			"usage: %s LARGEST_MESSAGE_IN_BYTES [STOP_FILE]\n",
			argv[0]);
		return EXIT_FAILURE;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
	next = (rank + 1) % rank_count;
	previous = (rank + rank_count - 1) % rank_count;

	if (argc == 3)
		repeat_until(argv[2], max_size);
	else
		test_sizes_up_to(max_size);
	test_order(max_size);

	/* A rank that failed never gets here. */
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks found every byte right, in messages of 0 to %d bytes\n"
		       "bytes sent round the ring: %llu\n",
		       rank_count, max_size,
		       (unsigned long long) ring_bytes * rank_count);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
