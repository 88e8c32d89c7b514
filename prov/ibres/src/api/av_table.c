#include "av_table.h"
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define INITIAL_CAPACITY 64

#define JOURNAL_SIZE 1024

struct slot {
	struct ibres_addr addr; /* its version is 0 while the slot is free */
	uint32_t free_heap;	/* an element of the min-heap of free indices */
};

/* Readers in other processes take no lock. */
struct ibres_av_storage {
	_Atomic uint32_t extent; /* no slot from here on was ever used */
	uint32_t free_count;	 /* of the slots below extent */
	/* The last slots reused, for updating each process's hash index. */
	_Atomic uint32_t reuse_count, journal[JOURNAL_SIZE];
	struct slot slots[];
};

static size_t get_storage_size(size_t capacity)
{
	return sizeof(struct ibres_av_storage) + capacity * sizeof(struct slot);
}

static int remap_storage(struct ibres_av_table *table, size_t capacity)
{
	size_t bytes = get_storage_size(capacity);
	int flags = table->fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *storage;

	if (table->storage && capacity <= table->capacity)
		return 0;
	storage = table->storage ? mremap(table->storage,
					  get_storage_size(table->capacity),
					  bytes, MREMAP_MAYMOVE) :
				   mmap(NULL, bytes, PROT_READ | PROT_WRITE,
					flags, table->fd, 0);
	if (storage == MAP_FAILED)
		return -ENOMEM;
	table->storage = storage;
	table->capacity = capacity;
	return 0;
}

/* Maps what other processes have added. Returns false if it cannot. */
static bool sync_mapping(struct ibres_av_table *table)
{
	struct stat file;

	if (table->fd < 0 ||
	    (table->storage && table->storage->extent <= table->capacity))
		return true;
	if (fstat(table->fd, &file))
		return false;
	if ((size_t) file.st_size < get_storage_size(1))
		return true;
	return !remap_storage(table, (file.st_size - get_storage_size(0)) /
					     sizeof(struct slot));
}

static size_t get_extent(struct ibres_av_table *table)
{
	size_t extent;

	sync_mapping(table);
	extent = table->storage ? table->storage->extent : 0;
	return MIN(extent, table->capacity);
}

static int grow_table(struct ibres_av_table *table)
{
	size_t capacity = MAX(2 * table->capacity, INITIAL_CAPACITY);

	if (capacity > IBRES_MAX_ADDRESSES ||
	    (table->fd >= 0 &&
	     posix_fallocate(table->fd, 0, (off_t) get_storage_size(capacity))))
		return -ENOSPC;
	return remap_storage(table, capacity);
}

/* Excludes other writers. flock() is already used to count the file's users. */
static void lock_file(struct ibres_av_table *table, short type)
{
	struct flock lock = {.l_type = type};

	while (table->fd >= 0 && fcntl(table->fd, F_OFD_SETLKW, &lock) &&
	       errno == EINTR)
		;
}

static int attach_to_file(struct ibres_av_table *table, bool is_read_only)
{
	struct stat file;

	if (fstat(table->fd, &file) || file.st_uid != geteuid())
		return -EACCES;
	/* Its last user removed it as we opened it. */
	if (!file.st_nlink)
		return -EAGAIN;
	/* A file with no user is new, or was left by a job that was killed. */
	if (!flock(table->fd, LOCK_EX | LOCK_NB) &&
	    (is_read_only || ftruncate(table->fd, 0)))
		return -ENOENT;
	return flock(table->fd, LOCK_SH) ? -errno : 0;
}

int ibres_av_table_open(struct ibres_av_table *table, const char *name,
			bool is_read_only, bool needs_mutex)
{
	int ret = -EAGAIN;

	*table = (struct ibres_av_table){.fd = -1};
	ibres_optional_mutex_init(&table->mutex, needs_mutex);
	if (!name)
		return 0;
	snprintf(table->path, sizeof(table->path), "/ibres-av-%u-%016llx",
		 geteuid(),
		 (unsigned long long) ibres_hash(IBRES_WIRE_VERSION, name,
						 strlen(name)));
	while (ret == -EAGAIN) {
		table->fd =
			shm_open(table->path,
				 O_RDWR | (is_read_only ? 0 : O_CREAT), 0600);
		if (table->fd < 0)
			return -errno;
		lock_file(table, F_WRLCK);
		ret = attach_to_file(table, is_read_only);
		lock_file(table, F_UNLCK);
		if (ret)
			close(table->fd);
	}
	return ret;
}

