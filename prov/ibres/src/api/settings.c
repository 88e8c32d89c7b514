#include "msg/msg.h"
#include "provider.h"
#include "setting_value.h"
#include <arpa/inet.h>
#include <ctype.h>

#define SEPARATORS ", \t"

/* A message that fits in one frame is always eager. */
#define MIN_EAGER_LIMIT (8 << 10)

static struct ibres_settings get_default_settings(void)
{
	return (struct ibres_settings){
		.links = IBRES_ALL_LINKS,
		.verbs = {.gid_index = -1,
			  .pkey = -1,
			  .service_level = -1,
			  .traffic_class = -1},
		.tuning = ibres_default_tuning,
		.worker = {.max_rc = 64,
			   .timeout = 120 * IBRES_S,
			   .max_unexpected_bytes = 32 << 20,
			   .max_unexpected_count = 4 << 20,
			   .max_inject_buffered_bytes = 1 << 30,
			   .max_resident_peers = 64},
	};
}

static bool parse_links(char *text, struct ibres_settings *settings)
{
	static const char *const names[] = {"shm", "verbs", "udp", "all", NULL};
	static const unsigned links[] = {IBRES_SHM, IBRES_VERBS, IBRES_UDP,
					 IBRES_ALL_LINKS};
	char *word;

	settings->links = 0;
	while ((word = strtok_r(NULL, SEPARATORS, &text))) {
		int index = ibres_parse_keyword(word, names);

		if (index < 0)
			return false;
		settings->links |= links[index];
	}
	return settings->links;
}

static bool parse_devices(char *text, struct ibres_settings *settings)
{
	struct ibres_verbs_options *verbs = &settings->verbs;
	char *word;

	while ((word = strtok_r(NULL, SEPARATORS, &text))) {
		struct ibres_device_name *name =
			&verbs->devices[verbs->device_count];
		char *device = strsep(&word, ":");
		uint64_t port = 0;

		if (verbs->device_count++ == IBRES_MAX_DEVICES || !device[0] ||
		    strlen(device) >= sizeof(name->device) ||
		    (word &&
		     (!ibres_parse_number(word, UINT8_MAX, &port) || !port)))
			return false;
		snprintf(name->device, sizeof(name->device), "%s", device);
		name->port = port;
	}
	return verbs->device_count;
}

static bool parse_iface(char *text, struct ibres_settings *settings)
{
	struct ibres_addr addr;

	return snprintf(settings->iface, sizeof(settings->iface), "%s", text) <
		       (int) sizeof(settings->iface) &&
	       ibres_udp_choose_ip(text, AF_UNSPEC, NULL, &addr) != -ENODEV;
}

static bool parse_port_range(char *text, struct ibres_settings *settings)
{
	char *start = strsep(&text, "-:");
	uint64_t first, last;

	if (!ibres_parse_number(start, UINT16_MAX, &first) ||
	    !ibres_parse_number(text ? text : start, UINT16_MAX, &last))
		return false;
	settings->first_port = first;
	settings->last_port = last;
	return first && first <= last;
}

static bool parse_gid(char *text, struct ibres_settings *settings)
{
	union ibres_sockaddr ipv4 = {.in.sin_family = AF_INET};
	struct ibres_addr mapped;
	uint64_t index;

	if (ibres_parse_number(text, UINT8_MAX, &index)) {
		settings->verbs.gid_index = (int) index;
		return true;
	}
	if (inet_pton(AF_INET, text, &ipv4.in.sin_addr) != 1)
		return inet_pton(AF_INET6, text, &settings->verbs.gid) == 1;
	ibres_addr_from_sockaddr(&mapped, &ipv4);
	settings->verbs.gid = mapped.ip;
	return true;
}

static bool parse_require(char *text, struct ibres_settings *settings)
{
	settings->require_verbs = !strcasecmp(text, "verbs");
	return settings->require_verbs ? settings->links & IBRES_VERBS :
					 !strcasecmp(text, "none");
}

static bool parse_host(char *text, struct ibres_settings *settings)
{
	snprintf(settings->host_name, sizeof(settings->host_name), "%s", text);
	return true;
}

static bool parse_rendezvous(char *text, struct ibres_settings *settings)
{
	static const char *const names[] = {"auto", "read", "write", "copy",
					    NULL};
	int index = ibres_parse_keyword(text, names);

	settings->worker.rendezvous = index;
	return index >= 0;
}

static bool parse_hmem(char *text, struct ibres_settings *settings)
{
	static const char *const names[] = {"auto", "on", "off", NULL};
	int index = ibres_parse_keyword(text, names);

	settings->hmem = index;
	return index >= 0;
}

