/*
 * Atomics on device memory, applied to a host copy. They are atomic against
 * each other in this process, but not against the device's own kernels.
 */
#include "coll/reduce.h"
#include "internal.h"
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int ibres_rma_apply_device_atomic(enum fi_op op, enum fi_datatype datatype,
				  struct iovec target, const void *operand,
				  const void *compare, void *result)
{
	alignas(max_align_t) char copy[IBRES_MAX_RMA_EAGER_SIZE];
	int ret;

	pthread_mutex_lock(&mutex);
	ret = ibres_device_gather(copy, &target, target.iov_len);
	if (!ret)
		ibres_apply_atomically(
			op, datatype, copy, operand, compare, result,
			target.iov_len / ibres_datatype_size(datatype));
	if (!ret && op != FI_ATOMIC_READ)
		ret = ibres_device_scatter(&target, copy, target.iov_len);
	pthread_mutex_unlock(&mutex);
	return ret;
}
