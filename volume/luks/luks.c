/* Reading a header of either version, and describing its data. */
#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/sector_cipher.h"

#include <string.h>

/* Formats that are easily taken for ours. */
static const struct {
    size_t offset;
    size_t bytes;
    const char *signature;
    const char *name;
} foreign_formats[] = {
    { 3, 8, "-FVE-FS-", "a BitLocker volume" },
    { 424, 16, "\x3b\xd6\x67\x49\x29\x2e\xd8\x4a\x83\x99\xf6\xa3\x39\xe3\xd0\x01",
      "a BitLocker To Go volume" },
    { 0, 6, "LUKS\xde\xad", "a LUKS1 volume with reencryption in progress" },
};

static int refuse_foreign(const uint8_t *start, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(foreign_formats); i++) {
        if (memcmp(start + foreign_formats[i].offset, foreign_formats[i].signature,
                   foreign_formats[i].bytes) != 0)
            continue;
        return error_set(error, ENOTSUP, "%s is not supported" HINT "use cryptsetup for it",
                         foreign_formats[i].name);
    }
    return 0;
}

static int read_version1(struct luks **made, const uint8_t *start, struct error *error)
{
    auto_release(luks_free) struct luks *luks = calloc(1, sizeof *luks);
    if (!luks)
        return error_no_memory(error);
    int result = luks1_parse(luks, start, error);
    if (result < 0)
        return error_prefix(error, "the LUKS1 header is damaged");
    *made = TAKE(luks);
    return 0;
}

int luks_read(struct luks **luks, struct store *store, struct error *error)
{
    int64_t store_bytes = store_size(store);
    if (store_bytes < 0)
        return error_system(error, store_bytes, "cannot find the size");

    /* An unreadable start is left to the search for a second copy, which reports it. */
    uint8_t start[LUKS2_BINARY_BYTES] = { 0 };
    size_t start_bytes = MIN((uint64_t)store_bytes, sizeof start);
    if (start_bytes && store_read(store, start, start_bytes, 0) < 0)
        memset(start, 0, sizeof start);

    bool has_magic = memcmp(start, LUKS_MAGIC, LUKS_MAGIC_BYTES) == 0;
    int result = has_magic ? 0 : refuse_foreign(start, error);
    if (result < 0)
        return result;
    /* LUKS1 goes on with its cipher's name, and LUKS2 with a zero. Going by the version alone would
     * let one bad byte there hide LUKS2's second copy. */
    if (has_magic && memcmp(start + LUKS_MAGIC_BYTES, "\0\1", 2) == 0 &&
        start[LUKS_MAGIC_BYTES + 2])
        result = read_version1(luks, start, error);
    else if ((result = luks2_read(luks, store, store_bytes, error)) == 0)
        (*luks)->start_is_foreign = !has_magic;
    if (result == 0)
        luks_set_words(*luks, "IMAGE");
    if (result == -EUCLEAN)
        error_hint(error, "the data may be intact; restore a backup of the header with: "
                          "nbdcrypt header restore IMAGE FILE");
    return result;
}

static int check_data_cipher(const struct luks_summary *summary, struct error *error)
{
    struct cipher_spec cipher;
    int result = cipher_spec_parse(&cipher, summary->spec.cipher, error);
    if (result < 0)
        return result;
    /* To dm-crypt our short names mean something else, or nothing. */
    if (strcmp(summary->spec.cipher, cipher.name) == 0 ||
        (cipher.kind == CIPHER_AUTHENTICATED && summary->version == 1))
        return error_set(error, ENOTSUP, "the cipher '%s' is not supported in this header",
                         summary->spec.cipher);
    if (summary->key_bytes &&
        (result = cipher_spec_check_key(&cipher, summary->key_bytes, error)) < 0)
        return result;
    return sector_cipher_check_size(summary->spec.sector_bytes, error);
}

int luks_volume_spec(const struct luks *luks, bool detached, struct volume_spec *spec,
                     struct error *error)
{
    const struct luks_content *content = &luks->content;
    if (luks_conversion(luks))
        return conversion_refuse(content->conversion.mode, luks->words, error);
    int result = content->unsupported[0]
                     ? error_set(error, ENOTSUP, "%s is not supported", content->unsupported)
                     : check_data_cipher(&content->summary, error);
    if (result < 0)
        return error_hint(error, "use cryptsetup for this volume");

    if (!detached && content->summary.spec.offset_bytes == 0)
        return error_set(error, EMEDIUMTYPE,
                         "the data area would overlap the header: this is a detached header" HINT
                         "name the file with the data, and this one as its header");
    if (!detached && (result = key_area_check_data(content, error)) < 0)
        return error_hint(error, "restore a backup with: nbdcrypt header restore %s FILE",
                          luks->words);
    *spec = content->summary.spec;
    return 0;
}
