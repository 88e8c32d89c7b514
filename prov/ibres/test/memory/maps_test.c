#include "memory/maps.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/mman.h>

/* A regular file refuses PROCMAP_QUERY, as kernels before Linux 6.11 do. */
Test(maps, parses_the_text_where_the_ioctl_is_missing)
{
	struct ibres_maps maps = {.fd = memfd_create("maps", 0)};
	struct ibres_range span;

	dprintf(maps.fd,
		"1000-3000 r--p 00000000 08:01 1042 /%5000s\n"
		"3000-8000 rw-p 00000000 00:00 0 \n"
		"a000-b000 rw-p 00000000 00:00 0    [heap]\n",
		"path");
	for (int round = 0; round < 100; round++) {
		cr_assert_not(ibres_maps_find_anonymous(&maps, 0x2000, &span));
		cr_assert(ibres_maps_find_anonymous(&maps, 0x3000, &span));
		cr_assert(span.start == 0x3000 && span.end == 0x8000);
	}
	cr_assert_not(ibres_maps_find_anonymous(&maps, 0x8000, &span));
	cr_assert(ibres_maps_find_anonymous(&maps, 0xa000, &span));
	cr_assert(span.start == 0xa000 && span.end == 0xb000);
	cr_assert_not(ibres_maps_find_anonymous(&maps, 0xb000, &span));
	close(maps.fd);
}

Test(maps, few_lookups_cover_many_adjacent_mappings_in_the_text)
{
	struct ibres_maps maps = {.fd = memfd_create("maps", 0)};
	struct ibres_range span = {.end = 0x1000};
	unsigned lookup_count = 0;

	for (unsigned i = 1; i <= 1001; i++)
		dprintf(maps.fd, "%x000-%x000 rw-p 00000000 00:00 0 %s\n", i,
			i + 1, i <= 1000 ? "" : "[vvar]");
	for (struct ibres_range next;
	     ibres_maps_find_anonymous(&maps, span.end, &next); span = next)
		lookup_count++;
	cr_assert_leq(lookup_count, 10);
	cr_assert(span.start == 0x1000 && span.end == 1001 * 0x1000);
	close(maps.fd);
}
