/* Which mappings are registered with userfaultfd, and its effect on mremap().
 */
#include "memory/coverage.h"
#include "watch_fixture.h"

#include <criterion/redirect.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

TestSuite(coverage, .init = set_up_watcher);

static void assert_reported(const char *cause)
{
	char line[256] = "";

	fflush(stderr);
	cr_assert(fgets(line, sizeof(line), cr_get_redirected_stderr()));
	cr_assert(strstr(line, cause), "%s", line);
}

Test(coverage, preserves_the_registrations_of_another_userfaultfd)
{
	struct ibres_range page = make_span(memory, 1);
	int other_uffd;

	watch_pages(memory, 2);
	map_pages(memory, 1, PRIVATE, -1);
	cr_assert_not(ibres_watch_is_valid(&watch));
	other_uffd = ibres_uffd_open();
	cr_assert_eq(ibres_uffd_register(other_uffd, page), 0);
	assert_lost();
	cr_assert_not(add_watch(&watch, memory, 2));
	ibres_watcher_close(&watcher);
	cr_assert_eq(ibres_uffd_verify(other_uffd, page), 0);
}

Test(coverage, registers_nothing_while_another_userfaultfd_is_open,
     .init = cr_redirect_stderr)
{
	cr_assert_geq(ibres_uffd_open(), 0);
	cr_assert_not(add_watch(&watch, memory, 2));
	cr_assert_str_eq(get_registered_pages(), "........");
	assert_reported("another userfaultfd");
}

Test(coverage, watches_do_not_split_an_untouched_mapping)
{
	char *fresh = mmap(NULL, 7 * PAGE, PROT_NONE, PRIVATE, -1, 0);

	fresh = map_pages(fresh + PAGE, 5, PRIVATE | MAP_NORESERVE, -1);
	watch_pages(fresh + PAGE, 1);
	cr_assert(add_watch(&second_watch, fresh + 3 * PAGE, 1));
	fresh[PAGE] = fresh[3 * PAGE] = 1;
	ibres_watch_remove(&watch);
	ibres_watch_remove(&second_watch);

	/* Only a single mapping can grow. */
	cr_assert_neq(
		syscall(SYS_mremap, fresh, 5 * PAGE, 9 * PAGE, MREMAP_MAYMOVE),
		-1);
}

static char *resize_mapping(char *start, size_t old_pages, size_t new_pages)
{
	long result = syscall(SYS_mremap, start, old_pages * PAGE,
			      new_pages * PAGE, MREMAP_MAYMOVE);

	cr_assert_neq(result, -1, "mremap: %s", strerror(errno));
	return (char *) result;
}

Test(coverage, a_watched_mapping_can_grow_shrink_and_move)
{
	static const size_t page_counts[] = {8, 64, 6, 1024, 2048};

	for (size_t i = 1; i < sizeof(page_counts) / sizeof(size_t); i++) {
		watch_pages(memory + 2 * PAGE, 2);
		memory = resize_mapping(memory, page_counts[i - 1],
					page_counts[i]);
		ibres_watch_remove(&watch);
	}
}

