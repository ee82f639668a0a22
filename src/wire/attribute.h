/* An extended attribute in a frame. Its value may hold any bytes, so FIELD_ATTRIBUTE has it in hexadecimal, a space,
 * and the name. */
#pragma once

#include "wire/frame.h"

void attribute_put(Frame *frame, const char *name, Bytes value);
/* As frame_next_text: gives the next one's name, and replaces the value. One that is malformed ends them. */
const char *attribute_next(const Frame *frame, size_t *position, Buffer *value);
