/* A keyed, length-preserving cipher over sectors, as dm-crypt applies it: ours or a library's. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "volume/cipher_spec.h"
#include "volume/spec.h"

struct sector_cipher;

/* Returns 0, or -ENOTSUP for a sector size that LUKS and dm-crypt lack. */
int sector_cipher_check_size(uint32_t sector_bytes, struct error *error);

/* Uses the spec's cipher, sector_bytes, iv_offset and iv_large_sectors, and keeps neither
 * argument. Runs the cipher's self-test first. Refuses an authenticated cipher, and a key of the
 * wrong size. */
int sector_cipher_new(struct sector_cipher **cipher, const struct volume_spec *spec,
                      const struct secret *key, struct error *error);
void sector_cipher_free(struct sector_cipher *cipher);
DEFINE_RELEASE(struct sector_cipher *, sector_cipher_free);

/* What does the work: a SIMD kernel's name, or a library's. */
const char *sector_cipher_simd_kernel(const struct sector_cipher *cipher);

/* Sectors count from the start of the data area. Thread-safe. Any alignment; out equals in or does
 * not overlap it. Returns 0 or a negative errno. */
int sector_cipher_encrypt(struct sector_cipher *cipher, uint8_t *out, const uint8_t *in,
                          uint64_t first_sector, size_t sector_count);
int sector_cipher_decrypt(struct sector_cipher *cipher, uint8_t *out, const uint8_t *in,
                          uint64_t first_sector, size_t sector_count);