static bool parse_timeout(char *text, struct ibres_settings *settings)
{
	uint64_t seconds;

	if (!ibres_parse_number(text, INT32_MAX, &seconds))
		return false;
	settings->worker.timeout =
		seconds ? (ibres_time) seconds * IBRES_S : IBRES_NEVER;
	return true;
}

static bool parse_job_key(char *text, struct ibres_settings *settings)
{
	settings->job_secret = ibres_job_secret(text, strlen(text));
	return true;
}

static bool parse_stats(char *text, struct ibres_settings *settings)
{
	return ibres_parse_flag(text, &settings->stats);
}

static bool parse_stats_directory(char *text, struct ibres_settings *settings)
{
	return snprintf(settings->stats_directory, PATH_MAX, "%s", text) <
	       PATH_MAX;
}

static bool parse_stats_collector(char *text, struct ibres_settings *settings)
{
	return strchr(text, ',') != strrchr(text, ',') &&
	       snprintf(settings->stats_collector, IBRES_CONTACT_SIZE, "%s",
			text) < IBRES_CONTACT_SIZE;
}

static bool parse_topology(char *text, struct ibres_settings *settings)
{
	return snprintf(settings->topology, PATH_MAX, "%s", text) < PATH_MAX;
}

static bool parse_collectives(char *text, struct ibres_settings *settings)
{
	return ibres_plans_parse(text, settings->collectives.plans);
}

static bool parse_collective_sge(char *text, struct ibres_settings *settings)
{
	bool is_enabled, is_valid = ibres_parse_flag(text, &is_enabled);

	settings->collectives.without_lists = !is_enabled;
	return is_valid;
}

static bool parse_yield(char *text, struct ibres_settings *settings)
{
	static const char *const names[] = {
		[IBRES_YIELD_AUTO] = "auto",
		[IBRES_YIELD_NEVER] = "never",
		[IBRES_YIELD_ALWAYS] = "always",
		NULL,
	};
	int index = ibres_parse_keyword(text, names);

	settings->tuning.progress.yield_mode = index;
	return index >= 0;
}

/* A setting that is stored unchanged in an integer of struct ibres_settings. */
struct integer_field {
	size_t offset, width; /* 1, 4 or 8 bytes */
	uint64_t min, max;
	bool is_size;
};

#define INTEGER_FIELD(member, ...)                                             \
	.field = {offsetof(struct ibres_settings, member),                     \
		  sizeof((struct ibres_settings){}.member), __VA_ARGS__}
#define NUMBER(member, min, max) INTEGER_FIELD(member, min, max, false)
#define SIZE(member, min, max) INTEGER_FIELD(member, min, max, true)
#define EAGER_LIMIT(link)                                                      \
	SIZE(tuning.protocol.link.eager_limit, MIN_EAGER_LIMIT,                \
	     IBRES_MAX_EAGER_LENGTH)

