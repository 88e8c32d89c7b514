/* Sums the endpoints' reports. fi_ibres(7) gives their format. */
#include "run.h"

#include <dirent.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_LISTED_HOSTS 5

static struct usage *get_usage(struct usage_table *table, const char *name)
{
	/* Reports are read in name order, so a host's entry is the last one. */
	for (size_t i = table->count; i--;) {
		if (!strcmp(table->entries[i].name, name))
			return &table->entries[i];
	}
	table->entries = reallocarray(table->entries, table->count + 1,
				      sizeof(struct usage));
	if (!table->entries)
		errx(EXIT_FAILURE, "out of memory");
	table->entries[table->count] =
		(struct usage){.name = format_string("%s", name)};
	return &table->entries[table->count++];
}

/* key has the form " name=". An absent counter is 0. */
static uint64_t get_counter(const char *line, const char *key)
{
	const char *field = strstr(line, key);

	return field ? strtoull(field + strlen(key), NULL, 10) : 0;
}

static void add_line(struct job_stats *stats, struct usage *host,
		     const char *line)
{
	char link[16], rail[128];

	if (sscanf(line, "link=%15s rail=%127s", link, rail) == 2) {
		bool is_shm = !strcmp(link, "shm");
		/* The UDP socket has one interface's name, but sends on all. */
		char *name = strcmp(link, "verbs") != 0 ?
				     format_string("%s", link) :
				     format_string("%s %s", link, rail);

		get_usage(&stats->rails, name)->bytes +=
			get_counter(line, " tx_bytes=") +
			get_counter(line, " read_bytes=") +
			get_counter(line, " write_bytes=");
		host->packet_count +=
			is_shm ? 0 : get_counter(line, " tx_packets=");
		free(name);
	} else if (!strncmp(line, "endpoint ", strlen("endpoint "))) {
		stats->message_count += get_counter(line, " sent=");
		stats->failover_count += get_counter(line, " failovers=");
		stats->retransmission_count += get_counter(line, " resends=");
		host->retransmission_count += get_counter(line, " resends=");
	} else if (!strncmp(line, "rma ", strlen("rma "))) {
		stats->rma_count += get_counter(line, " operations=") +
				    get_counter(line, " atomics=");
	}
}

void add_report(struct job_stats *stats, FILE *file)
{
	char line[1024], host_name[256];
	struct usage *host;

	stats->endpoint_count++;
	if (!fgets(line, sizeof(line), file) ||
	    sscanf(line, "host=%255s", host_name) != 1) {
		stats->unfinished_count++;
		return;
	}
	host = get_usage(&stats->hosts, host_name);
	stats->has_tagged_endpoint |= get_counter(line, " tagged=");
	stats->unfinished_count += !get_counter(line, " final=");
	while (fgets(line, sizeof(line), file))
		add_line(stats, host, line);
}

void add_directory(struct job_stats *stats, const char *directory)
{
	struct dirent **entries = NULL;
	int count = scandir(directory, &entries, NULL, alphasort);

	for (int i = 0; i < count; i++) {
		char *path =
			format_string("%s/%s", directory, entries[i]->d_name);
		FILE *file =
			*entries[i]->d_name != '.' ? fopen(path, "re") : NULL;

		if (file) {
			add_report(stats, file);
			fclose(file);
		}
		free(path);
		free(entries[i]);
	}
	free(entries);
}

static double get_loss_rate(const struct usage *host)
{
	return (double) host->retransmission_count / MAX(host->packet_count, 1);
}

static int compare_loss_rates(const void *a, const void *b)
{
	return (get_loss_rate(a) < get_loss_rate(b)) -
	       (get_loss_rate(a) > get_loss_rate(b));
}

void print_job_stats(struct job_stats *stats)
{
	fprintf(stderr,
		"ibres_run: summary of %zu endpoints on %zu hosts\n"
		"  messages: %" PRIu64 "\n  RMA and atomic operations: %" PRIu64
		"\n",
		stats->endpoint_count, stats->hosts.count, stats->message_count,
		stats->rma_count);
	for (size_t i = 0; i < stats->rails.count; i++)
		fprintf(stderr, "  bytes by %s: %" PRIu64 "\n",
			stats->rails.entries[i].name,
			stats->rails.entries[i].bytes);
	fprintf(stderr,
		"  retransmissions: %" PRIu64 "\n  failovers: %" PRIu64 "\n",
		stats->retransmission_count, stats->failover_count);
	if (stats->hosts.count)
		qsort(stats->hosts.entries, stats->hosts.count,
		      sizeof(struct usage), compare_loss_rates);
	for (size_t i = 0; i < MIN(stats->hosts.count, MAX_LISTED_HOSTS); i++) {
		const struct usage *host = &stats->hosts.entries[i];

		if (host->retransmission_count)
			fprintf(stderr,
				"  host %s retransmitted %" PRIu64
				" of %" PRIu64 " packets (%.2f%%)\n",
				host->name, host->retransmission_count,
				host->packet_count, 100 * get_loss_rate(host));
	}
	if (stats->unfinished_count)
		fprintf(stderr, "  endpoints without final counters: %zu\n",
			stats->unfinished_count);
}

static void free_table(struct usage_table *table)
{
	for (size_t i = 0; i < table->count; i++)
		free(table->entries[i].name);
	free(table->entries);
}

void free_job_stats(struct job_stats *stats)
{
	free_table(&stats->rails);
	free_table(&stats->hosts);
}