Test(coverage, trim_unregisters_adjacent_mappings_once_none_is_watched)
{
	/* Shared pages separate the groups, and are never registered. */
	map_pages(memory, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	map_pages(memory + 3 * PAGE, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	map_pages(memory + 7 * PAGE, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	memset(memory, 1, 8 * PAGE);
	mprotect(memory + 6 * PAGE, PAGE, PROT_READ);
	watch_pages(memory + PAGE, 1);
	cr_assert(add_watch(&second_watch, memory + 4 * PAGE, 1));
	cr_assert_str_eq(get_registered_pages(), ".ww.www.");

	ibres_watch_remove(&watch);
	ibres_monitor_trim();
	cr_assert_str_eq(get_registered_pages(), "....www.");
	cr_assert(ibres_watch_is_valid(&second_watch));
	ibres_watch_remove(&second_watch);
	ibres_monitor_trim();
	cr_assert_str_eq(get_registered_pages(), "........");
}

Test(coverage, a_trimmed_mapping_merges_with_one_mapped_over_it)
{
	map_pages(memory, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	map_pages(memory + 7 * PAGE, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	memory[PAGE] = 1;
	watch_pages(memory + PAGE, 1);
	ibres_watch_remove(&watch);
	ibres_monitor_trim();
	map_pages(memory + 4 * PAGE, 3, PRIVATE, -1)[0] = 1;
	resize_mapping(memory + PAGE, 6, 12);
}

Test(coverage, mprotect_can_extend_a_watched_mapping)
{
	/* The outer pages keep it from merging with other mappings. */
	memory = (char *) mmap(NULL, 10 * PAGE, PROT_NONE, PRIVATE, -1, 0) +
		 PAGE;
	mprotect(memory + 2 * PAGE, 4 * PAGE, RW);
	memory[3 * PAGE] = 1;
	watch_pages(memory + 3 * PAGE, 1);
	mprotect(memory, 8 * PAGE, RW);
	resize_mapping(memory, 8, 16);
}

/* Otherwise each new mapping would cost a walk over all the earlier ones. */
Test(coverage, registration_stops_at_a_neighbour_that_is_used_in_its_middle)
{
	struct ibres_maps maps = {.fd = open("/proc/self/maps", O_RDONLY)};
	struct ibres_range span;

	memory[2 * PAGE] = 1;
	mprotect(memory + PAGE, 3 * PAGE, PROT_READ);
	if (ibres_maps_find_anonymous(&maps, (uintptr_t) memory + PAGE,
				      &span) &&
	    span.end - span.start > 3 * PAGE)
		cr_skip_test("PROCMAP_QUERY is not available");
	watch_pages(memory + 2 * PAGE, 1);
	map_pages(memory, 1, PRIVATE, -1);
	map_pages(memory + 4 * PAGE, 4, PRIVATE, -1);
	cr_assert(add_watch(&second_watch, memory, 1));
	cr_assert_str_eq(get_registered_pages(), "wwww....");
}

/* Counts the mappings that overlap a span, without allocating. */
static size_t count_mappings(struct ibres_range span)
{
	struct ibres_maps maps = {.fd = open("/proc/self/maps", O_RDONLY)};
	struct ibres_mapping mapping;
	size_t count = 0;

	while (ibres_maps_read_next(&maps, &mapping))
		count += mapping.span.start < span.end &&
			 span.start < mapping.span.end;
	close(maps.fd);
	return count;
}

Test(coverage, watches_add_no_mappings)
{
	static struct ibres_watch watches[100];
	char *region = map_pages(NULL, 200, PRIVATE, -1);
	char stack[1 << 17] = {};
	char *stack_page = stack + -(uintptr_t) stack % PAGE;

	for (size_t i = 0; i < 100; i++)
		cr_assert(add_watch(&watches[i], region + 2 * i * PAGE, 1));
	cr_assert_eq(count_mappings(make_span(region, 200)), 1);
	watch_pages(stack_page, 1);
	cr_assert_eq(count_mappings(make_span(stack_page - PAGE, 3)), 1);
}

Test(coverage, growing_the_heap_adds_one_mapping_at_most)
{
	static struct ibres_watch watches[50];
	size_t added_count = 0;
	char *first = NULL;

	cr_assert(add_watch(&second_watch, memory, 1));
	for (size_t i = 0; i < 50; i++) {
		char *start = sbrk(4 * (intptr_t) PAGE);

		memset(start, 1, 4 * PAGE);
		start += -(uintptr_t) start % PAGE;
		first = first ? first : start;
		added_count += add_watch(&watches[i], start, 1);
	}
	cr_assert_eq(added_count, 50);
	/* Memory that malloc() takes meanwhile is part of the same heap. */
	cr_assert_leq(count_mappings(make_span(first, 200)), 2);
}

Test(coverage, registers_nothing_when_mappings_are_scarce,
     .init = cr_redirect_stderr)
{
	FILE *file = fopen("/proc/sys/vm/max_map_count", "r");
	char text[16] = "", *region;
	size_t page_count;

	cr_assert(file && fgets(text, sizeof(text), file));
	fclose(file);
	page_count = strtoul(text, NULL, 10) / 2;
	if (page_count > 40000)
		cr_skip_test("vm.max_map_count is too large to approach");
	region = map_pages(NULL, page_count, PRIVATE | MAP_NORESERVE, -1);
	for (size_t i = 0; i < page_count; i += 2)
		mprotect(region + i * PAGE, PAGE, PROT_NONE);
	cr_assert_not(add_watch(&watch, memory, 1));
	assert_reported("vm.max_map_count");
}
