/*
 * Berth's behaviour, the same behind every front. A front turns its protocol into these calls and holds no rules.
 *
 * Any thread may call anything in this folder. What belongs to another tenant is ERROR_NOT_FOUND, like what is not
 * there.
 */
#pragma once

#include "blob/s3.h"
#include "control/sealing.h"
#include "node/node.h"
#include "store/records.h"

typedef struct Control Control;
typedef struct FleetConfig FleetConfig;
typedef struct ImageSettings ImageSettings;

/* On whose behalf a call is made. */
typedef struct {
    Control *control;
    Id tenant;
    bool is_operator;   /* may also manage tenants */
    bool is_controller; /* may also change what Kubernetes resources own */
} Caller;

enum {
    MEMORY_MIB_MIN = 256,
    DEFAULT_MEMORY_MIB = 1024,
    DISK_MIB_MIN = 64,
};

typedef struct {
    NodeConfig node;
    const ImageSettings *images;
    const FleetConfig *cluster; /* null on one machine */
    const S3Settings *bucket;   /* likewise */
    Id runtime;                 /* for new sandboxes */
    const char *vmm_reason;     /* why that one */
    const char *domain;         /* under which ports have names, as it stands in a URL */
    MachineSize largest;
    uint64_t memory_reserve_mib; /* no VM starts while the host has less available */
    Id operator_keys[2];         /* digests of keys of the default tenant that are not in the records */
    SealingKey secrets_key;
    bool denies_egress;           /* to a sandbox that has no policy */
    int64_t egress_log_retention; /* after its sandbox is deleted */
} ControlConfig;

/* Adopts the VMs of an earlier server, and goes on with its operations. */
Control *control_open(const ControlConfig *config, Error *err);
/* Ends every wait and lets operations finish; those that have not begun stay in the records. VMs run on. */
int control_stop(Control *control, Wait wait, Error *err);
/* Only after control_stop has succeeded, and when no call is under way. */
void control_close(Control *control);

/* Fails until a create would work, and says why. */
int control_check_ready(Control *control, Error *err);

const ControlConfig *control_config(const Control *control);

/* Checks the length of a path that is not null, and names the field in its error. */
int check_path(const char *path, const char *field, Error *err);

Shape sandbox_shape(const SandboxRecord *record);

/* In a sandbox's copy of the config, which forks and snapshots inherit. Without it the image names the release. */
#define CONFIG_RELEASE "release"

static inline const char *release_of(const json_t *config, const Id *image)
{
    const char *release = json_get_text(config, CONFIG_RELEASE);

    return release ? release : image->text;
}

/* A sandbox's size where its request says nothing. */
MachineSize control_default_size(const Vmm *vmm, MachineSize largest);
