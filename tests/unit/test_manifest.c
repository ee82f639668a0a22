#include "base/arch.h"
#include "base/text.h"
#include "image/manifest.h"
#include "unit.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define LAYER_TYPE "application/vnd.oci.image.layer.v1.tar+zstd"

static json_t *blobs;

static int fetch(void *context, const Descriptor *descriptor, bool is_manifest, Buffer *bytes, Error *err)
{
    const char *text = json_get_text(blobs, descriptor->digest.text);

    (void)context, (void)is_manifest;
    if (!text)
        return error_set(err, ERROR_NOT_FOUND, "no such blob");
    buffer_append_text(bytes, text);
    return 0;
}

/* Takes the value, and gives its descriptor. */
static json_t *store(json_t *value)
{
    AUTO(free) char *text = json_canonical(value);
    DigestText digest = digest_text(digest_of(bytes_of_text(text)));

    json_decref(value);
    json_set(blobs, digest.text, json_string(text));
    return json_pack("{so sI}", "digest", json_sprintf("sha256:%s", digest.text), "size", (json_int_t)strlen(text));
}

static json_t *manifest_for(const char *architecture, const char *user, const char *layer_type)
{
    json_t *config = json_pack("{ss ss s{ss} s{s[s]}}", "os", "linux", "architecture", architecture, "config", "User",
                               user, "rootfs", "diff_ids", DIGEST);

    return json_pack("{si so s[{ss ss si}]}", "schemaVersion", 2, "config", store(config), "layers", "mediaType",
                     layer_type, "digest", DIGEST, "size", 7);
}

static json_t *entry_for(const char *os, const char *architecture, const char *variant, const char *user)
{
    json_t *entry = store(manifest_for(architecture, user, LAYER_TYPE));

    json_set(entry, "platform", json_pack("{ss ss ss*}", "os", os, "architecture", architecture, "variant", variant));
    return entry;
}

/* Takes the JSON. */
static void assert_refused(json_t *top, const char *saying)
{
    Error err;

    assert_null(manifest_resolve(top, fetch, NULL, &err));
    assert_contains(err.message, saying);
    json_decref(top);
}

TEST(nested_indexes_lead_to_the_plainest_image_for_this_machine)
{
    json_t *inner = json_pack(
        "{s[ooooo]}", "manifests", entry_for("unknown", "unknown", NULL, "attestation"),
        entry_for("linux", "s390x", NULL, "other"), entry_for("windows", ARCH.debian_name, NULL, "windows"),
        entry_for("linux", ARCH.debian_name, "v3", "demanding"), entry_for("linux", ARCH.debian_name, NULL, "right"));
    AUTO(json_decref) json_t *outer = json_pack("{s[o]}", "manifests", store(inner));
    Error err;
    AUTO(manifest_free) Manifest *manifest = manifest_resolve(outer, fetch, NULL, &err);

    assert_non_null(manifest);
    assert_string_equal(json_get_text(manifest->run, "User"), "right");
    assert_int_equal(manifest->layer_count, 1);
    assert_int_equal(manifest->layers[0].size, 7);
}

TEST(an_image_for_another_machine_says_which)
{
    assert_refused(json_pack("{s[oo]}", "manifests", entry_for("linux", "s390x", NULL, ""),
                             entry_for("unknown", "unknown", NULL, "")),
                   "only for linux/s390x");
    assert_refused(manifest_for("riscv64", "", LAYER_TYPE), "only for linux/riscv64");
}

TEST(what_is_not_an_image_is_refused)
{
    json_t *short_one = manifest_for(ARCH.debian_name, "", LAYER_TYPE), *deep = json_deep_copy(short_one);

    for (int i = 0; i < 5; i++)
        deep = json_pack("{s[o]}", "manifests", store(deep));
    json_array_clear(json_object_get(short_one, "layers"));
    assert_refused(short_one, "has 0 layers, and its config 1");
    assert_refused(deep, "nested more than");
    assert_refused(manifest_for(ARCH.debian_name, "", LAYER_TYPE "+encrypted"), "not a tar archive");
    assert_refused(json_pack("{si}", "schemaVersion", 1), "not of version 2");
    assert_refused(json_pack("{si so}", "schemaVersion", 2, "config", store(json_object())), "not a container image");
    assert_refused(json_pack("{si s{ss si}}", "schemaVersion", 2, "config", "digest", "sha256:../a", "size", 1),
                   "is not a digest");
}

TEST(a_blob_that_is_not_what_its_digest_says_is_refused)
{
    json_t *manifest = manifest_for(ARCH.debian_name, "tampered", LAYER_TYPE);
    const char *digest = json_get_text(json_object_get(manifest, "config"), "digest");

    json_set(blobs, text_after(digest, "sha256:"), json_string("{\"rootfs\": {}}"));
    assert_refused(manifest, digest);
}

TEST(a_config_keeps_what_commands_need)
{
    Error err;
    AUTO(json_decref)
    json_t *run =
        json_parse(LITERAL("{\"Env\": [\"A=1\", \"BARE\", \"B=x=y\", \"A=\"], \"User\": \"\", \"Cmd\": [\"a\"],"
                           " \"Entrypoint\": null, \"WorkingDir\": \"srv\", \"network_policy\": {}}"),
                   &err);
    AUTO(json_decref) json_t *config = config_translate(run, &err);
    AUTO(free) char *text = json_canonical(config);

    assert_string_equal(text, "{\"cmd\":[\"a\"],\"env\":{\"A\":\"\",\"B\":\"x=y\"},\"workdir\":\"/srv\"}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nested_indexes_lead_to_the_plainest_image_for_this_machine),
        cmocka_unit_test(an_image_for_another_machine_says_which),
        cmocka_unit_test(what_is_not_an_image_is_refused),
        cmocka_unit_test(a_blob_that_is_not_what_its_digest_says_is_refused),
        cmocka_unit_test(a_config_keeps_what_commands_need),
    };
    AUTO(json_decref) json_t *all = blobs = json_object();

    return cmocka_run_group_tests(tests, NULL, NULL);
}
