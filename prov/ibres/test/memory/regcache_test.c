#include "memory/regcache.h"

#include "memory/uffd.h"
#include "sim/seed.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t) getpagesize())
#define READ IBRES_REMOTE_READ
#define WRITE (IBRES_LOCAL_WRITE | IBRES_REMOTE_WRITE)

struct device {
	size_t live_count, live_bytes, max_count;
	uint32_t registration_count; /* the latest lkey */
	int error;
	uint32_t next_rkey; /* becomes the rkey */
};

struct mock_mr {
	char *start;
	size_t length;
	unsigned access;
};

static struct device device;
static struct ibres_regcache *cache;

static int mock_register_mr(void *context, void *start, size_t length,
			    unsigned access,
			    struct ibres_registration *registration)
{
	struct device *mock = context;
	struct mock_mr *mock_mr;

	if (mock->error)
		return mock->error;
	if (mock->max_count && mock->live_count == mock->max_count)
		return -ENOMEM;
	mock_mr = malloc(sizeof(*mock_mr));
	if (!mock_mr)
		return -ENOMEM;
	*mock_mr = (struct mock_mr){start, length, access};
	*registration = (struct ibres_registration){
		mock_mr, ++mock->registration_count, mock->next_rkey};
	mock->live_count++;
	mock->live_bytes += length;
	return 0;
}

static void mock_deregister_mr(void *context,
			       struct ibres_registration *registration)
{
	struct device *mock = context;
	struct mock_mr *mock_mr = registration->handle;

	mock->live_count--;
	mock->live_bytes -= mock_mr->length;
	free(mock_mr);
}

static struct ibres_regcache *open_device_cache(struct device *mock,
						size_t count, size_t bytes)
{
	struct ibres_mr_ops ops = {mock_register_mr, mock_deregister_mr, NULL,
				   mock};

	return ibres_regcache_open(&ops, count, bytes);
}

static void open_cache(size_t count, size_t bytes)
{
	int fd = ibres_uffd_open();

	if (fd < 0)
		cr_skip_test("userfaultfd is not available");
	close(fd);
	cache = open_device_cache(&device, count, bytes);
	cr_assert_not_null(cache);
}

static void close_cache(void)
{
	ibres_regcache_close(cache);
	cr_assert_eq(device.live_count, 0);
}

