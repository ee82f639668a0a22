/*
 * Calls to the Kubernetes API, as a service account. A client belongs to one thread, and keeps its connection.
 *
 * 404 is ERROR_NOT_FOUND, 409 ERROR_CONFLICT, 410 (a version that is too old) ERROR_PRECONDITION, and what may pass by
 * itself ERROR_UNAVAILABLE.
 */
#pragma once

#include "base/json.h"
#include "base/wait.h"

#define KUBE_APPLY "PATCH" /* the one kind of patch here is a server-side apply */

/* The files are read afresh, since the kubelet replaces a token before it expires. */
typedef struct {
    char *url;
    char *token_path, *authority_path;
} KubeAccess;

typedef struct KubeClient KubeClient;

/* Borrows the access. */
KubeClient *kube_open(const KubeAccess *access);
void kube_close(KubeClient *client);
DEFINE_AUTO(KubeClient, kube_close)

/* The body may be null. The caller frees the reply. */
json_t *kube_call(KubeClient *client, const char *method, const char *path, const json_t *body, Wait wait, Error *err);

/* Gets an event's type, such as "ADDED", and borrows its object. */
typedef void KubeEvent(void *context, const char *type, json_t *object);

/* Succeeds when the server ends the watch in good order. */
int kube_watch(KubeClient *client, const char *path, KubeEvent *handle, void *context, Wait wait, Error *err);

/* A member of a member, by a path such as "metadata.name". Null, or 0, if it is not there. */
json_t *kube_get(const json_t *object, const char *path);
const char *kube_text(const json_t *object, const char *path);
int64_t kube_number(const json_t *object, const char *path);
