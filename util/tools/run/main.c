/* ibres_run(1): runs an MPI job over ibres, and verifies that it used ibres. */
#include "run.h"
#include "tools/provider_check.h"

#include <err.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define USAGE_ERROR 2
#define STATS_DIR "FI_IBRES_STATS_DIR"
#define STATS_COLLECTOR "FI_IBRES_STATS_COLLECTOR"

static const char usage[] =
	"Usage: ibres_run [--summary] mpirun|mpiexec|srun [ARGUMENT]...\n"
	"Runs an MPI job over ibres, and fails if the MPI used another transport.\n"
	"  --summary  print the job's traffic, retransmissions and failovers\n";

/* Returns the allocated absolute path of a new directory, or NULL. */
static char *create_directory_in(const char *parent)
{
	char *template, *path;

	if (!parent || !*parent)
		return NULL;
	template = format_string("%s/.ibres_run.XXXXXX", parent);
	path = mkdtemp(template) ? realpath(template, NULL) : NULL;
	free(template);
	return path;
}

/* Prefers a shared directory, which works even behind a firewall. */
static char *create_stats_directory(const char *parent)
{
	char *path = create_directory_in(parent);

	if (!path && *parent)
		err(USAGE_ERROR, STATS_DIR " is %s", parent);
	return path					     ?:
		       create_directory_in(getenv("HOME"))   ?:
		       create_directory_in(".")		     ?:
		       create_directory_in(getenv("TMPDIR")) ?:
		       create_directory_in("/tmp");
}

static int remove_entry(const char *path, const struct stat *, int,
			struct FTW *)
{
	remove(path);
	return 0;
}

/* For a job that succeeded. Returns false if it used another transport. */
static bool verify_job(const struct job_stats *stats)
{
	if (stats->message_count || stats->rma_count)
		return true;
	if (!stats->endpoint_count) {
		const char *cause = check_provider_loads();

		if (cause)
			warnx("the job used another transport: %s", cause);
		else
			warnx("no rank reported an ibres endpoint. Either the job used another transport, "
			      "so check that its MPI was built with libfabric; or its hosts share no directory with this one "
			      "and a firewall blocks TCP to it, so set " STATS_DIR
			      " or FI_IBRES_PORT_RANGE");
		return false;
	}
	if (stats->unfinished_count) {
		warnx("the job opened ibres, but its traffic is unknown: ranks ended without writing their counters");
		return true;
	}
	/* An MPI's point-to-point layer uses tags. Open MPI's btl/ofi does not.
	 */
	if (stats->has_tagged_endpoint && stats->hosts.count == 1) {
		warnx("the MPI selected ibres but sent nothing through it; either its ranks did not communicate, "
		      "or it uses its own shared memory within a host, as MPICH does");
		return true;
	}
	warnx("ibres carried no traffic, so the job used another transport or did not communicate; "
	      "check the launcher's options for pml, mtl and netmod settings");
	return false;
}

int main(int argc, char **argv)
{
	bool prints_summary = argc > 1 && !strcmp(argv[1], "--summary");
	char **command = argv + 1 + prints_summary, *parent, *directory;
	const char *cause, *collector;
	struct job_stats stats = {};
	int status;

	if (*command && !strcmp(*command, "--help"))
		return fputs(usage, stdout) < 0;
	if (!*command || **command == '-') {
		fputs(usage, stderr);
		return USAGE_ERROR;
	}
	parent = format_string("%s", getenv(STATS_DIR) ?: "");
	/*
	 * This can take seconds, in which a signal must leave no directory
	 * behind. It exports only the variables that exist.
	 */
	setenv(STATS_DIR, "", 1);
	setenv(STATS_COLLECTOR, "", 1);
	prepare_environment(command);
	collector = open_collector();
	directory = create_stats_directory(parent);
	free(parent);
	if (!directory && !collector)
		errx(USAGE_ERROR,
		     "no directory is writable and no TCP port is available; set " STATS_DIR);
	setenv(STATS_DIR, directory ?: "", 1);
	setenv(STATS_COLLECTOR, collector ?: "", 1);
	status = run_launcher(command, start_collector);

	stop_collector(&stats);
	if (directory) {
		add_directory(&stats, directory);
		nftw(directory, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
	}
	if (prints_summary)
		print_job_stats(&stats);
	if (!status) {
		if (!verify_job(&stats))
			status = W_EXITCODE(EXIT_FAILURE, 0);
	} else if (WIFEXITED(status) && !stats.endpoint_count) {
		cause = check_provider_loads();
		if (cause)
			warnx("%s", cause);
	}
	free_job_stats(&stats);
	free(directory);
	exit_with_status(status);
}
