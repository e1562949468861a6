/* Sector n of the volume is sector n of the data area, as in dm-crypt. */
#include "base/pool.h"
#include "base/size.h"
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

/* One call's plaintext, and where it is stored. */
struct plain_call {
    const struct plain *plain;
    uint8_t *plaintext;
    uint64_t offset;
};

static uint64_t sector_at(const struct plain *plain, uint64_t offset)
{
    return (offset - plain->offset_bytes) / plain->sector_bytes;
}

static size_t decrypt(void *context, const void *ciphertext, size_t bytes, uint64_t offset)
{
    const struct plain_call *call = context;
    const struct plain *plain = call->plain;
    size_t count = bytes / plain->sector_bytes;
    int result = sector_cipher_decrypt(plain->cipher, call->plaintext + (offset - call->offset),
                                       ciphertext, sector_at(plain, offset), count);
    return result < 0 ? 0 : count * plain->sector_bytes;
}

static int encrypt(void *context, void *ciphertext, size_t bytes, uint64_t offset)
{
    const struct plain_call *call = context;
    const struct plain *plain = call->plain;
    return sector_cipher_encrypt(plain->cipher, ciphertext,
                                 call->plaintext + (offset - call->offset),
                                 sector_at(plain, offset), bytes / plain->sector_bytes);
}

static int plain_read(struct layout *layout, uint8_t *plaintext, uint64_t first_sector,
                      size_t sector_count, bool *intact)
{
    (void)intact;
    struct plain *plain = (struct plain *)layout;
    struct plain_call call = { plain, plaintext, place_of(plain, first_sector) };
    size_t bytes = sector_count * plain->sector_bytes;
    size_t done = store_lend(plain->store, bytes, call.offset, decrypt, &call);
    int result = 0;
    for (size_t step; done < bytes && result == 0; done += step) {
        step = MIN(bytes - done, LAYOUT_PIECE_BYTES);
        uint8_t *buffer = pool_take(plain->buffers);
        result = store_read(plain->store, buffer, step, call.offset + done);
        if (result == 0 && decrypt(&call, buffer, step, call.offset + done) < step)
            result = -EIO;
        pool_return(plain->buffers, buffer);
    }
    /* Filesystems use that errno for their own checksums; here it would claim an intact list. */
    return result == -EBADMSG ? -EIO : result;
}

static int plain_write(struct layout *layout, const uint8_t *plaintext, uint64_t first_sector,
                       size_t sector_count)
{
    struct plain *plain = (struct plain *)layout;
    struct plain_call call = { plain, (uint8_t *)plaintext, place_of(plain, first_sector) };
    size_t bytes = sector_count * plain->sector_bytes;
    int result = store_write_made(plain->store, bytes, call.offset, encrypt, &call);
    if (result != STORE_DECLINED)
        return result;
    result = 0;
    for (size_t done = 0, step; done < bytes && result == 0; done += step) {
        step = MIN(bytes - done, LAYOUT_PIECE_BYTES);
        uint8_t *buffer = pool_take(plain->buffers);
        result = encrypt(&call, buffer, step, call.offset + done)
                     ?: store_write(plain->store, buffer, step, call.offset + done);
        pool_return(plain->buffers, buffer);
    }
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
        .layout = { .ops = &plain_ops,
                    .sector_count = spec->area_bytes / spec->sector_bytes,
                    .max_call_bytes = STORE_MAX_MADE_BYTES },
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
