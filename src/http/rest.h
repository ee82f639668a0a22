/* What JSON APIs over HTTP have in common: path patterns, queries, credentials and replies. */
#pragma once

#include "base/json.h"
#include "http/exchange.h"

/*
 * In a pattern, "{name}" takes one segment of the path, and "{name...}" all but the fixed text that follows it. A
 * parameter also ends at a colon if `ends_at_colon` says so. On a match the names and decoded values are appended to
 * `parameters`. Both may be null.
 */
bool route_match(const char *pattern, const char *path, bool (*ends_at_colon)(const char *name), Strings *parameters);

/* For names and values in turn. The number is left alone if the name is not there. */
const char *pairs_find(const Strings *pairs, const char *name);
int pairs_number(const Strings *pairs, const char *name, int64_t max, int64_t *value, Error *err);

/* What follows the scheme in the Authorization header, or null. */
const char *http_credentials(const HttpHead *head, const char *scheme);

/* Gives an object, which is empty if the text is. */
json_t *http_parse_object(Bytes body, Error *err);
/* Takes the body. */
int http_respond_json(HttpExchange *exchange, int status, json_t *body, Error *err);
