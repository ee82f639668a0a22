/* The parts of a stand-in for the internet, which the doctor and the benchmark each set up in a network of their own.
 */
#pragma once

#include "base/error.h"

#define FILE_OUTSIDE_AUTHORITY "outside-ca.pem"
#define FILE_OUTSIDE_IDENTITY "outside.key" /* with its certificate */

/* Moves this process, which must have no other threads yet, to a network whose loopback has the address's /24. */
int stand_in_enter_network(const char *address, Error *err);
/* Writes both files to the working directory. The new authority can vouch for that name only. */
int stand_in_certify(const char *name, Error *err);

typedef struct NameServer NameServer;

/* It gives the same answer for every name. */
NameServer *name_server_start(const char *address, const char *answer, Error *err);
void name_server_stop(NameServer *server);
DEFINE_AUTO(NameServer, name_server_stop)
