/* Whether libfabric can load the ibres provider in this environment. */
#ifndef IBRES_TOOLS_PROVIDER_CHECK_H
#define IBRES_TOOLS_PROVIDER_CHECK_H

#define PROVIDER_FILE "libibres-fi.so"

/*
 * Returns NULL if it can, and otherwise the cause and its remedy in a static
 * buffer. Sets FI_PROVIDER.
 */
const char *check_provider_loads(void);

#endif
