/* Eight mapped pages and an open watcher, for the monitor's tests. */
#ifndef IBRES_TEST_WATCH_FIXTURE_H
#define IBRES_TEST_WATCH_FIXTURE_H

#include "memory/monitor.h"

#include <criterion/criterion.h>
#include <sys/mman.h>

#define PAGE ((size_t) getpagesize())
#define RW (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

extern struct ibres_watcher watcher;
extern struct ibres_watch watch, second_watch;
extern char *memory;

/* Skips the test without userfaultfd. */
void set_up_watcher(void);

char *map_pages(void *address, size_t pages, int flags, int fd);
struct ibres_range make_span(const char *start, size_t pages);
bool add_watch(struct ibres_watch *added, const char *start, size_t pages);

/* Adds watch, and asserts that it is valid. */
void watch_pages(const char *start, size_t pages);

/* Asserts that watch is lost, and removes it. */
void assert_lost(void);

/* One character for each page of memory: 'w' if it is registered. */
const char *get_registered_pages(void);

#endif
