/* The operator's say in where images come from, and how large they may be. */
#pragma once

#include "control/control.h"
#include "image/registry.h"
#include "policy/decide.h"

struct ImageSettings {
    RegistrySettings registries;
    Perimeter perimeter; /* the non-public addresses that pulls may reach */
    uint64_t size_max;
};
