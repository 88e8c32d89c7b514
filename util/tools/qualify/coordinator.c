/* Rank 0: gathers the agents, and has them measure in rounds of disjoint pairs.
 */
#include "cluster.h"

#include <err.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELLO_TIMEOUT_SECONDS 5

/* A host's rail is left out after this many failures without a success. */
#define MAX_FAILURES 3

/* Retests run one pair at a time, so their number is limited. */
#define RETESTS_PER_HOST 4

static void set_receive_timeout(int fd, int seconds)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO,
		   &(struct timeval){.tv_sec = seconds},
		   sizeof(struct timeval));
}

/* Returns false if the connection is not from an agent of this job. */
static bool accept_agent(const struct job *job, struct host *host)
{
	struct pollfd listener = {job->listener, POLLIN, 0};
	json_object *hello;
	int fd;

	if (poll(&listener, 1, STARTUP_TIMEOUT / IBRES_MS) <= 0)
		errx(EXIT_ERROR,
		     "not all %d ranks connected to rank 0; allow TCP to its host, within FI_IBRES_PORT_RANGE if need be",
		     job->size);
	fd = accept4(job->listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd < 0)
		err(EXIT_ERROR, "accept");
	*host = (struct host){.connection = open_connection(fd)};
	set_receive_timeout(fd, HELLO_TIMEOUT_SECONDS);
	hello = receive_message(host->connection);
	set_receive_timeout(fd, 0);
	if (has_text(hello, "contact", job->contact))
		host->name =
			require_memory(strdup(get_text(hello, "host") ?: ""));
	else
		fclose(host->connection);
	json_object_put(hello);
	return host->name;
}

static bool has_host(const struct cluster *cluster, const char *name)
{
	for (int i = 0; i < cluster->host_count; i++) {
		if (!strcmp(cluster->hosts[i].name, name))
			return true;
	}
	return false;
}

static void dismiss_agent(struct host *host)
{
	if (host->name)
		fclose(host->connection);
	free(host->name);
}

static int compare_hosts(const void *a, const void *b)
{
	return strverscmp(((const struct host *) a)->name,
			  ((const struct host *) b)->name);
}

/* Keeps one agent for each host, or two if there is only one host. */
static void accept_agents(struct cluster *cluster, const struct job *job)
{
	struct host host, spare = {};
	struct rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	cluster->hosts = require_memory(calloc(job->size, sizeof(host)));
	for (int count = 0; count < job->size; count++) {
		while (!accept_agent(job, &host))
			;
		if (has_host(cluster, host.name)) {
			dismiss_agent(&spare);
			spare = host;
		} else {
			cluster->hosts[cluster->host_count++] = host;
		}
	}
	close(job->listener);
	if (cluster->host_count == 1) {
		warnx("all ranks are on %s, so this measures only loopback",
		      cluster->hosts->name);
		cluster->hosts[cluster->host_count++] = spare;
	} else {
		dismiss_agent(&spare);
	}
	qsort(cluster->hosts, cluster->host_count, sizeof(host), compare_hosts);
}

/* Replaces each host's message, unless it is NULL, with the agent's reply. */
static void exchange_messages(const struct cluster *cluster,
			      json_object **messages)
{
	for (int i = 0; i < cluster->host_count; i++) {
		if (messages[i])
			send_message(cluster->hosts[i].connection, messages[i]);
	}
	for (int i = 0; i < cluster->host_count; i++) {
		if (!messages[i])
			continue;
		messages[i] = receive_message(cluster->hosts[i].connection);
		if (!messages[i])
			errx(EXIT_ERROR,
			     "lost the connection to the rank on %s",
			     cluster->hosts[i].name);
	}
}

static json_object **allocate_messages(const struct cluster *cluster)
{
	return (json_object **) require_memory(
		calloc(cluster->host_count, sizeof(json_object *)));
}

static void free_messages(const struct cluster *cluster, json_object **messages)
{
	for (int i = 0; i < cluster->host_count; i++)
		json_object_put(messages[i]);
	free((void *) messages);
}

/* Returns the allocated replies. */
static json_object **broadcast_command(const struct cluster *cluster,
				       const char *command)
{
	json_object **messages = allocate_messages(cluster);

	for (int i = 0; i < cluster->host_count; i++)
		messages[i] = make_message("command", command);
	exchange_messages(cluster, messages);
	return messages;
}

static void stop_tasks(const struct cluster *cluster)
{
	free_messages(cluster, broadcast_command(cluster, "stop"));
}

static void discover_devices(struct cluster *cluster)
{
	json_object **rails, **providers;

	rails = broadcast_command(cluster, "list_rails");
	stop_tasks(cluster);
	providers = options.providers && !strcmp(options.providers, "none") ?
			    allocate_messages(cluster) :
			    broadcast_command(cluster, "list_providers");
	stop_tasks(cluster);
	for (int i = 0; i < cluster->host_count; i++) {
		cluster->hosts[i].rails = rails[i];
		cluster->hosts[i].providers = providers[i];
		if (get_text(providers[i], "error"))
			warnx("cannot list the other providers on %s: %s",
			      cluster->hosts[i].name,
			      get_text(providers[i], "error"));
	}
	free((void *) rails);
	free((void *) providers);
}

/* A host has its reply to measure, or else its reply to open. */
static void store_result(const struct cluster *cluster, struct result *result,
			 json_object **open_replies, json_object **replies)
{
	json_object *reply = replies[result->hosts[RECEIVER]];

	for (enum role role = ROLE_COUNT; role-- > 0;) {
		int host = result->hosts[role];
		const char *error =
			get_text(replies[host] ?: open_replies[host], "error");

		if (error) {
			result->status = STATUS_FAILED;
			if (asprintf(&result->error, "%s on %s", error,
				     cluster->hosts[host].name) < 0)
				require_memory(NULL);
			return;
		}
	}
	result->status = get_integer(reply, "corrupt_windows") ?
				 STATUS_CORRUPT :
				 STATUS_OK;
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		result->metrics[metric] = get_real(reply, metric_keys[metric]);
	result->packet_count = get_integer(reply, "packets");
	result->lost_count = get_integer(reply, "lost_packets");
}

