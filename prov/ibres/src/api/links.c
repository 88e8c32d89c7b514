#include "links.h"
#include "base/exhaustion.h"
#include "base/log.h"
#include <sys/random.h>
#include <unistd.h>

/* A collision is harmless: the peer's shm socket is then not found. */
static uint32_t hash_host_name(const struct ibres_settings *settings)
{
	char detected[HOST_NAME_MAX + 1] = "";
	const char *name =
		settings->host_name[0] ? settings->host_name : detected;

	gethostname(detected, sizeof(detected) - 1);
	return ibres_hash(0, name, strlen(name));
}

static int create_identity(struct ibres_identity *self,
			   const struct ibres_settings *settings,
			   const struct ibres_addr *source)
{
	struct ibres_addr *addr = &self->addr;

	*addr = (struct ibres_addr){
		.version = IBRES_WIRE_VERSION,
		.links = source->links & IBRES_ANY_INTERFACE,
		.port = source->port,
		.host = hash_host_name(settings),
		.ip = source->ip,
	};
	self->job_secret = settings->job_secret;
	if (getentropy(&addr->incarnation, sizeof(addr->incarnation)))
		return -errno;
	addr->incarnation += !addr->incarnation;
	ibres_shm_add_namespace_to_host(addr);
	return 0;
}

/* Whether the settings make a failure to open this link an error. */
static bool is_required(const struct ibres_settings *settings,
			enum ibres_link link)
{
	if (link == IBRES_SHM)
		return settings->links == IBRES_SHM;
	return settings->require_verbs || settings->verbs.device_count ||
	       !(settings->links & IBRES_UDP);
}

static bool is_enabled(const struct ibres_settings *settings,
		       enum ibres_link link)
{
	if (settings->links & link)
		return true;
	ibres_log_info(FI_LOG_EP_CTRL,
		       "link %s skipped: it is not in FI_IBRES_LINKS",
		       ibres_link_get_name(link));
	return false;
}

static int open_verbs(struct ibres_links *links,
		      const struct ibres_settings *settings)
{
	struct ibres_error_message message;
	int ret = ibres_verbs_open(&settings->verbs,
				   is_required(settings, IBRES_VERBS),
				   &links->tuning, links->rails, &message);

	if (ret > 0) {
		links->rail_count = ret;
		ibres_addr_set_adapter(&links->self.addr,
				       &links->rails[0]->address);
		links->self.addr.links |= IBRES_VERBS;
		ibres_log_info(FI_LOG_EP_CTRL,
			       "link verbs opened: %d rail(s), %s first", ret,
			       links->rails[0]->name);
		return 0;
	}
	ibres_log_info(FI_LOG_EP_CTRL, "link verbs skipped: %s", message.text);
	/*
	 * -EINVAL and -EADDRNOTAVAIL mean that a setting is invalid for the
	 * port.
	 */
	if (is_required(settings, IBRES_VERBS) || ret == -EINVAL ||
	    ibres_is_out_of_descriptors(ret) ||
	    (ret == -EADDRNOTAVAIL &&
	     ibres_verbs_has_explicit_path(&settings->verbs))) {
		ibres_report("%s", message.text);
		return ret;
	}
	if (ret != -ENODEV)
		ibres_report_once("using udp, because %s", message.text);
	return 0;
}

/*
 * Opened even if FI_IBRES_LINKS omits udp, for address resolution and probes.
 */
static int open_udp(struct ibres_links *links,
		    const struct ibres_settings *settings)
{
	struct ibres_udp_options options = {
		.iface = ibres_settings_iface(settings),
		.first_port = settings->first_port,
		.last_port = settings->last_port,
		.needs_wakeup = settings->links & IBRES_UDP,
		.traffic_class = settings->verbs.traffic_class,
	};
	int ret = ibres_udp_open(&options, &links->self.addr,
				 &links->rails[links->rail_count]);

	if (ret)
		return ret;
	links->rail_count++;
	links->self.addr.links |= settings->links & IBRES_UDP;
	ibres_log_info(
		FI_LOG_EP_CTRL, "link udp opened%s",
		settings->links & IBRES_UDP ?
			"" :
			" for control packets only: it is not in FI_IBRES_LINKS");
	return 0;
}

static int open_shm(struct ibres_links *links,
		    const struct ibres_settings *settings)
{
	int ret = ibres_shm_open(&links->self, &links->tuning,
				 settings->worker.timeout, &links->shm);

	if (!ret) {
		links->self.addr.links |= IBRES_SHM;
		ibres_log_info(FI_LOG_EP_CTRL, "link shm opened");
		return 0;
	}
	ibres_log_info(FI_LOG_EP_CTRL, "link shm skipped: %s", strerror(-ret));
	if (ibres_is_exhaustion(ret)) {
		ibres_report("cannot open the shm link: %s",
			     ibres_describe_error(ret).text);
		return ret;
	}
	ibres_report_once(
		"cannot open the shm link's Unix socket: %s; allow it, or leave shm out of FI_IBRES_LINKS",
		strerror(-ret));
	return is_required(settings, IBRES_SHM) ? ret : 0;
}

int ibres_links_open(struct ibres_links *links,
		     const struct ibres_settings *settings,
		     const struct ibres_addr *source)
{
	int ret;

	*links = (struct ibres_links){.tuning = settings->tuning};
	ret = create_identity(&links->self, settings, source);
	if (!ret && is_enabled(settings, IBRES_VERBS))
		ret = open_verbs(links, settings);
	if (!ret)
		ret = open_udp(links, settings);
	if (!ret && is_enabled(settings, IBRES_SHM))
		ret = open_shm(links, settings);
	if (ret)
		ibres_links_close(links);
	return ret;
}

void ibres_links_close(struct ibres_links *links)
{
	for (int i = 0; i < links->rail_count; i++)
		links->rails[i]->ops->close(links->rails[i]);
	if (links->shm)
		ibres_shm_close(links->shm);
}
