/* The endpoint options that libfabric 1.17 lacks. */
#ifndef FUNCTIONAL_OPTIONS_H
#define FUNCTIONAL_OPTIONS_H

#include "support/fixture.h"

enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED = 11,
	OPT_MAX_MSG_SIZE = 12,
	OPT_MAX_ATOMIC_SIZE = 15,
	OPT_INJECT_RMA_SIZE = 18,
};

int set_flag_option(struct fid *ep, int name, bool value);
size_t get_size_option(struct fid *ep, int name);

#endif
