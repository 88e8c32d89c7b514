/* The abstract Unix socket that carries ring descriptors and doorbells. */
#ifndef IBRES_SHM_SOCKET_H
#define IBRES_SHM_SOCKET_H

#include "link/shm.h"

/* Sent together with a ring's descriptor. */
struct ibres_hello {
	struct ibres_addr addr;
	uint64_t key;
	uint64_t cookie_address; /* where the writer keeps its incarnation */
	uint64_t epoch;
};

/* In place of a descriptor: the reader opens /proc/PID/fd/FD itself. */
struct ibres_proc_hello {
	struct ibres_hello hello;
	uint64_t fd, inode;
};

enum ibres_doorbell_type {
	IBRES_DOORBELL_WAKE,
	IBRES_DOORBELL_PING, /* asks whether the receiver reads its socket */
	IBRES_DOORBELL_PONG,
};

/* It carries the sender's address, since a PING precedes the hello. */
struct ibres_doorbell {
	struct ibres_addr addr;
	uint64_t key;
	uint64_t type;
};

/* A datagram's length identifies its type. */
struct ibres_socket_message {
	union {
		struct ibres_hello hello;
		struct ibres_proc_hello proc_hello;
		struct ibres_doorbell doorbell;
	};
	size_t length;
	int fd;	   /* the caller's to close, or -1 */
	pid_t pid; /* 0 if the sender's PID namespace is not visible */
};

/* Returns the descriptor, or an error. */
int ibres_socket_open(const struct ibres_addr *self);

/* How many datagrams a new socket can queue, or fewer if that is unknown. */
uint32_t ibres_socket_get_capacity(void);

/*
 * Sends a datagram, with the descriptor fd unless it is -1. Returns -EAGAIN
 * only if the peer's queue is full, and -ECONNREFUSED if it has no socket.
 */
int ibres_socket_send(struct ibres_shm *shm, const struct ibres_addr *to,
		      const void *data, size_t length, int fd);

/*
 * Reads the first datagram and leaves it queued. Returns -EAGAIN if there is
 * none, and -EMFILE if its descriptor could not be received.
 */
int ibres_socket_peek(int socket, struct ibres_socket_message *message);
void ibres_socket_discard(int socket);

/*
 * Returns -ECONNREFUSED, which proves that an endpoint of this network
 * namespace has closed or died; -EAGAIN if its queue is full; or else 0.
 */
int ibres_socket_probe(const struct ibres_addr *addr);

static inline bool ibres_socket_is_gone(const struct ibres_addr *addr)
{
	return ibres_socket_probe(addr) == -ECONNREFUSED;
}

#endif
