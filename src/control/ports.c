/*
 * Connections to ports. Each is on its sandbox's list, where it counts as a visit. Cutting one takes it off the list
 * and resets its socket, so a pause never depends on the thread that uses it, which may be waiting for a slow client.
 */
#include "control/ports.h"

#include "base/socket.h"
#include "base/text.h"
#include "control/internal.h"
#include "node/agent.h"

enum {
    CONNECTIONS_MAX = 512,        /* to one sandbox */
    PUBLIC_CONNECTIONS_MAX = 448, /* so that strangers cannot keep its owner out */
    GRACE = 1000,                 /* for a request that is under way when the sandbox is to sleep */
    LISTENER_PATIENCE = 3 * 1000, /* with a port on which nothing listens yet */
    WAKING_PATIENCE = 10 * 1000,  /* the same after a wake, when the service may have been frozen while it started */
};

struct PortLink {
    LIST_ENTRY(PortLink) link;
    Sandbox *sandbox;
    PortGrant grant;
    Call call;
    bool is_listed, avoids_loopback, has_woken;
};

static void unlist_locked(PortLink *link)
{
    Sandbox *sandbox = link->sandbox;

    LIST_REMOVE(link, link);
    link->is_listed = false;
    sandbox->port_count--;
    sandbox->visits--;
    sandbox_touch_locked(sandbox, false);
    if (sandbox->record.state != SANDBOX_RUNNING)
        notifier_notify(&sandbox->changed);
}

static void cut_locked(PortLink *link)
{
    socket_reset(link->call.fd);
    unlist_locked(link);
}

void ports_review_locked(Sandbox *sandbox, const char *revoked)
{
    for (PortLink *link = LIST_FIRST(&sandbox->ports), *next; link; link = next) {
        next = LIST_NEXT(link, link);
        if (text_equal(link->grant.session.text, revoked) || !grant_holds_locked(sandbox, &link->grant))
            cut_locked(link);
    }
}

static bool has_connections(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    return sandbox->port_count > 0;
}

void ports_drain(Sandbox *sandbox, Listener *changed)
{
    Wait wait = wait_for(GRACE);

    while (has_connections(sandbox) && listener_wait(changed, wait, &(Error){0}) == 0)
        continue;

    LOCK(&sandbox->lock);

    while (!LIST_EMPTY(&sandbox->ports))
        cut_locked(LIST_FIRST(&sandbox->ports));
}

/* Gives 1 if the sandbox has begun to leave since the visit began. */
static int enlist(PortLink *link, PortConnection *connection, Error *err)
{
    Sandbox *sandbox = link->sandbox;

    LOCK(&sandbox->lock);

    if (sandbox->record.state != SANDBOX_RUNNING)
        return 1;
    if (!grant_holds_locked(sandbox, &link->grant))
        return error_set(err, ERROR_FORBIDDEN, "the sandbox's owner has closed port %u", link->grant.port);
    if (sandbox->port_count >= (link->grant.is_public ? PUBLIC_CONNECTIONS_MAX : CONNECTIONS_MAX))
        return error_set(err, ERROR_BUSY, "the sandbox has %zu connections to its ports", sandbox->port_count);
    LIST_INSERT_HEAD(&sandbox->ports, link, link);
    link->is_listed = true;
    link->avoids_loopback =
        link->grant.is_outsider && json_is_true(json_object_get(sandbox->record.ingress, "hides_loopback"));
    sandbox->port_count++;
    sandbox->visits++;
    ingress_describe(sandbox->record.ingress, link->grant.port, connection);
    return 0;
}

/* Once the link is listed, a revocation finds it. This finds one that came before. */
static int check_session(const PortGrant *grant, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};

    if (!id_is_set(&grant->session))
        return 0;
    if (session_get(&grant->caller, grant->sandbox.text, grant->session.text, &session, err) < 0)
        return -1;
    if (session.state == SESSION_REVOKED)
        return error_set(err, ERROR_UNAUTHORIZED, "session %s was revoked", session.id.text);
    return session.state == SESSION_PENDING
               ? store_advance_session(grant->caller.control->store, session.id.text, SESSION_OPEN, err)
               : 0;
}

static int ask_agent(PortLink *link, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_CONNECT};

    frame_put_number(&frame, FIELD_PORT, link->grant.port);
    frame_put_number(&frame, FIELD_NO_LOOPBACK, link->avoids_loopback);
    frame_put_number(&frame, FIELD_TIMEOUT, link->has_woken ? WAKING_PATIENCE : LISTENER_PATIENCE);
    if (call_send(&link->call, &frame, AGENT_TIMEOUT, err) == 0 &&
        call_expect(&link->call, FRAME_OK, &frame, AGENT_TIMEOUT, err) == 0)
        return 0;
    if (err->errnum == ENOSYS)
        return error_set(err, ERROR_PRECONDITION, "this sandbox's agent is too old to reach ports: stop and start it");
    if (err->errnum != ECONNREFUSED && err->errnum != ETIMEDOUT)
        return -1;
    error_set(err, ERROR_UNAVAILABLE, "nothing in the sandbox accepts connections on port %u", link->grant.port);
    error_add_detail(err, "reason", "port_not_open");
    return -1;
}

/* Gives 1 if it is worth another try. */
static int reach_agent(const PortGrant *grant, PortConnection *connection, Error *err)
{
    AUTO_VISIT Visit visit = {0};

    port_disconnect(connection);
    if (visit_open(&grant->caller, grant->sandbox.text, FOR_ACCESS, &visit, err) < 0)
        return -1;

    PortLink *link = connection->link = allocate(sizeof *link);

    *link = (PortLink){
        .sandbox = sandbox_ref(visit.sandbox), .grant = *grant, .call = CALL_NONE, .has_woken = visit.has_waited};
    return call_dial(&link->call, visit.machine, AGENT_TIMEOUT, err) < 0 ? -1 : enlist(link, connection, err);
}

int port_connect(const PortGrant *grant, PortConnection *connection, Error *err)
{
    int result;

    *connection = (PortConnection){0};
    while ((result = reach_agent(grant, connection, err)) > 0)
        continue;
    if (result < 0 || check_session(grant, err) < 0 || ask_agent(connection->link, err) < 0) {
        port_disconnect(connection);
        return -1;
    }
    connection->fd = connection->link->call.fd;
    connection->lifeline = call_lifeline(&connection->link->call);
    return 0;
}

static void unlist(PortLink *link)
{
    LOCK(&link->sandbox->lock);

    if (link->is_listed)
        unlist_locked(link);
}

void port_disconnect(PortConnection *connection)
{
    PortLink *link = connection->link;

    if (!link)
        return;
    unlist(link);
    call_close(&link->call);
    sandbox_unref(link->sandbox);
    free(link);
    *connection = (PortConnection){0};
}