/* A setting has parse() and values, or a field. A field gives the default. */
static const struct setting {
	const char *name, *description;
	bool (*parse)(char *text, struct ibres_settings *settings);
	const char *values, *default_value;
	struct integer_field field;
} all_settings[] = {
	{"LINKS", "Links that may carry data", .parse = parse_links,
	 .values = "a list of shm, verbs and udp", .default_value = "all"},
	{"DEVICES", "Adapter ports, of which the first four active are used",
	 .parse = parse_devices,
	 .values = "a list of up to 16, such as mlx5_0:1,rxe2",
	 .default_value = "fastest, then nearest"},
	{"IFACE", "Network interface of the UDP socket", .parse = parse_iface,
	 .values = "an interface that is up and has an IP address",
	 .default_value = "all"},
	{"PORT_RANGE", "UDP ports that a firewall allows",
	 .parse = parse_port_range, .values = "a range such as 50000-50100",
	 .default_value = "any"},
	{"GID", "The port's GID to use", .parse = parse_gid,
	 .values = "an index from 0 to 255, a GID or an IP address",
	 .default_value = "RoCE v2 with IPv4, if present"},
	{"PKEY", "Partition key", NUMBER(verbs.pkey, 0, UINT16_MAX),
	 .default_value = "the first with full membership"},
	{"SL", "Service level", NUMBER(verbs.service_level, 0, 15),
	 .default_value = "0"},
	{"TRAFFIC_CLASS", "Traffic class",
	 NUMBER(verbs.traffic_class, 0, UINT8_MAX),
	 .default_value = "from tclass, else 106 on RoCE v2"},
	{"REQUIRE", "Refuse to start without an adapter",
	 .parse = parse_require,
	 .values = "none, or verbs if FI_IBRES_LINKS allows it",
	 .default_value = "none"},
	{"HOST", "Host name that decides which peers share memory",
	 .parse = parse_host, .values = "a name",
	 .default_value = "the host name"},
	{"MAX_RC", "RC queue pairs for each endpoint; 0 for pure UD",
	 NUMBER(worker.max_rc, 0, 65536)},
	{"RC_PATHS",
	 "RC connections over which a busy peer's traffic is spread",
	 NUMBER(tuning.bulk.max_lane_count, 1, 16)},
	{"RENDEZVOUS", "Protocol for large messages", .parse = parse_rendezvous,
	 .values = "auto, read, write or copy", .default_value = "auto"},
	{"HMEM", "Whether to offer FI_HMEM", .parse = parse_hmem,
	 .values = "auto, on or off",
	 .default_value = "auto, if a GPU driver is installed"},
	{"PEER_TIMEOUT",
	 "Time without a response before a peer's operations fail",
	 .parse = parse_timeout,
	 .values = "whole seconds, or 0 to wait for ever",
	 .default_value = "120"},
	{"JOB_KEY", "Secret shared by a job", .parse = parse_job_key,
	 .values = "any text", .default_value = "none"},
	{"TOPOLOGY", "Switch topology, for collectives",
	 .parse = parse_topology,
	 .values =
		 "the path of a topology.conf, a topology.yaml or ibnetdiscover's output",
	 .default_value = "from Slurm's environment"},
	{"COLLECTIVES", "Algorithms to force", .parse = parse_collectives,
	 .values = "a list such as scatter=hosts,alltoall=bruck-runs:4",
	 .default_value = "chosen by the cost model"},
	{"COLLECTIVE_SGE", "Let collectives use scatter and gather lists",
	 .parse = parse_collective_sge, .values = "0 or 1",
	 .default_value = "1"},
	{"STATS_DIR",
	 "Directory in which each endpoint writes a file of counters",
	 .parse = parse_stats_directory, .values = "a path",
	 .default_value = "none"},
	{"STATS_COLLECTOR",
	 "Where ibres_run receives counters that cannot be written to a file",
	 .parse = parse_stats_collector,
	 .values = "a list of a token, a TCP port and IP addresses",
	 .default_value = "none"},
	{"STATS", "Print counters when an endpoint closes",
	 .parse = parse_stats, .values = "0 or 1", .default_value = "0"},
	{"SHM_EAGER_LIMIT", "Eager limit within a host", EAGER_LIMIT(shm)},
	{"VERBS_EAGER_LIMIT", "Eager limit where RDMA is available",
	 EAGER_LIMIT(verbs)},
	{"UDP_EAGER_LIMIT", "Eager limit on udp, and on verbs without RC",
	 EAGER_LIMIT(copy)},
	{"HMEM_SHM_EAGER_LIMIT", "Eager limit of device buffers within a host",
	 SIZE(tuning.device.shm_eager_limit, 0, IBRES_MAX_EAGER_LENGTH)},
	{"HMEM_VERBS_EAGER_LIMIT",
	 "Eager limit of device buffers where RDMA is available",
	 SIZE(tuning.device.verbs_eager_limit, 0, IBRES_MAX_EAGER_LENGTH)},
	{"SHM_RING_SIZE", "Ring buffer for each of the first 8 peers on a host",
	 SIZE(tuning.shm.ring_bytes, IBRES_RING_MIN_BYTES,
	      IBRES_RING_MAX_BYTES)},
	{"RECV_QUEUE_DEPTH", "Receive buffers of the UD queue pair",
	 NUMBER(tuning.verbs.recv_queue_depth, 64, 16384)},
	/* An exponent of 0 would never time out. */
	{"RC_TIMEOUT", "RC ack timeout, as N in 4.096 us * 2^N",
	 NUMBER(tuning.verbs.rc_timeout, 1, 31)},
	{"RC_RETRY_COUNT", "RC retry count",
	 NUMBER(tuning.verbs.rc_retry_count, 0, 7)},
	{"MR_CACHE_MAX_COUNT", "Unused registrations cached for each port",
	 NUMBER(tuning.verbs.max_cached_mr_count, 0, 1 << 20)},
	{"MR_CACHE_MAX_SIZE", "Unused registered memory cached for each port",
	 SIZE(tuning.verbs.max_cached_mr_bytes, 0, 64ULL << 40)},
	{"YIELD", "When idle polling yields the CPU", .parse = parse_yield,
	 .values = "auto, never or always",
	 .default_value = "auto, if the host is oversubscribed"},
};

