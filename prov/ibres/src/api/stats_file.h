/*
 * FI_IBRES_STATS_DIR: a file of counters for each endpoint, which ibres_run
 * reads. It is created when the endpoint is enabled, and gets its final
 * counters when the endpoint closes or the process exits. If the file cannot be
 * created, the same reports go by TCP to FI_IBRES_STATS_COLLECTOR.
 */
#ifndef IBRES_API_STATS_FILE_H
#define IBRES_API_STATS_FILE_H

#include "settings.h"

struct ibres_stats_file;

/* Returns NULL if the settings give no usable destination. */
struct ibres_stats_file *
ibres_stats_file_open(const struct ibres_settings *settings,
		      const struct ibres_worker *worker, uint64_t caps);

/* Call it before the worker is cleaned up. The file may be NULL. */
void ibres_stats_file_close(struct ibres_stats_file *file);

/* At exit: writes the files of the endpoints that are still open. */
void ibres_stats_files_flush(void);

#endif
