/*
 * The socket protocol: a hello passes a ring, and a doorbell wakes a peer.
 *
 * A ring's descriptor is usually sent at once, so that the writer may close
 * without waiting for the reader. But descriptors queued at stopped peers count
 * toward a limit for each user. So past shm->max_in_flight only peers that
 * answer a PING are sent one, and if the kernel refuses even that, they open it
 * through /proc. A ring that waits to be sent holds no descriptor.
 */
#include "base/exhaustion.h"
#include "base/log.h"
#include "base/memfd.h"
#include "cma.h"
#include "pair.h"
#include <sys/stat.h>
#include <unistd.h>

/* Bounds the process's mappings. Further peers use the network if they can. */
#define MAX_WRITERS 4096

/* Descriptors held open for peers to find through /proc. */
#define MAX_EXPORTED 32

#define MIN_RETRY_DELAY (100 * IBRES_US)

/* The first peers get tuning.ring_bytes, the next an eighth, the rest a 32nd.
 */
#define LARGE_RING_COUNT 8
#define MEDIUM_RING_COUNT 24

#define RING_ALIGNMENT 4096

/*
 * Later peers get smaller rings, so that 255 of them take 4.5 MiB by default. A
 * message longer than half a ring passes through it only if it is eager, or CMA
 * is unavailable.
 */
static size_t choose_ring_bytes(const struct ibres_shm *shm)
{
	size_t bytes = MIN(shm->tuning.ring_bytes, IBRES_RING_MAX_BYTES);

	if (shm->writer_count >= LARGE_RING_COUNT + MEDIUM_RING_COUNT)
		bytes /= 32;
	else if (shm->writer_count >= LARGE_RING_COUNT)
		bytes /= 8;
	return MAX(roundup(bytes, RING_ALIGNMENT), IBRES_RING_MIN_BYTES);
}

static int send_doorbell(struct ibres_shm *shm, const struct ibres_addr *to,
			 enum ibres_doorbell_type type)
{
	struct ibres_doorbell doorbell = {
		.addr = shm->self->addr,
		.key = ibres_compute_tx_key(shm->self, to->incarnation),
		.type = type,
	};

	return ibres_socket_send(shm, to, &doorbell, sizeof(doorbell), -1);
}

/* Once the delay has grown to their interval, the liveness checks retry. */
static void schedule_retry(struct ibres_shm_pair *pair)
{
	struct ibres_shm *shm = pair->shm;

	if (pair->retry_delay < shm->tuning.keepalive_interval)
		pair->retry_delay += MIN_RETRY_DELAY + pair->retry_delay / 4;
	ibres_shm_monitor(pair);
	if (pair->retry_delay >= shm->tuning.keepalive_interval) {
		ibres_shm_list_remove(pair, IBRES_SHM_RETRYING);
		return;
	}
	pair->retry_time = shm->now + pair->retry_delay;
	shm->next_retry = MIN(shm->next_retry, pair->retry_time);
	ibres_shm_list_add(pair, IBRES_SHM_RETRYING);
}

void ibres_shm_ring_doorbell(struct ibres_shm_pair *pair)
{
	int ret = send_doorbell(pair->shm, pair->addr, IBRES_DOORBELL_WAKE);

	/* A peer whose queue is full will service all of its pairs. */
	pair->doorbell_pending = ret && ret != -EAGAIN && ret != -ECONNREFUSED;
	if (pair->doorbell_pending)
		schedule_retry(pair);
}

IBRES_OUTLINE void ibres_shm_wake(struct ibres_shm_pair *pair,
				  atomic_bool *asleep)
{
	if (atomic_exchange(asleep, false))
		ibres_shm_ring_doorbell(pair);
}

static struct ibres_hello make_hello(const struct ibres_shm_pair *pair)
{
	const struct ibres_identity *self = pair->shm->self;

	return (struct ibres_hello){
		.addr = self->addr,
		.key = ibres_compute_tx_key(self, pair->addr->incarnation),
		.cookie_address = (uintptr_t) &self->addr.incarnation,
		.epoch = pair->epoch,
	};
}

static void send_proc_hello(struct ibres_shm_pair *pair)
{
	struct ibres_proc_hello message = {make_hello(pair), pair->exported_fd,
					   0};
	struct stat file;

	if (fstat(pair->exported_fd, &file))
		return;
	message.inode = file.st_ino;
	ibres_socket_send(pair->shm, pair->addr, &message, sizeof(message), -1);
}

