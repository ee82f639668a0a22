#include "runtime/supply.h"

#include "base/log.h"
#include "base/text.h"
#include "image/debian.h"
#include "runtime/part.h"

void supplier_free(Supplier *supplier)
{
    buffer_free(&supplier->origin);
}

static int survey(Supplier *supplier, const Supply *supply, Error *err)
{
    AUTO_STRINGS Strings versions = {0};

    if (debian_survey(supply->packages, supply->installs, supplier->mirror, &versions, err) < 0)
        return -1;
    strings_sort(&versions);
    for (size_t i = 0; i < versions.count; i++)
        buffer_printf(&supplier->origin, "%s\n", versions.items[i]);
    return 0;
}

static bool has_update(Supplier *supplier, const Supply *supply)
{
    AUTO(free) char *origin = part_origin(supply->part);
    Error err;

    if (survey(supplier, supply, &err) == 0)
        return !text_equal(origin, buffer_text(&supplier->origin));
    log_warning("cannot look for updates of %s (--offline does not try): %s", supply->title, err.message);
    return false;
}

bool supply_is_due(Supplier *supplier, const Supply *supply)
{
    Error fetching_will_tell;

    supplier->origin.size = 0;
    if (supplier->refreshes || !supply->is_usable) {
        log_info("%s...", supply->title);
        survey(supplier, supply, &fetching_will_tell);
        return true;
    }

    bool is_due = !supplier->is_offline && has_update(supplier, supply);

    log_info("%s %s", supply->title,
             is_due                  ? "has an update..."
             : supplier->origin.size ? "is in place, and up to date"
                                     : "is in place");
    return is_due;
}

int supply_note(Supplier *supplier, const Supply *supply, Error *err)
{
    return part_note_origin(supply->part, buffer_text(&supplier->origin), err);
}
