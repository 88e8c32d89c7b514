/*
 * Measures one direction between two endpoints, and then the other. The
 * receiver drives it: each of its requests asks the sender for a window of
 * messages.
 */
#include "base/clock.h"
#include "statistics.h"
#include "task.h"

#include <unistd.h>

#define SMALL_SIZE 8
#define BANDWIDTH_WINDOW 16

/* Too little in flight to overflow a queue, so that any loss is the link's. */
#define LOSS_SIZE 4000
#define LOSS_WINDOW 8

/* A slow link gets more than --time, up to a limit, to send enough packets. */
#define MIN_LOSS_WINDOWS 32
#define MAX_LOSS_EXTENSION (2 * IBRES_S)

#define MIN_SAMPLES 3
#define MAX_SAMPLES 65536

/* The window stops growing once it takes this fraction of --time. */
#define MIN_WINDOWS_PER_TIMING 8

enum request_type : uint8_t {
	SEND_DATA,
	SEND_PATTERN,
	SEND_COUNTERS,
	FINISH,
};

struct request {
	uint32_t size;
	uint8_t count;
	enum request_type type;
	uint16_t seed;
};

/* A request and its reply are the two halves of a round trip. */
static_assert(sizeof(struct request) == SMALL_SIZE);

/* The buffer holds the request to send, the one received, and the messages. */
#define TX_REQUEST_OFFSET 0
#define RX_REQUEST_OFFSET 64
#define DATA_OFFSET 4096

struct packet_counts {
	uint64_t sent, retransmitted, duplicates;
};

struct receiver {
	struct endpoint *endpoint;
	uint16_t seed;
	int64_t corrupt_count; /* of windows */
};

size_t get_buffer_size(void)
{
	return DATA_OFFSET + BANDWIDTH_WINDOW * options.message_size;
}

/* Depends on the offset, so that misplaced data is detected too. */
static unsigned char get_pattern_byte(uint16_t seed, size_t offset)
{
	return ibres_mix_key((offset + 1) * (2 * (uint64_t) seed + 1)) >> 56;
}

static struct packet_counts read_packet_counts(const struct endpoint *endpoint)
{
	const struct fi_ibres_counter *counters;
	size_t count = read_counters(endpoint, &counters);
	struct packet_counts counts = {};

	for (size_t i = 0; i < count; i++) {
		if (!strcmp(counters[i].name, "tx_packets"))
			counts.sent += counters[i].value;
		else if (!strcmp(counters[i].name, "resends"))
			counts.retransmitted = counters[i].value;
		else if (!strcmp(counters[i].name, "duplicates"))
			counts.duplicates = counters[i].value;
	}
	return counts;
}

static void wait_for_zero(struct endpoint *endpoint, const unsigned *pending)
{
	while (*pending)
		poll_completions(endpoint);
}

static void send_window(struct endpoint *endpoint, struct request request)
{
	size_t length = (size_t) request.count * request.size;
	unsigned char *data = endpoint->buffer + DATA_OFFSET;

	if (request.type > FINISH || request.count > MAX_WINDOW ||
	    length > get_buffer_size() - DATA_OFFSET)
		fail_task(
			"a request is corrupt, or --size differs between ranks");
	if (request.type == SEND_COUNTERS) {
		struct packet_counts counts = read_packet_counts(endpoint);

		memcpy(data, &counts, sizeof(counts));
	}
	for (size_t i = 0; request.type == SEND_PATTERN && i < length; i++)
		data[i] = get_pattern_byte(request.seed, i);
	for (size_t i = 0; i < request.count; i++)
		post_send(endpoint, DATA_OFFSET + i * request.size,
			  request.size);
}

static void run_sender(struct endpoint *endpoint)
{
	struct request request = {};

	while (request.type != FINISH) {
		post_recv(endpoint, RX_REQUEST_OFFSET, sizeof(request));
		alarm(options.timeout_seconds);
		wait_for_zero(endpoint, &endpoint->pending_sends);
		wait_for_zero(endpoint, &endpoint->pending_recvs);
		memcpy(&request, endpoint->buffer + RX_REQUEST_OFFSET,
		       sizeof(request));
		send_window(endpoint, request);
	}
}

