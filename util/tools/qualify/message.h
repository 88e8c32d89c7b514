/* JSON objects, one on each line of a stream socket. */
#ifndef IBRES_QUALIFY_MESSAGE_H
#define IBRES_QUALIFY_MESSAGE_H

#include <json.h>
#include <stdio.h>

FILE *open_connection(int fd);

/* Frees message. A closed connection shows in the next receive_message(). */
void send_message(FILE *connection, json_object *message);

/* Returns NULL if the connection has closed. */
json_object *receive_message(FILE *connection);

/* Returns {key: text}. */
json_object *make_message(const char *key, const char *text);

void set_text(json_object *object, const char *key, const char *text);
void set_integer(json_object *object, const char *key, int64_t value);
void set_real(json_object *object, const char *key, double value);

/* An absent member gives NULL or 0. */
const char *get_text(json_object *object, const char *key);
int64_t get_integer(json_object *object, const char *key);
double get_real(json_object *object, const char *key);

bool has_text(json_object *object, const char *key, const char *text);

#endif
