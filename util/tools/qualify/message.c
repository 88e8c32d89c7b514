#include "message.h"
#include "qualify.h"

#include <sys/socket.h>

FILE *open_connection(int fd)
{
	return require_memory(fdopen(fd, "r"));
}

void send_message(FILE *connection, json_object *message)
{
	char *line;
	int length =
		asprintf(&line, "%s\n", json_object_to_json_string(message));

	require_memory(length < 0 ? NULL : line);
	send(fileno(connection), line, length, MSG_NOSIGNAL);
	free(line);
	json_object_put(message);
}

json_object *receive_message(FILE *connection)
{
	json_object *message = NULL;
	size_t capacity = 0;
	char *line = NULL;

	if (getline(&line, &capacity, connection) > 0)
		message = json_tokener_parse(line);
	free(line);
	return message;
}

json_object *make_message(const char *key, const char *text)
{
	json_object *message = require_memory(json_object_new_object());

	set_text(message, key, text);
	return message;
}

void set_text(json_object *object, const char *key, const char *text)
{
	json_object_object_add(object, key, json_object_new_string(text));
}

void set_integer(json_object *object, const char *key, int64_t value)
{
	json_object_object_add(object, key, json_object_new_int64(value));
}

void set_real(json_object *object, const char *key, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.6g", value);
	json_object_object_add(object, key,
			       json_object_new_double_s(value, text));
}

const char *get_text(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key));
}

int64_t get_integer(json_object *object, const char *key)
{
	return json_object_get_int64(json_object_object_get(object, key));
}

double get_real(json_object *object, const char *key)
{
	return json_object_get_double(json_object_object_get(object, key));
}

bool has_text(json_object *object, const char *key, const char *text)
{
	const char *value = get_text(object, key);

	return value && !strcmp(value, text);
}