void ibres_av_table_close(struct ibres_av_table *table)
{
	if (table->storage)
		munmap(table->storage, get_storage_size(table->capacity));
	free(table->index);
	if (table->fd < 0)
		return;
	lock_file(table, F_WRLCK);
	if (!flock(table->fd, LOCK_EX | LOCK_NB))
		shm_unlink(table->path);
	lock_file(table, F_UNLCK);
	close(table->fd);
}

void ibres_av_table_begin_write(struct ibres_av_table *table)
{
	lock_file(table, F_WRLCK);
}

void ibres_av_table_end_write(struct ibres_av_table *table)
{
	lock_file(table, F_UNLCK);
}

static void push_free_index(struct ibres_av_storage *storage, uint32_t index)
{
	struct slot *slots = storage->slots;
	size_t position = storage->free_count++;

	while (position && slots[(position - 1) / 2].free_heap > index) {
		slots[position].free_heap = slots[(position - 1) / 2].free_heap;
		position = (position - 1) / 2;
	}
	slots[position].free_heap = index;
}

static uint32_t pop_free_index(struct ibres_av_storage *storage)
{
	struct slot *slots = storage->slots;
	size_t count = --storage->free_count, position = 0, child;
	uint32_t lowest = slots[0].free_heap, last = slots[count].free_heap;

	while ((child = 2 * position + 1) < count) {
		child += child + 1 < count &&
			 slots[child + 1].free_heap < slots[child].free_heap;
		if (slots[child].free_heap >= last)
			break;
		slots[position].free_heap = slots[child].free_heap;
		position = child;
	}
	slots[position].free_heap = last;
	return lowest;
}

static void publish_address(struct slot *slot, const struct ibres_addr *addr)
{
	struct ibres_addr unpublished = *addr;

	unpublished.version = 0;
	slot->addr = unpublished;
	__atomic_store_n(&slot->addr.version, addr->version, __ATOMIC_RELEASE);
}

/* Returns false if no slot below the extent is free. */
static bool reuse_slot(struct ibres_av_storage *storage,
		       const struct ibres_addr *addr, fi_addr_t *index)
{
	while (storage->free_count) {
		uint32_t lowest = pop_free_index(storage);

		/* A writer that was killed may have left an index twice. */
		if (storage->slots[lowest].addr.version)
			continue;
		publish_address(&storage->slots[lowest], addr);
		storage->journal[storage->reuse_count % JOURNAL_SIZE] = lowest;
		storage->reuse_count++;
		*index = lowest;
		return true;
	}
	return false;
}

static int insert_address(struct ibres_av_table *table,
			  const struct ibres_addr *addr, fi_addr_t *index)
{
	size_t extent;
	int ret;

	if (!sync_mapping(table))
		return -ENOMEM;
	if (table->storage && reuse_slot(table->storage, addr, index))
		return 0;
	extent = get_extent(table);
	ret = table->storage && extent < table->capacity ? 0 :
							   grow_table(table);
	if (ret)
		return ret;
	publish_address(&table->storage->slots[extent], addr);
	table->storage->extent = extent + 1;
	*index = extent;
	return 0;
}

/* NULL if the index is free. remap_storage() invalidates the pointer. */
static const struct ibres_addr *get_address(struct ibres_av_table *table,
					    fi_addr_t index)
{
	const struct ibres_addr *addr;

	if (index >= get_extent(table))
		return NULL;
	addr = &table->storage->slots[index].addr;
	return __atomic_load_n(&addr->version, __ATOMIC_ACQUIRE) ? addr : NULL;
}

static int remove_address(struct ibres_av_table *table, fi_addr_t index)
{
	if (!sync_mapping(table))
		return -ENOMEM;
	if (!get_address(table, index))
		return -EINVAL;
	__atomic_store_n(&table->storage->slots[index].addr.version, 0,
			 __ATOMIC_RELEASE);
	push_free_index(table->storage, index);
	return 0;
}

static uint32_t *get_first_bucket(struct ibres_av_table *table,
				  const struct ibres_addr *addr)
{
	return &table->index[ibres_addr_hash_ip_port(addr) & table->index_mask];
}

static uint32_t *get_next_bucket(struct ibres_av_table *table,
				 const uint32_t *entry)
{
	return &table->index[(entry - table->index + 1) & table->index_mask];
}

