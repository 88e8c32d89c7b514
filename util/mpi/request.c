#include "request.h"

#include "interpose.h"
#include <bsd/sys/queue.h>
#include <pthread.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Shorter collectives take less time than waking the progress thread does. */
#define MIN_BACKGROUND_BYTES (64 << 10)

struct request {
	TAILQ_ENTRY(request) link;
	struct operation operation; /* comm is null once it has been freed */
	struct completion completion;
	MPI_Request handle;
	int result;
};

/* Protects pending_requests. Its holder may call the MPI. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, request)
	pending_requests = TAILQ_HEAD_INITIALIZER(pending_requests);
static atomic_size_t pending_count;

/* The program's error handler is called by the caller, or by the MPI. */
static int convert_error(const struct operation *operation, int fabric_error)
{
	fprintf(stderr, "ibres-mpi: a collective failed at rank %d: %s\n",
		get_group_rank(operation->group), fi_strerror(-fabric_error));
	return fabric_error == -FI_ETRUNC ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER;
}

static void free_operands(struct operation *operation)
{
	free_operand(&operation->input);
	free_operand(&operation->output);
}

int fail_operation(struct operation *operation, int fabric_error)
{
	int error = convert_error(operation, fabric_error);

	free_operands(operation);
	PMPI_Comm_call_errhandler(operation->target.comm, error);
	return error;
}

static int finish_operation(struct operation *operation)
{
	int ret = unpack_operand(&operation->output, operation->target.comm);

	free_operands(operation);
	return ret;
}

static int query_request(void *state, MPI_Status *status)
{
	const struct request *request = state;

	status->MPI_SOURCE = MPI_ANY_SOURCE;
	status->MPI_TAG = MPI_ANY_TAG;
	PMPI_Status_set_elements(status, MPI_BYTE, 0);
	PMPI_Status_set_cancelled(status, false);
	return request->result;
}

static int free_request(void *state)
{
	free(state);
	return MPI_SUCCESS;
}

static int cancel_request(void *state, int is_complete)
{
	return MPI_SUCCESS;
}

/* After this, the MPI may free the request at any time. */
static void complete_request(struct request *request)
{
	struct operation *operation = &request->operation;

	if (request->completion.error) {
		request->result =
			convert_error(operation, request->completion.error);
		free_operands(operation);
	} else {
		request->result = finish_operation(operation);
	}
	close_group(operation->group);
	PMPI_Grequest_complete(request->handle);
}

static int start_request(struct operation *operation)
{
	struct request *request = calloc(1, sizeof(*request));
	int ret;

	if (!request ||
	    PMPI_Grequest_start(query_request, free_request, cancel_request,
				request, &request->handle)) {
		free(request);
		return fail_operation(operation, -FI_ENOMEM);
	}
	*operation->target.request = request->handle;
	request->operation = *operation;
	retain_group(operation->group);
	ret = start_collective(operation->group, &request->operation.call,
			       operation->byte_count >= MIN_BACKGROUND_BYTES,
			       &request->completion);
	if (ret) {
		request->completion.error = ret;
		complete_request(request);
		return MPI_SUCCESS;
	}
	pthread_mutex_lock(&lock);
	TAILQ_INSERT_TAIL(&pending_requests, request, link);
	pending_count++;
	pthread_mutex_unlock(&lock);
	return MPI_SUCCESS;
}

int run_operation(struct operation *operation)
{
	int ret = pack_operand(&operation->input, operation->target.comm);

	if (ret) {
		free_operands(operation);
		return ret;
	}
	operation->call.root = operation->target.root;
	if (operation->target.request)
		return start_request(operation);
	ret = run_collective(operation->group, &operation->call);
	return ret ? fail_operation(operation, ret) :
		     finish_operation(operation);
}

/*
 * Returns whether any request is still pending. It does not wait for the lock,
 * because the MPI may call it while holding a lock of its own.
 */
static bool progress_requests(void)
{
	struct request *request, *next;

	if (!pending_count || pthread_mutex_trylock(&lock))
		return pending_count;
	poll_collectives();
	TAILQ_FOREACH_SAFE (request, &pending_requests, link, next) {
		if (!request->completion.is_done)
			continue;
		TAILQ_REMOVE(&pending_requests, request, link);
		complete_request(request);
		pending_count--;
	}
	pthread_mutex_unlock(&lock);
	return pending_count;
}

