/* Runs a computation with and without overlap, and reports the difference. */
#ifndef RMA_OVERLAP_H
#define RMA_OVERLAP_H

#include "support/window.h"

/* Two ranks run each step, with a barrier between steps. */
struct kernel {
	const char *name;
	int steps;
	void (*reset)(void);
	void (*fetch)(int step);   /* posts transfers */
	void (*compute)(int step); /* does not depend on them */
	void (*finish)(int step);  /* runs after they complete; may be NULL */
	void (*check)(void);
};

/*
 * Rank 0 prints the percentage of its time in the provider that overlap saved,
 * and the speedup of the whole run.
 */
void report_overlap(const struct kernel *kernel);

#endif
