/*
 * Which memory is registered with the monitor's userfaultfd.
 *
 * Registering part of a mapping would split it, after which mremap() of the
 * whole fails. So mappings are registered whole, with the adjacent anonymous
 * ones, which mprotect() may later merge with them. Such a group is
 * unregistered together, once none of it is watched.
 *
 * One thread at a time calls these, while the monitor thread runs. They wait
 * for that thread, so the caller must not hold the lock that it takes.
 */
#ifndef IBRES_MEMORY_COVERAGE_H
#define IBRES_MEMORY_COVERAGE_H

#include "base/clock.h"
#include "maps.h"

struct ibres_coverage {
	int uffd; /* the owner's */
	struct ibres_maps maps;
	bool may_grow;
	ibres_time check_deadline; /* when may_grow must be computed again */
};

int ibres_coverage_open(struct ibres_coverage *coverage, int uffd);
void ibres_coverage_close(struct ibres_coverage *coverage);

/*
 * Tries to register all of span; ibres_uffd_verify() gives the result. Nothing
 * more is registered while the process has another userfaultfd open, or over
 * half of the mappings that it may have.
 */
void ibres_coverage_add(struct ibres_coverage *coverage,
			struct ibres_range span);

/*
 * Unregisters each group of adjacent anonymous mappings for which is_watched()
 * is false. Returns whether it must be called again, as it must after any
 * change: a mapping that grew meanwhile is left partly registered.
 */
bool ibres_coverage_trim(struct ibres_coverage *coverage,
			 bool (*is_watched)(struct ibres_range span));

/* Unregisters every mapping. */
void ibres_coverage_clear(struct ibres_coverage *coverage);

#endif