static void add_to_index(struct ibres_av_table *table, size_t slot)
{
	const struct ibres_addr *addr = get_address(table, slot);
	uint32_t *entry;

	if (!addr)
		return;
	entry = get_first_bucket(table, addr);
	while (*entry && *entry != slot + 1)
		entry = get_next_bucket(table, entry);
	table->index_load += !*entry;
	*entry = slot + 1;
}

/* Starts an empty index, to which all slots are yet to be added. */
static void reset_index(struct ibres_av_table *table, uint32_t reuse_count)
{
	size_t size = 4 * (size_t) INITIAL_CAPACITY;

	while (size < 4 * table->capacity)
		size *= 2;
	free(table->index);
	table->index = calloc(size, sizeof(*table->index));
	table->index_mask = size - 1;
	table->index_load = table->indexed_extent = 0;
	table->indexed_reuse_count = reuse_count;
}

/* Adds the slots reused since the last update; false if the journal wrapped. */
static bool replay_journal(struct ibres_av_table *table, uint32_t reuse_count)
{
	uint32_t first = table->indexed_reuse_count;

	for (uint32_t i = first; i != reuse_count; i++)
		add_to_index(table, table->storage->journal[i % JOURNAL_SIZE]);
	table->indexed_reuse_count = reuse_count;
	return table->storage->reuse_count - first < JOURNAL_SIZE;
}

/* Indexes every process's insertions. Returns false without memory. */
static bool update_index(struct ibres_av_table *table, size_t extent)
{
	uint32_t reuse_count = table->storage->reuse_count;
	size_t reused = (uint32_t) (reuse_count - table->indexed_reuse_count);
	size_t load =
		table->index_load + reused + extent - table->indexed_extent;

	if (!table->index || reused >= JOURNAL_SIZE ||
	    load > table->index_mask / 2 || !replay_journal(table, reuse_count))
		reset_index(table, reuse_count);
	for (; table->index && table->indexed_extent < extent;
	     table->indexed_extent++)
		add_to_index(table, table->indexed_extent);
	return table->index;
}

static bool slot_matches(struct ibres_av_table *table, size_t index,
			 const struct ibres_addr *addr)
{
	const struct ibres_addr *slot = get_address(table, index);

	if (!slot)
		return false;
	if (slot->incarnation)
		return slot->incarnation == addr->incarnation;
	return slot->port == addr->port &&
	       IN6_ARE_ADDR_EQUAL(&slot->ip, &addr->ip);
}

static fi_addr_t find_address(struct ibres_av_table *table,
			      const struct ibres_addr *addr)
{
	size_t extent = get_extent(table);

	if (extent && update_index(table, extent)) {
		for (uint32_t *entry = get_first_bucket(table, addr); *entry;
		     entry = get_next_bucket(table, entry)) {
			if (slot_matches(table, *entry - 1, addr))
				return *entry - 1;
		}
		return FI_ADDR_NOTAVAIL;
	}
	for (size_t i = 0; i < extent; i++) {
		if (slot_matches(table, i, addr))
			return i;
	}
	return FI_ADDR_NOTAVAIL;
}

size_t ibres_av_table_get_extent(struct ibres_av_table *table)
{
	size_t extent;

	ibres_optional_mutex_lock(&table->mutex);
	extent = get_extent(table);
	ibres_optional_mutex_unlock(&table->mutex);
	return extent;
}

int ibres_av_table_insert(struct ibres_av_table *table,
			  const struct ibres_addr *addr, fi_addr_t *index)
{
	int ret;

	ibres_optional_mutex_lock(&table->mutex);
	ret = insert_address(table, addr, index);
	ibres_optional_mutex_unlock(&table->mutex);
	return ret;
}

int ibres_av_table_remove(struct ibres_av_table *table, fi_addr_t index)
{
	int ret;

	ibres_optional_mutex_lock(&table->mutex);
	ret = remove_address(table, index);
	ibres_optional_mutex_unlock(&table->mutex);
	return ret;
}

fi_addr_t ibres_av_table_find(struct ibres_av_table *table,
			      const struct ibres_addr *addr)
{
	fi_addr_t index;

	ibres_optional_mutex_lock(&table->mutex);
	index = find_address(table, addr);
	ibres_optional_mutex_unlock(&table->mutex);
	return index;
}

bool ibres_av_table_get(struct ibres_av_table *table, fi_addr_t index,
			struct ibres_addr *addr)
{
	const struct ibres_addr *entry;

	ibres_optional_mutex_lock(&table->mutex);
	entry = get_address(table, index);
	if (entry && addr)
		*addr = *entry;
	ibres_optional_mutex_unlock(&table->mutex);
	return entry;
}
