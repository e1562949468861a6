#include "volume/cipher_spec.h"

#include "base/size.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define AUTHENTICATED_KEY_BYTES 64

#define XTS_NAME "aes-xts"
#define ESSIV_NAME "aes-cbc-essiv"
#define ESSIV_HASH "sha256"

/* The kernel's names for our wide-block ciphers. */
static const struct {
    const char *algorithm;
    const char *name;
} aliases[] = {
    { "adiantum(xchacha12,aes)", "adiantum" },
    { "adiantum(xchacha20,aes)", "adiantum20" },
};

/* What dm-crypt makes of a name. */
struct dm_cipher {
    char algorithm[2 * VOLUME_CIPHER_NAME_BYTES]; /* in the kernel's crypto API */
    const char *iv_mode;
};

/* End text at a separator that was found in it, and return what follows. */
static char *cut(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return separator + 1;
}

/* Only ESSIV has options; dm-crypt ignores those of the other IVs. */
static bool set_iv(struct dm_cipher *dm, const char *algorithm, const char *iv_mode,
                   const char *iv_options)
{
    bool essiv = iv_mode && iv_options && strcmp(iv_mode, "essiv") == 0;
    dm->algorithm[0] = '\0';
    if (essiv)
        text_append(dm->algorithm, sizeof dm->algorithm, "essiv(%s,%s)", algorithm, iv_options);
    else
        text_append(dm->algorithm, sizeof dm->algorithm, "%s", algorithm);
    dm->iv_mode = essiv ? "plain64" : iv_mode;
    return iv_mode != NULL;
}

/* ALGORITHM-ivmode[:ivopts], from the right, since an algorithm's name may have hyphens. */
static bool split_capi(struct dm_cipher *dm, char *text)
{
    const char *iv_options = cut(strrchr(text, ':'));
    const char *iv_mode = cut(strrchr(text, '-'));
    return set_iv(dm, text, iv_mode, iv_options);
}

/* cipher[:keycount]-chainmode-ivmode[:ivopts]. More keys than one are loop-AES's. */
static bool split_classic(struct dm_cipher *dm, char *text)
{
    if (strchr(text, '('))
        return false;
    char *rest = text;
    char *key_count = strsep(&rest, "-");
    const char *cipher = strsep(&key_count, ":");
    const char *chaining = strsep(&rest, "-");
    const char *iv_mode = strsep(&rest, ":");
    if (key_count && strcmp(key_count + strspn(key_count, "0"), "1") != 0)
        return false;
    /* "aes" and "aes-plain" date from when there was nothing else. */
    if (!chaining || (!iv_mode && strcmp(chaining, "plain") == 0)) {
        chaining = "cbc";
        iv_mode = "plain";
    }
    char algorithm[sizeof dm->algorithm];
    snprintf(algorithm, sizeof algorithm, "%s(%s)", chaining, cipher);
    return set_iv(dm, algorithm, iv_mode, rest);
}

static bool set_wide(struct cipher_spec *spec, const struct cipher *wide, const char *iv_mode)
{
    bool is_short = strcmp(iv_mode, "plain") == 0;
    *spec = (struct cipher_spec){
        .kind = CIPHER_WIDE,
        .wide = wide,
        .iv_mask = is_short ? UINT32_MAX : UINT64_MAX,
        .key_bytes = CIPHER_KEY_BYTES,
        .in_dm_crypt = wide->in_dm_crypt,
        .name = wide->name,
    };
    snprintf(spec->luks_name, sizeof spec->luks_name, "%s-%s", wide->luks_name, iv_mode);
    return is_short || strcmp(iv_mode, "plain64") == 0;
}

static bool set_narrow(struct cipher_spec *spec, const char *algorithm, const char *iv_mode)
{
    struct narrow_spec narrow;
    if (!narrow_spec_parse(&narrow, algorithm) ||
        !text_is_among(iv_mode, (const char *[]){ "plain", "plain64", "benbi", NULL }))
        return false;
    narrow.benbi = strcmp(iv_mode, "benbi") == 0;
    *spec = (struct cipher_spec){
        .kind = CIPHER_NARROW,
        .narrow = narrow,
        .iv_mask = strcmp(iv_mode, "plain") == 0 ? UINT32_MAX : UINT64_MAX,
        .key_bytes =
            narrow.mode.chaining == CHAINING_XTS ? 2 * NARROW_MAX_KEY_BYTES : NARROW_MAX_KEY_BYTES,
        .in_dm_crypt = true,
        .name = narrow_spec_name(&narrow),
    };
    narrow_spec_spell(&narrow, iv_mode, spec->luks_name, sizeof spec->luks_name);
    return true;
}

