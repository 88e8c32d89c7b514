/* The C bindings of MPI's collectives: blocking, nonblocking and large-count.
 */
#include "collectives.h"
#include "interpose.h"

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are argument lists. */

#define BUFFER(data, count, type)					\
	(struct buffer){(void *) (data), count, type, NULL}
#define VECTOR(data, counts, displacements, type)			\
	(struct buffer){(void *) (data), 0, type,			\
			&(struct vector){counts, displacements,		\
					 sizeof(*counts) > sizeof(int)}}

/* run is an expression that may use the variable target. */
#define INTERCEPT(name, parameters, arguments, root, request, run)	\
	INTERPOSE(name, UNPARENTHESIZE parameters)			\
	{								\
		struct target target = {root, comm, request};		\
		int ret = run;						\
									\
		return ret == USE_NATIVE_MPI ? NEXT(name) arguments : ret;	\
	}

#define INTERCEPT_BOTH(blocking, nonblocking, parameters, arguments, root, run)	\
	INTERCEPT(blocking, (UNPARENTHESIZE parameters, MPI_Comm comm),	\
		  (UNPARENTHESIZE arguments, comm), root, NULL, run)	\
	INTERCEPT(nonblocking,						\
		  (UNPARENTHESIZE parameters, MPI_Comm comm, MPI_Request *request),	\
		  (UNPARENTHESIZE arguments, comm, request), root, request,	\
		  request ? run : USE_NATIVE_MPI)

/* The parameters, the arguments and the struct buffer of each side. */
#define SEND(COUNT) const void *sendbuf, COUNT sendcount, MPI_Datatype sendtype
#define SEND_ARGUMENTS sendbuf, sendcount, sendtype
#define RECV(COUNT) void *recvbuf, COUNT recvcount, MPI_Datatype recvtype
#define RECV_ARGUMENTS recvbuf, recvcount, recvtype
#define SENDV(COUNT, OFFSET)						\
	const void *sendbuf, const COUNT sendcounts[], const OFFSET sdispls[],	\
	MPI_Datatype sendtype
#define SENDV_ARGUMENTS sendbuf, sendcounts, sdispls, sendtype
#define RECVV(COUNT, OFFSET)						\
	void *recvbuf, const COUNT recvcounts[], const OFFSET rdispls[],	\
	MPI_Datatype recvtype
#define RECVV_ARGUMENTS recvbuf, recvcounts, rdispls, recvtype
#define SEND_BUFFER BUFFER(sendbuf, sendcount, sendtype)
#define RECV_BUFFER BUFFER(recvbuf, recvcount, recvtype)
#define SEND_VECTOR VECTOR(sendbuf, sendcounts, sdispls, sendtype)
#define RECV_VECTOR VECTOR(recvbuf, recvcounts, rdispls, recvtype)

#define OPERANDS(count_parameter)					\
	const void *sendbuf, void *recvbuf, count_parameter,		\
	MPI_Datatype datatype, MPI_Op op
#define REDUCE(collective)						\
	run_reduction(collective, sendbuf, BUFFER(recvbuf, count, datatype),	\
		      op, target)

