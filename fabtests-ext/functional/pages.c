/* Transfers from and to an address whose physical pages have changed. */
#include "support/fixture.h"

#include <sys/mman.h>
#include <unistd.h>

#define SIZE (512 * KiB)

SUITE_WITH_PAIR(pages);

static uint8_t *map_at(void *address, size_t size)
{
	void *mapping = mmap(
		address, size, PROT_READ | PROT_WRITE,
		MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	REQUIRE(mapping != MAP_FAILED);
	return mapping;
}

static void transfer_between(const void *source, void *destination,
			     uint64_t seed)
{
	struct op *send = make_op(0), *recv = make_op(0);

	POST(fi_recv(receiver->ep, destination, SIZE, NULL, ANY_SOURCE, recv));
	POST(fi_send(sender->ep, source, SIZE, NULL, forward.dest, send));
	expect_success(recv);
	expect_success(send);
	pattern_check(destination, SIZE, seed);
}

/* Changes the source, then the target, each after a transfer that used it. */
static void transfer_across_change(uint8_t *source, uint8_t *destination,
				   void (*change)(uint8_t *buf))
{
	for (uint64_t round = 0; round < 6; round++) {
		if (round >= 2)
			change(round % 2 ? destination : source);
		pattern_fill(source, SIZE, round);
		transfer_between(source, destination, round);
	}
}

static void transfer_across_private_change(void (*change)(uint8_t *buf))
{
	transfer_across_change(map_at(NULL, SIZE), map_at(NULL, SIZE), change);
}

/*
 * The provider's threads could map something into a larger hole before it is
 * filled again, so only a page is ever left unmapped, and only briefly.
 */
static void unmap_a_page(uint8_t *buf)
{
	size_t page = (size_t) getpagesize();

	REQUIRE(munmap(buf + SIZE / 2, page) == 0);
	map_at(buf + SIZE / 2, page);
}

static void map_over(uint8_t *buf)
{
	map_at(buf, SIZE);
}

static void move_pages_out(uint8_t *buf)
{
	REQUIRE(mremap(buf, SIZE, SIZE,
		       MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
		       map_at(NULL, SIZE)) != MAP_FAILED);
}

static void move_pages_in(uint8_t *buf)
{
	REQUIRE(mremap(map_at(NULL, SIZE), SIZE, SIZE,
		       MREMAP_MAYMOVE | MREMAP_FIXED, buf) == buf);
}

static void drop_contents(uint8_t *buf)
{
	REQUIRE(madvise(buf, SIZE, MADV_DONTNEED) == 0);
}

Test(pages, after_munmap)
{
	transfer_across_private_change(unmap_a_page);
}

Test(pages, after_mmap_with_map_fixed)
{
	transfer_across_private_change(map_over);
}

Test(pages, after_mremap)
{
	transfer_across_private_change(move_pages_out);
	transfer_across_private_change(move_pages_in);
}

Test(pages, after_madv_dontneed)
{
	transfer_across_private_change(drop_contents);
}

static int file_fd;

/* The mapping does not change, so the memory monitor gets no event. */
static void truncate_file(uint8_t *buf)
{
	REQUIRE(ftruncate(file_fd, 0) == 0 &&
		ftruncate(file_fd, 2 * SIZE) == 0);
}

Test(pages, after_a_shared_file_is_truncated)
{
	uint8_t *mapping;

	file_fd = memfd_create("pages", 0);
	truncate_file(NULL);
	mapping = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
		       file_fd, 0);
	REQUIRE(mapping != MAP_FAILED);
	transfer_across_change(mapping, mapping + SIZE, truncate_file);
}

Test(pages, a_read_only_source_can_be_sent)
{
	uint8_t *source = map_at(NULL, SIZE);

	pattern_fill(source, SIZE, 1);
	REQUIRE(mprotect(source, SIZE, PROT_READ) == 0);
	for (int round = 0; round < 3; round++)
		transfer_between(source, map_at(NULL, SIZE), 1);
}
