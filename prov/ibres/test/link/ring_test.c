#include "link/ring.h"
#include "sim/seed.h"
#include <sys/mman.h>
#include <unistd.h>

#define RING_BYTES 4096

static struct ibres_ring writer, reader;

/* The expected contents of the ring. Each record repeats one word. */
static struct {
	size_t length;
	uint32_t word;
} records[RING_BYTES / IBRES_RING_LINE];
static size_t write_count, read_count;

static void open_ring(void)
{
	int fd = ibres_ring_create(&writer, RING_BYTES);

	sim_assert_eq(ibres_ring_map(&reader, fd), 0);
	close(fd);
}

static void close_ring(void)
{
	ibres_ring_unmap(&writer);
	ibres_ring_unmap(&reader);
}

TestSuite(ring, .init = open_ring, .fini = close_ring);

/* Each payload word is a valid record header of a later generation. */
static bool write_record(size_t length)
{
	uint8_t *bytes = ibres_ring_reserve(&writer, length);
	uint32_t word = writer.generation + ((1 + sim_below(3)) << 16) + 8;

	if (!bytes)
		return false;
	for (size_t i = 0; i < length; i++)
		bytes[i] = word >> i % 4 * 8;
	ibres_ring_commit(&writer, length);
	records[write_count % ARRAY_SIZE(records)].length = length;
	records[write_count++ % ARRAY_SIZE(records)].word = word;
	return true;
}

static void read_record(void)
{
	size_t length = ibres_ring_peek(&reader);
	const uint8_t *bytes = ibres_ring_get_record(&reader);
	size_t index = read_count % ARRAY_SIZE(records);

	sim_assert_eq(length,
		      read_count == write_count ? 0 : records[index].length);
	if (!length)
		return;
	for (size_t i = 0; i < length; i++)
		sim_assert_eq(bytes[i],
			      records[index].word >> i % 4 * 8 & 0xff);
	ibres_ring_consume(&reader, length);
	ibres_ring_release(&reader);
	read_count++;
}

static void exchange_records(void)
{
	unsigned large_percent = sim_below(20),
		 write_percent = 30 + sim_below(30);

	for (int step = 0; step < 2000; step++) {
		size_t limit =
			sim_chance(large_percent) ?
				ibres_ring_get_max_record(&writer) :
				IBRES_RING_LINE - sizeof(ibres_record_header);

		if (!sim_chance(write_percent))
			read_record();
		else if (!write_record(1 + sim_below(limit)))
			sim_check(read_count != write_count,
				  "an empty ring is full");
	}
}

Test(ring, delivers_records_and_ignores_stale_payload)
{
	sim_for_each_seed(100, exchange_records);
}

Test(ring, the_generation_may_overflow)
{
	sim_assert(write_record(8));
	while (writer.generation_start / writer.size < UINT16_MAX + 10) {
		size_t length = ibres_ring_get_max_record(&writer);

		read_record();
		sim_assert_eq(ibres_ring_peek(&reader), 0);
		sim_assert(ibres_ring_reserve(&writer, length));
		ibres_ring_commit(&writer, length);
		sim_assert_eq(ibres_ring_peek(&reader), length);
		ibres_ring_consume(&reader, length);
		ibres_ring_release(&reader);
	}
}

Test(ring, rejects_a_record_that_overruns_the_ring)
{
	*ibres_ring_get_header(&writer) = writer.generation | writer.size;
	sim_assert_eq(ibres_ring_peek(&reader), 0);
}

Test(ring, refuses_memory_that_could_shrink)
{
	int fd = memfd_create("unsealed", 0);
	struct ibres_ring ring;

	sim_assert_eq(ftruncate(fd, RING_BYTES), 0);
	sim_assert_eq(ibres_ring_map(&ring, fd), -EINVAL);
	close(fd);
}
