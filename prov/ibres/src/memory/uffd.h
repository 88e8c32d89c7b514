/*
 * The kernel's userfaultfd, used only to learn that memory is unmapped, moved
 * or discarded: ranges are registered for write-protection and never protected,
 * so no fault arrives.
 *
 * Nothing here locks or, unless it says so, allocates. Ranges are whole pages;
 * errors are negative errno values.
 */
#ifndef IBRES_MEMORY_UFFD_H
#define IBRES_MEMORY_UFFD_H

#include <stdint.h>
#include <unistd.h>

struct ibres_range {
	uintptr_t start, end;
};

/* The page boundary nearest the middle; the start, for a single page. */
static inline uintptr_t ibres_range_get_middle(struct ibres_range span)
{
	uintptr_t page = getpagesize();

	return span.start + (span.end - span.start) / page / 2 * page;
}

struct ibres_uffd_event {
	struct ibres_range span;
	enum {
		IBRES_UFFD_UNMAPPED,
		IBRES_UFFD_MOVED,
		IBRES_UFFD_DISCARDING, /* once this is read */
	} kind;
};

/* Returns a descriptor that polls readable while an event waits. */
int ibres_uffd_open(void);

/* Whether the process has a userfaultfd open besides fd. It allocates. */
bool ibres_uffd_has_other(int fd);

/*
 * Fails on files and on another descriptor's memory, but accepts holes and
 * shared memory. Huge-page files are registered, and reported as -EMEDIUMTYPE.
 */
int ibres_uffd_register(int fd, struct ibres_range span);
void ibres_uffd_unregister(int fd, struct ibres_range span);

/* Unblocks the thread that caused the event. False if none is pending. */
bool ibres_uffd_read(int fd, struct ibres_uffd_event *event);

/* Whether registered memory has changed, and its event is yet to be read. */
bool ibres_uffd_has_pending_event(int fd);

/*
 * Returns 0 if all of the span is registered, private and anonymous, and
 * nothing is changing. Otherwise -EAGAIN (changing), -ENOENT (a page is not
 * registered) or -EMEDIUMTYPE (other memory). One system call if the span lies
 * in one mapping, else a number logarithmic in its length for each boundary.
 */
int ibres_uffd_verify(int fd, struct ibres_range span);

#endif
