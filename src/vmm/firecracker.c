/*
 * Firecracker, through the API of release 1.16.
 *
 * It tracks the pages that a guest writes, and a diff snapshot writes those that changed since the one before. Every
 * diff goes into the same file, which so holds all that has changed since the start. That rests on two things that it
 * does: it writes into a file of exactly the memory's size in place (any other it empties), and after a diff that it
 * could not write it still counts those pages as changed.
 */
#include "base/arch.h"
#include "base/json.h"
#include "base/text.h"
#include "http/client.h"
#include "vmm/vmm.h"
#include "wire/hardware.h"

enum {
    REPLY_MAX = 16 * 1024,
};

static void firecracker_command(const VmmPlan *plan, Strings *argv)
{
    (void)plan;
    STRINGS_ADD(argv, JAIL_PROGRAMS "/firecracker", "--api-sock", JAIL_RUN "/" JAIL_SOCKET_NAME, "--level", "Warning");
}

/* Takes the body. */
static int call(VmmControl *control, const char *method, const char *path, json_t *body, Error *err)
{
    AUTO(json_decref) json_t *owned = body;
    AUTO(free) char *text = json_canonical(owned);
    AUTO(http_client_free) HttpClient *client = http_client_adopt(control->fd, "localhost");
    AUTO_BUFFER Buffer reply = {0};
    HttpRequest request = {method, path, "Content-Type: application/json\r\n", bytes_of_text(text), false};
    int status = http_client_call(client, &request, REPLY_MAX, &reply, control->wait, err);

    fd_take(&client->stream.fd);
    if (status < 0)
        return error_wrap(err, "Firecracker's %s", path);
    if (status == 204)
        return 0;

    AUTO(json_decref) json_t *fault = json_parse(buffer_bytes(&reply), err);
    const char *message = json_get_text(fault, "fault_message");

    return error_set(err, ERROR_INTERNAL, "Firecracker refused %s with status %d: %s", path, status,
                     message ? message : "no reason given");
}

static int add_drive(VmmControl *control, const char *name, bool read_only, Error *err)
{
    char path[64], file[64];

    TEXT_FORMAT(path, "/drives/%s", name);
    TEXT_FORMAT(file, JAIL_FILE("%s"), name);
    return call(control, "PUT", path,
                json_pack("{ss ss sb sb ss}", "drive_id", name, "path_on_host", file, "is_root_device", false,
                          "is_read_only", read_only, "cache_type", read_only ? "Unsafe" : "Writeback"),
                err);
}

static int add_link(VmmControl *control, const GuestLink *link, Error *err)
{
    char path[64];

    TEXT_FORMAT(path, "/network-interfaces/%s", link->name);
    return call(
        control, "PUT", path,
        json_pack("{ss ss ss}", "iface_id", link->name, "host_dev_name", link->name, "guest_mac", link->guest.mac),
        err);
}

static int boot(VmmControl *control, const MachineSize *size, Error *err)
{
    AUTO(free) char *arguments = text_printf("%s " KERNEL_ARGUMENTS " reboot=k", ARCH.kernel_arguments);

    if (call(control, "PUT", "/machine-config",
             json_pack("{si si sb}", "vcpu_count", size->vcpus, "mem_size_mib", size->memory_mib, "track_dirty_pages",
                       true),
             err) < 0 ||
        call(control, "PUT", "/boot-source",
             json_pack("{ss ss ss}", "kernel_image_path", JAIL_FILE(FILE_KERNEL), "initrd_path",
                       JAIL_FILE(FILE_INITRAMFS), "boot_args", arguments),
             err) < 0)
        return -1;
    if (add_drive(control, FILE_IMAGE, true, err) < 0 || add_drive(control, FILE_MODULES, true, err) < 0 ||
        add_drive(control, FILE_DISK, false, err) < 0 || add_link(control, &WORKLOAD_LINK, err) < 0 ||
        add_link(control, &AGENT_LINK, err) < 0)
        return -1;
    return call(control, "PUT", "/actions", json_pack("{ss}", "action_type", "InstanceStart"), err);
}

static int firecracker_start(VmmControl *control, const VmmPlan *plan, Error *err)
{
    if (!plan->restores)
        return boot(control, &plan->size, err);
    /* The file is mapped privately, so clones share its pages until they write to them. */
    return call(control, "PUT", "/snapshot/load",
                json_pack("{ss s{ss ss} sb sb}", "snapshot_path", JAIL_FILE(FILE_STATE), "mem_backend", "backend_type",
                          "File", "backend_path", JAIL_FILE(FILE_MEMORY), "track_dirty_pages", true, "resume_vm", true),
                err);
}

static json_t *bucket_of(int64_t per_second)
{
    return json_pack("{sI si}", "size", (json_int_t)per_second, "refill_time", 1000);
}

static int firecracker_limit_disk(VmmControl *control, DiskRate rate, Error *err)
{
    return call(control, "PATCH", "/drives/" FILE_DISK,
                json_pack("{ss s{so so}}", "drive_id", FILE_DISK, "rate_limiter", "bandwidth", bucket_of(rate.bytes),
                          "ops", bucket_of(rate.requests)),
                err);
}

static int firecracker_pause(VmmControl *control, Error *err)
{
    return call(control, "PATCH", "/vm", json_pack("{ss}", "state", "Paused"), err);
}

static int firecracker_resume(VmmControl *control, Error *err)
{
    return call(control, "PATCH", "/vm", json_pack("{ss}", "state", "Resumed"), err);
}

static int save(VmmControl *control, const char *type, Error *err)
{
    return call(control, "PUT", "/snapshot/create",
                json_pack("{ss ss ss}", "snapshot_type", type, "snapshot_path", JAIL_FILE(FILE_NEW_STATE),
                          "mem_file_path", JAIL_FILE(FILE_NEW_MEMORY)),
                err);
}

static int firecracker_capture(VmmControl *control, const VmmPlan *plan, const VmmMemory *memory, int new_memory,
                               Error *err)
{
    (void)plan, (void)memory, (void)new_memory;
    return save(control, "Diff", err);
}

static int firecracker_save_whole(VmmControl *control, Error *err)
{
    return save(control, "Full", err);
}

const Vmm VMM_FIRECRACKER = {
    .name = "firecracker",
    .full_name = "firecracker-kvm",
    .uses_kvm = true,
    .overhead_mib = 128,
    .command = firecracker_command,
    .start = firecracker_start,
    .limit_disk = firecracker_limit_disk,
    .pause = firecracker_pause,
    .resume = firecracker_resume,
    .capture = firecracker_capture,
    .save_whole = firecracker_save_whole,
};