/* Measures the pairs of count results at once. No host may be in two pairs. */
static void measure_pairs(const struct cluster *cluster,
			  const struct series *series, struct result *results,
			  size_t count)
{
	json_object **addresses = allocate_messages(cluster);
	json_object **messages = allocate_messages(cluster);

	for (size_t i = 0; i < count; i++) {
		int host = results[i].hosts[RECEIVER];

		addresses[host] = json_object_get(series->commands[host]);
	}
	exchange_messages(cluster, addresses);
	for (size_t i = 0; i < count; i++) {
		int host = results[i].hosts[RECEIVER],
		    peer = results[i].hosts[SENDER];
		const char *address = get_text(addresses[peer], "address");

		if (!address || !get_text(addresses[host], "address"))
			continue;
		messages[host] = make_message("command", "measure");
		set_text(messages[host], "address", address);
		set_integer(messages[host], "is_first", host < peer);
	}
	exchange_messages(cluster, messages);
	for (size_t i = 0; i < count; i++)
		store_result(cluster, &results[i], addresses, messages);
	free_messages(cluster, addresses);
	free_messages(cluster, messages);
	stop_tasks(cluster);
}

/*
 * A round-robin tournament. With an odd number of hosts, one of them is its own
 * partner in each round, and is idle.
 */
static int get_round_count(int host_count)
{
	return host_count - 1 + host_count % 2;
}

static int get_partner(int host, int round, int host_count)
{
	int round_count = get_round_count(host_count);

	if (host == round_count)
		return round;
	if (host == round && host_count > round_count)
		return round_count;
	return (2 * round - host + round_count) % round_count;
}

static void add_pair(struct series *series, int first, int second)
{
	series->results[series->result_count++] =
		(struct result){.hosts = {first, second}};
	series->results[series->result_count++] =
		(struct result){.hosts = {second, first}};
}

/* failure_counts is negative for a host that has had a success. */
static void run_round(const struct cluster *cluster, struct series *series,
		      int round, int *failure_counts)
{
	size_t first = series->result_count;

	for (int host = 0; host < cluster->host_count; host++) {
		int partner = get_partner(host, round, cluster->host_count);

		if (host < partner && series->commands[host] &&
		    series->commands[partner] &&
		    MAX(failure_counts[host], failure_counts[partner]) <
			    MAX_FAILURES)
			add_pair(series, host, partner);
	}
	measure_pairs(cluster, series, series->results + first,
		      series->result_count - first);
	for (size_t i = first; i < series->result_count; i++) {
		int *count =
			&failure_counts[series->results[i].hosts[RECEIVER]];

		*count = *count < 0 || series->results[i].status !=
						 STATUS_FAILED ?
				 -1 :
				 *count + 1;
	}
}

/* A series for comparison needs only one round that has a pair. */
static void run_series(const struct cluster *cluster, struct series *series)
{
	int round_count =
		(int) MIN((unsigned) get_round_count(cluster->host_count),
			  options.max_rounds);
	int *failure_counts =
		require_memory(calloc(cluster->host_count, sizeof(int)));

	warnx("measuring %s on %s", series->provider, series->rail);
	series->results = require_memory(
		calloc((size_t) cluster->host_count *
			       (series->judged_link ? round_count : 1),
		       sizeof(struct result)));
	for (int round = 0; round < round_count &&
			    (series->judged_link || !series->result_count);
	     round++)
		run_round(cluster, series, round, failure_counts);
	free(failure_counts);
}

/* A pair may have been slow or lossy only because it shared a link with others.
 */
static void judge_series(const struct cluster *cluster, struct series *series)
{
	int retest_budget = RETESTS_PER_HOST * cluster->host_count;

	for (size_t i = 0; i < series->result_count; i += 2) {
		struct result *pair = &series->results[i];
		enum status status;

		judge_result(series, &pair[0]);
		judge_result(series, &pair[1]);
		status = MAX(pair[0].status, pair[1].status);
		if ((status != STATUS_SLOW && status != STATUS_LOSSY) ||
		    retest_budget-- <= 0)
			continue;
		measure_pairs(cluster, series, pair, 2);
		judge_result(series, &pair[0]);
		judge_result(series, &pair[1]);
	}
}

int run_coordinator(const struct job *job)
{
	FILE *json_file = fopen(options.json_path, "we");
	static struct cluster cluster;

	if (!json_file)
		err(EXIT_ERROR, "cannot write --json %s", options.json_path);
	accept_agents(&cluster, job);
	discover_devices(&cluster);
	plan_series(&cluster);
	for (size_t i = 0; i < cluster.series_count; i++)
		run_series(&cluster, &cluster.series[i]);
	set_references(&cluster);
	for (size_t i = 0; i < cluster.series_count; i++) {
		if (cluster.series[i].judged_link)
			judge_series(&cluster, &cluster.series[i]);
	}
	for (int i = 0; i < cluster.host_count; i++)
		fclose(cluster.hosts[i].connection);
	wait(NULL);
	find_problems(&cluster);
	print_table(&cluster);
	write_json(&cluster, json_file);
	if (fclose(json_file))
		err(EXIT_ERROR, "cannot write --json %s", options.json_path);
	return json_object_array_length(cluster.problems) ? EXIT_FAILURE :
							    EXIT_SUCCESS;
}
