#include "watch_fixture.h"

#include <errno.h>

struct ibres_watcher watcher;
struct ibres_watch watch, second_watch;
char *memory;

char *map_pages(void *address, size_t pages, int flags, int fd)
{
	char *mapped = mmap(address, pages * PAGE, RW,
			    flags | (address ? MAP_FIXED : 0), fd, 0);

	cr_assert_neq(mapped, MAP_FAILED);
	return mapped;
}

void set_up_watcher(void)
{
	int fd = ibres_uffd_open();

	if (fd < 0)
		cr_skip_test("userfaultfd is not available");
	close(fd);
	memory = map_pages(NULL, 8, PRIVATE, -1);
	ibres_watcher_open(&watcher);
}

struct ibres_range make_span(const char *start, size_t pages)
{
	return (struct ibres_range){(uintptr_t) start,
				    (uintptr_t) start + pages * PAGE};
}

bool add_watch(struct ibres_watch *added, const char *start, size_t pages)
{
	return ibres_watch_add(&watcher, added, make_span(start, pages));
}

void watch_pages(const char *start, size_t pages)
{
	cr_assert(add_watch(&watch, start, pages));
	cr_assert(ibres_watch_is_valid(&watch));
	cr_assert_null(ibres_watcher_find_lost(&watcher));
}

void assert_lost(void)
{
	cr_assert_not(ibres_watch_is_valid(&watch));
	cr_assert_eq(ibres_watcher_find_lost(&watcher), &watch);
	ibres_watch_remove(&watch);
	cr_assert_null(ibres_watcher_find_lost(&watcher));
}

const char *get_registered_pages(void)
{
	static char states[9];
	int other_uffd = ibres_uffd_open();

	for (size_t i = 0; i < 8; i++) {
		struct ibres_range page = make_span(memory + i * PAGE, 1);
		int ret = ibres_uffd_register(other_uffd, page);

		states[i] = ret == -EBUSY ? 'w' : '.';
		if (!ret)
			ibres_uffd_unregister(other_uffd, page);
	}
	close(other_uffd);
	return states;
}
