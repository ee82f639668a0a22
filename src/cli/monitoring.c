#include "cli/monitoring.h"

#include "api/native/api.h"
#include "api/native/metrics.h"
#include "base/log.h"
#include "cli/egress.h"

enum {
    SCRAPERS_MAX = 16,
};

const Option LOG_FORMAT_OPTION = {"log-format", 0, "text|json", "how the log's lines are written", "text"};
const Option LOG_LEVEL_OPTION = {"log-level", 0, "debug|info|warning|error", "the least that is logged", "info"};
const Option METRICS_LISTEN_OPTION = {"metrics-listen", 0, "HOST:PORT",
                                      "also serve /metrics here, in plain HTTP and with no key", NULL};

int monitoring_configure_log(const Invocation *invocation, Error *err)
{
    int format = LOG_FORMAT_TEXT, level = LOG_LEVEL_INFO;

    if (option_choice(invocation, &LOG_FORMAT_OPTION, LOG_FORMAT_NAMES, &format, err) < 0 ||
        option_choice(invocation, &LOG_LEVEL_OPTION, LOG_LEVEL_NAMES, &level, err) < 0)
        return -1;
    log_configure((LogFormat)format, (LogLevel)level);
    return 0;
}

int monitoring_listen(const Invocation *invocation, EgressSettings *egress, int *listener, Error *err)
{
    const char *given = option_text(invocation, &METRICS_LISTEN_OPTION);
    Endpoint address;

    if (!given)
        return 0;
    if (endpoint_parse(given, NULL, &address, err) < 0 || (*listener = http_listen(&address, err)) < 0)
        return error_wrap(err, "--%s", METRICS_LISTEN_OPTION.name);

    AUTO(free) char *bound = endpoint_text(&address);

    log_info("serving metrics at http://%s/metrics", bound);
    return egress ? egress_protect(egress, *listener, err) : 0;
}

int monitoring_start(int listener, Control *control, HttpServer **server, Error *err)
{
    HttpServerConfig config = {listener, NULL, SCRAPERS_MAX, metrics_handle, native_refuse, control};

    return listener < 0 || (*server = http_server_start(&config, err)) ? 0 : -1;
}

int monitoring_stop(HttpServer *server, Wait wait, Error *err)
{
    return server ? http_server_stop(server, wait, err) : 0;
}
