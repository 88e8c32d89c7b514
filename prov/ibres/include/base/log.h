/*
 * Messages for the user. None needs a lock. Never log an incarnation or a job
 * key, which are secrets.
 */
#ifndef IBRES_BASE_LOG_H
#define IBRES_BASE_LOG_H

#include <rdma/providers/fi_log.h>

/*
 * libfabric's logger, which fi_prov_ini() installs. Until then provider is NULL
 * and nothing is logged, so that the lower layers link without libfabric.
 */
extern struct ibres_logger {
	const struct fi_provider *provider;
	typeof(fi_log_enabled) *is_enabled;
	typeof(fi_log) *write;
} ibres_logger;

/* Logs a decision or a fallback, if FI_LOG_LEVEL is info or above. */
#define ibres_log_info(subsystem, format, ...)                                 \
	do {                                                                   \
		if (ibres_logger.provider &&                                   \
		    ibres_logger.is_enabled(ibres_logger.provider,             \
					    FI_LOG_INFO, subsystem))           \
			ibres_logger.write(ibres_logger.provider, FI_LOG_INFO, \
					   subsystem, __func__, __LINE__,      \
					   format "\n" __VA_OPT__(, )          \
						   __VA_ARGS__);               \
	} while (0)

/*
 * Prints a line that names this host, whatever FI_LOG_LEVEL says, unless this
 * process or a sibling has just printed one on the same topic.
 */
__attribute__((format(printf, 2, 3))) void
ibres_log_rate_limited(const char *topic, const char *format, ...);

#endif