/* Returns a descriptor for pair->out, which it creates if there is none yet. */
static int open_ring(struct ibres_shm_pair *pair)
{
	int fd;

	if (pair->exported_fd >= 0)
		return pair->exported_fd;
	fd = pair->out.shared ? ibres_ring_share(&pair->out) :
				ibres_ring_create(&pair->out,
						  choose_ring_bytes(pair->shm));
	if (fd >= 0)
		ibres_cma_allow(pair, fd);
	return fd;
}

void ibres_shm_end_handshake(struct ibres_shm_pair *pair)
{
	struct ibres_shm *shm = pair->shm;

	if (pair->exported_fd >= 0) {
		close(pair->exported_fd);
		shm->exported_count--;
	}
	shm->unsent_count -= pair->hello_pending;
	shm->in_flight_count -= pair->descriptor_in_flight;
	pair->exported_fd = -1;
	pair->hello_pending = pair->descriptor_in_flight = false;
}

/* Returns -EAGAIN at a full queue, or at the limit on descriptors in flight. */
static int send_hello(struct ibres_shm_pair *pair, bool peer_is_running)
{
	struct ibres_hello hello = make_hello(pair);
	struct ibres_shm *shm = pair->shm;
	int fd = open_ring(pair), ret;

	if (fd < 0)
		return fd;
	ret = ibres_socket_send(shm, pair->addr, &hello, sizeof(hello), fd);
	if (ret == -ETOOMANYREFS) {
		ret = -EAGAIN;
		pair->needs_pong = true;
		if (peer_is_running && pair->exported_fd < 0 &&
		    shm->exported_count < MAX_EXPORTED) {
			pair->exported_fd = fd;
			shm->exported_count++;
		}
		if (pair->exported_fd >= 0)
			send_proc_hello(pair);
	}
	if (fd != pair->exported_fd)
		close(fd);
	if (ret)
		return ret;
	ibres_shm_end_handshake(pair);
	pair->descriptor_in_flight = true;
	shm->in_flight_count++;
	return 0;
}

static int send_hello_or_ping(struct ibres_shm_pair *pair)
{
	struct ibres_shm *shm = pair->shm;
	int ret;

	if (pair->needs_pong || shm->in_flight_count >= shm->max_in_flight) {
		ret = send_doorbell(shm, pair->addr, IBRES_DOORBELL_PING);
		return ret ? ret : -EAGAIN;
	}
	/* A probe costs less than moving the ring to a new memfd. */
	ret = pair->hello_pending ? ibres_socket_probe(pair->addr) : 0;
	return ret ? ret : send_hello(pair, false);
}

static int check_refusal(struct ibres_shm_pair *pair)
{
	if (!pair->in.shared &&
	    !ibres_shm_is_local(&pair->shm->self->addr, pair->addr))
		return -ECONNREFUSED;
	ibres_shm_mark_lost(pair, ECONNRESET);
	return -ECONNRESET;
}

IBRES_OUTLINE int ibres_shm_pair_connect(struct ibres_shm_pair *pair,
					 bool has_fallback)
{
	struct ibres_shm *shm = pair->shm;
	int ret = has_fallback && shm->writer_count >= MAX_WRITERS ?
			  -ENOSPC :
			  send_hello_or_ping(pair);

	if (ret && ret != -EAGAIN && ibres_socket_is_gone(pair->addr))
		ret = -ECONNREFUSED;
	if (ret == -ECONNREFUSED || (ret && ret != -EAGAIN && has_fallback)) {
		ibres_log_info(
			FI_LOG_EP_CTRL, "shm: cannot send a ring to %s: %s",
			ibres_addr_format(pair->addr).text,
			ret == -ENOSPC ? "the endpoint has too many rings" :
					 strerror(-ret));
		ibres_cma_revoke(pair);
		ibres_ring_unmap(&pair->out);
		return ret == -ECONNREFUSED ? check_refusal(pair) : ret;
	}
	if (!pair->out.shared &&
	    ibres_ring_allocate(&pair->out, IBRES_RING_MIN_BYTES))
		return -ENOMEM;
	shm->writer_count++;
	ibres_shm_monitor(pair);
	if (!ret)
		return 0;
	if (ret != -EAGAIN)
		ibres_report_once(
			"a peer on this host must wait, because its ring cannot be set up: %s",
			ibres_describe_error(ret).text);
	pair->hello_pending = true;
	shm->unsent_count++;
	schedule_retry(pair);
	return 0;
}

