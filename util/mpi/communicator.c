#include "communicator.h"

#include "interpose.h"
#include "request.h"
#include <bsd/sys/queue.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* If is_set, a NULL group means that the communicator uses the MPI. */
struct attribute {
	struct group *group;
	int is_set;
};

/*
 * A communicator that this thread is freeing. The program's delete callbacks
 * may run collectives on it after the MPI has deleted our attribute, so the
 * attribute is kept here until the MPI returns.
 */
struct pending_free {
	struct pending_free *outer; /* a callback may free another */
	MPI_Comm comm;
	struct attribute attribute;
};

static thread_local struct pending_free *pending_frees
	__attribute__((tls_model("initial-exec")));

/* This thread's latest lookup, valid until any communicator is freed. */
static thread_local struct {
	MPI_Comm comm;
	struct group *group;
	uint64_t free_count;
} last_lookup __attribute__((tls_model("initial-exec")));
static _Atomic uint64_t free_count = 1;

struct session {
	LIST_ENTRY(session) link;
#ifdef MPI_SESSION_NULL
	MPI_Session handle;
#endif
};

/* Protects sessions, is_world_finalized and changes to keyval. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, session) sessions;
static bool is_world_finalized;

/* Valid until neither the world model nor any session is active. */
static atomic_int keyval = MPI_KEYVAL_INVALID;

static bool is_world_active(void)
{
	int is_initialized;

	return !is_world_finalized && !PMPI_Initialized(&is_initialized) &&
	       is_initialized;
}

static bool is_mpi_active(void)
{
	return is_world_active() || !LIST_EMPTY(&sessions);
}

/* Returns the processes that were launched with this one, or MPI_GROUP_NULL. */
static MPI_Group get_job_group(void)
{
	MPI_Group job = MPI_GROUP_NULL;

	pthread_mutex_lock(&lock);
	if (is_world_active())
		PMPI_Comm_group(MPI_COMM_WORLD, &job);
#ifdef MPI_SESSION_NULL
	else if (!LIST_EMPTY(&sessions))
		PMPI_Group_from_session_pset(LIST_FIRST(&sessions)->handle,
					     "mpi://WORLD", &job);
#endif
	pthread_mutex_unlock(&lock);
	return job;
}

/*
 * Spawned and connected processes may lack this library, and would take the
 * messages of a join for the program's. If comm spans several jobs, every rank
 * finds a process of another job in it, without communicating.
 */
static bool is_within_job(MPI_Comm comm, int size)
{
	MPI_Group job = get_job_group(), members;
	int job_rank = MPI_UNDEFINED, relation;

	if (job == MPI_GROUP_NULL)
		return false;
	PMPI_Comm_group(comm, &members);
	PMPI_Group_compare(members, job, &relation);
	for (int rank = 0; rank < size && relation == MPI_UNEQUAL; rank++) {
		PMPI_Group_translate_ranks(members, 1, &rank, job, &job_rank);
		if (job_rank == MPI_UNDEFINED)
			break;
	}
	PMPI_Group_free(&members);
	PMPI_Group_free(&job);
	return relation != MPI_UNEQUAL || job_rank != MPI_UNDEFINED;
}

static struct pending_free *find_pending_free(MPI_Comm comm)
{
	struct pending_free *pending = pending_frees;

	while (pending && pending->comm != comm)
		pending = pending->outer;
	return pending;
}

static int delete_attribute(MPI_Comm comm, int key, void *group, void *state)
{
	free_count++;
	if (key == keyval && !find_pending_free(comm))
		close_group(group);
	return MPI_SUCCESS;
}

static struct attribute get_attribute(MPI_Comm comm)
{
	struct pending_free *pending = find_pending_free(comm);
	struct attribute attribute = {};
	int key = keyval;

	if (pending)
		return pending->attribute;
	if (key != MPI_KEYVAL_INVALID)
		PMPI_Comm_get_attr(comm, key, &attribute.group,
				   &attribute.is_set);
	return attribute;
}

static void store_attribute(MPI_Comm comm, struct group *group)
{
	int key;

	pthread_mutex_lock(&lock);
	key = keyval;
	if (key == MPI_KEYVAL_INVALID)
		PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute,
					&key, NULL);
	keyval = key;
	pthread_mutex_unlock(&lock);
	PMPI_Comm_set_attr(comm, key, group);
}

struct group *find_joined_group(MPI_Comm comm)
{
	uint64_t count = free_count;

