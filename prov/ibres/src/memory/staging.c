#include "memory/staging.h"
#include <pthread.h>
#include <sys/mman.h>

/*
 * For the whole process. They are never freed, as unpinning can wait for the
 * application's kernels. Further buffers are pageable, and so slower.
 */
#define MAX_PINNED_BUFFERS 32

struct ibres_staging_buffer {
	char chunks[2][IBRES_STAGING_CHUNK_SIZE]; /* first, to be aligned to a
						     page */
	SLIST_ENTRY(ibres_staging_buffer) link;
	bool is_pinned;

	struct ibres_copy_queue queue; /* the copies of the other chunk */
	bool current;		       /* the index of the CPU's chunk */
	size_t start, end;	       /* the payload's range in that chunk */
	size_t prefetch_end;	       /* of the range that follows it */
	const struct iovec *write_iov; /* NULL when reading */
};

static SLIST_HEAD(, ibres_staging_buffer) free_buffers;
static unsigned pinned_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct ibres_staging_buffer *allocate_buffer(const struct iovec *iov)
{
	struct ibres_staging_buffer *buffer =
		mmap(NULL, sizeof(*buffer), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffer == MAP_FAILED)
		return NULL;
	pthread_mutex_lock(&mutex);
	buffer->is_pinned = pinned_count < MAX_PINNED_BUFFERS;
	pinned_count += buffer->is_pinned;
	pthread_mutex_unlock(&mutex);
	while (!ibres_is_device_pointer(iov->iov_base))
		iov++;
	if (buffer->is_pinned)
		ibres_device_pin_host_memory(
			iov->iov_base,
			(struct iovec){buffer->chunks, sizeof(buffer->chunks)});
	return buffer;
}

/* Returns the staging's buffer, or NULL after an error. */
static struct ibres_staging_buffer *get_buffer(struct ibres_staging *staging,
					       const struct iovec *iov)
{
	struct ibres_staging_buffer *buffer;

	if (staging->buffer || staging->error)
		return staging->buffer;
	pthread_mutex_lock(&mutex);
	buffer = SLIST_FIRST(&free_buffers);
	if (buffer)
		SLIST_REMOVE_HEAD(&free_buffers, link);
	pthread_mutex_unlock(&mutex);
	staging->buffer = buffer ? buffer : allocate_buffer(iov);
	staging->error = staging->buffer ? 0 : -ENOMEM;
	return staging->buffer;
}

/* Starts to fill the other chunk with the bytes that follow buffer->end. */
static void prefetch_chunk(struct ibres_staging_buffer *buffer,
			   const struct iovec *iov, size_t end)
{
	size_t length = MIN(end - buffer->end, IBRES_STAGING_CHUNK_SIZE);

	ibres_copy_queue_gather(&buffer->queue,
				buffer->chunks[!buffer->current], iov,
				buffer->end, length);
	buffer->prefetch_end = buffer->end + length;
}

struct iovec ibres_staging_read(struct ibres_staging *staging,
				const struct iovec *iov, size_t offset,
				size_t end)
{
	struct ibres_staging_buffer *buffer = get_buffer(staging, iov);

	if (!buffer)
		return (struct iovec){};
	if (offset < buffer->start || offset >= buffer->end) {
		if (offset != buffer->end || offset == buffer->prefetch_end) {
			ibres_copy_queue_wait(&buffer->queue);
			buffer->end = offset;
			prefetch_chunk(buffer, iov, end);
		}
		staging->error = ibres_copy_queue_wait(&buffer->queue);
		buffer->current = !buffer->current;
		buffer->start = offset;
		buffer->end = buffer->prefetch_end;
		prefetch_chunk(buffer, iov, MAX(end, buffer->end));
	}
	return (struct iovec){
		buffer->chunks[buffer->current] + (offset - buffer->start),
		staging->error ? 0 : MIN(end, buffer->end) - offset};
}

/* Starts to copy the current chunk, once the other is free to replace it. */
static void submit_chunk(struct ibres_staging_buffer *buffer)
{
	ibres_copy_queue_wait(&buffer->queue);
	ibres_copy_queue_scatter(&buffer->queue, buffer->write_iov,
				 buffer->start, buffer->chunks[buffer->current],
				 buffer->end - buffer->start);
	buffer->current = !buffer->current;
}

void ibres_staging_write(struct ibres_staging *staging, const struct iovec *iov,
			 size_t offset, const void *from, size_t length)
{
	struct ibres_staging_buffer *buffer =
		length ? get_buffer(staging, iov) : NULL;

	for (size_t size; buffer && length; length -= size, offset += size) {
		if (offset != buffer->end ||
		    buffer->end - buffer->start == IBRES_STAGING_CHUNK_SIZE) {
			submit_chunk(buffer);
			buffer->start = offset;
		}
		size = MIN(length,
			   buffer->start + IBRES_STAGING_CHUNK_SIZE - offset);
		memcpy(buffer->chunks[buffer->current] +
			       (offset - buffer->start),
		       from, size);
		from = (const char *) from + size;
		buffer->end = offset + size;
		buffer->write_iov = iov;
	}
}

void ibres_staging_release_buffer(struct ibres_staging *staging)
{
	struct ibres_staging_buffer *buffer = staging->buffer;

	if (buffer->write_iov)
		submit_chunk(buffer);
	staging->error = ibres_copy_queue_wait(&buffer->queue);
	staging->buffer = NULL;
	if (!buffer->is_pinned) {
		munmap(buffer, sizeof(*buffer));
		return;
	}
	buffer->queue.error = 0;
	buffer->start = buffer->end = buffer->prefetch_end = 0;
	buffer->write_iov = NULL;
	pthread_mutex_lock(&mutex);
	SLIST_INSERT_HEAD(&free_buffers, buffer, link);
	pthread_mutex_unlock(&mutex);
}
