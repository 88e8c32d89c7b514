/* Memory that processes share through a file with no name and a fixed size. */
#ifndef IBRES_BASE_MEMFD_H
#define IBRES_BASE_MEMFD_H

#include "base.h"
#include <sys/types.h>

/* Returns the descriptor of a new, zeroed file, or an error. */
int ibres_memfd_create(size_t size);

/*
 * Returns the size of a file that ibres_memfd_create() could have made, and
 * otherwise 0.
 */
size_t ibres_memfd_get_size(int fd);

/* Opens descriptor fd of process pid, if it has that inode. Otherwise -1. */
int ibres_memfd_open_remote(pid_t pid, uint64_t fd, uint64_t inode);

#endif
