/*
 * Bruck's exchange. Every participant has one block for each distance. Each
 * round forwards a block by one digit of its distance, written in the plan's
 * radix.
 *
 * The highest digit goes first, because the blocks that share it are adjacent.
 * A block stays where it was received, and is gathered from there when it is
 * forwarded.
 */
#ifndef IBRES_COLL_EXCHANGE_H
#define IBRES_COLL_EXCHANGE_H

#include "coll/builder.h"

struct ibres_exchange {
	struct ibres_builder *builder;
	uint32_t count;
	ibres_location *locations; /* by distance; updated each round */

	/* The rank at a distance, which may be negative. */
	uint32_t (*get_peer)(const struct ibres_exchange *exchange,
			     int64_t distance);
	/* The length of a block that has travelled `covered` so far. */
	size_t (*get_length)(const struct ibres_exchange *exchange,
			     uint32_t distance, uint32_t covered);
	/* Optional: where to receive a block in the last round. */
	ibres_location (*get_destination)(const struct ibres_exchange *exchange,
					  uint32_t distance);
};

/*
 * Allocates locations, which the caller fills. On failure, sets
 * builder->failed.
 */
bool ibres_exchange_init(struct ibres_exchange *exchange);
void ibres_exchange_cleanup(struct ibres_exchange *exchange);
void ibres_exchange_build(struct ibres_exchange *exchange);

/* The next distance that has the same digit at that weight. */
static inline uint64_t ibres_next_with_digit(uint64_t distance, uint64_t weight,
					     uint32_t radix)
{
	distance++;
	return distance % weight ? distance : distance + weight * (radix - 1);
}

/* For count participants with blocks of equal length. */
double ibres_exchange_cost(const struct ibres_call *call, uint32_t radix,
			   uint32_t count, size_t length,
			   double ranks_per_host);

#endif