static char *map_at(char *address, size_t pages)
{
	char *memory = mmap(
		address, pages * PAGE, PROT_READ | PROT_WRITE,
		MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	cr_assert_neq(memory, MAP_FAILED);
	return memory;
}

static char *map_pages(size_t pages)
{
	return map_at(NULL, pages);
}

/* Returns the serial number of the registration that was used, or 0. */
static uint32_t acquire_and_release(const char *start, size_t length,
				    unsigned access)
{
	struct ibres_registration *registration =
		ibres_regcache_acquire(cache, start, length, access);
	uint32_t serial;

	if (!registration)
		return 0;
	serial = registration->lkey;
	ibres_regcache_release(cache, registration);
	return serial;
}

Test(regcache, a_hit_needs_the_range_and_the_access_flags)
{
	char *memory = map_pages(4);

	open_cache(8, SIZE_MAX);
	cr_assert_eq(
		acquire_and_release(memory + 1, PAGE, READ | IBRES_LOCAL_WRITE),
		1);
	cr_assert_eq(acquire_and_release(memory, 2 * PAGE, READ), 1);
	cr_assert_eq(acquire_and_release(memory + PAGE, 1, 0), 1);
	cr_assert_eq(acquire_and_release(memory, PAGE, WRITE), 2);
	cr_assert_eq(acquire_and_release(memory + PAGE, PAGE + 1, READ), 3);
	close_cache();
}

Test(regcache, wider_entry_replaces_those_inside)
{
	char *memory = map_pages(4);

	open_cache(8, SIZE_MAX);
	acquire_and_release(memory, 1, READ);
	acquire_and_release(memory + 3 * PAGE, 1, READ);
	cr_assert_eq(acquire_and_release(memory, 4 * PAGE, READ), 3);
	cr_assert_eq(device.live_count, 1);
	close_cache();
}

Test(regcache, refuses_bad_requests)
{
	char *memory = map_pages(1);

	open_cache(8, SIZE_MAX);
	cr_assert_eq(acquire_and_release(memory, 0, READ), 0);
	cr_assert_eq(acquire_and_release(memory, SIZE_MAX, READ), 0);
	cr_assert_eq(acquire_and_release(
			     memory, UINTPTR_MAX - (uintptr_t) memory, READ),
		     0);
	cr_assert_eq(acquire_and_release(memory, 1, 16), 0);
	close_cache();
}

Test(regcache, evicts_least_recently_used)
{
	char *memory = map_pages(3);

	open_cache(2, SIZE_MAX);
	acquire_and_release(memory, 1, READ);
	acquire_and_release(memory + PAGE, 1, READ);
	acquire_and_release(memory, 1, READ);
	acquire_and_release(memory + 2 * PAGE, 1, READ);
	cr_assert_eq(device.live_count, 2);
	cr_assert_eq(acquire_and_release(memory, 1, READ), 1);
	cr_assert_eq(acquire_and_release(memory + PAGE, 1, READ), 4);
	close_cache();
}

static bool is_monitored(const char *page)
{
	struct ibres_range span = {(uintptr_t) page, (uintptr_t) page + PAGE};
	int other_uffd = ibres_uffd_open();
	int ret = ibres_uffd_register(other_uffd, span);

	close(other_uffd);
	return ret == -EBUSY;
}

Test(regcache, idle_entries_expire_and_release_their_mapping)
{
	const ibres_time interval = IBRES_REGCACHE_EXPIRY_INTERVAL;
	char *memory = map_pages(4) + PAGE;

	/* Shared pages separate it from other anonymous mappings. */
	for (int page = -1; page <= 2; page += 3)
		cr_assert_neq(
			mmap(memory + page * (ptrdiff_t) PAGE, PAGE, PROT_NONE,
			     MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			MAP_FAILED);
	memory[0] = 1;
	open_cache(8, SIZE_MAX);
	acquire_and_release(memory, 1, READ);
	acquire_and_release(memory + PAGE, 1, READ);
	ibres_regcache_expire(cache, interval);
	ibres_regcache_expire(cache, 2 * interval - 1);
	cr_assert_eq(device.live_count, 2);

	cr_assert_eq(acquire_and_release(memory + PAGE, 1, READ), 2);
	ibres_regcache_expire(cache, 2 * interval);
	cr_assert_eq(device.live_count, 1);
	cr_assert(is_monitored(memory));

	ibres_regcache_expire(cache, 3 * interval);
	cr_assert_eq(device.live_count, 0);
	cr_assert_not(is_monitored(memory));
	cr_assert_eq(acquire_and_release(memory, 1, READ), 3);
	cr_assert_eq(acquire_and_release(memory, 1, READ), 3);
	close_cache();
}

Test(regcache, bounds_idle_bytes)
{
	char *memory = map_pages(8);

	open_cache(8, 3 * PAGE);
	acquire_and_release(memory, 2 * PAGE, READ);
	acquire_and_release(memory + 2 * PAGE, 2 * PAGE, READ);
	cr_assert_eq(device.live_bytes, 2 * PAGE);

	/* What can never fit displaces nothing. */
	cr_assert_eq(acquire_and_release(memory + 4 * PAGE, 4 * PAGE, READ), 3);
	cr_assert_eq(acquire_and_release(memory + 2 * PAGE, 1, READ), 2);
	cr_assert_eq(device.live_count, 1);
	close_cache();
}

Test(regcache, trim_deregisters_unmapped_memory)
{
	char *memory = map_pages(2);

	open_cache(8, SIZE_MAX);
	acquire_and_release(memory, 1, READ);
	acquire_and_release(memory + PAGE, 1, READ);
	munmap(memory, PAGE);
	/* munmap() can return just before its event is handled. */
	while (device.live_count == 2 && !sched_yield())
		ibres_regcache_trim(cache);
	cr_assert_eq(device.live_count, 1);
	cr_assert_eq(acquire_and_release(memory + PAGE, 1, READ), 2);
	close_cache();
}

Test(regcache, an_acquired_entry_stays_registered_after_munmap)
{
	char *memory = map_pages(1);
	struct ibres_registration *registration;

	open_cache(8, SIZE_MAX);
	registration = ibres_regcache_acquire(cache, memory, 1, READ);
	map_at(memory, 1);
	cr_assert_eq(acquire_and_release(memory, 1, READ), 2);
	cr_assert_eq(device.live_count, 2);
	ibres_regcache_release(cache, registration);
	cr_assert_eq(device.live_count, 1);
	close_cache();
}

Test(regcache, registers_unwatchable_memory_each_time)
{
	char *shared =
		mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	open_cache(8, SIZE_MAX);
	cr_assert_eq(acquire_and_release(shared, 1, READ), 1);
	cr_assert_eq(device.live_count, 0);
	cr_assert_eq(acquire_and_release(shared, 1, READ), 2);
	close_cache();
}

Test(regcache, a_failed_registration_evicts_only_idle_entries)
{
	char *memory = map_pages(3);
	struct ibres_registration *registration;

	open_cache(8, SIZE_MAX);
	registration = ibres_regcache_acquire(cache, memory, 1, READ);
	acquire_and_release(memory + PAGE, 1, READ);

	device.error = -EFAULT;
	cr_assert_eq(acquire_and_release(memory + 2 * PAGE, 1, READ), 0);
	cr_assert_eq(device.live_count, 2);
	device.error = -ENOMEM;
	cr_assert_eq(acquire_and_release(memory + 2 * PAGE, 1, READ), 0);
	cr_assert_eq(device.live_count, 1);

	device.error = 0;
	cr_assert_eq(acquire_and_release(memory + 2 * PAGE, 1, READ), 3);
	ibres_regcache_release(cache, registration);
	close_cache();
}

Test(regcache, many_buffers_under_a_low_registration_limit)
{
	enum {
		BUFFERS = 100000
	};
	char *memory = map_pages(2 * BUFFERS);
	size_t success_count = 0;

	open_cache(1024, SIZE_MAX);
	device.max_count = 64;
	mprotect(memory, 2 * PAGE * BUFFERS, PROT_READ); /* costs no memory */
	for (size_t i = 0; i < BUFFERS; i++)
		success_count += acquire_and_release(memory + 2 * i * PAGE,
						     PAGE, READ) != 0;
	cr_assert_eq(success_count, BUFFERS);
	/* Mappings left split would have run out, and ended the caching. */
	cr_assert_eq(device.live_count, 64);
	close_cache();
}

enum {
	MODEL_PAGES = 64,
	MODEL_ACQUIRED = 4,
	MODEL_IDLE = 12
};

static bool covers_request(const struct ibres_registration *registration,
			   const char *start, size_t length, unsigned access)
{
	const struct mock_mr *mr = registration->handle;

	return mr->start <= start && mr->start + mr->length >= start + length &&
	       (mr->access & access) == access;
}

/* Two caches share memory. Each rkey is the step that registered it. */
Test(regcache, random_model)
{
	struct ibres_registration *acquired[2][MODEL_ACQUIRED] = {};
	uint32_t changed[MODEL_PAGES] = {};
	char *memory = map_pages(MODEL_PAGES);
	struct ibres_regcache *caches[2];
	struct device other = {};
	unsigned hit_count = 0, error_count = 0;

	open_cache(MODEL_IDLE, 40 * PAGE);
	caches[0] = cache;
	caches[1] = open_device_cache(&other, MODEL_IDLE, SIZE_MAX);

	for (uint32_t step = 1; step <= 20000; step++) {
		size_t pages = 1 + sim_below(9);
		size_t first = sim_below(MODEL_PAGES - pages + 1);
		unsigned cache_index = sim_below(2), access = sim_below(8);
		unsigned action = sim_below(16);
		struct ibres_registration **registration =
			&acquired[cache_index][sim_below(MODEL_ACQUIRED)];
		char *start = memory + first * PAGE;

		if (action < 2) {
			if (action)
				map_at(start, pages);
			else
				madvise(start, pages * PAGE, MADV_DONTNEED);
			while (pages--)
				changed[first + pages] = step;
			continue;
		}

		device.next_rkey = other.next_rkey = step;
		if (*registration)
			ibres_regcache_release(caches[cache_index],
					       *registration);
		*registration = ibres_regcache_acquire(
			caches[cache_index], start, pages * PAGE, access);
		error_count += !covers_request(*registration, start,
					       pages * PAGE, access);
		error_count += device.live_count > MODEL_IDLE + MODEL_ACQUIRED;
		while (pages--)
			error_count +=
				(*registration)->rkey < changed[first + pages];
		hit_count += (*registration)->rkey != step;
	}
	cr_assert_eq(error_count, 0);
	cr_assert_gt(hit_count, 1000);

	for (int i = 0; i < 2 * MODEL_ACQUIRED; i++)
		ibres_regcache_release(caches[i % 2], acquired[i % 2][i / 2]);
	ibres_regcache_close(caches[1]);
	cr_assert_eq(other.live_count, 0);
	close_cache();
}

/* Threads reuse each other's addresses. Returns NULL on success. */
static void *map_register_and_unmap(void *shared_page)
{
	struct device mock = {};
	struct ibres_regcache *thread_cache =
		open_device_cache(&mock, 16, SIZE_MAX);
	bool is_ok = true;

	for (mock.next_rkey = 1; mock.next_rkey <= 2000; mock.next_rkey++) {
		char *memory = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		struct ibres_registration *registration;

		registration = ibres_regcache_acquire(thread_cache, memory,
						      2 * PAGE, READ);
		is_ok &= registration->rkey == mock.next_rkey;
		ibres_regcache_release(thread_cache, registration);
		munmap(memory, 2 * PAGE);

		registration = ibres_regcache_acquire(thread_cache, shared_page,
						      PAGE, READ);
		is_ok &= registration->rkey == 1;
		ibres_regcache_release(thread_cache, registration);
	}
	ibres_regcache_close(thread_cache);
	return is_ok && !mock.live_count ? NULL : shared_page;
}

Test(regcache, threads_with_a_cache_each)
{
	char *shared_page = map_pages(1);
	pthread_t threads[4];
	void *failed;

	open_cache(8, SIZE_MAX);
	close_cache();
	for (int i = 0; i < 4; i++)
		cr_assert_eq(pthread_create(&threads[i], NULL,
					    map_register_and_unmap,
					    shared_page),
			     0);
	for (int i = 0; i < 4; i++) {
		pthread_join(threads[i], &failed);
		cr_assert_null(failed);
	}
}
