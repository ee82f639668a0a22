/*
 * The doctor's stand-in for the internet: a name server and two hosts, in a new network namespace that has no link to
 * the machine's. The server that the doctor starts afterwards is in there too, so no packet of a proof can leave.
 */
#pragma once

#include "base/error.h"
#include "base/id.h"
#include "cli/stand_in.h"

#define OUTSIDE_RANGE "192.0.2.0/24"
#define OUTSIDE_DNS "192.0.2.1"
/* Every name leads to this one. It answers HTTPS with the Authorization header that it got. */
#define OUTSIDE_WEB_ADDRESS "192.0.2.2"
#define OUTSIDE_WEB_NAME "api.doctor.test"
/* It greets whoever connects. */
#define OUTSIDE_GREETER "192.0.2.3"
#define OUTSIDE_GREETER_PORT "7000"
#define OUTSIDE_GREETING "reached"

typedef struct Outside Outside;

/* Moves this process, which must have no other threads yet. Writes its certificates to the working directory. */
Outside *outside_open(Error *err);
void outside_close(Outside *outside);
DEFINE_AUTO(Outside, outside_close)

unsigned outside_greetings(const Outside *outside);
/* The Authorization header of the last request. */
Id outside_authorization(Outside *outside);
