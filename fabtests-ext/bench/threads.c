/*
 * Times 8-byte messages on one thread and on two, and prints CELL VALUE UNIT.
 * Each thread sends to its own endpoint, in one FI_THREAD_SAFE domain.
 */
#include "support/test_ep.h"
#include "timer.h"

#include <pthread.h>
#include <stdio.h>

#define MAX_THREADS 2
#define SECONDS 0.5
#define MESSAGES_PER_CLOCK_READ 256

struct thread {
	pthread_t id;
	int cpu_index;
	struct test_ep *endpoint;
	fi_addr_t address;
	double message_rate;
};

static void exchange_message(const struct thread *thread, uint64_t sent)
{
	struct test_ep *endpoint = thread->endpoint;
	struct fi_cq_tagged_entry entry;
	struct fi_context2 context;
	uint64_t received = ~sent;
	ssize_t ret;

	MUST(fi_trecv(endpoint->ep, &received, sizeof(received), NULL,
		      FI_ADDR_UNSPEC, 0, 0, &context));
	MUST(fi_tinject(endpoint->ep, &sent, sizeof(sent), thread->address, 0));
	while ((ret = fi_cq_read(endpoint->cq, &entry, 1)) == -FI_EAGAIN)
		;
	REQUIRE(ret == 1 && received == sent);
}

static void *measure_rate(void *context)
{
	struct thread *thread = context;
	uint64_t message_count = 0;
	double start, elapsed;

	pin_to_cpu(thread->cpu_index);
	start = get_seconds();
	do {
		for (int i = 0; i < MESSAGES_PER_CLOCK_READ; i++)
			exchange_message(thread, message_count++);
	} while ((elapsed = get_seconds() - start) < SECONDS);
	thread->message_rate = (double) message_count / elapsed;
	return NULL;
}

int main(void)
{
	struct thread threads[MAX_THREADS] = {};

	for (int i = 0; i < MAX_THREADS; i++) {
		struct test_ep *endpoint =
			OPEN_ENDPOINT(.threading = FI_THREAD_SAFE,
				      .sibling = threads[0].endpoint);

		threads[i] = (struct thread){
			.cpu_index = i,
			.endpoint = endpoint,
			.address =
				test_ep_insert_name(endpoint, endpoint->name),
		};
	}
	for (int thread_count = 1; thread_count <= MAX_THREADS;
	     thread_count++) {
		double total_rate = 0;

		for (int i = 0; i < thread_count; i++)
			REQUIRE(!pthread_create(&threads[i].id, NULL,
						measure_rate, &threads[i]));
		for (int i = 0; i < thread_count; i++) {
			pthread_join(threads[i].id, NULL);
			total_rate += threads[i].message_rate;
		}
		printf("threads:%d %f M/s\n", thread_count, total_rate / 1e6);
	}
	close_all_endpoints();
	return EXIT_SUCCESS;
}
