/* XTS and CBC over sectors, with dm-crypt's IVs. Only sector_cipher.c calls this. */
#pragma once

#include "crypto/cipher.h"
#include "volume/sector_cipher_library.h"

struct narrow_sectors;

/* The caller has checked the key's size. */
int narrow_sectors_new(struct narrow_sectors **narrow, const struct narrow_spec *spec,
                       const struct secret *key, struct error *error);
void narrow_sectors_free(struct narrow_sectors *narrow);
DEFINE_RELEASE(struct narrow_sectors *, narrow_sectors_free);

/* The name of the library that encrypts the data. */
const char *narrow_sectors_library(const struct narrow_sectors *narrow);

/* Thread-safe; does not allocate. Returns 0 or -EIO. */
int narrow_sectors_apply(struct narrow_sectors *narrow, enum block_direction direction,
                         uint8_t *out, const uint8_t *in, const struct sector_run *run);
