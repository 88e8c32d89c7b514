/* Shared by info.c, which builds an fi_info, and hints.c, which checks one. */
#ifndef IBRES_INFO_H
#define IBRES_INFO_H

#include "provider.h"

#define MSG_CAPS (FI_MSG | FI_TAGGED)
#define MSG_MODIFIERS (FI_SEND | FI_RECV)
#define RMA_CAPS (FI_RMA | FI_ATOMIC)
#define INITIATOR_MODIFIERS (FI_READ | FI_WRITE)
#define TARGET_MODIFIERS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define DOMAIN_CAPS (COMM_CAPS | FI_SHARED_AV)
#define TX_CAPS                                                                \
	(FI_COLLECTIVE | MSG_CAPS | FI_SEND | FI_FENCE | RMA_CAPS |            \
	 INITIATOR_MODIFIERS)
#define RX_CAPS                                                                \
	(FI_COLLECTIVE | MSG_CAPS | FI_RECV | FI_DIRECTED_RECV |               \
	 FI_MULTI_RECV | FI_SOURCE | RMA_CAPS | TARGET_MODIFIERS |             \
	 FI_RMA_EVENT)
#define DEFAULT_CAPS (TX_CAPS | RX_CAPS | DOMAIN_CAPS)

/*
 * Granted only on request. They change what a receive means, and MPICH asks
 * for every default capability again under an API version that lacks these.
 */
#define OPTIONAL_RX_CAPS                                                       \
	(IBRES_FI_TAGGED_DIRECTED_RECV | IBRES_FI_TAGGED_MULTI_RECV |          \
	 IBRES_FI_EXACT_DIRECTED_RECV | FI_SOURCE_ERR)

extern const struct fi_tx_attr ibres_default_tx_attr;
extern const struct fi_rx_attr ibres_default_rx_attr;
extern const struct fi_ep_attr ibres_default_ep_attr;
extern const struct fi_domain_attr ibres_default_domain_attr;

static inline uint64_t get_tx_caps(const struct fi_info *info)
{
	return info->tx_attr ? info->tx_attr->caps : 0;
}

static inline uint64_t get_rx_caps(const struct fi_info *info)
{
	return info->rx_attr ? info->rx_attr->caps : 0;
}

/* Whether the application or the user has asked for this provider by name. */
bool ibres_is_selected(const struct fi_info *hints);

/* Returns whether value is at most max, and otherwise logs the refusal. */
bool ibres_check_hint_max(const char *name, uint64_t value, uint64_t max);
#define CHECK_MAX(field, max) ibres_check_hint_max(#field, field, max)

#endif
