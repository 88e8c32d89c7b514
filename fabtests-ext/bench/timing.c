/*
 * Usage: timing SECONDS PATTERN:BYTES...
 *
 * Times each cell (a pattern at one message size) between two processes for
 * about SECONDS, and prints a line of CELL VALUE UNIT TIMED_BYTES.
 *
 * TIMING_THREAD_SAFE requests FI_THREAD_SAFE or MPI_THREAD_MULTIPLE. With
 * TIMING_DISTANCE_FILE, "+far" ends the line if the cores shared no cache.
 */
#include "core_distance.h"
#include "pair.h"

#include <err.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#define CACHE_LINE_BYTES 64
#define PAGE_BYTES 4096

/* Limits the messages in a window when they are large. */
#define WINDOW_BYTES (64 << 20)

/* A cell is timed again if the core distance changed during the timing. */
#define MAX_ATTEMPTS 3

enum unit {
	MICROSECONDS,
	THOUSANDS_PER_SECOND,
	MEGABYTES_PER_SECOND,
	RESIDENT_MEBIBYTES,
};

struct cell;

struct pattern {
	const char *name;
	/* Returns the number of messages or operations that it issued. */
	int (*run_iteration)(const struct cell *cell);
	enum pair_operation operation;
	enum unit unit;
	bool rotates_buffers; /* one buffer for each message of a window */
};

struct cell {
	const struct pattern *pattern;
	size_t size, stride;
	int window, buffer_count;
	int scratch_strides; /* before the buffers, and again after them */
};

struct timing {
	long messages;
	double seconds;
	bool far;
};

static int rank;
static struct core_distance *core_distance;
static double *control;
static uint8_t *buffers;

static uint8_t *get_buffer(const struct cell *cell, int index)
{
	return buffers + (cell->scratch_strides + index) * cell->stride;
}

static size_t get_footprint(const struct cell *cell)
{
	return (cell->buffer_count + 2 * cell->scratch_strides) * cell->stride;
}

static void post_transfer(int sender, enum pair_operation operation, void *data,
			  size_t size)
{
	if (rank == sender)
		pair_send(operation, data, size);
	else
		pair_receive(operation, data, size);
}

/* Returns the value passed by rank root, in both processes. */
static double broadcast_value(int root, double value)
{
	*control = value;
	post_transfer(root, PAIR_CONTROL, control, sizeof(*control));
	pair_wait_all();
	return *control;
}

/* Each rank sends from the buffer whose index is its rank. */
static int run_ping_pong(const struct cell *cell)
{
	enum pair_operation operation = cell->pattern->operation;

	pair_receive(operation, get_buffer(cell, !rank), cell->size);
	if (rank == 0)
		pair_send(operation, get_buffer(cell, 0), cell->size);
	pair_wait_all();
	if (rank == 1)
		pair_send(operation, get_buffer(cell, 1), cell->size);
	return 2;
}

static void post_window(const struct cell *cell)
{
	size_t step = cell->pattern->rotates_buffers ? cell->stride : 0;

	for (int i = 0; i < cell->window; i++)
		post_transfer(0, cell->pattern->operation, buffers + i * step,
			      cell->size);
}

/* Waits for the receiver's acknowledgment of the whole window. */
static int complete_window(const struct cell *cell)
{
	pair_wait_all();
	broadcast_value(1, 0);
	return cell->window;
}

static int run_stream(const struct cell *cell)
{
	if (rank == 1 && cell->pattern->operation == PAIR_MULTI_RECV)
		pair_receive_multi(buffers, cell->size, cell->window);
	else
		post_window(cell);
	return complete_window(cell);
}

/* Rank 1 posts its receives after a control message that follows the data. */
static int run_unexpected(const struct cell *cell)
{
	if (rank == 0)
		post_window(cell);
	broadcast_value(0, 0);
	if (rank == 1)
		post_window(cell);
	return complete_window(cell);
}