/* Returns false if some request still needs comm, to unpack its output. */
static bool try_detach_requests(MPI_Comm comm)
{
	struct request *request;
	bool is_detached = true;

	pthread_mutex_lock(&lock);
	TAILQ_FOREACH (request, &pending_requests, link) {
		struct operation *operation = &request->operation;

		if (operation->target.comm != comm)
			continue;
		if (operation->output.packed_blocks)
			is_detached = false;
		else
			operation->target.comm = MPI_COMM_NULL;
	}
	pthread_mutex_unlock(&lock);
	return is_detached;
}

void detach_requests(MPI_Comm comm)
{
	while (progress_requests() && !try_detach_requests(comm))
		progress_mpi();
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are argument lists. */

/* MPIs differ in which arrays they declare const, so these are aliases. */
#define INTERCEPT_TEST(name, parameters, arguments)			\
	static int intercept_##name parameters				\
	{								\
		progress_requests();					\
		return NEXT(name) arguments;				\
	}								\
	__attribute__((alias("intercept_" #name), visibility("default")))	\
	typeof(name) name, P##name;

/* The test sets flag, or another variable that is_done examines. */
#define INTERCEPT_WAIT(name, parameters, arguments, test, is_done)	\
	INTERPOSE(name, UNPARENTHESIZE parameters)			\
	{								\
		while (progress_requests()) {				\
			[[maybe_unused]] int flag = 0;			\
			int ret = test;					\
									\
			if (ret || (is_done))				\
				return ret;				\
		}							\
		return NEXT(name) arguments;				\
	}

#define INTERCEPT_ARRAY_TESTS(all, any, some)				\
	INTERCEPT_TEST(all,						\
		       (int count, MPI_Request *requests, int *flag,	\
			MPI_Status *statuses),				\
		       (count, requests, flag, statuses))		\
	INTERCEPT_TEST(any,						\
		       (int count, MPI_Request *requests, int *index,	\
			int *flag, MPI_Status *status),			\
		       (count, requests, index, flag, status))		\
	INTERCEPT_TEST(some,						\
		       (int count, MPI_Request *requests, int *done_count,	\
			int *indices, MPI_Status *statuses),		\
		       (count, requests, done_count, indices, statuses))

/* NOLINTEND(bugprone-macro-parentheses) */

INTERCEPT_TEST(MPI_Test, (MPI_Request *request, int *flag, MPI_Status *status),
	       (request, flag, status))
INTERCEPT_TEST(MPI_Request_get_status,
	       (MPI_Request request, int *flag, MPI_Status *status),
	       (request, flag, status))
INTERCEPT_ARRAY_TESTS(MPI_Testall, MPI_Testany, MPI_Testsome)
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
INTERCEPT_ARRAY_TESTS(MPI_Request_get_status_all, MPI_Request_get_status_any,
		      MPI_Request_get_status_some)
#endif

INTERCEPT_WAIT(MPI_Wait, (MPI_Request *request, MPI_Status *status),
	       (request, status), NEXT(MPI_Test)(request, &flag, status), flag)
INTERCEPT_WAIT(MPI_Waitall,
	       (int count, MPI_Request requests[], MPI_Status statuses[]),
	       (count, requests, statuses),
	       NEXT(MPI_Testall)(count, requests, &flag, statuses), flag)
INTERCEPT_WAIT(MPI_Waitany,
	       (int count, MPI_Request requests[], int *index, MPI_Status *status),
	       (count, requests, index, status),
	       NEXT(MPI_Testany)(count, requests, index, &flag, status), flag)
INTERCEPT_WAIT(MPI_Waitsome,
	       (int count, MPI_Request requests[], int *done_count,
		int indices[], MPI_Status statuses[]),
	       (count, requests, done_count, indices, statuses),
	       NEXT(MPI_Testsome)(count, requests, done_count, indices, statuses),
	       *done_count)
/* clang-format on */
