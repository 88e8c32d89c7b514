/* Opening and closing a pair, and the array of rings that are polled. */
#include "pair.h"
#include "cma.h"

/*
 * Each new pair has the scan visit this many, so that dead peers are found
 * faster than new ones come.
 */
#define SCAN_CREDIT_PER_PAIR 2

struct ibres_shm_pair *ibres_shm_pair_open(struct ibres_shm *shm,
					   const struct ibres_addr *addr,
					   uint16_t epoch, void *owner)
{
	struct ibres_shm_pair *pair = malloc(sizeof(*pair));

	if (!pair)
		return NULL;
	*pair = (struct ibres_shm_pair){
		.owner = owner,
		.shm = shm,
		.addr = addr,
		.epoch = epoch,
		.exported_fd = -1,
		.node.key = addr->incarnation,
	};
	ibres_hash_table_insert(&shm->pairs, &pair->node);
	ibres_shm_list_add(pair, IBRES_SHM_ALL);
	shm->scan_credit += SCAN_CREDIT_PER_PAIR;
	return pair;
}

int ibres_shm_reserve_reader(struct ibres_shm *shm)
{
	uint32_t capacity = 2 * shm->in_count + 1;
	struct ibres_shm_pair **readers;

	if (shm->in_count < shm->reader_capacity)
		return 0;
	readers = reallocarray(shm->readers, capacity, sizeof(void *));
	if (!readers)
		return -ENOMEM;
	shm->readers = readers;
	shm->reader_capacity = capacity;
	return 0;
}

void ibres_shm_add_reader(struct ibres_shm_pair *pair)
{
	pair->in_suspended = pair->in_armed = false;
	pair->reader_index = pair->shm->reader_count++;
	pair->shm->readers[pair->reader_index] = pair;
}

void ibres_shm_remove_reader(struct ibres_shm_pair *pair)
{
	struct ibres_shm *shm = pair->shm;
	struct ibres_shm_pair *last = shm->readers[--shm->reader_count];

	last->reader_index = pair->reader_index;
	shm->readers[last->reader_index] = last;
	pair->in_suspended = true;
}

IBRES_OUTLINE void ibres_shm_pair_close(struct ibres_shm_pair *pair, int reason)
{
	struct ibres_shm *shm = pair->shm;

	if (pair->in.shared) {
		atomic_store(&pair->in.shared->closed, reason);
		if (!pair->in_suspended)
			ibres_shm_remove_reader(pair);
		shm->in_count--;
	}
	if (pair->out.shared) {
		atomic_store(&pair->out.shared->closed, reason);
		shm->writer_count--;
	}
	if (pair->in.shared || pair->out.shared)
		ibres_shm_ring_doorbell(pair);
	ibres_cma_revoke(pair);
	ibres_shm_end_handshake(pair);
	ibres_ring_unmap(&pair->in);
	ibres_ring_unmap(&pair->out);
	for (int list = 0; list < IBRES_SHM_LIST_COUNT; list++)
		ibres_shm_list_remove(pair, list);
	ibres_hash_table_remove(&shm->pairs, &pair->node);
	free(pair);
}

void ibres_shm_request_release_event(struct ibres_shm_pair *pair)
{
	if (pair->is_listed[IBRES_SHM_WAITING])
		return;
	pair->wait_suspended = pair->wait_armed = false;
	ibres_shm_list_add(pair, IBRES_SHM_WAITING);
}

IBRES_OUTLINE void ibres_shm_notify_reader(struct ibres_shm_pair *pair)
{
	ibres_shm_monitor(pair);
	ibres_shm_wake(pair, &pair->out.shared->reader_asleep);
}
