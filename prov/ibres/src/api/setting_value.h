/* The syntax of the values of FI_IBRES_ settings. All ignore case. */
#ifndef IBRES_SETTING_VALUE_H
#define IBRES_SETTING_VALUE_H

#include "base.h"

/*
 * Decimal, even with a leading zero, or hexadecimal after 0x. Returns false
 * unless text is a number of at most max.
 */
bool ibres_parse_number(const char *text, uint64_t max, uint64_t *number);

/* The same for bytes, with an optional binary suffix such as k, KB or MiB. */
bool ibres_parse_size(const char *text, uint64_t max, uint64_t *size);

/* Returns the index of text in words, which ends with NULL, or -1. */
int ibres_parse_keyword(const char *text, const char *const *words);

bool ibres_parse_flag(const char *text, bool *flag);

struct ibres_number_text {
	char text[sizeof("18446744073709551615")];
};

struct ibres_number_text ibres_format_number(uint64_t number);

/* Uses the largest suffix that represents size exactly. */
struct ibres_number_text ibres_format_size(uint64_t size);

#endif
