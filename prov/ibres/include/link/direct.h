/*
 * Direct requests: short reads and writes that a connection posts at once.
 *
 * A direct write must not be repeated blindly after a failure, because the
 * target may already have seen its data and changed it. So the connection
 * updates a marker in the target's host memory before and after the data. The
 * marker outlives the adapter, and yields a receipt when the target closes its
 * end.
 */
#ifndef IBRES_LINK_DIRECT_H
#define IBRES_LINK_DIRECT_H

#include "base.h"

#define IBRES_MAX_DIRECT_LENGTH (8 << 10)

/* No direct request is posted while this many requests are outstanding. */
#define IBRES_MAX_DIRECT_DEPTH 16

struct ibres_direct_request {
	void *local;
	uint64_t remote;
	uint32_t length, lkey, rkey;
	bool is_write;
	uint32_t write_number; /* counts the connection's writes, from 1 */
};

/* Values of executed_length besides a count of bytes. */
#define IBRES_WRITE_COMPLETE UINT32_MAX
#define IBRES_WRITE_IN_DOUBT (UINT32_MAX - 1)

/* Every earlier write was executed, and no part of any later one. */
struct ibres_write_receipt {
	uint32_t write_number; /* of the last that started; 0 if none */
	uint32_t executed_length;
} IBRES_PACKED;

/* Returns the executed_length of any write that was outstanding. */
static inline uint32_t
ibres_receipt_get_executed_length(struct ibres_write_receipt receipt,
				  uint32_t write_number)
{
	int32_t distance = (int32_t) (write_number - receipt.write_number);

	if (!distance)
		return receipt.executed_length;
	return distance < 0 ? IBRES_WRITE_COMPLETE : 0;
}

#endif
