#include "qualify.h"

#include <err.h>
#include <getopt.h>
#include <unistd.h>

#define MIN_MESSAGE_SIZE 4096
#define MAX_MESSAGE_SIZE (64 << 20)

struct options options = {
	.json_path = "ibres_qualify.json",
	.message_size = 1 << 20,
	.duration = 50 * IBRES_MS,
	.timeout_seconds = 10,
	.max_rounds = UINT_MAX,
	.min_bandwidth_percent = 70,
	.max_latency_factor = 4,
	.max_loss_percent = 0.1,
};

static const char usage[] =
	"Usage: mpirun|mpiexec|srun [ARGUMENT]... ibres_qualify [OPTION]...\n"
	"Checks and times each rail between all pairs of hosts, and names the bad links.\n"
	"  --json FILE              where to write the results (ibres_qualify.json)\n"
	"  --providers LIST         other providers to time, or none (all installed)\n"
	"  --rounds N               measure each host against at most N others (all)\n"
	"  --size BYTES             message size for bandwidth (1048576)\n"
	"  --time MS                duration of each timing (50)\n"
	"  --timeout SECONDS        fail a pair that makes no progress this long (10)\n"
	"  --min-bandwidth PERCENT  slow if below this share of a good link's (70)\n"
	"  --max-latency FACTOR     slow if above this multiple of a good link's (4)\n"
	"  --max-loss PERCENT       lossy if more packets than this are lost (0.1)\n"
	"  --port N                 TCP port of rank 0, for srun without PMI\n";

static const struct option long_options[] = {
	{"json", required_argument, NULL, 'j'},
	{"providers", required_argument, NULL, 'p'},
	{"rounds", required_argument, NULL, 'r'},
	{"size", required_argument, NULL, 's'},
	{"time", required_argument, NULL, 't'},
	{"timeout", required_argument, NULL, 'T'},
	{"min-bandwidth", required_argument, NULL, 'b'},
	{"max-latency", required_argument, NULL, 'l'},
	{"max-loss", required_argument, NULL, 'L'},
	{"port", required_argument, NULL, 'P'},
	{"help", no_argument, NULL, 'h'},
	{},
};

void *require_memory(void *memory)
{
	if (!memory)
		errx(EXIT_ERROR, "out of memory");
	return memory;
}

static double parse_number(const char *name, double min, double max)
{
	char *end;
	double number = strtod(optarg, &end);

	if (end == optarg || *end || !(number >= min && number <= max))
		errx(EXIT_ERROR,
		     "--%s is \"%s\", but must be a number from %.0f to %.0f",
		     name, optarg, min, max);
	return number;
}

static void parse_option(int option, const char *name)
{
	switch (option) {
	case 'j':
		options.json_path = optarg;
		break;
	case 'p':
		options.providers = optarg;
		break;
	case 'r':
		options.max_rounds = (unsigned) parse_number(name, 1, INT_MAX);
		break;
	case 's':
		options.message_size = (size_t) parse_number(
			name, MIN_MESSAGE_SIZE, MAX_MESSAGE_SIZE);
		break;
	case 't':
		options.duration =
			(ibres_time) parse_number(name, 1, 3600000) * IBRES_MS;
		break;
	case 'T':
		options.timeout_seconds =
			(unsigned) parse_number(name, 1, 3600);
		break;
	case 'b':
		options.min_bandwidth_percent = parse_number(name, 0, 100);
		break;
	case 'l':
		options.max_latency_factor = parse_number(name, 1, 1000000);
		break;
	case 'L':
		options.max_loss_percent = parse_number(name, 0, 100);
		break;
	case 'P':
		options.port = (unsigned) parse_number(name, 1, UINT16_MAX);
		break;
	default:
		fputs(usage, option == 'h' ? stdout : stderr);
		exit(option == 'h' ? EXIT_SUCCESS : EXIT_ERROR);
	}
}

int main(int argc, char **argv)
{
	int option, index = 0;
	struct job job = {};

	while ((option = getopt_long(argc, argv, "", long_options, &index)) !=
	       -1)
		parse_option(option, long_options[index].name);
	if (optind < argc)
		errx(EXIT_ERROR, "unexpected argument \"%s\"; see --help",
		     argv[optind]);
	join_job(&job);
	if (!job.rank) {
		pid_t agent = fork();

		if (agent < 0)
			err(EXIT_ERROR, "fork");
		if (agent)
			return run_coordinator(&job);
		close(job.listener);
	}
	run_agent(&job);
	return EXIT_SUCCESS;
}
