/*
 * The socket through which ibres_info --pid reads a process's state. Each
 * domain listens on an abstract address, and its progress thread replies to the
 * process's user and to root.
 */
#ifndef IBRES_PROGRESS_DEBUG_SOCKET_H
#define IBRES_PROGRESS_DEBUG_SOCKET_H

struct ibres_progress;

/* The name continues with the process's getpid() and a dash. */
#define IBRES_DEBUG_SOCKET_PREFIX "ibres-state-"

/* Returns the socket, or -1 on failure: the domain works without one. */
int ibres_debug_socket_listen(void);

/* Serves one client. The progress thread calls it with no lock held. */
void ibres_debug_socket_serve(struct ibres_progress *progress);

#endif
