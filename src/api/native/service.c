#include "api/native/handlers.h"
#include "base/embed.h"
#include "base/text.h"
#include "http/forward.h"

EMBED(openapi_document, "src/api/native/openapi.json")

int get_health(Request *request, Error *err)
{
    return reply_ok(request, err);
}

int get_readiness(Request *request, Error *err)
{
    return control_check_ready(request->caller.control, err) < 0 ? -1 : reply_ok(request, err);
}

int get_openapi(Request *request, Error *err)
{
    return http_respond(request->exchange, 200, "application/json", openapi_document(), err);
}

int get_info(Request *request, Error *err)
{
    const ControlConfig *config = control_config(request->caller.control);
    const Vmm *vmm = vmm_of_runtime(config->runtime.text);

    return reply_json(
        request, 200,
        json_pack("{ss ss ss s{ss ss sb so ss?} so so ss}", "version", BERTH_VERSION, "tenant",
                  request->caller.tenant.text, "domain", forward_domain(request->exchange, config->domain), "vmm",
                  "name", vmm->name, "runtime", config->runtime.text, "hardware_isolation", vmm->uses_kvm, "reason",
                  json_text(config->vmm_reason), "warning", vmm->uses_kvm ? NULL : EMULATION_WARNING,
                  "default_resources", size_json(control_default_size(vmm, config->largest)), "max_resources",
                  size_json(config->largest), "egress_default", config->denies_egress ? "deny" : "allow"),
        err);
}
