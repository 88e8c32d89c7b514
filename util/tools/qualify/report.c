/* The table and the JSON file. ibres_qualify(1) describes them. */
#include "cluster.h"

#define MAX_PRINTED_PROBLEMS 50

struct summary {
	size_t failed_count; /* of results, including corrupt ones */
	int64_t packet_count, lost_count;
	double medians[METRIC_COUNT], min_bandwidth;
};

static struct summary summarize_series(const struct series *series)
{
	struct summary summary = {.min_bandwidth = get_metric_quantile(
					  series, 1, NULL, BANDWIDTH, 0)};

	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		summary.medians[metric] =
			get_metric_quantile(series, 1, NULL, metric, 0.5);
	for (size_t i = 0; i < series->result_count; i++) {
		summary.failed_count +=
			series->results[i].status >= STATUS_CORRUPT;
		summary.packet_count += series->results[i].packet_count;
		summary.lost_count += series->results[i].lost_count;
	}
	return summary;
}

static void print_row(const struct series *series)
{
	struct summary summary = summarize_series(series);

	printf("%-12s %-16s %7zu %6zu", series->rail, series->provider,
	       series->result_count, summary.failed_count);
	if (summary.min_bandwidth > 0)
		printf(" %10.2f %10.3f %10.1f %10.1f", summary.medians[LATENCY],
		       summary.medians[MESSAGE_RATE] / 1e6,
		       summary.medians[BANDWIDTH] / 1e6,
		       summary.min_bandwidth / 1e6);
	else if (series->result_count)
		printf(" %s", series->results->error);
	if (summary.packet_count)
		printf(" %7.3f", get_loss_percent(summary.lost_count,
						  summary.packet_count));
	putchar('\n');
}

static void print_problems(json_object *problems)
{
	size_t count = json_object_array_length(problems);

	puts(count ? "\nProblems:" : "\nNo problem was found.");
	for (size_t i = 0; i < MIN(count, MAX_PRINTED_PROBLEMS); i++) {
		json_object *problem = json_object_array_get_idx(problems, i);

		printf("  %-8s %-12s %s\n", get_text(problem, "status"),
		       get_text(problem, "rail") ?: "",
		       get_text(problem, "text"));
	}
	if (count > MAX_PRINTED_PROBLEMS)
		printf("  and %zu more in %s\n", count - MAX_PRINTED_PROBLEMS,
		       options.json_path);
}

void print_table(const struct cluster *cluster)
{
	printf("%d hosts; latency and rate at 8 bytes, bandwidth at %zu bytes\n"
	       "%-12s %-16s %7s %6s %10s %10s %10s %10s %7s\n",
	       cluster->host_count, options.message_size, "rail", "provider",
	       "results", "failed", "latency us", "Mmsg/s", "MB/s", "min MB/s",
	       "loss %");
	for (size_t i = 0; i < cluster->series_count; i++)
		print_row(&cluster->series[i]);
	print_problems(cluster->problems);
	/* The verbs rails come first. */
	if (cluster->series_count &&
	    !strcmp(cluster->series->judged_link, "udp"))
		puts("No host has a verbs rail, so only udp was measured; ibres_info says why.");
}

/* Frees element. Elements are written singly, as there may be millions. */
static void write_element(FILE *file, json_object *element, size_t index)
{
	fprintf(file, "%s\n    %s", index ? "," : "",
		json_object_to_json_string_ext(
			element, JSON_C_TO_STRING_SPACED |
					 JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(element);
}

static json_object *make_row(const struct series *series)
{
	json_object *row = make_message("rail", series->rail);

	set_text(row, "provider", series->provider);
	return row;
}

static void set_figures(json_object *row, const double *metrics,
			int64_t packet_count, int64_t lost_count)
{
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		set_real(row, metric_keys[metric], metrics[metric]);
	if (packet_count) {
		set_integer(row, "packets", packet_count);
		set_integer(row, "lost_packets", lost_count);
	}
}

static json_object *convert_summary(const struct series *series)
{
	struct summary summary = summarize_series(series);
	json_object *row = make_row(series);

	set_integer(row, "results", (int64_t) series->result_count);
	set_integer(row, "failed", (int64_t) summary.failed_count);
	if (summary.min_bandwidth > 0) {
		set_figures(row, summary.medians, summary.packet_count,
			    summary.lost_count);
		set_real(row, "min_bytes_per_second", summary.min_bandwidth);
	}
	return row;
}

static json_object *convert_result(const struct cluster *cluster,
				   const struct series *series,
				   const struct result *result)
{
	json_object *row = make_row(series);

	set_text(row, "from", cluster->hosts[result->hosts[SENDER]].name);
	set_text(row, "to", cluster->hosts[result->hosts[RECEIVER]].name);
	set_text(row, "status", get_status_name(result->status));
	if (result->status == STATUS_FAILED)
		set_text(row, "error", result->error);
	else
		set_figures(row, result->metrics, result->packet_count,
			    result->lost_count);
	return row;
}

void write_json(const struct cluster *cluster, FILE *file)
{
	size_t result_count = 0;

	fprintf(file, "{\n  \"message_size\": %zu,\n  \"hosts\": [",
		options.message_size);
	for (int i = 0; i < cluster->host_count; i++)
		write_element(file,
			      json_object_new_string(cluster->hosts[i].name),
			      i);
	fputs("\n  ],\n  \"problems\": [", file);
	for (size_t i = 0; i < json_object_array_length(cluster->problems); i++)
		write_element(file,
			      json_object_get(json_object_array_get_idx(
				      cluster->problems, i)),
			      i);
	fputs("\n  ],\n  \"summary\": [", file);
	for (size_t i = 0; i < cluster->series_count; i++)
		write_element(file, convert_summary(&cluster->series[i]), i);
	fputs("\n  ],\n  \"results\": [", file);
	for (size_t i = 0; i < cluster->series_count; i++) {
		const struct series *series = &cluster->series[i];

		for (size_t j = 0; j < series->result_count; j++)
			write_element(file,
				      convert_result(cluster, series,
						     &series->results[j]),
				      result_count++);
	}
	fputs("\n  ]\n}\n", file);
}
