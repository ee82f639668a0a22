/* No machine has a gateway, so nothing leaves one, whatever its policy says. */
#include "node/egress.h"

int machine_set_egress(Machine *machine, const Egress *egress, Error *err)
{
    (void)machine, (void)egress, (void)err;
    return 0;
}

void node_record_egress(Node *node, EgressRecorder *record, void *context)
{
    (void)node, (void)record, (void)context;
}

void machine_flush_egress(Machine *machine)
{
    (void)machine;
}

EgressCounters machine_egress_counters(Machine *machine)
{
    (void)machine;
    return (EgressCounters){.is_ready = false};
}
