/* The parts of ibres_info. Each returns the program's exit status. */
#ifndef IBRES_INFO_H
#define IBRES_INFO_H

#include "api/links.h"

/* load_error is the result of check_provider_loads(). */
int report_host(const struct ibres_settings *settings, const char *load_error,
		bool as_json);
int report_process(pid_t pid);

/* The server and the client of --check. */
int serve_probes(const struct ibres_settings *settings, uint16_t port);
int check_pairs(const struct ibres_settings *settings, const char *host,
		uint16_t port);

#endif