/* Our own ciphers, by the short name or by the one in a header. */
static bool from_own_name(struct cipher_spec *spec, const char *text)
{
    const struct cipher *wide;
    for (size_t i = 0; (wide = cipher_at(i)); i++) {
        size_t length = strlen(wide->luks_name);
        if (strcmp(text, wide->name) == 0)
            return set_wide(spec, wide, "plain64");
        if (strncmp(text, wide->luks_name, length) == 0 && text[length] == '-')
            return set_wide(spec, wide, text + length + 1);
    }
    const struct aead *aead;
    for (size_t i = 0; (aead = aead_at(i)); i++) {
        *spec = (struct cipher_spec){
            .kind = CIPHER_AUTHENTICATED,
            .aead = aead,
            .iv_mask = UINT64_MAX,
            .key_bytes = AUTHENTICATED_KEY_BYTES,
            .name = aead->name,
        };
        /* No kernel has a block cipher called "nbdcrypt", so dm-crypt cannot misread these. */
        snprintf(spec->luks_name, sizeof spec->luks_name, "nbdcrypt-%s-auth1", aead->name);
        if (strcmp(text, spec->name) == 0 || strcmp(text, spec->luks_name) == 0)
            return true;
    }
    return false;
}

static bool from_dm_name(struct cipher_spec *spec, const char *text)
{
    char copy[VOLUME_CIPHER_NAME_BYTES];
    struct dm_cipher dm;
    if (TEXT_COPY(copy, text) >= (int)sizeof copy)
        return false;
    size_t prefix = strlen("capi:");
    if (strncmp(copy, "capi:", prefix) == 0 ? !split_capi(&dm, copy + prefix)
                                            : !split_classic(&dm, copy))
        return false;
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(dm.algorithm, aliases[i].algorithm) == 0)
            return set_wide(spec, cipher_find(aliases[i].name), dm.iv_mode);
    return set_narrow(spec, dm.algorithm, dm.iv_mode);
}

static int hint_names(struct error *error, const char *lead)
{
    char names[512] = "";
    for (size_t i = 0; cipher_spec_name_at(i); i++)
        text_append(names, sizeof names, "%s%s", i ? ", " : "", cipher_spec_name_at(i));
    return error_hint(error, "%sthe ciphers are %s", lead, names);
}

int cipher_spec_parse(struct cipher_spec *spec, const char *text, struct error *error)
{
    const char *spelled = strcmp(text, XTS_NAME) == 0     ? XTS_NAME "-plain64"
                          : strcmp(text, ESSIV_NAME) == 0 ? ESSIV_NAME ":" ESSIV_HASH
                                                          : text;
    if (from_own_name(spec, spelled) || from_dm_name(spec, spelled))
        return 0;
    error_set(error, ENOTSUP, "the cipher '%.128s' is not supported", text);
    return hint_names(error, "aes, serpent and twofish open in xts or cbc, with one key and the IV "
                             "plain, plain64, benbi or essiv:HASH (a hash as long as a key), as in "
                             "serpent-xts-plain64; for a new volume ");
}

static bool is_offered(const struct cipher_spec *spec)
{
    if (spec->kind != CIPHER_NARROW)
        return true;
    if (spec->narrow.benbi)
        return false;
    return strcmp(spec->name, XTS_NAME) == 0 || (strcmp(spec->name, ESSIV_NAME) == 0 &&
                                                 strcmp(spec->narrow.essiv->name, ESSIV_HASH) == 0);
}

int cipher_spec_parse_new(struct cipher_spec *spec, const char *text, struct error *error)
{
    if (cipher_spec_parse(spec, text, error) == 0) {
        if (is_offered(spec))
            return 0;
        error_set(error, ENOTSUP, "volumes with %s can be opened, but not made", spec->luks_name);
    }
    return hint_names(error, "");
}

int cipher_spec_check_key(const struct cipher_spec *spec, size_t key_bytes, struct error *error)
{
    if (spec->kind == CIPHER_NARROW)
        return narrow_spec_check_key(&spec->narrow, key_bytes, error);
    if (key_bytes == spec->key_bytes)
        return 0;
    return error_set(error, ENOTSUP, "%s with a key of %zu bits is not supported, only %zu",
                     spec->name, key_bytes * 8, spec->key_bytes * 8);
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
