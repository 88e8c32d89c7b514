/* The rails that ibres opens on this host, and the other providers' devices. */
#include "task.h"
#include "tools/provider_check.h"

static json_object *wrap_list(json_object *list)
{
	json_object *reply = json_object_new_object();

	json_object_object_add(reply, "list", list);
	return reply;
}

static void add_unique(json_object *list, json_object *entry)
{
	for (size_t i = 0; i < json_object_array_length(list); i++) {
		if (json_object_equal(entry,
				      json_object_array_get_idx(list, i))) {
			json_object_put(entry);
			return;
		}
	}
	json_object_array_add(list, entry);
}

/* The UDP socket is open even if FI_IBRES_LINKS omits it. */
static bool carries_data(const char *link)
{
	const char *links = getenv("FI_IBRES_LINKS") ?: "";

	return strcmp(link, "shm") != 0 && (!*links || strcasestr(links, link));
}

json_object *list_rails(void)
{
	const char *load_error = check_provider_loads();
	const struct fi_ibres_counter *counters;
	json_object *list = json_object_new_array();
	static struct endpoint endpoint;
	size_t count;

	if (load_error)
		fail_task("%s", load_error);
	open_endpoint(&endpoint, "ibres", NULL, 1);
	count = read_counters(&endpoint, &counters);
	for (size_t i = 0; i < count; i++) {
		json_object *rail;

		if (!counters[i].rail || !carries_data(counters[i].group))
			continue;
		rail = make_message("link", counters[i].group);
		set_text(rail, "device", counters[i].rail);
		add_unique(list, rail);
	}
	close_endpoint(&endpoint);
	return wrap_list(list);
}

/* "verbs" in --providers selects "verbs;ofi_rxm" and "verbs;ofi_rxd". */
static bool is_selected(const char *provider)
{
	const char *list = options.providers;

	if (!list)
		return true;
	while (*(list += strspn(list, ","))) {
		size_t length = strcspn(list, ",");

		if (!strncmp(list, provider, length) &&
		    (!provider[length] || provider[length] == ';'))
			return true;
		list += length;
	}
	return false;
}

json_object *list_providers(void)
{
	json_object *list = json_object_new_array();
	struct fi_info *infos;

	/* ibres is not among the results unless it is asked for. */
	unsetenv("FI_PROVIDER");
	infos = find_provider(NULL, NULL);
	for (struct fi_info *info = infos; info; info = info->next) {
		json_object *entry;

		if (!is_selected(info->fabric_attr->prov_name))
			continue;
		entry = make_message("provider", info->fabric_attr->prov_name);
		set_text(entry, "device", info->domain_attr->name ?: "");
		add_unique(list, entry);
	}
	fi_freeinfo(infos);
	return wrap_list(list);
}
