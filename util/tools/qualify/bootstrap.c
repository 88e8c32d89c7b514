/*
 * Passes rank 0's contact to the other ranks through the launcher. It links no
 * MPI, so that one binary runs under all of them.
 */
#include "qualify.h"
#include "tools/tcp_listener.h"

#include <err.h>
#include <unistd.h>
#ifdef HAVE_PMIX
#include <pmix.h>
#endif

#define CONTACT_KEY "ibres_qualify_contact"
#define PMI_LINE_SIZE 2048

/* Below Linux's ephemeral ports. */
#define FIRST_SLURM_PORT 20000
#define SLURM_PORT_COUNT 10000

static int get_number(const char *variable)
{
	const char *text = getenv(variable);

	if (!text)
		errx(EXIT_ERROR, "the launcher did not set %s", variable);
	return (int) strtol(text, NULL, 10);
}

static void open_listener(struct job *job)
{
	job->listener = listen_with_contact(job->contact);
	if (job->listener < 0)
		err(EXIT_ERROR,
		    "cannot listen on a TCP port; check FI_IBRES_PORT_RANGE");
}

#ifdef HAVE_PMIX
static void check_pmix(pmix_status_t status, const char *call)
{
	if (status != PMIX_SUCCESS)
		errx(EXIT_ERROR, "%s: %s", call, PMIx_Error_string(status));
}

static pmix_value_t *get_pmix_value(pmix_proc_t process, pmix_rank_t rank,
				    const char *key)
{
	pmix_value_t *value;

	process.rank = rank;
	check_pmix(PMIx_Get(&process, key, NULL, 0, &value), key);
	return value;
}

static void join_by_pmix(struct job *job)
{
	pmix_value_t contact = {.type = PMIX_STRING,
				.data.string = job->contact};
	pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
			       .value = {.type = PMIX_BOOL, .data.flag = true}};
	pmix_value_t *value;
	pmix_proc_t self;

	check_pmix(PMIx_Init(&self, NULL, 0), "PMIx_Init");
	job->rank = (int) self.rank;
	value = get_pmix_value(self, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE);
	job->size = (int) value->data.uint32;
	PMIX_VALUE_RELEASE(value);
	if (!job->rank) {
		open_listener(job);
		check_pmix(PMIx_Put(PMIX_GLOBAL, CONTACT_KEY, &contact),
			   "PMIx_Put");
	}
	check_pmix(PMIx_Commit(), "PMIx_Commit");
	check_pmix(PMIx_Fence(NULL, 0, &collect, 1), "PMIx_Fence");
	value = get_pmix_value(self, 0, CONTACT_KEY);
	snprintf(job->contact, sizeof(job->contact), "%s", value->data.string);
	PMIX_VALUE_RELEASE(value);
	check_pmix(PMIx_Finalize(NULL, 0), "PMIx_Finalize");
}
#else
static void join_by_pmix(struct job *)
{
	errx(EXIT_ERROR,
	     "this launcher needs PMIx; install its headers and build ibres again, or use srun --mpi=none");
}
#endif

/* Sends a command of the PMI-1 wire protocol, and reads the reply. */
static void call_pmi(FILE *server, const char *command,
		     char reply[PMI_LINE_SIZE])
{
	const char *status;

	if (dprintf(fileno(server), "cmd=%s\n", command) < 0 ||
	    !fgets(reply, PMI_LINE_SIZE, server))
		errx(EXIT_ERROR, "the launcher closed PMI_FD");
	reply[strcspn(reply, "\n")] = '\0';
	status = strstr(reply, " rc=");
	if (status && status[strlen(" rc=")] != '0')
		errx(EXIT_ERROR, "a PMI command failed: %s", reply);
}

/* key has the form " name=". */
static void copy_pmi_field(const char *reply, const char *key, char *value,
			   size_t size)
{
	const char *field = strstr(reply, key);

	if (!field)
		errx(EXIT_ERROR, "a PMI reply lacks%s: %s", key, reply);
	field += strlen(key);
	snprintf(value, size, "%.*s", (int) strcspn(field, " "), field);
}

static void join_by_pmi(struct job *job)
{
	char command[PMI_LINE_SIZE], reply[PMI_LINE_SIZE], store_name[256];
	FILE *server = fdopen(get_number("PMI_FD"), "r");

	if (!server)
		err(EXIT_ERROR, "PMI_FD");
	job->rank = get_number("PMI_RANK");
	job->size = get_number("PMI_SIZE");
	call_pmi(server, "init pmi_version=1 pmi_subversion=1", reply);
	call_pmi(server, "get_my_kvsname", reply);
	copy_pmi_field(reply, " kvsname=", store_name, sizeof(store_name));
	if (!job->rank) {
		open_listener(job);
		snprintf(command, sizeof(command),
			 "put kvsname=%s key=" CONTACT_KEY " value=%s",
			 store_name, job->contact);
		call_pmi(server, command, reply);
	}
	call_pmi(server, "barrier_in", reply);
	snprintf(command, sizeof(command), "get kvsname=%s key=" CONTACT_KEY,
		 store_name);
	call_pmi(server, command, reply);
	copy_pmi_field(reply, " value=", job->contact, sizeof(job->contact));
	call_pmi(server, "finalize", reply);
	fclose(server);
}

/* For "r[1-2]n[01-16],m1" it prints "r1n01". */
static void print_first_host(FILE *stream, const char *hostlist)
{
	while (*hostlist && *hostlist != ',') {
		bool is_range = *hostlist == '[';
		int length;

		hostlist += is_range;
		length = (int) strcspn(hostlist, is_range ? "-,]" : ",[");
		fprintf(stream, "%.*s", length, hostlist);
		hostlist += is_range ? strcspn(hostlist, "]") : (size_t) length;
		hostlist += is_range && *hostlist;
	}
}

/* With no key-value store, every rank derives the contact from the job. */
static void join_by_slurm(struct job *job, const char *hostlist)
{
	unsigned job_id = get_number("SLURM_JOB_ID");
	unsigned step_id = get_number("SLURM_STEP_ID");
	unsigned port = options.port ?:
				FIRST_SLURM_PORT + (job_id * 16 + step_id) %
							   SLURM_PORT_COUNT;
	FILE *stream = require_memory(
		fmemopen(job->contact, sizeof(job->contact), "w"));

	job->rank = get_number("SLURM_PROCID");
	job->size = get_number("SLURM_STEP_NUM_TASKS");
	fprintf(stream, "%u.%u,%u,", job_id, step_id, port);
	print_first_host(stream, hostlist);
	fclose(stream);
	if (job->rank)
		return;
	job->listener = listen_in_range(port, port);
	if (job->listener < 0)
		err(EXIT_ERROR, "cannot listen on TCP port %u; set --port",
		    port);
}

/* mpirun and mpiexec start their daemons by srun, whose variables remain. */
void join_job(struct job *job)
{
	const char *slurm_hosts = getenv("SLURM_STEP_NODELIST");

	if (getenv("PMI_FD") && !getenv("OMPI_COMM_WORLD_RANK"))
		join_by_pmi(job);
	else if (getenv("PMIX_RANK"))
		join_by_pmix(job);
	else if (slurm_hosts)
		join_by_slurm(job, slurm_hosts);
	if (job->size < 2)
		errx(EXIT_ERROR,
		     "start at least two ranks, one on each host, with mpirun, mpiexec or srun");
}
