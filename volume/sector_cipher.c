#include "volume/sector_cipher.h"

#include "volume/sector_cipher_narrow.h"

#define IV_UNIT_BYTES 512

/* One of state and narrow is set. */
struct sector_cipher {
    struct secret *state;
    struct narrow_sectors *narrow;
    const char *simd_kernel;  /* with state */
    struct sector_run origin; /* an empty run at sector 0 */
};

static int key_wide(struct sector_cipher *cipher, const struct cipher *wide,
                    const struct secret *key, struct error *error)
{
    const struct simd_kernel *simd = simd_kernel_best();
    cipher->simd_kernel = simd->name;
    cipher->state = secret_new(wide->state_bytes);
    if (!cipher->state)
        return error_no_memory(error);
    if (!cipher_self_test(wide, simd, cipher->state->data))
        return error_set(error, EIO,
                         "%s failed its self-test on the %s SIMD kernel" HINT
                         "report this; NBDCRYPT_KERNEL=portable may get past it",
                         wide->name, simd->name);
    if (cipher_set_key(wide, simd, cipher->state->data, key->data, key->bytes) < 0)
        return error_set(error, ENOTSUP, "%s does not take this key", wide->name);
    return 0;
}

int sector_cipher_check_size(uint32_t sector_bytes, struct error *error)
{
    if (sector_bytes >= IV_UNIT_BYTES && sector_bytes <= VOLUME_MAX_SECTOR_BYTES &&
        (sector_bytes & (sector_bytes - 1)) == 0)
        return 0;
    return error_set(error, ENOTSUP,
                     "a sector size of %u is not supported, only 512, 1024, 2048 or 4096",
                     sector_bytes);
}

int sector_cipher_new(struct sector_cipher **made, const struct volume_spec *spec,
                      const struct secret *key, struct error *error)
{
    struct cipher_spec parsed;
    int result = cipher_spec_parse(&parsed, spec->cipher, error);
    if (result < 0)
        return result;
    if (parsed.kind == CIPHER_AUTHENTICATED)
        return error_set(error, ENOTSUP, "%s works only in an authenticated volume", parsed.name);
    if ((result = cipher_spec_check_key(&parsed, key->bytes, error)) < 0 ||
        (result = sector_cipher_check_size(spec->sector_bytes, error)) < 0)
        return result;

    auto_release(sector_cipher_free) struct sector_cipher *cipher = calloc(1, sizeof *cipher);
    if (!cipher)
        return error_no_memory(error);
    uint64_t units = spec->sector_bytes / IV_UNIT_BYTES;
    cipher->origin = (struct sector_run){
        .first_iv = spec->iv_large_sectors ? spec->iv_offset / units : spec->iv_offset,
        .iv_step = spec->iv_large_sectors ? 1 : units,
        .iv_mask = parsed.iv_mask,
        .sector_bytes = spec->sector_bytes,
    };
    if (parsed.kind == CIPHER_WIDE) {
        result = key_wide(cipher, parsed.wide, key, error);
    } else {
        result = narrow_sectors_new(&cipher->narrow, &parsed.narrow, key, error);
    }
    secret_wipe_stack();
    if (result < 0)
        return result;
    *made = TAKE(cipher);
    return 0;
}

void sector_cipher_free(struct sector_cipher *cipher)
{
    if (!cipher)
        return;
    secret_free(cipher->state);
    narrow_sectors_free(cipher->narrow);
    free(cipher);
}

const char *sector_cipher_simd_kernel(const struct sector_cipher *cipher)
{
    return cipher->narrow ? narrow_sectors_library(cipher->narrow) : cipher->simd_kernel;
}

static struct sector_run run_at(const struct sector_cipher *cipher, uint64_t first_sector,
                                size_t sector_count)
{
    struct sector_run run = cipher->origin;
    run.first_iv += first_sector * run.iv_step;
    run.sector_count = sector_count;
    return run;
}

int sector_cipher_encrypt(struct sector_cipher *cipher, uint8_t *out, const uint8_t *in,
                          uint64_t first_sector, size_t sector_count)
{
    struct sector_run run = run_at(cipher, first_sector, sector_count);
    if (cipher->narrow)
        return narrow_sectors_apply(cipher->narrow, BLOCK_ENCRYPT, out, in, &run);
    cipher_encrypt_sectors(cipher->state->data, out, in, &run);
    return 0;
}

int sector_cipher_decrypt(struct sector_cipher *cipher, uint8_t *out, const uint8_t *in,
                          uint64_t first_sector, size_t sector_count)
{
    struct sector_run run = run_at(cipher, first_sector, sector_count);
    if (cipher->narrow)
        return narrow_sectors_apply(cipher->narrow, BLOCK_DECRYPT, out, in, &run);
    cipher_decrypt_sectors(cipher->state->data, out, in, &run);
    return 0;
}
