/*
 * Templates. A release is an image and a config, is named by the digest of both, and never changes. A template is a
 * name with releases, and with tags that each point at one of them. A tenant sees its own and the system's; where both
 * have a tag, its own.
 *
 * A sandbox or a snapshot has its own copy of the config and keeps the image, so nothing here can disturb it.
 *
 * A config is an object, in which every member is optional:
 *   user, workdir, env {NAME: text}     for commands that do not say otherwise
 *   entrypoint, cmd, shell [text]       as the image has them
 *   start {command, ready, ...}         run before the snapshot that sandboxes start from
 *   warm_up                             the same, only to have its files in memory
 *   resources {vcpu, memory_mib, disk_mib}, network_policy     for sandboxes that do not say otherwise
 */
#pragma once

#include "control/artifacts.h"

#define BASE_TEMPLATE "base"
#define DEFAULT_TAG "latest"

enum {
    TEMPLATE_NAME_MAX = 255,
    TEMPLATE_TAG_MAX = 128,
};

typedef struct {
    char name[TEMPLATE_NAME_MAX + 1];
    char tag[TEMPLATE_TAG_MAX + 1]; /* empty if none was given */
    Id digest;                      /* or its beginning; the same */
} TemplateReference;

/* Takes NAME, NAME:TAG or NAME@sha256:PREFIX. */
int template_parse(const char *text, TemplateReference *reference, Error *err);
/* For a record of the reference's name. */
bool template_matches(const TemplateRecord *record, const TemplateReference *reference);

/* A bare NAME means its tag "latest". A release that is found by digest has no tag. */
int template_resolve(const Caller *caller, const char *reference, TemplateRecord *record, Error *err);
/* NAME:TAG, or else NAME@sha256:DIGEST. The caller frees it. */
char *template_reference(const TemplateRecord *record);

/* By name: every tag, and then every release that has none. A null name lists all. */
int template_list(const Caller *caller, const char *name, Records *records, Error *err);

typedef struct {
    const char *target;      /* NAME or NAME:TAG */
    bool is_system;          /* for every tenant to use; only the operator may */
    const char *description; /* may be null */
} Publication;

/* So that long work can fail before it begins. Publishing checks both again. */
int template_check_publication(const Caller *caller, const Publication *publication, Error *err);
int template_check_config(Control *control, const json_t *config, Error *err);
/* What a release of these is named. */
Id release_digest(const Id *image, const json_t *config);

/* Records a release and moves the tag to it, in one durable step. */
int template_publish(const Caller *caller, const Publication *publication, const Artifact *image, const json_t *config,
                     TemplateRecord *record, Error *err);
/* Points a tag, perhaps of another name, at what the reference means. */
int template_tag(const Caller *caller, const char *reference, const Publication *publication, TemplateRecord *record,
                 Error *err);

/* NAME deletes all of it, NAME@sha256:… a release with its tags, and NAME:TAG the tag, with its release if it was the
 * last. */
int template_delete(const Caller *caller, const char *reference, bool is_system, Error *err);
/* Deletes the caller's releases that have no tag, and its cache of pulls and build steps. Gives the number of releases.
 */
int templates_prune(const Caller *caller, Error *err);

/* What a sandbox gets that asks for no size. */
Shape template_default_shape(Control *control, const TemplateRecord *record);
BootSnapshot template_boot_snapshot(Control *control, const TemplateRecord *record);

/* For setup: records an image as a system template under each of the recipe's names. */
int template_register_system(Database *store, const json_t *recipe, const Id *image, Error *err);

/* What a sandbox from that config runs before its snapshot is taken. It borrows from the config. */
WarmUp warm_up_of(const json_t *config);
