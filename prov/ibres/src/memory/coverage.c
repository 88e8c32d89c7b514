#include "coverage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* Checking the process takes at most one part in this many of the time. */
#define CHECK_INTERVAL_FACTOR 50

/* How many pages at each end of a mapping are searched for a resident one. */
#define MAX_SEARCHED_PAGES 1024

int ibres_coverage_open(struct ibres_coverage *coverage, int uffd)
{
	*coverage = (struct ibres_coverage){
		.uffd = uffd,
		.maps.fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC),
	};
	return coverage->maps.fd < 0 ? -errno : 0;
}

void ibres_coverage_close(struct ibres_coverage *coverage)
{
	close(coverage->maps.fd);
}

static bool is_unregistered(const struct ibres_coverage *coverage,
			    struct ibres_range span)
{
	int ret;

	while ((ret = ibres_uffd_verify(coverage->uffd, span)) == -EAGAIN)
		usleep(1);
	return ret == -ENOENT;
}

/*
 * Whether the first resident page of span is registered. Verifying any other
 * counts as a first write to its mapping, after which that cannot merge with
 * its neighbours.
 */
static bool has_registered_page(const struct ibres_coverage *coverage,
				struct ibres_range span)
{
	unsigned char states[MAX_SEARCHED_PAGES];
	uintptr_t page = getpagesize();

	if (mincore((void *) span.start, span.end - span.start, states))
		return false;
	for (size_t i = 0; span.start < span.end; i++, span.start += page) {
		if (states[i] & 1)
			return !is_unregistered(
				coverage,
				(struct ibres_range){span.start,
						     span.start + page});
	}
	return false;
}

/* False if it is unknown. */
static bool is_registered(const struct ibres_coverage *coverage,
			  struct ibres_range span)
{
	size_t length = MIN(span.end - span.start,
			    (size_t) MAX_SEARCHED_PAGES * getpagesize());

	return has_registered_page(
		       coverage,
		       (struct ibres_range){span.start, span.start + length}) ||
	       (length < span.end - span.start &&
		has_registered_page(
			coverage,
			(struct ibres_range){span.end - length, span.end}));
}

/*
 * A mapping can belong to one userfaultfd only, and a registered one does not
 * merge with a new neighbour, so the process may need more mappings.
 */
static bool check_growth(struct ibres_coverage *coverage)
{
	ibres_time start = ibres_read_clock();

	if (start < coverage->check_deadline)
		return coverage->may_grow;
	coverage->may_grow = false;
	if (ibres_uffd_has_other(coverage->uffd))
		ibres_report_once(
			"new memory is not added to the registration cache while the process has another userfaultfd open");
	else if (ibres_maps_are_scarce(&coverage->maps))
		ibres_report_once(
			"new memory is not added to the registration cache while the process has over half of vm.max_map_count mappings");
	else
		coverage->may_grow = true;
	coverage->check_deadline =
		start + CHECK_INTERVAL_FACTOR * (ibres_read_clock() - start);
	return coverage->may_grow;
}

/*
 * Sets *mapping to what should be registered of the mapping at address.
 *
 * brk() cannot extend a registered mapping, and would add one each time. So the
 * heap's last page is left out, unless required_span includes it.
 */
static bool find_mapping(struct ibres_coverage *coverage, uintptr_t address,
			 struct ibres_range required_span,
			 struct ibres_range *mapping)
{
	uintptr_t page = getpagesize();
	uintptr_t heap_end = roundup((uintptr_t) syscall(SYS_brk, 0), page);

	if (!ibres_maps_find_anonymous(&coverage->maps, address, mapping))
		return false;
	if (mapping->end == heap_end &&
	    (required_span.end < heap_end || required_span.start >= heap_end))
		mapping->end -= page;
	return address < mapping->end;
}

