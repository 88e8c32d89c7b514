/*
 * An allocator for objects of one size, which keeps freed ones for reuse in
 * LIFO order. Trimming frees the excess after a burst. The owner's lock covers
 * it.
 */
#ifndef IBRES_BASE_FREE_LIST_H
#define IBRES_BASE_FREE_LIST_H

#include "base.h"
#include <sanitizer/asan_interface.h>

struct ibres_free_entry {
	struct ibres_free_entry *next;
};

struct ibres_free_list {
	struct ibres_free_entry *head;
	size_t object_size;
	size_t allocated_count; /* in use or free */
	size_t retained_count;	/* the allocated_count that trimming aims at */
};

static inline void ibres_free_list_init(struct ibres_free_list *list,
					size_t object_size,
					size_t retained_count)
{
	*list = (struct ibres_free_list) {.object_size = object_size,
					  .retained_count = retained_count};
}

/* Whether ibres_free_list_get() would succeed without calling malloc(). */
static inline bool ibres_free_list_has_entry(const struct ibres_free_list *list)
{
	return list->head;
}

/* Returns an uninitialised object, or NULL without memory. */
static inline void *ibres_free_list_get(struct ibres_free_list *list)
{
	struct ibres_free_entry *entry = list->head;

	if (unlikely(!entry)) {
		entry = malloc(list->object_size);
		list->allocated_count += !!entry;
		return entry;
	}
	ASAN_UNPOISON_MEMORY_REGION(entry, list->object_size);
	list->head = entry->next;
	return entry;
}

static inline void ibres_free_list_put(struct ibres_free_list *list,
				       void *object)
{
	struct ibres_free_entry *entry = object;

	entry->next = list->head;
	list->head = entry;
	ASAN_POISON_MEMORY_REGION(entry + 1,
				  list->object_size - sizeof(*entry));
}

/* Frees entries until allocated_count is at most count, or none is free. */
static inline void ibres_free_list_shrink(struct ibres_free_list *list,
					  size_t count)
{
	for (; list->allocated_count > count && list->head;
	     list->allocated_count--)
		free(ibres_free_list_get(list));
}

static inline void ibres_free_list_trim(struct ibres_free_list *list)
{
	ibres_free_list_shrink(list, list->retained_count);
}

static inline void ibres_free_list_cleanup(struct ibres_free_list *list)
{
	ibres_free_list_shrink(list, 0);
}

#endif
