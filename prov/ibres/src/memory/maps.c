#include "maps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#define DEFAULT_MAX_MAP_COUNT 65530

/* How many lookups a cached file mapping answers before it is read again. */
#define MAX_CACHE_HITS 64

/* The argument of Linux 6.11's PROCMAP_QUERY, which older headers lack. */
struct mapping_query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint64_t unused[4];
};

#define QUERY_MAPPING _IOWR('f', 17, struct mapping_query)

void ibres_maps_rewind(struct ibres_maps *maps)
{
	maps->offset = 0;
	maps->index = maps->length = 0;
}

static int read_byte(struct ibres_maps *maps)
{
	if (maps->index == maps->length) {
		ssize_t length = pread(maps->fd, maps->buffer,
				       sizeof(maps->buffer), maps->offset);

		if (length <= 0)
			return EOF;
		maps->offset += length;
		maps->length = length;
		maps->index = 0;
	}
	return (unsigned char) maps->buffer[maps->index++];
}

bool ibres_maps_read_next(struct ibres_maps *maps,
			  struct ibres_mapping *mapping)
{
	char line[128], inode[2], name[3] = "";
	size_t length = 0;

	for (int byte; (byte = read_byte(maps)) != EOF && byte != '\n';) {
		if (length < sizeof(line) - 1)
			line[length++] = (char) byte;
	}
	line[length] = '\0';
	/* NOLINTNEXTLINE(*-conversion,cert-err34-c): addresses always fit */
	if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %1s %2s",
		   &mapping->span.start, &mapping->span.end, inode, name) < 3)
		return false;
	/* Not System V segment 0, nor [vdso] and its like. */
	mapping->is_anonymous =
		inode[0] == '0' &&
		(!name[0] || (name[0] == '[' && name[1] != 'v'));
	return true;
}

static bool contains_address(struct ibres_range span, uintptr_t address)
{
	return span.start <= address && address < span.end;
}

static bool extend_span(struct ibres_range *span,
			const struct ibres_mapping *mapping)
{
	if (!mapping->is_anonymous || mapping->span.start != span->end)
		return false;
	span->end = mapping->span.end;
	return true;
}

static bool find_by_parsing(struct ibres_maps *maps, uintptr_t address,
			    struct ibres_range *span)
{
	struct ibres_mapping mapping;
	size_t line_count = 0;

	for (size_t i = 0; i < IBRES_MAPS_CACHE_SIZE; i++) {
		if (maps->file_cache[i].hits_left &&
		    contains_address(maps->file_cache[i].span, address)) {
			maps->file_cache[i].hits_left--;
			return false;
		}
	}

	ibres_maps_rewind(maps);
	*span = (struct ibres_range){};
	do {
		if (!ibres_maps_read_next(maps, &mapping))
			return false;
		line_count++;
		if (mapping.is_anonymous && !extend_span(span, &mapping))
			*span = mapping.span;
	} while (mapping.span.end <= address);
	if (!mapping.is_anonymous) {
		size_t index = maps->file_count++ % IBRES_MAPS_CACHE_SIZE;

		maps->file_cache[index].span = mapping.span;
		maps->file_cache[index].hits_left = MAX_CACHE_HITS;
	}
	if (!contains_address(*span, address))
		return false;
	/* Reading as far again keeps a walk over adjacent mappings linear. */
	while (line_count-- && ibres_maps_read_next(maps, &mapping) &&
	       extend_span(span, &mapping))
		;
	return true;
}

bool ibres_maps_find_anonymous(struct ibres_maps *maps, uintptr_t address,
			       struct ibres_range *span)
{
	struct mapping_query query = {.size = sizeof(query),
				      .address = address};

	if (ioctl(maps->fd, QUERY_MAPPING, &query))
		return errno != ENOENT && find_by_parsing(maps, address, span);
	*span = (struct ibres_range){query.start, query.end};
	return !query.inode;
}

static long read_max_map_count(void)
{
	int fd = open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
	char text[16] = "";
	ssize_t length;

	if (fd < 0)
		return DEFAULT_MAX_MAP_COUNT;
	length = read(fd, text, sizeof(text) - 1);
	close(fd);
	return length > 0 ? strtol(text, NULL, 10) : DEFAULT_MAX_MAP_COUNT;
}

bool ibres_maps_are_scarce(struct ibres_maps *maps)
{
	long count = 0;

	ibres_maps_rewind(maps);
	for (int byte; (byte = read_byte(maps)) != EOF;)
		count += byte == '\n';
	return count > read_max_map_count() / 2;
}