/* The time includes the page faults, which cost every transport the same. */
static int run_remapped(const struct cell *cell)
{
	if (mmap(get_buffer(cell, 0), cell->stride, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	if (rank == 0)
		memcpy(get_buffer(cell, 0), get_buffer(cell, 1), cell->size);
	post_transfer(0, PAIR_REMAPPED, get_buffer(cell, 0), cell->size);
	complete_window(cell);
	return 1;
}

static int run_operation(const struct cell *cell)
{
	pair_run_operation(cell->pattern->operation,
			   (char *) get_buffer(cell, 0), cell->size);
	return 1;
}

static const struct pattern patterns[] = {
	{"latency", run_ping_pong, PAIR_TAGGED, MICROSECONDS, false},
	{"resident", run_ping_pong, PAIR_TAGGED, RESIDENT_MEBIBYTES, false},
	{"untagged", run_ping_pong, PAIR_UNTAGGED, MICROSECONDS, false},
	{"vector", run_ping_pong, PAIR_VECTOR, MICROSECONDS, false},
	{"fresh", run_remapped, PAIR_REMAPPED, MICROSECONDS, false},
	{"rate", run_stream, PAIR_TAGGED, THOUSANDS_PER_SECOND, true},
	{"unexpected", run_unexpected, PAIR_TAGGED, THOUSANDS_PER_SECOND, true},
	{"multi", run_stream, PAIR_MULTI_RECV, THOUSANDS_PER_SECOND, true},
	{"reused", run_stream, PAIR_TAGGED, MEGABYTES_PER_SECOND, false},
	{"rotating", run_stream, PAIR_TAGGED, MEGABYTES_PER_SECOND, true},
	{"put", run_operation, PAIR_PUT, MICROSECONDS, false},
	{"get", run_operation, PAIR_GET, MICROSECONDS, false},
	{"swap", run_operation, PAIR_SWAP, MICROSECONDS, false},
	{"barrier", run_operation, PAIR_BARRIER, MICROSECONDS, false},
	{"broadcast", run_operation, PAIR_BROADCAST, MICROSECONDS, false},
	{"scatter", run_operation, PAIR_SCATTER, MICROSECONDS, false},
	{"gather", run_operation, PAIR_GATHER, MICROSECONDS, false},
	{"allgather", run_operation, PAIR_ALLGATHER, MICROSECONDS, false},
	{"alltoall", run_operation, PAIR_ALLTOALL, MICROSECONDS, false},
	{"reduce", run_operation, PAIR_REDUCE, MICROSECONDS, false},
	{"allreduce", run_operation, PAIR_ALLREDUCE, MICROSECONDS, false},
};

static bool is_send_buffer(const struct cell *cell, int index)
{
	return rank ==
	       (cell->pattern->run_iteration == run_ping_pong ? index : 0);
}

static uint64_t get_expected_word(int index, size_t offset)
{
	return (offset + 1) * (2 * index + 1) * 0x9e3779b97f4a7c15;
}

/* Receive buffers get the complement of the expected data; scratch gets 0. */
static void fill_buffers(const struct cell *cell)
{
	memset(buffers, 0, get_footprint(cell));
	for (int i = 0; i < cell->buffer_count; i++) {
		uint64_t flip = is_send_buffer(cell, i) ? 0 : UINT64_MAX;

		for (size_t offset = 0; offset < cell->size; offset += 8) {
			uint64_t word = get_expected_word(i, offset) ^ flip;

			memcpy(get_buffer(cell, i) + offset, &word,
			       MIN(8, cell->size - offset));
		}
	}
	if (cell->pattern->run_iteration == run_remapped)
		memcpy(get_buffer(cell, 1), get_buffer(cell, 0), cell->size);
}

static void verify_buffers(const struct cell *cell)
{
	for (int i = 0; i < cell->buffer_count; i++) {
		for (size_t offset = 0; offset < cell->size; offset += 8) {
			uint64_t word = get_expected_word(i, offset);

			if (memcmp(get_buffer(cell, i) + offset, &word,
				   MIN(8, cell->size - offset)) != 0)
				errx(EXIT_FAILURE,
				     "%s:%zu: mismatch in buffer %d, byte %zu",
				     cell->pattern->name, cell->size, i,
				     offset);
		}
	}
}

/* Returns rank 0's time in both processes, so both run the same iterations. */
static double time_iterations(const struct cell *cell, long iterations,
			      long *messages)
{
	double start, elapsed;

	broadcast_value(1, 0);
	start = get_seconds();
	for (long i = 0; i < iterations; i++)
		*messages += cell->pattern->run_iteration(cell);
	pair_wait_all();
	if (cell->pattern->run_iteration == run_operation)
		broadcast_value(1, 0);
	elapsed = get_seconds() - start;
	return broadcast_value(0, elapsed);
}

/* Doubles the batch size to amortize the control messages between batches. */
static struct timing run_for_seconds(const struct cell *cell, double seconds)
{
	struct timing total = {};
	long iterations = 1;

	while (total.seconds < seconds) {
		double elapsed =
			time_iterations(cell, iterations, &total.messages);

		total.seconds += elapsed;
		if (elapsed < seconds / 8)
			iterations *= 2;
	}
	return total;
}

static void print_result(const struct cell *cell, struct timing timing)
{
	double messages = (double) timing.messages;
	double bytes = messages * (double) cell->size;
	struct rusage usage;

	printf("%s:%zu ", cell->pattern->name, cell->size);
	switch (cell->pattern->unit) {
	case MICROSECONDS:
		printf("%f us", timing.seconds / messages * 1e6);
		break;
	case THOUSANDS_PER_SECOND:
		printf("%f k/s", messages / timing.seconds / 1e3);
		break;
	case MEGABYTES_PER_SECOND:
		printf("%f MB/s", bytes / timing.seconds / 1e6);
		break;
	case RESIDENT_MEBIBYTES:
		getrusage(RUSAGE_SELF, &usage);
		printf("%f MiB", (double) usage.ru_maxrss / 1024);
		break;
	}
	printf(" %.0f%s\n", bytes, timing.far ? " +far" : "");
	fflush(stdout);
}

static void measure_cell(const struct cell *cell, double seconds)
{
	struct timing timing;
	bool was_far;
	int attempts = 0;

	if (!pair_is_supported(cell->pattern->operation, cell->size))
		return;
	/* The warm-up includes connection setup and memory registration. */
	run_for_seconds(cell, seconds / 4);
	fill_buffers(cell);
	do {
		was_far = core_distance_is_far(core_distance, rank);
		timing = run_for_seconds(cell, seconds);
		timing.far = core_distance_is_far(core_distance, rank);
	} while (timing.far != was_far && ++attempts < MAX_ATTEMPTS);
	verify_buffers(cell);
	if (rank == 0)
		print_result(cell, timing);
}

static struct cell make_cell(const struct pattern *pattern, size_t size)
{
	struct cell cell = {
		.pattern = pattern, .size = size, .buffer_count = 1};

	if (pattern->operation == PAIR_SWAP)
		cell.size = roundup(size, 8);
	cell.stride = roundup(MAX(size, 1), CACHE_LINE_BYTES);
	cell.window = MAX(2, MIN(PAIR_WINDOW, WINDOW_BYTES / cell.stride));
	if (pattern->operation == PAIR_MULTI_RECV)
		cell.stride = size;
	if (pattern->run_iteration == run_remapped)
		cell.stride = roundup(cell.stride, PAGE_BYTES);
	if (pattern->run_iteration == run_remapped ||
	    pattern->run_iteration == run_operation)
		cell.scratch_strides = 2;
	if (pattern->run_iteration == run_ping_pong || pattern->rotates_buffers)
		cell.buffer_count = pattern->rotates_buffers ? cell.window : 2;
	return cell;
}

static struct cell parse_cell(const char *text)
{
	for (size_t i = 0; i < sizeof(patterns) / sizeof(*patterns); i++) {
		size_t length = strlen(patterns[i].name), size;
		char *end;

		if (strncmp(text, patterns[i].name, length) != 0 ||
		    text[length] != ':')
			continue;
		size = strtoul(text + length + 1, &end, 10);
		if (!*end && size <= INT_MAX)
			return make_cell(&patterns[i], size);
	}
	errx(EXIT_FAILURE, "%s is not PATTERN:BYTES", text);
}

int main(int argc, char **argv)
{
	double seconds = argc > 2 ? strtod(argv[1], NULL) : 0;
	struct pair_options options = {.size = PAGE_BYTES,
				       .thread_safe =
					       getenv("TIMING_THREAD_SAFE")};

	if (seconds <= 0)
		errx(EXIT_FAILURE, "usage: timing SECONDS PATTERN:BYTES...");
	for (int i = 2; i < argc; i++) {
		struct cell cell = parse_cell(argv[i]);

		options.size =
			MAX(options.size, PAGE_BYTES + get_footprint(&cell));
		options.operations |= 1U << cell.pattern->operation;
	}
	options.memory = mmap(NULL, options.size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (options.memory == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	control = options.memory;
	buffers = (uint8_t *) options.memory + PAGE_BYTES;

	rank = pair_open(&options, argv);
	pin_to_cpu(rank);
	core_distance = core_distance_open();
	/* Unwritten pages would all map to the kernel's zero page. */
	memset(options.memory, 1, options.size);
	for (int i = 2; i < argc; i++) {
		struct cell cell = parse_cell(argv[i]);

		measure_cell(&cell, seconds);
	}
	pair_close();
	return EXIT_SUCCESS;
}
