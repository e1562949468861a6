/* Where a volume's data lies and how it is encrypted: all that opening it needs but the key. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define VOLUME_MAX_KEY_BYTES 64
#define VOLUME_MAX_SECTOR_BYTES 4096
#define VOLUME_CIPHER_NAME_BYTES 128

/* Plain data, taken from a LUKS header or from the settings of plain mode. */
struct volume_spec {
    char cipher[VOLUME_CIPHER_NAME_BYTES]; /* any spelling that cipher_spec_parse takes */
    uint64_t offset_bytes;                 /* of the data area in the store */
    uint64_t area_bytes;                   /* of the data area; 0 is "to the store's end" */
    uint64_t iv_offset; /* in 512-byte units: LUKS2's iv_tweak, plain mode's skip */
    uint32_t sector_bytes;
    bool iv_large_sectors; /* the IV counts sectors, not 512-byte units */
    bool allow_discards;
    bool readonly;
    bool salvage;   /* with readonly: open even if that leaves doubts (volume/doubts.h) */
    bool fail_stop; /* once a write or a flush has failed, so do all later ones */
};
