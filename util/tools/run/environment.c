#include "run.h"
#include "tools/provider_check.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * Open MPI 4.1 exports only the variables in one of these lists to other hosts.
 * It rejects the first together with -x, and the second together with the
 * first. Unlike -x, a list covers every MPMD context and spawned process. The
 * second also holds the -x lines of parameter files and of --tune files.
 */
#define LIST_PARAMETER "mca_base_env_list"
#define SITE_LIST "OMPI_MCA_" LIST_PARAMETER
#define DEFAULT_LIST "OMPI_MCA_" LIST_PARAMETER "_internal"
#define TUNE_FILES "OMPI_MCA_mca_base_envar_file_prefix"

char *format_string(const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0)
		errx(EXIT_FAILURE, "out of memory");
	return text;
}

/*
 * Returns how much of "NAME=VALUE" to list. Given only NAME, Open MPI 4.1 reads
 * a value that contains '=' as an assignment to another variable.
 */
static int get_listed_length(const char *entry, char delimiter)
{
	int name_length = (int) strcspn(entry, "=");
	bool needs_value = strrchr(entry, '=') > entry + name_length &&
			   !strchr(entry, delimiter);

	return needs_value ? (int) strlen(entry) : name_length;
}

/* Returns an allocated copy of list, with every FI_ variable added. */
static char *append_variables(const char *list, char delimiter)
{
	char *result = format_string("%s", list);

	for (char **entry = environ; *entry; entry++) {
		char *previous = result;

		if (strncmp(*entry, "FI_", 3) != 0)
			continue;
		result = format_string(
			"%s%.*s%.*s", previous, *previous ? 1 : 0, &delimiter,
			get_listed_length(*entry, delimiter), *entry);
		free(previous);
	}
	return result;
}

/* Returns the value of the last "--tune FILES", or "". */
static const char *find_tune_files(char **command)
{
	const char *files = "";

	for (command++; command[0] && command[1]; command++) {
		if (!strcmp(*command, "--tune") || !strcmp(*command, "-tune"))
			files = command[1];
	}
	return files;
}

/*
 * Starts the ompi_info that is beside the launcher, or else the one in PATH.
 * It runs without DEFAULT_LIST, which would override the files' value.
 */
static FILE *start_ompi_info(char **command)
{
	FILE *output;

	setenv("IBRES_RUN_LAUNCHER", *command, 1);
	setenv("IBRES_RUN_TUNE", find_tune_files(command), 1);
	/* NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor) */
	output = popen(
		"launcher=$(command -v -- \"$IBRES_RUN_LAUNCHER\");"
		"[ -z \"$IBRES_RUN_TUNE\" ] || export " TUNE_FILES
		"=\"$IBRES_RUN_TUNE\"; unset " DEFAULT_LIST ";"
		"PATH=${launcher%/*}:$PATH ompi_info --parsable --internal"
		" --param mca base --param mtl ofi --level 9 </dev/null 2>/dev/null",
		"re");
	unsetenv("IBRES_RUN_LAUNCHER");
	unsetenv("IBRES_RUN_TUNE");
	return output;
}

/* Splits a line of ompi_info in place. Returns false if it has no value. */
static bool parse_parameter(char *line, const char **name, const char **value)
{
	static const char prefix[] = ":param:", field[] = ":value:";
	char *start = strstr(line, prefix);
	char *text = start ? strstr(start, field) : NULL;

	if (!text)
		return false;
	*text = '\0';
	text += strlen(field);
	/* ompi_info quotes a value that contains a colon. */
	if (*text == '"' && strrchr(text, '"') != text)
		*strrchr(++text, '"') = '\0';
	text[strcspn(text, "\n")] = '\0';
	*name = start + strlen(prefix);
	*value = text;
	return *text;
}

static void prepend_to_default_list(const char *entries)
{
	const char *old_list = getenv(DEFAULT_LIST) ?: "";
	char *list = format_string("%s%s%s", entries, *old_list ? ";" : "",
				   old_list);

	setenv(DEFAULT_LIST, list, 1);
	free(list);
}