static struct fi_provider *settings_provider;

static uint64_t load_field(const struct ibres_settings *settings,
			   const struct integer_field *field)
{
	const void *address = (const char *) settings + field->offset;

	return field->width == 1 ? *(const uint8_t *) address :
	       field->width == 4 ? *(const uint32_t *) address :
				   *(const uint64_t *) address;
}

static bool parse_field(const char *text, const struct integer_field *field,
			struct ibres_settings *settings)
{
	void *address = (char *) settings + field->offset;
	uint64_t value;

	if (!(field->is_size ? ibres_parse_size :
			       ibres_parse_number)(text, field->max, &value))
		return false;
	if (field->width == 1)
		*(uint8_t *) address = value;
	else if (field->width == 4)
		*(uint32_t *) address = value;
	else
		*(uint64_t *) address = value;
	return value >= field->min;
}

static struct ibres_number_text format_field(const struct integer_field *field,
					     uint64_t value)
{
	return field->is_size ? ibres_format_size(value) :
				ibres_format_number(value);
}

struct values_text {
	char text[128];
};

static struct values_text describe_values(const struct setting *setting)
{
	const struct integer_field *field = &setting->field;
	struct values_text values;

	if (setting->parse)
		snprintf(values.text, sizeof(values.text), "%s",
			 setting->values);
	else
		snprintf(values.text, sizeof(values.text), "a %s from %s to %s",
			 field->is_size ? "size" : "number",
			 format_field(field, field->min).text,
			 format_field(field, field->max).text);
	return values;
}

void ibres_settings_define(struct fi_provider *provider)
{
	struct ibres_settings defaults = get_default_settings();

	settings_provider = provider;
	for (size_t i = 0; i < ARRAY_SIZE(all_settings); i++) {
		const struct setting *setting = &all_settings[i];
		const struct integer_field *field = &setting->field;

		fi_param_define(
			provider, setting->name, FI_PARAM_STRING,
			"%s: %s (default: %s)", setting->description,
			describe_values(setting).text,
			setting->default_value ?
				setting->default_value :
				format_field(field,
					     load_field(&defaults, field))
					.text);
	}
}

/* Job scripts leave spaces and carriage returns around values. */
static char *copy_trimmed(const char *text)
{
	size_t length;

	while (isspace((unsigned char) *text))
		text++;
	length = strlen(text);
	while (length && isspace((unsigned char) text[length - 1]))
		length--;
	return strndup(text, length);
}

/* Suppresses repeats, as a program may call fi_getinfo() thousands of times. */
static void report_invalid_value(const struct setting *setting,
				 const char *value)
{
	static _Atomic uint64_t last_reported;
	uint64_t hash = ibres_hash((uintptr_t) setting, value, strlen(value));
	char printable_value[64] = "";

	for (size_t i = 0; value[i] && i < sizeof(printable_value) - 1; i++)
		printable_value[i] =
			isprint((unsigned char) value[i]) ? value[i] : '?';
	if (atomic_exchange(&last_reported, hash) != hash)
		ibres_report("FI_IBRES_%s is \"%s\", but must be %s",
			     setting->name, printable_value,
			     describe_values(setting).text);
}

/* Returns NULL if the setting is unset. */
static const char *get_value(const struct setting *setting)
{
	char *value = NULL;

	/* fi_param_get() logs the value, and the job key is a secret. */
	if (setting->parse == parse_job_key)
		return getenv("FI_IBRES_JOB_KEY");
	fi_param_get(settings_provider, setting->name, &value);
	return value;
}

static int read_setting(const struct setting *setting,
			struct ibres_settings *settings)
{
	const char *value = get_value(setting);
	char *text;
	bool is_valid;

	if (!value)
		return 0;
	text = copy_trimmed(value);
	if (!text)
		return -FI_ENOMEM;
	is_valid =
		!text[0] ||
		(setting->parse ? setting->parse(text, settings) :
				  parse_field(text, &setting->field, settings));
	free(text);
	if (is_valid)
		return 0;
	report_invalid_value(setting, value);
	return -FI_EINVAL;
}

int ibres_settings_read(struct ibres_settings *settings)
{
	int ret = 0;

	*settings = get_default_settings();
	for (size_t i = 0; i < ARRAY_SIZE(all_settings) && !ret; i++)
		ret = read_setting(&all_settings[i], settings);
	return ret;
}
