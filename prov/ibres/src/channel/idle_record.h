/*
 * An idle record holds only what a channel needs in order to resume: the
 * address, the epoch, and the sequence and packet numbers. The set owns it.
 */
#ifndef IBRES_CHANNEL_IDLE_RECORD_H
#define IBRES_CHANNEL_IDLE_RECORD_H

#include "channel/connection.h"

/* Adds a record to the set, which takes udp_discovery. Returns 0 or -ENOMEM. */
int ibres_idle_record_save(struct ibres_channel *channel);

/* Moves the peer's record into a new channel. Returns false if it has none. */
bool ibres_idle_record_restore(struct ibres_channel *channel);

/*
 * Has the listener create a channel from the record with that key. Returns NULL
 * if there is no such record, or no memory.
 */
struct ibres_channel *ibres_idle_record_activate(struct ibres_channel_set *set,
						 uint64_t key);

/* The same for every peer that is not closed. */
void ibres_idle_record_activate_all(struct ibres_channel_set *set);

void ibres_idle_record_free_all(struct ibres_channel_set *set);

#endif
