/* Snapshots between the cache, where a VMM can map them, and the vault, where they rest. */
#include "base/file.h"
#include "base/host.h"
#include "base/text.h"
#include "node/internal.h"

typedef struct {
    Node *node;
    const StoredSnapshot *stored;
} Load;

static const char *const WHOLE[] = {FILE_STATE, FILE_MEMORY, FILE_DISK, NULL};
static const char *const DISK_ONLY[] = {FILE_DISK, NULL};

int snapshot_store(Snapshot *snapshot, Deposit *deposit, Receipt *receipt, Error *err)
{
    TIMED(PHASE_STORE);
    bool is_whole = file_exists(AT_FDCWD, snapshot_path(snapshot, FILE_MEMORY).text);

    return deposit_store(deposit, snapshot_path(snapshot, NULL).text, is_whole ? WHOLE : DISK_ONLY, receipt, err);
}

static int produce_from_vault(void *context, const char *directory, Error *err)
{
    const Load *load = context;
    const StoredSnapshot *stored = load->stored;

    if (!stored)
        return error_set(err, ERROR_UNAVAILABLE, "the capture was lost when the host restarted");

    AUTO(snapshot_unref) Snapshot *like = cache_find(load->node, &stored->like);
    Withdrawal withdrawal = {stored->tenant, stored->manifest, stored->disk_only ? DISK_ONLY : WHOLE,
                             like ? snapshot_likeness(like) : NULL};

    return vault_fetch(stored->vault, &withdrawal, directory, err);
}

Snapshot *node_load_snapshot(Node *node, const Id *id, const StoredSnapshot *stored, Error *err)
{
    return cache_get(node, id, produce_from_vault, &(Load){node, stored}, err);
}

uint64_t node_snapshot_size(Node *node, const Id *id)
{
    return cache_size_of(node, id);
}

char *node_processor_for(const Id *runtime)
{
    const Vmm *vmm = vmm_of_runtime(runtime->text);

    return vmm && vmm->uses_kvm ? host_describe_processor() : text_duplicate("emulated");
}

int node_check_restorable(const Node *node, const Id *runtime, const char *processor, Error *err)
{
    const Vmm *vmm = vmm_of_runtime(runtime->text);

    if (!vmm || !file_exists(AT_FDCWD, layout_path(DIR_RUNTIMES, runtime->text, NULL).text))
        return error_set(err, ERROR_PRECONDITION, "it needs the runtime %s, which this machine does not have",
                         runtime->text);
    if (vmm->uses_kvm ? !node->config.has_kvm : node->config.requires_kvm)
        return error_set(err, ERROR_PRECONDITION,
                         vmm->uses_kvm ? "it needs KVM, which does not work here"
                                       : "it needs emulation, which is forbidden here");
    return vmm->uses_kvm ? host_check_processor(processor, err) : 0;
}