/* Returns false at the end of the adjacent mappings that need registering. */
static bool register_mapping(struct ibres_coverage *coverage, uintptr_t address,
			     struct ibres_range span,
			     struct ibres_range *mapping)
{
	bool is_last = false;

	if (!find_mapping(coverage, address, span, mapping))
		return false;
	/* It may be several mappings, of which only some are registered. */
	if (address < span.start)
		is_last = is_registered(
			coverage,
			(struct ibres_range){mapping->start, address + 1});
	else if (address >= span.end)
		is_last = is_registered(
			coverage, (struct ibres_range){address, mapping->end});
	return !ibres_uffd_register(coverage->uffd, *mapping) && !is_last;
}

void ibres_coverage_add(struct ibres_coverage *coverage,
			struct ibres_range span)
{
	struct ibres_range lowest, highest;

	if (!is_unregistered(coverage, span) || !check_growth(coverage) ||
	    !register_mapping(coverage, span.start, span, &lowest))
		return;

	/* This also rejoins a mapping that grew after it was looked up. */
	highest = lowest;
	while (register_mapping(coverage, highest.end, span, &highest))
		;
	while (register_mapping(coverage, lowest.start - 1, span, &lowest))
		;
}

static bool unregister_mapping(struct ibres_coverage *coverage,
			       struct ibres_range span)
{
	/* Registering fails if it belongs to another userfaultfd. */
	if (ibres_uffd_register(coverage->uffd, span))
		return false;
	ibres_uffd_unregister(coverage->uffd, span);
	return true;
}

/* Adjacent anonymous mappings, in address order. */
struct mapping_group {
	struct ibres_range *spans;
	size_t count, capacity;
};

static bool append_to_group(struct mapping_group *group,
			    struct ibres_range span)
{
	if (group->count == group->capacity) {
		size_t capacity = 2 * group->capacity + 16;
		struct ibres_range *spans =
			reallocarray(group->spans, capacity, sizeof(*spans));

		if (!spans)
			return false;
		group->spans = spans;
		group->capacity = capacity;
	}
	group->spans[group->count++] = span;
	return true;
}

/* Returns whether it unregistered anything. */
static bool trim_group(struct ibres_coverage *coverage,
		       const struct mapping_group *group,
		       bool (*is_watched)(struct ibres_range span))
{
	struct ibres_range span = {group->spans[0].start,
				   group->spans[group->count - 1].end};
	bool has_registered = false, has_changed = false;

	if (is_watched(span))
		return false;
	/* unregister_mapping() would briefly register memory that never was. */
	for (size_t i = 0; i < group->count && !has_registered; i++)
		has_registered = is_registered(coverage, group->spans[i]);
	for (size_t i = 0; i < group->count && has_registered; i++)
		has_changed |= unregister_mapping(coverage, group->spans[i]);
	return has_changed;
}

bool ibres_coverage_trim(struct ibres_coverage *coverage,
			 bool (*is_watched)(struct ibres_range span))
{
	struct mapping_group group = {};
	struct ibres_mapping mapping;
	bool must_repeat = false, has_next;

	ibres_maps_rewind(&coverage->maps);
	do {
		has_next = ibres_maps_read_next(&coverage->maps, &mapping);
		if (group.count &&
		    (!has_next || !mapping.is_anonymous ||
		     mapping.span.start > group.spans[group.count - 1].end)) {
			must_repeat |= trim_group(coverage, &group, is_watched);
			group.count = 0;
		}
	} while (has_next && (!mapping.is_anonymous ||
			      append_to_group(&group, mapping.span)));
	free(group.spans);
	/* has_next is still set if memory ran out. */
	return must_repeat || has_next;
}

void ibres_coverage_clear(struct ibres_coverage *coverage)
{
	struct ibres_mapping mapping;

	ibres_maps_rewind(&coverage->maps);
	while (ibres_maps_read_next(&coverage->maps, &mapping)) {
		if (mapping.is_anonymous)
			unregister_mapping(coverage, mapping.span);
	}
}
