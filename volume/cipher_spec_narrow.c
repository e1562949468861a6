#include "volume/cipher_spec_narrow.h"

#include "base/size.h"

#include <gcrypt.h>
#include <stdio.h>
#include <string.h>

static const char *const chainings[] = { [CHAINING_XTS] = "xts", [CHAINING_CBC] = "cbc" };

static const struct {
    const char *name;
    size_t key_step; /* keys have from least_key bytes to NARROW_MAX_KEY_BYTES, in these steps */
    size_t least_key;
    const char *short_names[2][2]; /* by chaining, and by ESSIV */
} ciphers[] = {
#define SHORT_NAMES(name) { { name "-xts", name "-xts-essiv" }, { name "-cbc", name "-cbc-essiv" } }
    [BLOCK_AES] = { "aes", 8, 16, SHORT_NAMES("aes") },
    [BLOCK_SERPENT] = { "serpent", 1, 1, SHORT_NAMES("serpent") },
    [BLOCK_TWOFISH] = { "twofish", 8, 16, SHORT_NAMES("twofish") },
};

/* The kernel's hashes that are short enough to be a key. */
static const struct essiv_hash hashes[] = {
    { "md4", GCRY_MD_MD4, 16 },
    { "md5", GCRY_MD_MD5, 16 },
    { "sha1", GCRY_MD_SHA1, 20 },
    { "rmd160", GCRY_MD_RMD160, 20 },
    { "blake2b-160", GCRY_MD_BLAKE2B_160, 20 },
    { "sha224", GCRY_MD_SHA224, 28 },
    { "sha3-224", GCRY_MD_SHA3_224, 28 },
    { "sha256", GCRY_MD_SHA256, 32 },
    { "sha3-256", GCRY_MD_SHA3_256, 32 },
    { "blake2b-256", GCRY_MD_BLAKE2B_256, 32 },
    { "sm3", GCRY_MD_SM3, 32 },
    { "streebog256", GCRY_MD_STRIBOG256, 32 },
    { "wp256", GCRY_MD_WHIRLPOOL, 32 },
};

static bool takes_key(enum block_cipher cipher, size_t bytes)
{
    return bytes >= ciphers[cipher].least_key && bytes <= NARROW_MAX_KEY_BYTES &&
           bytes % ciphers[cipher].key_step == 0;
}

/* Step over word, if it is next. */
static bool take(const char **at, const char *word)
{
    size_t length = strlen(word);
    if (strncmp(*at, word, length) != 0)
        return false;
    *at += length;
    return true;
}

/* A name may go on to pick one of the kernel's drivers, which all compute the same: "aes-aesni". */
static bool take_any_driver(const char **at, const char *name)
{
    if (!take(at, name))
        return false;
    if (take(at, "-"))
        *at += strspn(*at, "abcdefghijklmnopqrstuvwxyz0123456789-_");
    return true;
}

static bool take_cipher(const char **at, struct block_mode *mode)
{
    for (mode->cipher = 0; mode->cipher < COUNT_OF(ciphers); mode->cipher++)
        if (take_any_driver(at, ciphers[mode->cipher].name))
            return true;
    return false;
}

/* "xts(aes)", "xts(ecb(aes-generic))", or a driver for the whole: "xts-aes-aesni". */
static bool take_mode(const char **at, struct block_mode *mode)
{
    for (mode->chaining = 0; mode->chaining < COUNT_OF(chainings); mode->chaining++) {
        if (!take(at, chainings[mode->chaining]))
            continue;
        if (take(at, "-"))
            return take_cipher(at, mode);
        if (take(at, "(ecb("))
            return take_cipher(at, mode) && take(at, "))");
        return take(at, "(") && take_cipher(at, mode) && take(at, ")");
    }
    return false;
}

static bool take_hash(const char **at, struct narrow_spec *spec)
{
    for (spec->essiv = hashes; spec->essiv < hashes + COUNT_OF(hashes); spec->essiv++)
        if (take_any_driver(at, spec->essiv->name))
            return takes_key(spec->mode.cipher, spec->essiv->bytes);
    return false;
}

bool narrow_spec_parse(struct narrow_spec *spec, const char *algorithm)
{
    const char *at = algorithm;
    *spec = (struct narrow_spec){ 0 };
    if (!take(&at, "essiv("))
        return take_mode(&at, &spec->mode) && !*at;
    return take_mode(&at, &spec->mode) && take(&at, ",") && take_hash(&at, spec) &&
           strcmp(at, ")") == 0;
}

const char *narrow_spec_name(const struct narrow_spec *spec)
{
    return ciphers[spec->mode.cipher].short_names[spec->mode.chaining][spec->essiv != NULL];
}

void narrow_spec_spell(const struct narrow_spec *spec, const char *iv_mode, char *text,
                       size_t text_bytes)
{
    const char *name = narrow_spec_name(spec);
    if (!spec->essiv)
        snprintf(text, text_bytes, "%s-%s", name, iv_mode);
    else if (strcmp(iv_mode, "plain64") == 0)
        snprintf(text, text_bytes, "%s:%s", name, spec->essiv->name);
    else
        snprintf(text, text_bytes, "capi:essiv(%s(%s),%s)-%s", chainings[spec->mode.chaining],
                 ciphers[spec->mode.cipher].name, spec->essiv->name, iv_mode);
}

int narrow_spec_check_key(const struct narrow_spec *spec, size_t key_bytes, struct error *error)
{
    static const char *const sizes[][2] = {
        { "256, 384 or 512", "128, 192 or 256" },
        { "multiples of 16 up to 512", "up to 256" },
    };
    const struct block_mode mode = spec->mode;
    size_t keys = mode.chaining == CHAINING_XTS ? 2 : 1;
    if (key_bytes % keys == 0 && takes_key(mode.cipher, key_bytes / keys))
        return 0;
    return error_set(error, ENOTSUP, "%s with a key of %zu bits is not supported, only %s",
                     narrow_spec_name(spec), key_bytes * 8,
                     sizes[mode.cipher == BLOCK_SERPENT][mode.chaining]);
}