/*
 * Copies the export lists from Open MPI's parameter files to the environment.
 * Returns whether a list of providers to include is configured.
 */
static bool import_site_parameters(char **command)
{
	bool has_include_list = false;
	FILE *output = start_ompi_info(command);
	const char *name, *value;
	size_t capacity = 0;
	char *line = NULL;

	while (output && getline(&line, &capacity, output) > 0) {
		if (!parse_parameter(line, &name, &value))
			continue;
		if (!strcmp(name, LIST_PARAMETER))
			setenv(SITE_LIST, value, 0);
		else if (!strcmp(name, LIST_PARAMETER "_internal"))
			prepend_to_default_list(value);
		else if (!strcmp(name, LIST_PARAMETER "_delimiter") &&
			 *value != ';')
			setenv(SITE_LIST "_delimiter", value, 0);
		else if (!strcmp(name, "mtl_ofi_provider_include"))
			has_include_list = true;
	}
	free(line);
	if (output)
		pclose(output);
	return has_include_list;
}

/* Returns the address of VALUE in "--mca NAME VALUE", or NULL. */
static char **find_parameter_argument(char **command, const char *name)
{
	for (command++; command[0] && command[1] && command[2]; command++) {
		if (**command == '-' && strstr(*command, "mca") &&
		    !strcmp(command[1], name))
			return &command[2];
	}
	return NULL;
}

static void export_to_open_mpi_4(char **command)
{
	char **argument = find_parameter_argument(command, LIST_PARAMETER);
	char *list;
	char delimiter = ';';
	const char *variable;

	if (argument || getenv(SITE_LIST)) {
		delimiter = *(getenv(SITE_LIST "_delimiter") ?: ";");
		/* This also overrides the -x lines of the module's file. */
		setenv(DEFAULT_LIST, "", 1);
	}
	if (argument) {
		*argument = append_variables(*argument, delimiter);
		return;
	}
	variable = getenv(SITE_LIST) ? SITE_LIST : DEFAULT_LIST;
	list = append_variables(getenv(variable) ?: "", delimiter);
	setenv(variable, list, 1);
	free(list);
}

static bool has_provider_in_first_directory(const char *directories)
{
	char *path =
		format_string("%.*s/" PROVIDER_FILE,
			      (int) strcspn(directories, ":"), directories);
	bool exists = !access(path, F_OK);

	free(path);
	return exists;
}

/*
 * Intel MPI's activation script overwrites FI_PROVIDER_PATH, and its libfabric
 * loads ibres only from the first directory.
 */
static void set_intel_mpi_provider_path(void)
{
	const char *directories = getenv("FI_PROVIDER_PATH") ?: "";
	char *result;

	if (!getenv("I_MPI_ROOT") ||
	    has_provider_in_first_directory(directories))
		return;
	result = format_string("%s%s%s", PROVIDER_DIRECTORY,
			       *directories ? ":" : "", directories);
	setenv("FI_PROVIDER_PATH", result, 1);
	free(result);
}

/* Whether the user names a BTL that btl/ofi would displace if it could send. */
static bool names_sending_btl(char **command)
{
	char **argument = find_parameter_argument(command, "btl");
	const char *list = argument ? *argument : getenv("OMPI_MCA_btl");

	return list && *list != '^' &&
	       (strstr(list, "vader") || strstr(list, "sm") ||
		strstr(list, "tcp"));
}

void prepare_environment(char **command)
{
	bool has_include_list = import_site_parameters(command);

	if (names_sending_btl(command))
		setenv("OMPI_MCA_btl_ofi_mode", "0", 0);
#define INCLUDE_LIST(name, value)                                              \
	if (has_include_list)                                                  \
		setenv(name, value, 1);
#define REQUIRED(name, value) setenv(name, value, 1);
#define DEFAULT(name, value) setenv(name, value, 0);
#include "tools/mpi_settings.def"
	set_intel_mpi_provider_path();
	export_to_open_mpi_4(command);
}
