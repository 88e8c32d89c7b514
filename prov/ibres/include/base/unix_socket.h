/* Addresses in the abstract Unix socket namespace, which has no files. */
#ifndef IBRES_BASE_UNIX_SOCKET_H
#define IBRES_BASE_UNIX_SOCKET_H

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Returns the address's length. A name that is too long is truncated. */
__attribute__((format(printf, 2, 3))) static inline socklen_t
ibres_format_unix_address(struct sockaddr_un *name, const char *format, ...)
{
	va_list arguments;

	*name = (struct sockaddr_un) {.sun_family = AF_UNIX};
	va_start(arguments, format);
	vsnprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, format,
		  arguments);
	va_end(arguments);
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       strlen(name->sun_path + 1);
}

#endif