	if (comm == MPI_COMM_NULL || comm == MPI_COMM_SELF)
		return NULL;
	if (last_lookup.comm != comm || last_lookup.free_count != count ||
	    !last_lookup.group)
		last_lookup = (typeof(last_lookup)){
			comm, get_attribute(comm).group, count};
	return last_lookup.group;
}

struct group *find_group(MPI_Comm comm)
{
	struct pending_free *pending;
	struct group *group = find_joined_group(comm);
	int size, is_inter;

	if (group || comm == MPI_COMM_NULL || comm == MPI_COMM_SELF ||
	    get_attribute(comm).is_set)
		return group;
	if (PMPI_Comm_test_inter(comm, &is_inter) || is_inter ||
	    PMPI_Comm_size(comm, &size) || size == 1)
		return NULL;
	group = is_within_job(comm, size) ? open_group(comm) : NULL;
	pending = find_pending_free(comm);
	if (pending)
		pending->attribute = (struct attribute){group, true};
	else
		store_attribute(comm, group);
	return group;
}

static void begin_free(struct pending_free *pending, MPI_Comm comm)
{
	*pending =
		(struct pending_free){pending_frees, comm, get_attribute(comm)};
	pending_frees = pending;
}

static void end_free(struct pending_free *pending, bool is_freed)
{
	free_count++;
	if (is_freed)
		close_group(pending->attribute.group);
	else if (pending->attribute.is_set)
		store_attribute(pending->comm, pending->attribute.group);
	pending_frees = pending->outer;
}

/* Calls MPI_Comm_free() or MPI_Comm_disconnect(). A callback can fail it. */
static int free_communicator(int (*free_function)(MPI_Comm *), MPI_Comm *comm)
{
	struct pending_free pending;
	int ret;

	if (!comm || *comm == MPI_COMM_NULL)
		return free_function(comm);
	detach_requests(*comm);
	begin_free(&pending, *comm);
	ret = free_function(comm);
	end_free(&pending, !ret || *comm == MPI_COMM_NULL);
	return ret;
}

INTERPOSE(MPI_Comm_free, MPI_Comm *comm)
{
	return free_communicator(NEXT(MPI_Comm_free), comm);
}

INTERPOSE(MPI_Comm_disconnect, MPI_Comm *comm)
{
	return free_communicator(NEXT(MPI_Comm_disconnect), comm);
}

/* The caller holds the lock. A later session starts from the initial state. */
static void release_if_inactive(void)
{
	if (is_mpi_active())
		return;
	keyval = MPI_KEYVAL_INVALID;
	free_count++;
	close_endpoint();
}

/*
 * The endpoint outlives the call, because a collective in one rank's delete
 * callback may match one that another rank makes before it finalizes.
 */
INTERPOSE(MPI_Finalize, void)
{
	struct pending_free pending;
	bool was_active;
	int ret;

	pthread_mutex_lock(&lock);
	was_active = is_world_active();
	pthread_mutex_unlock(&lock);
	if (!was_active)
		return NEXT(MPI_Finalize)();
	begin_free(&pending, MPI_COMM_WORLD);
	ret = NEXT(MPI_Finalize)();
	end_free(&pending, true);
	pthread_mutex_lock(&lock);
	is_world_finalized = true;
	release_if_inactive();
	pthread_mutex_unlock(&lock);
	return ret;
}

#ifdef MPI_SESSION_NULL

INTERPOSE(MPI_Session_init, MPI_Info info, MPI_Errhandler errhandler,
	  MPI_Session *handle)
{
	struct session *session = malloc(sizeof(*session));
	int ret = session ? NEXT(MPI_Session_init)(info, errhandler, handle) :
			    MPI_ERR_NO_MEM;

	if (ret) {
		free(session);
		return ret;
	}
	session->handle = *handle;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&sessions, session, link);
	pthread_mutex_unlock(&lock);
	return MPI_SUCCESS;
}

/* Releases first, since another thread may restart the MPI right after. */
INTERPOSE(MPI_Session_finalize, MPI_Session *handle)
{
	struct session *session;

	pthread_mutex_lock(&lock);
	LIST_FOREACH (session, &sessions, link) {
		if (handle && session->handle == *handle) {
			LIST_REMOVE(session, link);
			free(session);
			release_if_inactive();
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return NEXT(MPI_Session_finalize)(handle);
}

#endif
