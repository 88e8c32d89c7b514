#include "info.h"
#include "tools/provider_check.h"
#include <bsd/stdlib.h>
#include <err.h>
#include <getopt.h>
#include <rdma/providers/fi_prov.h>

#define DEFAULT_PORT 7471
#define USAGE_ERROR 2

static const char usage[] =
	"Usage: ibres_info [--json]               show the devices and limits of this host\n"
	"       ibres_info --pid PID              show a running process's pending operations\n"
	"       ibres_info --serve [--port N]     answer --check for ten minutes\n"
	"       ibres_info --check HOST [--port N]  test every pair of rails\n";

static long parse_number(const char *option, long max)
{
	const char *error_message;
	long number = (long) strtonum(optarg, 1, max, &error_message);

	if (error_message)
		errx(USAGE_ERROR, "%s takes a number from 1 to %ld", option,
		     max);
	return number;
}

static int read_settings(struct ibres_settings *settings)
{
	static struct fi_provider provider = {.name = "ibres"};
	struct fi_param *params;
	int param_count;

	/* This initializes libfabric, which reads its configuration file. */
	if (!fi_getparams(&params, &param_count))
		fi_freeparams(params);
	ibres_settings_define(&provider);
	return ibres_settings_read(settings);
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, 'j'},
		{"pid", required_argument, NULL, 'p'},
		{"serve", no_argument, NULL, 's'},
		{"check", required_argument, NULL, 'c'},
		{"port", required_argument, NULL, 'n'},
		{"help", no_argument, NULL, 'h'},
		{},
	};
	static struct ibres_settings settings;
	int option, mode = 0, mode_count = 0;
	long pid = 0, port = DEFAULT_PORT;
	const char *host = NULL, *load_error;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 'n') {
			port = parse_number("--port", UINT16_MAX);
			continue;
		}
		mode = option;
		mode_count++;
		host = optarg;
		if (option == 'p')
			pid = parse_number("--pid", INT_MAX);
	}
	if (mode == 'h')
		return fputs(usage, stdout) < 0;
	if (mode == '?' || mode_count > 1 || optind < argc) {
		fputs(usage, stderr);
		return USAGE_ERROR;
	}
	if (mode == 'p')
		return report_process((pid_t) pid);
	load_error = check_provider_loads();
	if (load_error && (mode == 's' || mode == 'c'))
		errx(EXIT_FAILURE, "%s", load_error);
	if (read_settings(&settings))
		return EXIT_FAILURE;
	if (mode == 's')
		return serve_probes(&settings, port);
	return mode == 'c' ? check_pairs(&settings, host, port) :
			     report_host(&settings, load_error, mode == 'j');
}
