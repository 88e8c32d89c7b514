#include "memory/iov.h"

static inline void copy_segments(const struct iovec *iov, size_t offset,
				 char *buffer, size_t length, bool is_gather)
{
	for (; length; iov++) {
		size_t skip = MIN(offset, iov->iov_len);
		size_t size = MIN(iov->iov_len - skip, length);
		char *segment;

		offset -= skip;
		if (!size)
			continue;
		segment = (char *) iov->iov_base + skip;
		memcpy(is_gather ? buffer : segment,
		       is_gather ? segment : buffer, size);
		buffer += size;
		length -= size;
	}
}

IBRES_OUTLINE void ibres_iov_gather_segments(void *to, const struct iovec *iov,
					     size_t offset, size_t length)
{
	copy_segments(iov, offset, to, length, true);
}

IBRES_OUTLINE void ibres_iov_scatter_segments(const struct iovec *iov,
					      size_t offset, const void *from,
					      size_t length)
{
	copy_segments(iov, offset, (char *) from, length, false);
}
