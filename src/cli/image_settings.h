/* The options of `berth serve` that say where images may come from, and how large they may be. */
#pragma once

#include "cli/command.h"
#include "control/image_settings.h"

extern const Option MAX_IMAGE_OPTION, REGISTRY_MIRROR_OPTION, PLAIN_REGISTRY_OPTION, REGISTRY_CA_OPTION,
    REGISTRY_RANGE_OPTION;

#define IMAGE_OPTIONS \
    &MAX_IMAGE_OPTION, &REGISTRY_MIRROR_OPTION, &PLAIN_REGISTRY_OPTION, &REGISTRY_CA_OPTION, &REGISTRY_RANGE_OPTION

int image_settings_read(const Invocation *invocation, ImageSettings *settings, Error *err);
