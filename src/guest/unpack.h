/* COPY, ADD and WORKDIR, for images that have no program to do them. */
#pragma once

#include "guest/server.h"

Handler handle_unpack;
