/*
 * Domains that are named after an adapter port, and fi_info->nic. An endpoint
 * of such a domain prefers that port, and keeps the others for failover.
 */
#ifndef IBRES_API_NIC_H
#define IBRES_API_NIC_H

#include "provider.h"

/*
 * Turns *info, which is for the domain IBRES_NAME, into the entries that suit
 * domain_name, which may be NULL. After an error *info is freed.
 */
int ibres_info_add_adapters(struct fi_info **info, const char *domain_name,
			    const struct ibres_settings *settings);

/* Puts the domain's port first. Returns -FI_EINVAL if there is no such port. */
int ibres_settings_apply_domain_name(struct ibres_settings *settings,
				     const char *domain_name);

#endif
