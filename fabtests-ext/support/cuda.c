#include "cuda.h"

#include "check.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void *library;

static void *find_function(const char *name)
{
	void *function = dlsym(library, name);

	if (!function)
		fail("%s", dlerror());
	return function;
}

static void check_result(const char *name, int result)
{
	if (result)
		fail("%s returned CUDA error %d", name, result);
}

#define CALL(name, parameters, ...)                                            \
	check_result(#name,                                                    \
		     ((int(*) parameters) find_function(#name))(__VA_ARGS__))

bool cuda_is_real(void)
{
	const char *driver = getenv("IBRES_TEST_CUDA");

	return driver && !strcmp(driver, "real");
}

void cuda_load(void)
{
	void *context;

	if (library)
		return;
	/* The provider then finds the same library by its soname. */
	library = dlopen(cuda_is_real() ? "libcuda.so.1" : TEST_CUDA_DRIVER,
			 RTLD_NOW);
	if (!library)
		fail("%s", dlerror());
	CALL(cuInit, (unsigned), 0);
	CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
	CALL(cuCtxPushCurrent_v2, (void *), context);
}

void *cuda_allocate(size_t size)
{
	void *address;

	CALL(cuMemAlloc_v2, (void **, size_t), &address, size ? size : 1);
	return address;
}

void cuda_free(void *address)
{
	CALL(cuMemFree_v2, (void *), address);
}

void cuda_copy(void *to, const void *from, size_t size)
{
	CALL(cuMemcpy, (void *, const void *, size_t), to, from, size);
	CALL(cuStreamSynchronize, (void *), NULL);
}
