/*
 * Chooses the VMM by running a guest in it. That /dev/kvm opens proves nothing: on some virtual machines it does, and
 * then no kernel boots. What was found out is remembered until the machine or the VMM changes.
 */
#pragma once

#include "base/json.h"
#include "cli/command.h"
#include "node/node.h"

#define FILE_FINDINGS "vmm.json"

extern const Option VMM_OPTION, FIRECRACKER_OPTION, REQUIRE_KVM_OPTION;

typedef struct {
    const char *wanted; /* a driver's name, or null for any */
    char *firecracker;  /* an absolute path, or null for the installed one */
    bool requires_kvm;
    json_t *findings;
    const Vmm *last_tried;

    const Vmm *vmm;
    Id runtime;
    Buffer reason;
} Choice;

#define AUTO_CHOICE __attribute__((cleanup(choice_free)))

/* Before the working directory changes. */
int choice_read_options(Choice *choice, const Invocation *invocation, Error *err);
void choice_free(Choice *choice);

/* These three need the lock on the scratch directory. */
int choice_prepare_runtime(const Choice *choice, const Vmm *vmm, Id *runtime, Id *vmm_digest, Error *err);
int choice_check_kvm(Choice *choice, Error *err);
int choice_make(Choice *choice, Error *err);

bool processor_can_virtualize(void);

void choice_announce(Choice *choice);
int choice_forget(Error *err);
