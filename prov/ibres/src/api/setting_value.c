#include "setting_value.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

static const char size_prefixes[] = "KMGT";

/* Returns the text after the number and any spaces, or NULL with no number. */
static const char *parse_digits(const char *text, uint64_t *number)
{
	char *end;

	text += strspn(text, " +");
	if (!isdigit((unsigned char) *text))
		return NULL;
	*number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return end + strspn(end, " ");
}

bool ibres_parse_number(const char *text, uint64_t max, uint64_t *number)
{
	const char *suffix = parse_digits(text, number);

	return suffix && !*suffix && *number <= max;
}

bool ibres_parse_size(const char *text, uint64_t max, uint64_t *size)
{
	const char *suffix = parse_digits(text, size), *prefix = NULL;
	uint64_t unit = 1;

	if (!suffix)
		return false;
	if (*suffix)
		prefix =
			strchr(size_prefixes, toupper((unsigned char) *suffix));
	if (prefix) {
		unit <<= 10 * (prefix - size_prefixes + 1);
		suffix += strcasecmp(suffix + 1, "iB") ? 1 : 2;
	}
	if ((*suffix && strcasecmp(suffix, "B") != 0) || *size > max / unit)
		return false;
	*size *= unit;
	return true;
}

int ibres_parse_keyword(const char *text, const char *const *words)
{
	for (int i = 0; words[i]; i++) {
		if (!strcasecmp(text, words[i]))
			return i;
	}
	return -1;
}

bool ibres_parse_flag(const char *text, bool *flag)
{
	static const char *const names[] = {"0",  "1",	   "no",   "yes", "off",
					    "on", "false", "true", NULL};
	int index = ibres_parse_keyword(text, names);

	*flag = index & 1;
	return index >= 0;
}

struct ibres_number_text ibres_format_number(uint64_t number)
{
	struct ibres_number_text result = {};

	snprintf(result.text, sizeof(result.text), "%" PRIu64, number);
	return result;
}

struct ibres_number_text ibres_format_size(uint64_t size)
{
	struct ibres_number_text result;
	char prefix = 0;

	for (const char *next = size_prefixes; *next && size && !(size % 1024);
	     next++) {
		size /= 1024;
		prefix = *next;
	}
	result = ibres_format_number(size);
	result.text[strlen(result.text)] = prefix;
	return result;
}
