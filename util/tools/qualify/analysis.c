/* Decides which results are bad, and which hosts or pairs are the cause. */
#include "cluster.h"
#include "statistics.h"

#include <stdarg.h>

/* Fewer could be retransmissions whose duplicates were still in flight. */
#define MIN_LOST_PACKETS 4

const char *const metric_keys[METRIC_COUNT] = {
	[LATENCY] = "latency_us",
	[MESSAGE_RATE] = "messages_per_second",
	[BANDWIDTH] = "bytes_per_second",
};

/* One host's results in one role. */
struct status_counts {
	int total, by_status[STATUS_COUNT];
	const struct result *examples[STATUS_COUNT];
};

const char *get_status_name(enum status status)
{
	static const char *const names[STATUS_COUNT] = {"ok", "slow", "lossy",
							"corrupt", "failed"};

	return names[status];
}

static bool has_link(const struct series *series, const char *link)
{
	return series->judged_link && !strcmp(series->judged_link, link);
}

double get_metric_quantile(const struct series *series, size_t count,
			   const char *link, enum metric metric,
			   double fraction)
{
	size_t capacity = 1, value_count = 0;
	double *values, quantile;

	for (size_t i = 0; i < count; i++)
		capacity += series[i].result_count;
	values = require_memory(calloc(capacity, sizeof(*values)));
	for (size_t i = 0; i < count; i++) {
		if (link && !has_link(&series[i], link))
			continue;
		for (size_t j = 0; j < series[i].result_count; j++) {
			if (series[i].results[j].status != STATUS_FAILED)
				values[value_count++] =
					series[i].results[j].metrics[metric];
		}
	}
	quantile = get_quantile(values, value_count, fraction);
	free(values);
	return quantile;
}

double get_loss_percent(int64_t lost_count, int64_t packet_count)
{
	return 100 * (double) lost_count / (double) MAX(packet_count, 1);
}

/* Not the median: among three hosts, one bad host spoils two pairs of three. */
void set_references(struct cluster *cluster)
{
	for (size_t i = 0; i < cluster->series_count; i++) {
		struct series *series = &cluster->series[i];

		if (!series->judged_link)
			continue;
		series->good_latency = get_metric_quantile(
			cluster->series, cluster->series_count,
			series->judged_link, LATENCY, 0.25);
		series->good_bandwidth = get_metric_quantile(
			cluster->series, cluster->series_count,
			series->judged_link, BANDWIDTH, 0.75);
	}
}

void judge_result(const struct series *series, struct result *result)
{
	if (result->status != STATUS_OK)
		return;
	if (result->lost_count >= MIN_LOST_PACKETS &&
	    get_loss_percent(result->lost_count, result->packet_count) >
		    options.max_loss_percent)
		result->status = STATUS_LOSSY;
	else if (100 * result->metrics[BANDWIDTH] <
			 options.min_bandwidth_percent *
				 series->good_bandwidth ||
		 result->metrics[LATENCY] >
			 options.max_latency_factor * series->good_latency)
		result->status = STATUS_SLOW;
}

/* Returns the problem, to which the caller adds the hosts. */
__attribute__((format(printf, 4, 5))) static json_object *
add_problem(struct cluster *cluster, const char *status, const char *rail,
	    const char *format, ...)
{
	json_object *problem = make_message("status", status);
	va_list arguments;
	char text[1024];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (rail)
		set_text(problem, "rail", rail);
	set_text(problem, "text", text);
	json_object_array_add(cluster->problems, problem);
	return problem;
}

/* The result is in a static buffer. */
static const char *describe_result(const struct series *series,
				   const struct result *result)
{
	static char text[256];

	if (result->status == STATUS_FAILED)
		return result->error;
	if (result->status == STATUS_CORRUPT)
		return "the data received differs from the data sent";
	if (result->status == STATUS_LOSSY)
		snprintf(text, sizeof(text), "%.2f%% of packets lost",
			 get_loss_percent(result->lost_count,
					  result->packet_count));
	else
		snprintf(
			text, sizeof(text),
			"%.1f MB/s and %.2f us, where a good link has %.1f MB/s and %.2f us",
			result->metrics[BANDWIDTH] / 1e6,
			result->metrics[LATENCY], series->good_bandwidth / 1e6,
			series->good_latency);
	return text;
}

