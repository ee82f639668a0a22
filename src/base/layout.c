#include "base/layout.h"

#include "base/text.h"

Path layout_path(const char *directory, const char *id, const char *file)
{
    Path path;

    if (!TEXT_FORMAT(path.text, "%s/%s%s%s", directory, id, file ? "/" : "", file ? file : ""))
        abort();
    return path;
}