#define INTERCEPT_ALL(suffix, COUNT, OFFSET)				\
	INTERCEPT_BOTH(MPI_Bcast##suffix, MPI_Ibcast##suffix,		\
		(void *buffer, COUNT count, MPI_Datatype datatype, int root),	\
		(buffer, count, datatype, root), root,			\
		run_broadcast(BUFFER(buffer, count, datatype), target))	\
	INTERCEPT_BOTH(MPI_Scatter##suffix, MPI_Iscatter##suffix,	\
		(SEND(COUNT), RECV(COUNT), int root),			\
		(SEND_ARGUMENTS, RECV_ARGUMENTS, root), root,		\
		run_exchange(FI_SCATTER, SEND_BUFFER, RECV_BUFFER, target))	\
	INTERCEPT_BOTH(MPI_Scatterv##suffix, MPI_Iscatterv##suffix,	\
		(SENDV(COUNT, OFFSET), RECV(COUNT), int root),		\
		(SENDV_ARGUMENTS, RECV_ARGUMENTS, root), root,		\
		run_exchange(FI_SCATTER, SEND_VECTOR, RECV_BUFFER, target))	\
	INTERCEPT_BOTH(MPI_Gather##suffix, MPI_Igather##suffix,		\
		(SEND(COUNT), RECV(COUNT), int root),			\
		(SEND_ARGUMENTS, RECV_ARGUMENTS, root), root,		\
		run_exchange(FI_GATHER, SEND_BUFFER, RECV_BUFFER, target))	\
	INTERCEPT_BOTH(MPI_Gatherv##suffix, MPI_Igatherv##suffix,	\
		(SEND(COUNT), RECVV(COUNT, OFFSET), int root),		\
		(SEND_ARGUMENTS, RECVV_ARGUMENTS, root), root,		\
		run_exchange(FI_GATHER, SEND_BUFFER, RECV_VECTOR, target))	\
	INTERCEPT_BOTH(MPI_Allgather##suffix, MPI_Iallgather##suffix,	\
		(SEND(COUNT), RECV(COUNT)),				\
		(SEND_ARGUMENTS, RECV_ARGUMENTS), 0,			\
		run_exchange(FI_ALLGATHER, SEND_BUFFER, RECV_BUFFER, target))	\
	INTERCEPT_BOTH(MPI_Allgatherv##suffix, MPI_Iallgatherv##suffix,	\
		(SEND(COUNT), RECVV(COUNT, OFFSET)),			\
		(SEND_ARGUMENTS, RECVV_ARGUMENTS), 0,			\
		run_exchange(FI_ALLGATHER, SEND_BUFFER, RECV_VECTOR, target))	\
	INTERCEPT_BOTH(MPI_Alltoall##suffix, MPI_Ialltoall##suffix,	\
		(SEND(COUNT), RECV(COUNT)),				\
		(SEND_ARGUMENTS, RECV_ARGUMENTS), 0,			\
		run_exchange(FI_ALLTOALL, SEND_BUFFER, RECV_BUFFER, target))	\
	INTERCEPT_BOTH(MPI_Alltoallv##suffix, MPI_Ialltoallv##suffix,	\
		(SENDV(COUNT, OFFSET), RECVV(COUNT, OFFSET)),		\
		(SENDV_ARGUMENTS, RECVV_ARGUMENTS), 0,			\
		run_exchange(FI_ALLTOALL, SEND_VECTOR, RECV_VECTOR, target))	\
	INTERCEPT_BOTH(MPI_Reduce##suffix, MPI_Ireduce##suffix,		\
		(OPERANDS(COUNT count), int root),			\
		(sendbuf, recvbuf, count, datatype, op, root), root,	\
		REDUCE(FI_REDUCE))					\
	INTERCEPT_BOTH(MPI_Allreduce##suffix, MPI_Iallreduce##suffix,	\
		(OPERANDS(COUNT count)),				\
		(sendbuf, recvbuf, count, datatype, op), 0,		\
		REDUCE(FI_ALLREDUCE))					\
	INTERCEPT_BOTH(MPI_Reduce_scatter_block##suffix,		\
		MPI_Ireduce_scatter_block##suffix,			\
		(OPERANDS(COUNT count)),				\
		(sendbuf, recvbuf, count, datatype, op), 0,		\
		REDUCE(FI_REDUCE_SCATTER))				\
	INTERCEPT_BOTH(MPI_Reduce_scatter##suffix, MPI_Ireduce_scatter##suffix,	\
		(OPERANDS(const COUNT counts[])),			\
		(sendbuf, recvbuf, counts, datatype, op), 0,		\
		run_reduction(FI_REDUCE_SCATTER, sendbuf,		\
			      VECTOR(recvbuf, counts, NULL, datatype), op, target))

/* NOLINTEND(bugprone-macro-parentheses) */

INTERCEPT(MPI_Barrier, (MPI_Comm comm), (comm), 0, NULL, run_barrier(target))
INTERCEPT(MPI_Ibarrier, (MPI_Comm comm, MPI_Request *request), (comm, request),
	  0, request, request ? run_barrier(target) : USE_NATIVE_MPI)

INTERCEPT_ALL(, int, int)

/* One rank's large-count call may meet another's ordinary one. */
#if MPI_VERSION >= 4
INTERCEPT_ALL(_c, MPI_Count, MPI_Aint)
#endif
/* clang-format on */
