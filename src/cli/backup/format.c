#include "cli/backup/format.h"

#include <inttypes.h>

#include "base/layout.h"
#include "base/text.h"
#include "cli/installation.h"
#include "cli/site_certificate.h"

const char *const BACKUP_ROOTS[] = {
    FILE_CLIENTS_LOCK,
    FILE_API_KEY,
    FILE_SECRETS_KEY,
    FILE_SITE_AUTHORITY,
    FILE_SITE_AUTHORITY_KEY,
    DIR_PARTS,
    DIR_RUNTIMES,
    DIR_STATE,
    NULL,
};

struct Checksum {
    EVP_MD_CTX *context;
    uint64_t offset; /* where the last piece ended */
};

Checksum *checksum_new(void)
{
    Checksum *checksum = allocate(sizeof *checksum);

    checksum->context = EVP_MD_CTX_new();
    if (!checksum->context || !EVP_DigestInit(checksum->context, EVP_sha256()))
        abort();
    return checksum;
}

void checksum_free(Checksum *checksum)
{
    EVP_MD_CTX_free(checksum->context);
    free(checksum);
}

/* tar puts a slash after a directory's name. */
void checksum_add_member(Checksum *checksum, struct archive_entry *member)
{
    const char *path = archive_entry_pathname(member), *twin = archive_entry_hardlink(member);
    int length = (int)strlen(path) - (*path && path[strlen(path) - 1] == '/');
    AUTO(free)
    char *line = text_printf("%.*s %o %" PRId64 " %s", length, path, archive_entry_perm(member),
                             archive_entry_size(member), twin ? twin : "");

    EVP_DigestUpdate(checksum->context, line, strlen(line) + 1);
    checksum->offset = 0;
}

void checksum_add_data(Checksum *checksum, uint64_t offset, Bytes data)
{
    if (data.size == 0)
        return;
    if (offset != checksum->offset)
        EVP_DigestUpdate(checksum->context, &(uint64_t){htole64(offset)}, sizeof offset);
    EVP_DigestUpdate(checksum->context, data.data, data.size);
    checksum->offset = offset + data.size;
}

DigestText checksum_finish(Checksum *checksum)
{
    Digest digest;

    EVP_DigestFinal(checksum->context, digest.bytes, NULL);
    return digest_text(digest);
}
