/* Carries a connection from the host to a TCP port of the workload. */
#pragma once

#include "guest/server.h"

Handler handle_connect;
