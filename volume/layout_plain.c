/* Sector n of the volume is sector n of the data area, as in dm-crypt. */
#include "base/pool.h"
#include "volume/layout.h"
#include "volume/sector_cipher.h"

#define BUFFER_COUNT 32

struct plain {
    struct layout layout;
    struct store *store;
    struct sector_cipher *cipher;
    struct pool *buffers; /* aligned for direct I/O; they only ever hold ciphertext */
    uint64_t offset_bytes;
    size_t sector_bytes;
};

static uint64_t place_of(const struct plain *plain, uint64_t sector)
{
    return plain->offset_bytes + sector * plain->sector_bytes;
}

static int plain_read(struct layout *layout, uint8_t *plaintext, uint64_t first_sector,
                      size_t sector_count, bool *intact)
{
    (void)intact;
    struct plain *plain = (struct plain *)layout;
    uint8_t *buffer = pool_take(plain->buffers);
    int result = store_read(plain->store, buffer, sector_count * plain->sector_bytes,
                            place_of(plain, first_sector));
    if (result == 0)
        result =
            sector_cipher_decrypt(plain->cipher, plaintext, buffer, first_sector, sector_count);
    pool_return(plain->buffers, buffer);
    /* Filesystems use that errno for their own checksums; here it would claim an intact list. */
    return result == -EBADMSG ? -EIO : result;
}

static int plain_write(struct layout *layout, const uint8_t *plaintext, uint64_t first_sector,
                       size_t sector_count, bool durable)
{
    struct plain *plain = (struct plain *)layout;
    uint8_t *buffer = pool_take(plain->buffers);
    int result =
        sector_cipher_encrypt(plain->cipher, buffer, plaintext, first_sector, sector_count);
    if (result == 0)
        result = plain->store->ops->write(plain->store, buffer, sector_count * plain->sector_bytes,
                                          place_of(plain, first_sector), durable);
    pool_return(plain->buffers, buffer);
    return result;
}

static int plain_discard(struct layout *layout, uint64_t first_sector, uint64_t sector_count)
{
    struct plain *plain = (struct plain *)layout;
    return store_discard(plain->store, sector_count * plain->sector_bytes,
                         place_of(plain, first_sector));
}

static int plain_flush(struct layout *layout)
{
    return store_flush(((struct plain *)layout)->store);
}

static void plain_free(struct layout *layout)
{
    struct plain *plain = (struct plain *)layout;
    sector_cipher_free(plain->cipher);
    pool_free(plain->buffers);
    free(plain);
}

static const struct layout_ops plain_ops = {
    .read = plain_read,
    .write = plain_write,
    .discard = plain_discard,
    .flush = plain_flush,
    .finish = plain_flush,
    .free = plain_free,
};

int layout_plain_open(struct layout **layout, struct store *store, const struct volume_spec *spec,
                      const struct secret *key, struct error *error)
{
    struct plain *plain = malloc(sizeof *plain);
    if (!plain)
        return error_no_memory(error);
    *plain = (struct plain){
        .layout = { .ops = &plain_ops, .sector_count = spec->area_bytes / spec->sector_bytes },
        .store = store,
        .buffers = pool_new(BUFFER_COUNT, LAYOUT_PIECE_BYTES),
        .offset_bytes = spec->offset_bytes,
        .sector_bytes = spec->sector_bytes,
    };
    int result = plain->buffers ? sector_cipher_new(&plain->cipher, spec, key, error)
                                : error_no_memory(error);
    if (result < 0) {
        plain_free(&plain->layout);
        return result;
    }
    plain->layout.simd_kernel = sector_cipher_simd_kernel(plain->cipher);
    *layout = &plain->layout;
    return 0;
}
