/* What FI_LOG_LEVEL=info shows of a channel. */
#include "base/log.h"
#include "sim/pair.h"
#include <stdarg.h>

static int is_log_enabled(const struct fi_provider *provider,
			  enum fi_log_level level, enum fi_log_subsys subsystem)
{
	return true;
}

static void write_log(const struct fi_provider *provider,
		      enum fi_log_level level, enum fi_log_subsys subsystem,
		      const char *function, int line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
}

static void start_logged_pair(void)
{
	static const struct fi_provider provider = {};

	sim_start();
	ibres_logger =
		(struct ibres_logger){&provider, is_log_enabled, write_log};
	sim_pair_open((struct sim_options){.adapters = 2});
}

static bool is_logged(const char *text)
{
	return strstr(sim_reports(), text);
}

TestSuite(channel_log, .init = start_logged_pair, .fini = sim_finish);

Test(channel_log, shows_the_default_path_a_failover_and_a_failback)
{
	sim_assert(is_logged("default network path is rail"));
	sender_rail->is_link_down = true;
	sim_transfer(sender, receiver, 8);
	sim_assert(is_logged("failover from rail"));
	sim_assert(!is_logged("failback"));
	sender_rail->is_link_down = false;
	sim_run_for(2 * IBRES_S);
	sim_transfer(sender, receiver, 8);
	sim_assert(is_logged("failback from rail"));
}

Test(channel_log, shows_an_epoch_reset_and_its_cause)
{
	sim_set_links_down(receiver, true);
	sim_assert_eq(
		sim_wait(sim_send(sender, receiver, 8, FI_TRANSMIT_COMPLETE)),
		ETIMEDOUT);
	sim_assert(
		is_logged("channel reset in epoch 0 with 1 unacked packets"));
	sim_assert(is_logged(strerror(ETIMEDOUT)));
}
