/* Errors, as negative errno values, that mean a resource is exhausted. */
#ifndef IBRES_BASE_EXHAUSTION_H
#define IBRES_BASE_EXHAUSTION_H

#include <errno.h>

static inline bool ibres_is_out_of_descriptors(int error)
{
	return error == -EMFILE || error == -ENFILE;
}

static inline bool ibres_is_exhaustion(int error)
{
	return ibres_is_out_of_descriptors(error) || error == -ENOMEM ||
	       error == -ENOBUFS;
}

struct ibres_error_text {
	char text[192];
};

/* strerror()'s text, then the process's limits that can cause that error. */
struct ibres_error_text ibres_describe_error(int error);

/* The same for a call that pins memory, which RLIMIT_MEMLOCK also limits. */
struct ibres_error_text ibres_describe_pin_error(int error);

#endif
