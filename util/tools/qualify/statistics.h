#ifndef IBRES_QUALIFY_STATISTICS_H
#define IBRES_QUALIFY_STATISTICS_H

#include <stdlib.h>

static inline int compare_doubles(const void *a, const void *b)
{
	double left = *(const double *) a, right = *(const double *) b;

	return (left > right) - (left < right);
}

/* Sorts values, and returns the one nearest to fraction. With none it gives 0.
 */
static inline double get_quantile(double *values, size_t count, double fraction)
{
	if (!count)
		return 0;
	qsort(values, count, sizeof(*values), compare_doubles);
	return values[(size_t) (fraction * (double) (2 * count - 2) + 1) / 2];
}

#endif
