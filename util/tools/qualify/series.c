/*
 * Decides what to measure. The host with the most verbs rails is the model for
 * the others, whose rails match its own by name, or else by position.
 */
#include "cluster.h"

static size_t count_entries(json_object *reply)
{
	json_object *list = json_object_object_get(reply, "list");

	return list ? json_object_array_length(list) : 0;
}

static json_object *get_entry(json_object *reply, size_t index)
{
	return json_object_array_get_idx(json_object_object_get(reply, "list"),
					 index);
}

/* Returns the device of a host's index-th rail of a link, or NULL. */
static const char *get_device(const struct host *host, const char *link,
			      size_t index)
{
	for (size_t i = 0; i < count_entries(host->rails); i++) {
		json_object *rail = get_entry(host->rails, i);

		if (has_text(rail, "link", link) && !index--)
			return get_text(rail, "device");
	}
	return NULL;
}

static size_t count_rails(const struct host *host, const char *link)
{
	size_t count = 0;

	while (get_device(host, link, count))
		count++;
	return count;
}

static bool has_device(const struct host *host, const char *device)
{
	for (size_t i = 0; i < count_entries(host->rails); i++) {
		if (has_text(get_entry(host->rails, i), "device", device))
			return true;
	}
	return false;
}

/* Matching by name keeps a missing port from shifting those after it. */
static const char *match_device(const struct host *model,
				const struct host *host, const char *link,
				size_t index)
{
	const char *device = get_device(model, link, index);

	for (size_t i = 0; i < count_rails(host, link); i++) {
		if (!has_device(model, get_device(host, link, i)))
			return get_device(host, link, index);
	}
	return has_device(host, device) ? device : NULL;
}

static struct series *add_series(struct cluster *cluster, const char *rail,
				 const char *provider)
{
	struct series *series;

	cluster->series = require_memory(reallocarray(
		cluster->series, cluster->series_count + 1, sizeof(*series)));
	series = &cluster->series[cluster->series_count++];
	*series = (struct series){
		.rail = rail,
		.provider = provider,
		.commands = (json_object **) require_memory(
			calloc(cluster->host_count, sizeof(json_object *))),
	};
	return series;
}

/* link is NULL for other providers than ibres. device is NULL for all. */
static json_object *make_open_command(const char *provider, const char *link,
				      const char *device)
{
	json_object *command = make_message("command", "open");

	set_text(command, "provider", provider);
	if (link)
		set_text(command, "link", link);
	if (device)
		set_text(command, "device", device);
	return command;
}

/* The rail mlx5_0:1 has domains such as mlx5_0 and mlx5_0-dgram. */
static bool is_domain_of(const char *domain, const char *device)
{
	size_t length = strcspn(device, ":");

	return !strncmp(domain, device, length) &&
	       (!domain[length] || !strcmp(domain + length, "-dgram") ||
		!strcmp(domain, device));
}

/* Returns a host's first entry for the provider on the device, or NULL. */
static json_object *find_domain(const struct host *host, const char *provider,
				const char *device)
{
	for (size_t i = 0; device && i < count_entries(host->providers); i++) {
		json_object *entry = get_entry(host->providers, i);

		if (has_text(entry, "provider", provider) &&
		    is_domain_of(get_text(entry, "device"), device))
			return entry;
	}
	return NULL;
}

static void add_other_providers(struct cluster *cluster,
				const struct host *model, const char *rail,
				const char *link, size_t index)
{
	for (size_t i = 0; i < count_entries(model->providers); i++) {
		json_object *entry = get_entry(model->providers, i);
		const char *provider = get_text(entry, "provider");
		struct series *series;

		if (entry != find_domain(model, provider,
					 get_device(model, link, index)))
			continue;
		series = add_series(cluster, rail, provider);
		for (int j = 0; j < cluster->host_count; j++) {
			const struct host *host = &cluster->hosts[j];
			json_object *domain = find_domain(
				host, provider,
				match_device(model, host, link, index));

			if (domain)
				series->commands[j] = make_open_command(
					provider, NULL,
					get_text(domain, "device"));
		}
	}
}

static void add_rail(struct cluster *cluster, const struct host *model,
		     const char *link, size_t index)
{
	const char *rail = strcmp(link, "udp") != 0 ?
				   get_device(model, link, index) :
				   link;
	struct series *series = add_series(cluster, rail, "ibres");

	series->judged_link = link;
	for (int i = 0; i < cluster->host_count; i++) {
		const char *device =
			match_device(model, &cluster->hosts[i], link, index);

		if (device)
			series->commands[i] =
				make_open_command("ibres", link, device);
	}
	add_other_providers(cluster, model, rail, link, index);
}

/* Returns the number of rails. */
static size_t add_link(struct cluster *cluster, const char *link)
{
	const struct host *model = cluster->hosts;

	for (int i = 1; i < cluster->host_count; i++) {
		if (count_rails(&cluster->hosts[i], link) >
		    count_rails(model, link))
			model = &cluster->hosts[i];
	}
	for (size_t i = 0; i < count_rails(model, link); i++)
		add_rail(cluster, model, link, i);
	return count_rails(model, link);
}

static void add_all_verbs_rails(struct cluster *cluster)
{
	struct series *series = add_series(cluster, "all verbs", "ibres");

	for (int i = 0; i < cluster->host_count; i++) {
		if (count_rails(&cluster->hosts[i], "verbs"))
			series->commands[i] =
				make_open_command("ibres", "verbs", NULL);
	}
}

static int compare_devices(const void *a, const void *b)
{
	return strverscmp(get_text(*(json_object *const *) a, "device"),
			  get_text(*(json_object *const *) b, "device"));
}

void plan_series(struct cluster *cluster)
{
	/* ibres orders its rails by their distance from the rank's CPU. */
	for (int i = 0; i < cluster->host_count; i++) {
		json_object *list =
			json_object_object_get(cluster->hosts[i].rails, "list");

		if (list)
			json_object_array_sort(list, compare_devices);
	}
	if (add_link(cluster, "verbs") > 1)
		add_all_verbs_rails(cluster);
	add_link(cluster, "udp");
}