/* Returns the seconds from the request to the last message. */
static double fetch_window(struct receiver *receiver, enum request_type type,
			   size_t size, unsigned count)
{
	struct request request = {size, count, type, ++receiver->seed};
	struct endpoint *endpoint = receiver->endpoint;
	ibres_time start, end;

	alarm(options.timeout_seconds);
	endpoint->received_bytes = 0;
	for (size_t i = 0; i < count; i++)
		post_recv(endpoint, DATA_OFFSET + i * size, size);
	memcpy(endpoint->buffer + TX_REQUEST_OFFSET, &request, sizeof(request));
	start = ibres_read_clock();
	post_send(endpoint, TX_REQUEST_OFFSET, sizeof(request));
	wait_for_zero(endpoint, &endpoint->pending_recvs);
	end = ibres_read_clock();
	wait_for_zero(endpoint, &endpoint->pending_sends);
	return (double) (end - start) / IBRES_S;
}

static void check_window(struct receiver *receiver, size_t size, unsigned count)
{
	const unsigned char *data = receiver->endpoint->buffer + DATA_OFFSET;
	size_t length = size * count, offset = 0;

	fetch_window(receiver, SEND_PATTERN, size, count);
	while (offset < length &&
	       data[offset] == get_pattern_byte(receiver->seed, offset))
		offset++;
	receiver->corrupt_count +=
		offset < length || receiver->endpoint->received_bytes != length;
}

/* Returns the median seconds for each message, with up to max_window in flight.
 */
static double time_messages(struct receiver *receiver, size_t size,
			    unsigned max_window)
{
	double max_seconds =
		(double) options.duration / IBRES_S / MIN_WINDOWS_PER_TIMING;
	static double samples[MAX_SAMPLES];
	unsigned window = 1;
	size_t count = 0;

	for (ibres_time end = ibres_read_clock() + options.duration;
	     count < MIN_SAMPLES ||
	     (count < MAX_SAMPLES && ibres_read_clock() < end);) {
		double seconds =
			fetch_window(receiver, SEND_DATA, size, window);

		/* A slow link keeps a small window, so that the timing ends. */
		if (window < max_window && seconds < max_seconds) {
			window *= 2;
			count = 0;
			end = ibres_read_clock() + options.duration;
		} else {
			samples[count++] = seconds / window;
		}
	}
	check_window(receiver, size, window);
	return get_quantile(samples, count, 0.5);
}

/* The reply follows every earlier packet, so their duplicates are counted. */
static struct packet_counts fetch_packet_counts(struct receiver *receiver)
{
	struct packet_counts counts;

	fetch_window(receiver, SEND_COUNTERS, sizeof(counts), 1);
	memcpy(&counts, receiver->endpoint->buffer + DATA_OFFSET,
	       sizeof(counts));
	counts.duplicates = read_packet_counts(receiver->endpoint).duplicates;
	return counts;
}

/* A retransmission that arrives as a duplicate was not caused by a lost packet.
 */
static void measure_loss(struct receiver *receiver, json_object *results)
{
	struct packet_counts before = fetch_packet_counts(receiver), after;
	ibres_time end = ibres_read_clock() + options.duration;
	int64_t lost_count;

	for (int i = 0; ibres_read_clock() <
			end + (i < MIN_LOSS_WINDOWS ? MAX_LOSS_EXTENSION : 0);
	     i++)
		fetch_window(receiver, SEND_DATA, LOSS_SIZE, LOSS_WINDOW);
	after = fetch_packet_counts(receiver);
	lost_count = (int64_t) (after.retransmitted - before.retransmitted) -
		     (int64_t) (after.duplicates - before.duplicates);
	set_integer(results, "packets", (int64_t) (after.sent - before.sent));
	set_integer(results, "lost_packets", MAX(lost_count, 0));
}

static json_object *run_receiver(struct endpoint *endpoint)
{
	json_object *results = json_object_new_object();
	struct receiver receiver = {.endpoint = endpoint};
	size_t large_size = options.message_size;

	/* This also sets up the connections, which must not be timed. */
	for (size_t size = 1; size < large_size; size = 4 * size + 1)
		check_window(&receiver, size, 1);
	check_window(&receiver, large_size, 1);
	set_real(results, "latency_us",
		 1e6 * time_messages(&receiver, SMALL_SIZE, 1) / 2);
	set_real(results, "messages_per_second",
		 1 / time_messages(&receiver, SMALL_SIZE, MAX_WINDOW));
	measure_loss(&receiver, results);
	set_real(results, "bytes_per_second",
		 (double) large_size / time_messages(&receiver, large_size,
						     BANDWIDTH_WINDOW));
	set_integer(results, "corrupt_windows", receiver.corrupt_count);
	fetch_window(&receiver, FINISH, 0, 0);
	return results;
}

json_object *measure_pair(struct endpoint *endpoint, bool is_first)
{
	json_object *results;

	if (!is_first)
		run_sender(endpoint);
	results = run_receiver(endpoint);
	if (is_first)
		run_sender(endpoint);
	return results;
}
