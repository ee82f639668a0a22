/* Templates: a tenant sees its own and the system's. */
#pragma once

#include "control/control.h"

#define BASE_TEMPLATE "base"

/* Takes NAME, NAME:TAG or NAME@sha256:PREFIX. */
int template_resolve(const Caller *caller, const char *reference, TemplateRecord *record, Error *err);

/* Every tag, by name and tag. A null name lists all. */
int template_list(const Caller *caller, const char *name, Records *records, Error *err);

/* What a sandbox gets that asks for no size. */
Shape template_default_shape(const Control *control, const TemplateRecord *record);
BootSnapshot template_boot_snapshot(Control *control, const TemplateRecord *record);

/* For setup: records an image as a system template under each of the recipe's names. */
int template_register_system(Database *store, const json_t *recipe, const Id *image, Error *err);

/* What a sandbox from that config runs before its snapshot is taken. It borrows from the config. */
WarmUp warm_up_of(const json_t *config);
