/*
 * Usage: raw_latency SECONDS shm|udp|verbs
 *
 * The one-way latency of 8 bytes with no protocol: through a shared cache line,
 * a UDP datagram on loopback, or a UD datagram. The output format is that of
 * timing.c.
 */
#include "core_distance.h"
#include "endpoint.h"
#include "support/process_group.h"

#include <err.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BATCH 64

static int fd;
static uint64_t words[2];
static struct endpoint *ep;
static struct {
	alignas(128) _Atomic uint64_t word;
} *cache_lines;

/* Each transfer function sends a nonzero word, or receives if word is 0. */
static uint64_t transfer_by_cache_line(uint64_t word)
{
	static uint64_t last;

	if (word) {
		atomic_store_explicit(&cache_lines[process_rank].word, word,
				      memory_order_release);
		return word;
	}
	while ((word = cache_lines[!process_rank].word) == last)
		;
	return last = word;
}

static void open_socket(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_addr.s_addr =
					      htonl(INADDR_LOOPBACK)};
	struct sockaddr_in addresses[2];
	socklen_t size = sizeof(address);

	fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	if (fd < 0 || bind(fd, (void *) &address, size) ||
	    getsockname(fd, (void *) &address, &size))
		err(EXIT_FAILURE, "socket");
	process_allgather(&address, size, addresses);
	if (connect(fd, (void *) &addresses[!process_rank], size))
		err(EXIT_FAILURE, "connect");
}

static uint64_t transfer_by_socket(uint64_t word)
{
	if (word)
		send(fd, &word, sizeof(word), 0);
	while (!word)
		recv(fd, &word, sizeof(word), 0);
	return word;
}

static void open_verbs(void)
{
	struct endpoint_name name = {}, names[2];

	ep = endpoint_open(words, sizeof(words), &name);
	endpoint_receive(ep, &words[1], sizeof(*words));
	process_allgather(&name, sizeof(name), names);
	endpoint_connect(ep, &names[!process_rank]);
}

static uint64_t transfer_by_verbs(uint64_t word)
{
	words[0] = word;
	while (word ? !endpoint_try_send(ep, words, sizeof(word)) :
		      endpoint_poll(ep))
		;
	if (word)
		return word;
	word = words[1];
	endpoint_receive(ep, &words[1], sizeof(word));
	return word;
}

static void time_ping_pong(uint64_t (*transfer)(uint64_t word), double seconds,
			   bool far)
{
	double start = 0, elapsed = 0;
	uint64_t word = 1;

	for (; elapsed < seconds; word++) {
		if (word == BATCH)
			start = get_seconds();
		if (transfer(word) != transfer(0))
			errx(EXIT_FAILURE, "data mismatch in word %lu", word);
		if (start && (word + 1) % BATCH == 0)
			elapsed = get_seconds() - start;
	}
	transfer(UINT64_MAX);
	word = 2 * (word - BATCH);
	printf("latency:8 %f us %lu%s\n", elapsed * 1e6 / (double) word,
	       8 * word, far ? " +far" : "");
}

int main(int argc, char **argv)
{
	uint64_t (*transfer)(uint64_t word) = transfer_by_cache_line, word;
	bool far;

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: raw_latency SECONDS shm|udp|verbs");
	cache_lines =
		mmap(NULL, 2 * sizeof(*cache_lines), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (cache_lines == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	process_group_fork(2);
	process_pin_to_cpu();
	if (!strcmp(argv[2], "udp")) {
		open_socket();
		transfer = transfer_by_socket;
	} else if (!strcmp(argv[2], "verbs")) {
		open_verbs();
		transfer = transfer_by_verbs;
	}
	far = core_distance_is_far(core_distance_open(), process_rank);
	if (process_rank == 0)
		time_ping_pong(transfer, strtod(argv[1], NULL), far);
	while (process_rank == 1 && (word = transfer(0)) != UINT64_MAX)
		transfer(word);
	return EXIT_SUCCESS;
}