/* A host is the cause if most of its peers, and at least two, see the fault. */
static bool is_cause(const struct status_counts *counts, enum status status)
{
	return counts->by_status[status] >= 2 &&
	       2 * counts->by_status[status] > counts->total;
}

static void add_host_problems(struct cluster *cluster,
			      const struct series *series, int host,
			      enum role role,
			      const struct status_counts *counts)
{
	const char *name = cluster->hosts[host].name;

	for (enum status status = STATUS_SLOW; status < STATUS_COUNT;
	     status++) {
		const char *direction = role == SENDER ? "from" : "to";

		if (!is_cause(counts, status))
			continue;
		set_text(add_problem(cluster, get_status_name(status),
				     series->rail,
				     "%s %s (%s), with %d of %d peers: %s",
				     direction, name,
				     get_text(series->commands[host], "device"),
				     counts->by_status[status], counts->total,
				     describe_result(series,
						     counts->examples[status])),
			 direction, name);
	}
}

static void add_pair_problem(struct cluster *cluster,
			     const struct series *series,
			     const struct result *result)
{
	int sender = result->hosts[SENDER], receiver = result->hosts[RECEIVER];
	json_object *problem = add_problem(
		cluster, get_status_name(result->status), series->rail,
		"from %s (%s) to %s (%s): %s", cluster->hosts[sender].name,
		get_text(series->commands[sender], "device"),
		cluster->hosts[receiver].name,
		get_text(series->commands[receiver], "device"),
		describe_result(series, result));

	set_text(problem, "from", cluster->hosts[sender].name);
	set_text(problem, "to", cluster->hosts[receiver].name);
}

static void add_link_problems(struct cluster *cluster,
			      const struct series *series)
{
	struct status_counts(*host_counts)[ROLE_COUNT] = require_memory(
		calloc(cluster->host_count, sizeof(*host_counts)));
	const struct result *end = series->results + series->result_count;

	for (const struct result *result = series->results; result < end;
	     result++) {
		for (enum role role = 0; role < ROLE_COUNT; role++) {
			struct status_counts *counts =
				&host_counts[result->hosts[role]][role];

			counts->total++;
			counts->by_status[result->status]++;
			counts->examples[result->status] = result;
		}
	}
	for (int host = 0; host < cluster->host_count; host++) {
		for (enum role role = 0; role < ROLE_COUNT; role++)
			add_host_problems(cluster, series, host, role,
					  &host_counts[host][role]);
	}
	for (const struct result *result = series->results; result < end;
	     result++) {
		if (result->status != STATUS_OK &&
		    !is_cause(&host_counts[result->hosts[SENDER]][SENDER],
			      result->status) &&
		    !is_cause(&host_counts[result->hosts[RECEIVER]][RECEIVER],
			      result->status))
			add_pair_problem(cluster, series, result);
	}
	free(host_counts);
}

static void add_missing_rails(struct cluster *cluster, int host_index)
{
	const struct host *host = &cluster->hosts[host_index];
	const char *error = get_text(host->rails, "error");

	if (error || !cluster->series_count) {
		set_text(
			add_problem(
				cluster, "missing", NULL, "%s has no rail: %s",
				host->name,
				error ?:
					"FI_IBRES_LINKS allows neither verbs nor udp"),
			"host", host->name);
		return;
	}
	for (size_t i = 0; i < cluster->series_count; i++) {
		const struct series *series = &cluster->series[i];

		if (series->judged_link && !series->commands[host_index])
			set_text(
				add_problem(
					cluster, "missing", series->rail,
					"%s lacks this rail; run ibres_info there",
					host->name),
				"host", host->name);
	}
}

void find_problems(struct cluster *cluster)
{
	cluster->problems = require_memory(json_object_new_array());
	for (int i = 0; i < cluster->host_count; i++)
		add_missing_rails(cluster, i);
	for (size_t i = 0; i < cluster->series_count; i++) {
		if (cluster->series[i].judged_link)
			add_link_problems(cluster, &cluster->series[i]);
	}
}