void ibres_shm_retry(struct ibres_shm_pair *pair)
{
	if (pair->hello_pending && !pair->error &&
	    send_hello_or_ping(pair) == -ECONNREFUSED)
		ibres_shm_mark_lost(pair, ECONNRESET);
	if (pair->doorbell_pending)
		ibres_shm_ring_doorbell(pair);
	if (pair->hello_pending || pair->doorbell_pending) {
		schedule_retry(pair);
	} else {
		pair->retry_delay = 0;
		ibres_shm_list_remove(pair, IBRES_SHM_RETRYING);
	}
}

void ibres_shm_run_retries(struct ibres_shm *shm)
{
	struct ibres_shm_pair *pair, *next;

	if (shm->now < shm->next_retry)
		return;
	shm->next_retry = IBRES_NEVER;
	TAILQ_FOREACH_SAFE (pair, &shm->lists[IBRES_SHM_RETRYING],
			    links[IBRES_SHM_RETRYING], next) {
		if (shm->now >= pair->retry_time)
			ibres_shm_retry(pair);
		else
			shm->next_retry =
				MIN(shm->next_retry, pair->retry_time);
	}
}

/* Returns an error only if a later attempt may succeed. */
static int accept_ring(struct ibres_shm *shm, const struct ibres_hello *hello,
		       int ring_fd, pid_t pid)
{
	struct ibres_shm_pair *pair;
	struct ibres_ring ring;
	int ret = ibres_ring_map(&ring, ring_fd);

	if (ret == -ENOMEM || ret == -EAGAIN || ret == -ENFILE)
		return ret;
	if (ret) {
		shm->unknown_key_drops++;
		return 0;
	}
	/* A writer repeats a hello that goes through /proc. */
	if (ring.shared->accepted)
		goto unmap;
	ret = ibres_shm_reserve_reader(shm);
	if (!ret)
		ret = shm->listener.accept_peer(shm->listener.context,
						&hello->addr, hello->epoch,
						&pair);
	if (ret == -ENOMEM)
		goto unmap;
	if (ret || pair->in.shared) {
		atomic_store(&ring.shared->closed, ECONNABORTED);
		send_doorbell(shm, &hello->addr, IBRES_DOORBELL_WAKE);
		ret = 0;
		goto unmap;
	}
	ring.shared->accepted = true;
	pair->in = ring;
	shm->in_count++;
	ibres_shm_add_reader(pair);
	ibres_cma_open(pair, pid, hello->cookie_address);
	/* The writer may already have closed. */
	ibres_shm_service_pair(pair);
	return 0;
unmap:
	ibres_ring_unmap(&ring);
	return ret;
}

/* The writer repeats it until the ring is accepted, so failures are ignored. */
static void handle_proc_hello(struct ibres_shm *shm,
			      const struct ibres_proc_hello *message, pid_t pid)
{
	int fd = ibres_memfd_open_remote(pid, message->fd, message->inode);

	if (fd < 0)
		return;
	accept_ring(shm, &message->hello, fd, pid);
	close(fd);
	send_doorbell(shm, &message->hello.addr, IBRES_DOORBELL_WAKE);
}

static void handle_doorbell(struct ibres_shm *shm,
			    const struct ibres_doorbell *doorbell)
{
	struct ibres_hash_node *node =
		ibres_hash_table_find(&shm->pairs, doorbell->addr.incarnation);
	struct ibres_shm_pair *pair;

	if (doorbell->type == IBRES_DOORBELL_PING)
		send_doorbell(shm, &doorbell->addr, IBRES_DOORBELL_PONG);
	if (!node)
		return;
	pair = container_of(node, struct ibres_shm_pair, node);
	ibres_shm_service_pair(pair);
	if (doorbell->type == IBRES_DOORBELL_PONG && pair->hello_pending)
		send_hello(pair, true);
}

/* Every type of message starts with the sender's address and key. */
static bool is_authentic(const struct ibres_shm *shm,
			 const struct ibres_hello *hello)
{
	return hello->addr.version == IBRES_WIRE_VERSION &&
	       hello->addr.incarnation &&
	       ibres_key_get_sender(shm->self, hello->key) ==
		       hello->addr.incarnation;
}

int ibres_shm_handle_message(struct ibres_shm *shm,
			     const struct ibres_socket_message *message)
{
	size_t length =
		is_authentic(shm, &message->hello) ? message->length : 0;

	if (length == sizeof(message->hello) && message->fd >= 0)
		return accept_ring(shm, &message->hello, message->fd,
				   message->pid);
	if (length == sizeof(message->proc_hello))
		handle_proc_hello(shm, &message->proc_hello, message->pid);
	else if (length == sizeof(message->doorbell))
		handle_doorbell(shm, &message->doorbell);
	else
		shm->unknown_key_drops++;
	return 0;
}
