/* The real link, between simulated nodes of one process. */
#include "sim/window.h"
#include <sys/resource.h>

#define SHARED_COPY_LENGTH (1 << 20)
#define MEDIUM_LENGTH 60000

static struct sim_node *sender, *receiver;

static void set_up(void)
{
	sim_start();
	sender = sim_open(.links = IBRES_SHM | IBRES_UDP);
	receiver = sim_open(.links = IBRES_SHM | IBRES_UDP);
}

TestSuite(shm, .init = set_up, .fini = sim_finish);

static const struct ibres_rail_stats *get_stats(const struct sim_node *node)
{
	return &node->worker.shm->rail.stats;
}

static void allow_descriptors(bool allow)
{
	struct rlimit limit;

	sim_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
	/* Polling one descriptor needs a limit of at least 1. */
	limit.rlim_cur = allow ? limit.rlim_max : 1;
	sim_assert_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

Test(shm, sender_and_receiver_each_copy_a_part)
{
	sim_transfer(receiver, sender, 8);
	sim_send(sender, receiver, SHARED_COPY_LENGTH);
	sim_run_for(IBRES_MS);
	sim_recv(receiver, sender, SHARED_COPY_LENGTH);
	sim_complete_all();
	sim_assert_eq(get_stats(sender)->write_bytes,
		      SHARED_COPY_LENGTH / 2 - 8192);
	sim_assert_eq(get_stats(receiver)->read_bytes,
		      SHARED_COPY_LENGTH / 2 + 8192);
}

Test(shm, no_peer_writes_to_a_process_under_memcheck)
{
	setenv("LD_PRELOAD", "/usr/libexec/valgrind/vgpreload_memcheck.so", 1);
	receiver = sim_open(.links = IBRES_SHM);
	unsetenv("LD_PRELOAD");
	sim_transfer(receiver, sender, 8);
	sim_send(sender, receiver, SHARED_COPY_LENGTH);
	sim_run_for(IBRES_MS);
	sim_recv(receiver, sender, SHARED_COPY_LENGTH);
	sim_complete_all();
	sim_assert_eq(get_stats(sender)->write_bytes, 0);
	sim_assert(get_stats(receiver)->read_bytes >= SHARED_COPY_LENGTH / 2);
}

/* Advances 2 us at each call, so that every timed copy appears slow. */
static ibres_time read_slow_clock(struct ibres_worker *worker)
{
	static ibres_time offset;

	offset += 2 * IBRES_US;
	return sim.now + offset;
}

/* Transfers message_count messages, and returns how many used CMA. */
static uint64_t count_cma_transfers(int message_count)
{
	uint64_t before = get_stats(receiver)->read_bytes;

	for (int i = 0; i < message_count; i++)
		sim_transfer(sender, receiver, MEDIUM_LENGTH);
	return (get_stats(receiver)->read_bytes - before) / MEDIUM_LENGTH;
}

Test(shm, medium_messages_use_the_ring_only_while_it_is_faster)
{
	auto steady_clock = sender->worker.read_clock;

	sender->worker.shm->cma_cost = (struct ibres_cma_cost){1000, 100};
	sim_assert_eq(count_cma_transfers(8), 0);
	sender->worker.read_clock = read_slow_clock;
	count_cma_transfers(128);
	sim_assert_eq(count_cma_transfers(64), 63);
	sender->worker.read_clock = steady_clock;
	count_cma_transfers(64);
	sim_assert_eq(count_cma_transfers(8), 0);
}

Test(shm, a_slow_ring_is_used_if_cma_is_slower)
{
	sender->worker.shm->cma_cost = (struct ibres_cma_cost){1000, 1000};
	sender->worker.read_clock = read_slow_clock;
	sim_assert_eq(count_cma_transfers(192), 0);
}

Test(shm, cma_is_timed_when_the_ring_first_is)
{
	const struct ibres_cma_cost *cost = &sender->worker.shm->cma_cost;

	count_cma_transfers(8);
	sim_assert_eq(cost->ns_per_kib, 0);
	count_cma_transfers(64);
	sim_assert(cost->ns_per_kib > 0 && cost->ns_per_kib < UINT16_MAX);
}

Test(shm, medium_rma_uses_a_fast_ring)
{
	struct sim_window *window = sim_window_open(receiver, false);

	sim_access(sender, window, IBRES_RMA_WRITE, 30000);
	sim_access(sender, window, IBRES_RMA_READ, MEDIUM_LENGTH);
	sim_complete_all();
	sim_assert_eq(get_stats(receiver)->read_bytes, 0);
	sim_assert_eq(get_stats(receiver)->write_bytes, 0);
}

/* Reads and writes from two peers are all pending at the same poll. */
Test(shm, batched_copies_are_separated_by_peer_and_direction)
{
	struct sim_node *node =
		sim_open(.links = IBRES_SHM,
			 .config.rendezvous = IBRES_RENDEZVOUS_READ);
	struct sim_window *window = sim_window_open(node, false);
	struct sim_node *others[] = {sender, receiver};

	node->is_paused = true;
	for (int i = 0; i < 24; i++)
		sim_access(others[i % 2], window,
			   i % 3 ? IBRES_RMA_WRITE : IBRES_RMA_READ, 33000 + i);
	sim_run_for(IBRES_MS);
	node->is_paused = false;
	sim_complete_all();
	sim_assert(get_stats(node)->read_bytes > 16 * 33000);
	sim_assert(get_stats(node)->write_bytes > 8 * 33000);
}

Test(shm, the_receiver_claims_the_token_of_a_paused_sender)
{
	sim_transfer(receiver, sender, 8);
	sim_send(sender, receiver, SHARED_COPY_LENGTH);
	sender->is_paused = true;
	sim_assert_eq(sim_wait(sim_recv(receiver, sender, SHARED_COPY_LENGTH)),
		      0);
	sender->is_paused = false;
	sim_complete_all();
	sim_assert_eq(get_stats(sender)->write_bytes, 0);
}

Test(shm, ring_bytes_is_rounded_and_clamped)
{
	static const struct {
		size_t requested, expected;
	} sizes[] = {{1, 8 << 10}, {100000, 100 << 10}, {SIZE_MAX, 16 << 20}};

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct sim_node *node = sim_open(.links = IBRES_SHM);
		const struct ibres_ring *ring;

		node->worker.shm->tuning.ring_bytes = sizes[i].requested;
		sim_stream(node, receiver, 20, MEDIUM_LENGTH);
		sim_complete_all();
		ring = &sim_peer(node, receiver)->transport.pair->out;
		sim_assert_eq(sizeof(*ring->shared) + ring->size,
			      sizes[i].expected);
	}
}

