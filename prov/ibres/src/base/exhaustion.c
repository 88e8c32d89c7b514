#include "base/exhaustion.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

static const struct limit {
	int resource;
	const char *name, *unit;
	rlim_t unit_size;
	char ulimit_option;
} open_files = {RLIMIT_NOFILE, "open file", "", 1, 'n'},
  address_space = {RLIMIT_AS, "address space", " KiB", 1024, 'v'},
  data_segment = {RLIMIT_DATA, "data segment", " KiB", 1024, 'd'},
  file_size = {RLIMIT_FSIZE, "file size", " KiB", 1024, 'f'},
  threads = {RLIMIT_NPROC, "process and thread", "", 1, 'u'},
  locked_memory = {RLIMIT_MEMLOCK, "memlock", " KiB", 1024, 'l'};

static void append_limit(struct ibres_error_text *result,
			 const struct limit *limit)
{
	size_t length = strlen(result->text);
	struct rlimit value;

	if (getrlimit(limit->resource, &value) ||
	    value.rlim_cur == RLIM_INFINITY)
		return;
	snprintf(result->text + length, sizeof(result->text) - length,
		 "; the %s limit is %llu%s, raise it with ulimit -%c",
		 limit->name,
		 (unsigned long long) (value.rlim_cur / limit->unit_size),
		 limit->unit, limit->ulimit_option);
}

struct ibres_error_text ibres_describe_error(int error)
{
	struct ibres_error_text result;

	snprintf(result.text, sizeof(result.text), "%s%s", strerror(-error),
		 error == -ENFILE ? "; raise fs.file-max" : "");
	if (error == -EMFILE)
		append_limit(&result, &open_files);
	/* pthread_create() returns this. */
	if (error == -EAGAIN)
		append_limit(&result, &threads);
	if (error == -EFBIG)
		append_limit(&result, &file_size);
	if (error == -ENOMEM) {
		append_limit(&result, &address_space);
		append_limit(&result, &data_segment);
	}
	return result;
}

struct ibres_error_text ibres_describe_pin_error(int error)
{
	struct ibres_error_text result = ibres_describe_error(error);

	/* A limit of 0 gives EPERM. */
	if (error == -ENOMEM || error == -EPERM)
		append_limit(&result, &locked_memory);
	return result;
}
