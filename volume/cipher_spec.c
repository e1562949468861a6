#include "volume/cipher_spec.h"

#include "base/size.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define XTS_KEY_BYTES 64
#define ESSIV_KEY_BYTES 32
#define AUTHENTICATED_KEY_BYTES 64

#define XTS_NAME "aes-xts"
#define ESSIV_NAME "aes-cbc-essiv"
#define ESSIV_LUKS_NAME "aes-cbc-essiv:sha256"

/* The kernel's other ways to name a cipher, before the IV mode. */
static const struct {
    const char *spelling;
    const char *name;
} aliases[] = {
    { XTS_NAME, XTS_NAME },
    { "capi:xts(aes)", XTS_NAME },
    { "capi:essiv(cbc(aes),sha256)", ESSIV_NAME },
    { "capi:adiantum(xchacha12,aes)", "adiantum" },
    { "capi:adiantum(xchacha20,aes)", "adiantum20" },
};

static bool from_short_name(struct cipher_spec *spec, const char *name, uint64_t iv_mask)
{
    const char *iv_mode = iv_mask == UINT64_MAX ? "plain64" : "plain";
    const size_t room = sizeof spec->luks_name;
    *spec = (struct cipher_spec){ .iv_mask = iv_mask, .in_dm_crypt = true };

    if ((spec->wide = cipher_find(name))) {
        spec->kind = CIPHER_WIDE;
        spec->name = spec->wide->name;
        spec->key_bytes = CIPHER_KEY_BYTES;
        spec->in_dm_crypt = spec->wide->in_dm_crypt;
        snprintf(spec->luks_name, room, "%s-%s", spec->wide->luks_name, iv_mode);
    } else if ((spec->aead = aead_find(name))) {
        spec->kind = CIPHER_AUTHENTICATED;
        spec->name = spec->aead->name;
        spec->key_bytes = AUTHENTICATED_KEY_BYTES;
        spec->in_dm_crypt = false;
        /* No kernel has a block cipher called "nbdcrypt", so dm-crypt cannot misread these. */
        snprintf(spec->luks_name, room, "nbdcrypt-%s-auth1", spec->name);
    } else if (strcmp(name, XTS_NAME) == 0) {
        spec->kind = CIPHER_AES_XTS;
        spec->name = XTS_NAME;
        spec->key_bytes = XTS_KEY_BYTES;
        snprintf(spec->luks_name, room, XTS_NAME "-%s", iv_mode);
    } else if (strcmp(name, ESSIV_NAME) == 0) {
        spec->kind = CIPHER_AES_CBC_ESSIV;
        spec->name = ESSIV_NAME;
        spec->key_bytes = ESSIV_KEY_BYTES;
        snprintf(spec->luks_name, room, "%s",
                 iv_mask == UINT64_MAX ? ESSIV_LUKS_NAME : "capi:essiv(cbc(aes),sha256)-plain");
    } else {
        return false;
    }
    return true;
}

/* Whether text is spelling followed by an IV mode that we know. */
static bool is_spelled(const char *text, const char *spelling, uint64_t *iv_mask)
{
    size_t length = strlen(spelling);
    if (strncmp(text, spelling, length) != 0)
        return false;
    bool narrow = strcmp(text + length, "-plain") == 0;
    *iv_mask = narrow ? UINT32_MAX : UINT64_MAX;
    return narrow || strcmp(text + length, "-plain64") == 0;
}

static bool from_long_name(struct cipher_spec *spec, const char *text)
{
    uint64_t iv_mask;
    for (size_t i = 0; cipher_at(i); i++)
        if (is_spelled(text, cipher_at(i)->luks_name, &iv_mask))
            return from_short_name(spec, cipher_at(i)->name, iv_mask);
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (is_spelled(text, aliases[i].spelling, &iv_mask))
            return from_short_name(spec, aliases[i].name, iv_mask);
    for (size_t i = 0; aead_at(i); i++)
        if (from_short_name(spec, aead_at(i)->name, UINT64_MAX) &&
            strcmp(text, spec->luks_name) == 0)
            return true;
    if (strcmp(text, ESSIV_LUKS_NAME) == 0 || strcmp(text, "capi:cbc(aes)-essiv:sha256") == 0)
        return from_short_name(spec, ESSIV_NAME, UINT64_MAX);
    return false;
}

int cipher_spec_parse(struct cipher_spec *spec, const char *text, struct error *error)
{
    if (from_short_name(spec, text, UINT64_MAX) || from_long_name(spec, text))
        return 0;

    char names[512] = "";
    for (size_t i = 0; cipher_spec_name_at(i); i++)
        text_append(names, sizeof names, "%s%s", i ? ", " : "", cipher_spec_name_at(i));
    return error_set(error, ENOTSUP,
                     "the cipher '%.128s' is not supported" HINT "the ciphers are %s", text, names);
}

int cipher_spec_check_key(const struct cipher_spec *spec, size_t key_bytes, struct error *error)
{
    bool fits = key_bytes == spec->key_bytes;
    const char *others = "";
    if (spec->kind == CIPHER_AES_XTS) {
        fits |= key_bytes == 32;
        others = "256 or ";
    } else if (spec->kind == CIPHER_AES_CBC_ESSIV) {
        fits |= key_bytes == 16 || key_bytes == 24;
        others = "128, 192 or ";
    }
    if (fits)
        return 0;
    return error_set(error, ENOTSUP, "%s with a key of %zu bits is not supported, only %s%zu",
                     spec->name, key_bytes * 8, others, spec->key_bytes * 8);
}

const char *cipher_spec_name_at(size_t index)
{
    size_t wide_count = 0;
    while (cipher_at(wide_count))
        wide_count++;
    if (index < wide_count)
        return cipher_at(index)->name;
    if (index == wide_count)
        return XTS_NAME;
    const struct aead *aead = aead_at(index - wide_count - 1);
    return aead ? aead->name : NULL;
}
