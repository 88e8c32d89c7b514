#include "bulk/buffer.h"

/* Entries share an MR across gaps of up to this many times their length. */
#define MAX_GAP_RATIO 16

/* Consecutive entries with the same registration hold one reference. */
static void deregister_from_rail(struct ibres_buffer *buffer, int rail_index)
{
	struct ibres_registration *previous = NULL;

	for (size_t i = 0; i < buffer->count; i++) {
		struct ibres_registration *registration =
			buffer->registrations[i][rail_index];

		buffer->registrations[i][rail_index] = NULL;
		if (!registration || registration == previous)
			continue;
		ibres_regcache_release(buffer->regcaches.by_adapter[rail_index],
				       registration);
		previous = registration;
	}
}

/* The length of one MR over iov[0] and the entries that closely follow it. */
static size_t get_merged_length(const struct iovec *iov, size_t remaining)
{
	uintptr_t start = (uintptr_t) iov->iov_base, end = start;

	for (; remaining; iov++) {
		size_t length = MIN(iov->iov_len, remaining);

		if ((uintptr_t) iov->iov_base - end > MAX_GAP_RATIO * length)
			break;
		end = (uintptr_t) iov->iov_base + length;
		remaining -= length;
	}
	return end - start;
}

static bool register_on_rail(struct ibres_buffer *buffer, int rail_index,
			     unsigned access, bool merges_entries)
{
	struct ibres_regcache *cache = buffer->regcaches.by_adapter[rail_index];
	size_t remaining = buffer->length, mr_length = 0;
	struct ibres_registration *current = NULL, *next;
	uintptr_t start = 0;

	for (size_t i = 0; remaining; i++) {
		const struct iovec *iov = &buffer->iov[i];
		uintptr_t offset = (uintptr_t) iov->iov_base - start;
		size_t length = MIN(iov->iov_len, remaining);

		if (length &&
		    (offset >= mr_length || length > mr_length - offset)) {
			start = (uintptr_t) iov->iov_base;
			mr_length = merges_entries ?
					    get_merged_length(iov, remaining) :
					    length;
			next = ibres_regcache_acquire(cache, iov->iov_base,
						      mr_length, access);
			if (!next) {
				deregister_from_rail(buffer, rail_index);
				return false;
			}
			if (next == current)
				ibres_regcache_release(cache, next);
			current = next;
		}
		buffer->registrations[i][rail_index] = current;
		remaining -= length;
	}
	return true;
}

bool ibres_buffer_open(struct ibres_buffer *buffer,
		       struct ibres_regcache_set regcaches,
		       const struct iovec *iov, size_t length, unsigned access)
{
	bool is_registered = false;

	*buffer = (struct ibres_buffer){iov, length,
					ibres_iov_count_entries(iov, length),
					regcaches, NULL};
	if (!length || !memcmp(&regcaches, &(struct ibres_regcache_set){},
			       sizeof(regcaches)))
		return true;
	buffer->registrations =
		calloc(buffer->count, sizeof(*buffer->registrations));
	for (int i = 0; buffer->registrations && i < IBRES_MAX_ADAPTERS; i++) {
		/* A gap may contain memory that cannot be registered. */
		if (regcaches.by_adapter[i] &&
		    (register_on_rail(buffer, i, access, true) ||
		     (buffer->count > 1 &&
		      register_on_rail(buffer, i, access, false))))
			is_registered = true;
		else
			buffer->regcaches.by_adapter[i] = NULL;
	}
	if (!is_registered)
		ibres_buffer_close(buffer);
	return is_registered;
}

void ibres_buffer_close(struct ibres_buffer *buffer)
{
	for (int i = 0; buffer->registrations && i < IBRES_MAX_ADAPTERS; i++) {
		if (buffer->regcaches.by_adapter[i])
			deregister_from_rail(buffer, i);
	}
	free(buffer->registrations);
	*buffer = (struct ibres_buffer){};
}

void ibres_buffer_describe_rails(const struct ibres_buffer *buffer,
				 const struct ibres_regcache_set *regcaches,
				 struct ibres_rma_iov *rma_iov)
{
	size_t remaining = buffer->length;

	for (size_t i = 0; i < buffer->count; i++) {
		struct ibres_rma_iov entry = {
			.address = (uintptr_t) buffer->iov[i].iov_base,
			.length = MIN(buffer->iov[i].iov_len, remaining),
		};

		for (int rail = 0, count = 0;
		     buffer->registrations && rail < IBRES_MAX_ADAPTERS &&
		     count < IBRES_MAX_STRIPE_RAILS;
		     rail++) {
			if (!regcaches->by_adapter[rail] ||
			    !buffer->registrations[i][rail])
				continue;
			entry.rkeys[count++] =
				buffer->registrations[i][rail]->rkey;
			entry.rail_mask |= 1 << rail;
		}
		rma_iov[i] = entry;
		remaining -= entry.length;
	}
}
