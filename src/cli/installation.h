/* The data directory, as the commands that run as root enter, lock and prepare it. */
#pragma once

#include "base/id.h"
#include "cli/command.h"

/* Readable by all. While FILE_SERVER_LOCK is held, FILE_SERVER has that server's "url", "private" and any own "ca". */
#define FILE_SERVER "server.json"
#define FILE_SERVER_LOCK "server.lock"
/* A private server exits once nobody holds this shared, and then holds it until it has gone. */
#define FILE_CLIENTS_LOCK "clients.lock"
/* The operator's key of the default tenant. It belongs to whoever ran setup, through sudo or not. */
#define FILE_API_KEY "api-key"
/* What secrets are encrypted with, unless --secrets-key names another. Only root can read it. */
#define FILE_SECRETS_KEY "secrets-key"

extern const Option DATA_DIR_OPTION;

/* Also sets the umask that Berth counts on. */
int installation_check_root(const Invocation *invocation, Error *err);
/* Checks for root, and makes the directory the working directory. Without `create` it must have been set up. */
int installation_enter(const Invocation *invocation, bool create, Error *err);
/* The same for a directory that is to be filled: it is made if need be, and gets only its scratch directory. */
int installation_claim(const Invocation *invocation, Error *err);

/* These give a descriptor that holds the lock. The first waits for it. */
int installation_lock_scratch(Error *err);
int installation_lock_server(Error *err);

/* Generates it if there is none. */
int installation_api_key(Id *key, Error *err);
/* To whoever called sudo, if anyone did. */
int installation_give_api_key(Error *err);

/* Runs a function as the server's user, in a child under a monitor. */
int installation_run_as_server(int (*run)(void *context, int monitor_fd, Error *err), void *context, Error *err);
