#include "coll/topology/parser.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void normalize_text(char *text)
{
	char *output = text;

	if (!strncmp(text, "\xef\xbb\xbf", 3))
		text += 3;
	for (; *text; text++) {
		if (!strncmp(text, "\xc2\xa0", 2)) {
			*output++ = ' ';
			text++;
		} else if (*text != '\r') {
			*output++ = *text;
		} else if (text[1] != '\n') {
			*output++ = '\n';
		}
	}
	*output = '\0';
}

int ibres_read_text_file(const char *path, char **text)
{
	FILE *file = fopen(path, "re");
	size_t capacity = 0;
	ssize_t length;
	int ret = 0;

	*text = NULL;
	if (!file)
		return -errno;
	length = getdelim(text, &capacity, '\0', file);
	if (!feof(file))
		ret = length < 0 ? -errno : -EILSEQ;
	fclose(file);
	if (ret || length < 0) {
		free(*text);
		*text = ret ? NULL : strdup("");
		return *text ? 0 : ret ?: -ENOMEM;
	}
	normalize_text(*text);
	return 0;
}

const char *ibres_describe_read_error(int error)
{
	return error == -EILSEQ ?
		       "the file contains NUL bytes; save it as ASCII or UTF-8" :
		       strerror(-error);
}