Test(shm, a_ring_outlives_its_writer)
{
	receiver->is_paused = true;
	sim_stream(sender, receiver, 10, 8);
	sim_close(sender);
	sim_run();
	sim_assert_eq(sender->state, SIM_CLOSED);
	receiver->is_paused = false;
	sim_complete_all();
}

Test(shm, a_hello_stays_queued_at_the_open_file_limit)
{
	sim_stream(sender, receiver, 1, 8);
	allow_descriptors(false);
	sim_run_for(100 * IBRES_US);
	allow_descriptors(true);
	sim_complete_all();
	sim_assert(strstr(sim_reports(), "ulimit -n"));
}

/* The receiver cannot make a ring, so its own messages take the channel. */
Test(shm, a_channel_disconnect_does_not_overtake_a_queued_ring)
{
	allow_descriptors(false);
	sim_transfer(receiver, sender, 8);
	allow_descriptors(true);
	receiver->is_paused = true;
	sim_stream(sender, receiver, 1, 8);
	sim_close(sender);
	sim_run();
	receiver->is_paused = false;
	sim_complete_all();
}

Test(shm, a_channel_disconnect_does_not_overtake_unread_records)
{
	allow_descriptors(false);
	sim_transfer(receiver, sender, 8);
	allow_descriptors(true);
	sim_transfer(sender, receiver, 8);
	receiver->is_paused = true;
	sim_stream(sender, receiver, 1, 8);
	sim_close(sender);
	sim_run();
	receiver->is_paused = false;
	sim_complete_all();
}

Test(shm, a_reader_that_stops_with_records_unread_times_out)
{
	sim_transfer(sender, receiver, 8);
	receiver->is_paused = true;
	sim_send(sender, receiver, 8);
	sim_run();
	sim_assert(!sim_peer(sender, receiver)->transport.pair);
	sim_assert(strstr(sim_reports(), "FI_IBRES_PEER_TIMEOUT"));
}

Test(shm, the_wait_for_a_stopped_reader_is_not_polled)
{
	receiver->is_paused = true;
	sim_stream(sender, receiver, 100, 8000);
	sim_run_for(2 * IBRES_S);
	sim_assert(TAILQ_EMPTY(&sender->worker.shm->lists[IBRES_SHM_WAITING]));
	receiver->is_paused = false;
	sim_complete_all();
}

Test(shm, the_only_link_has_no_limit_on_peers)
{
	struct sim_node *node = sim_open(.links = IBRES_SHM);

	node->worker.shm->writer_count = 5000;
	sim_transfer(node, receiver, 8);
}

/* All send at once, so that the receiver's socket drops some doorbells. */
Test(shm, idle_rings_are_not_polled_until_their_doorbell)
{
	struct sim_node *clients[200];
	struct sim_op *recvs[ARRAY_SIZE(clients)];
	const struct ibres_shm *shm = receiver->worker.shm;

	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		clients[i] =
			sim_open(.links = IBRES_SHM, .is_timer_driven = true);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
			recvs[i] = sim_stream(clients[i], receiver, 1, 8);
		sim_run_for(round ? IBRES_MS : IBRES_S);
		for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
			sim_assert(recvs[i]->done && !recvs[i]->error);
		sim_run_for(IBRES_S);
		sim_assert_eq(shm->in_count, ARRAY_SIZE(clients));
		sim_assert_eq(shm->reader_count, 128);
	}
}

Test(shm, only_an_equal_host_id_that_covers_the_namespace_is_local)
{
	struct ibres_addr self, addr;

	ibres_addr_from_sockaddr(&self,
				 &(struct sockaddr_in){.sin_family = AF_INET});
	addr = self;
	sim_assert(!ibres_shm_is_local(&self, &addr));
	ibres_shm_add_namespace_to_host(&self);
	ibres_shm_add_namespace_to_host(&addr);
	sim_assert(ibres_shm_is_local(&self, &addr));
	addr.host++;
	sim_assert(!ibres_shm_is_local(&self, &addr));
}
