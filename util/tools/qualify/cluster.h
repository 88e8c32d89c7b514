/* The coordinator's state. It is allocated once, and lasts until exit. */
#ifndef IBRES_QUALIFY_CLUSTER_H
#define IBRES_QUALIFY_CLUSTER_H

#include "message.h"
#include "qualify.h"

struct host {
	char *name;
	FILE *connection;
	/* The replies to list_rails and list_providers. */
	json_object *rails, *providers;
};

/* In order of increasing severity. */
enum status {
	STATUS_OK,
	STATUS_SLOW,
	STATUS_LOSSY,
	STATUS_CORRUPT,
	STATUS_FAILED,
	STATUS_COUNT,
};

enum metric {
	LATENCY,
	MESSAGE_RATE,
	BANDWIDTH,
	METRIC_COUNT
};

/* The metrics' names in JSON. */
extern const char *const metric_keys[METRIC_COUNT];

enum role {
	SENDER,
	RECEIVER,
	ROLE_COUNT
};

/* One direction between two hosts. */
struct result {
	int hosts[ROLE_COUNT];
	enum status status;
	double metrics[METRIC_COUNT];
	int64_t packet_count, lost_count;
	char *error; /* with STATUS_FAILED */
};

/* One provider on one rail. */
struct series {
	const char *rail, *provider;
	/* Set for ibres on a single rail. Any other series is for comparison.
	 */
	const char *judged_link;
	/* For each host: its open command, or NULL if it lacks the rail. */
	json_object **commands;
	/* The two directions of a pair are adjacent. */
	struct result *results;
	size_t result_count;
	/* What a good link of this kind achieves. */
	double good_latency, good_bandwidth;
};

struct cluster {
	struct host *hosts;
	int host_count;
	struct series *series;
	size_t series_count;
	json_object *problems; /* an array */
};

/* series.c: matches the hosts' rails and providers. */
void plan_series(struct cluster *cluster);

/* analysis.c */

/* Over the results that did not fail, in count series. link may be NULL, for
 * any. */
double get_metric_quantile(const struct series *series, size_t count,
			   const char *link, enum metric metric,
			   double fraction);
double get_loss_percent(int64_t lost_count, int64_t packet_count);
const char *get_status_name(enum status status);
void set_references(struct cluster *cluster);

/* Marks a result as slow or lossy if it is. */
void judge_result(const struct series *series, struct result *result);
void find_problems(struct cluster *cluster);

/* report.c */
void print_table(const struct cluster *cluster);
void write_json(const struct cluster *cluster, FILE *file);

#endif
