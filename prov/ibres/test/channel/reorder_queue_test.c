#include "channel/reorder_queue.h"
#include <criterion/criterion.h>

/* The queued sequence numbers span the wrap. */
#define BASE_SEQ (UINT32_MAX - 2)

static struct ibres_reorder_queue queue;

static void insert_packet(uint32_t offset)
{
	struct ibres_packet *packet = malloc(sizeof(*packet));

	cr_assert_not_null(packet);
	packet->seq = BASE_SEQ + offset;
	ibres_reorder_queue_insert(&queue, packet);
}

static void fill_queue(void)
{
	ibres_reorder_queue_init(&queue);
	insert_packet(4);
	insert_packet(9);
	insert_packet(1);
	insert_packet(3);
}

static void free_packets(void)
{
	while (!ibres_reorder_queue_is_empty(&queue))
		free(ibres_reorder_queue_pop(&queue));
}

TestSuite(reorder_queue, .init = fill_queue, .fini = free_packets);

Test(reorder_queue, pops_in_order_of_seq)
{
	static const uint32_t expected_offsets[] = {1, 3, 4, 9};

	for (size_t i = 0; i < ARRAY_SIZE(expected_offsets); i++) {
		struct ibres_packet *packet = ibres_reorder_queue_pop(&queue);

		cr_assert_eq(packet->seq - BASE_SEQ, expected_offsets[i]);
		free(packet);
	}
	cr_assert_null(ibres_reorder_queue_pop(&queue));
}

Test(reorder_queue, contains_only_what_was_inserted)
{
	unsigned found_mask = 0;

	for (unsigned i = 0; i < 16; i++)
		found_mask |= ibres_reorder_queue_contains(&queue, BASE_SEQ + i)
			      << i;
	cr_assert_eq(found_mask, 1 << 1 | 1 << 3 | 1 << 4 | 1 << 9);
}

Test(reorder_queue, the_sack_omits_packets_outside_the_window)
{
	uint8_t bitmap[IBRES_SACK_BYTES] = {};

	insert_packet(2 + IBRES_WINDOW);
	cr_assert_eq(
		ibres_reorder_queue_write_sack(&queue, BASE_SEQ + 2, bitmap),
		1);
	cr_assert_eq(bitmap[0], 1 << 1 | 1 << 2 | 1 << 7);
}
