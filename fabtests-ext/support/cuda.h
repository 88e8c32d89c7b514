/*
 * Device memory for tests and benchmarks. It comes from the test driver, or
 * with IBRES_TEST_CUDA=real from the system's.
 */
#ifndef SUPPORT_CUDA_H
#define SUPPORT_CUDA_H

#include <stddef.h>

bool cuda_is_real(void);

/* Call it before the provider looks for a driver, and after any fork(). */
void cuda_load(void);

void *cuda_allocate(size_t size);
void cuda_free(void *address);

/* Either side may be in host memory. It returns when the copy is complete. */
void cuda_copy(void *to, const void *from, size_t size);

#endif
