#include "tests/fuzz/header_rig.h"

#include "tests/auth/dice.h"
#include "tests/fuzz/conversion_rig.h"
#include "volume/cipher_spec.h"
#include "volume/luks/backup.h"
#include "volume/luks/change.h"
#include "volume/luks/conversion.h"
#include "volume/luks/keyslot.h"

#define CHEAP_WORK 1000

struct memory_store {
    struct store store;
    uint64_t write_limit;
    uint8_t data[HEADER_RIG_BYTES];
};

static int memory_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    if (offset > HEADER_RIG_BYTES || bytes > HEADER_RIG_BYTES - offset)
        return -EIO;
    memcpy(buffer, ((struct memory_store *)store)->data + offset, bytes);
    return 0;
}

static int memory_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    struct memory_store *memory = (struct memory_store *)store;
    require(offset <= memory->write_limit && bytes <= memory->write_limit - offset);
    memcpy(memory->data + offset, buffer, bytes);
    return 0;
}

static int memory_flush(__attribute__((unused)) struct store *store)
{
    return 0;
}

static int64_t memory_size(__attribute__((unused)) struct store *store)
{
    return HEADER_RIG_BYTES;
}

static const struct store_ops memory_ops = {
    .read = memory_read,
    .write = memory_write,
    .flush = memory_flush,
    .size = memory_size,
};
static struct memory_store disk, spare;
static struct error error;

uint8_t *header_rig_image(void)
{
    static uint8_t noise[HEADER_RIG_BYTES];
    if (!disk.store.ops) {
        dice_fill(&(struct dice){ 1 }, noise, sizeof noise);
        disk.store.ops = spare.store.ops = &memory_ops;
        spare.write_limit = HEADER_RIG_BYTES;
    }
    disk.write_limit = 0;
    return memcpy(disk.data, noise, sizeof noise);
}

static bool is_cheap(const struct kdf *kdf)
{
    return (uint64_t)kdf->iterations * MAX(kdf->memory_kib, 1) <= CHEAP_WORK;
}

static void check_description(const struct luks *luks)
{
    struct volume_spec spec;
    struct cipher_spec cipher;
    if (luks_volume_spec(luks, false, &spec, &error) < 0)
        return;
    require(spec.offset_bytes >= luks_header_bytes(luks));
    require(spec.offset_bytes <= INT64_MAX && spec.area_bytes <= INT64_MAX - spec.offset_bytes);
    require(spec.sector_bytes >= 512 && spec.sector_bytes <= VOLUME_MAX_SECTOR_BYTES);
    require(spec.area_bytes % spec.sector_bytes == 0);
    require(cipher_spec_parse(&cipher, spec.cipher, &error) == 0 &&
            !strstr(cipher.luks_name, "null"));
}

/* The keyslots hold noise, so none may open. */
static void try_keyslots(const struct luks *luks, const struct secret *passphrase,
                         bool cheap_digest)
{
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(luks, number);
        if (!keyslot || keyslot_check(keyslot, &error) < 0 || !is_cheap(&keyslot->kdf) ||
            !cheap_digest)
            continue;
        struct secret *key = NULL;
        require(luks_unlock(luks, &disk.store, passphrase, luks_keyslot_set(number), &key, &error) <
                    0 &&
                !key);
    }
}

/* A change that succeeds leaves two sound copies of the same volume. */
static void check_change(const struct luks *luks, int result)
{
    auto_release(luks_free) struct luks *again = NULL;
    require(luks_read(&again, &disk.store, &error) == 0);
    require(result < 0 || (!luks_damage(again) && luks_same_volume(luks, again)));
}

static void add_key(struct luks *luks, const struct secret *passphrase)
{
    struct luks_digest *digest = &luks->content.digests[luks->content.data_digest];
    auto_release(secret_free) struct secret *key = secret_new(luks_summary(luks)->key_bytes);
    struct secret value = { digest->value, digest->value_bytes };
    const struct luks_digest stored = *digest;
    /* Like a checksum, the digest is repaired to get past it. */
    require(key);
    if (kdf_check(&digest->kdf, &error) < 0 || kdf_derive(&digest->kdf, key, &value, &error) < 0)
        return;
    struct luks_new_key new = { key, passphrase, { .iterations = 4, .memory_kib = 32 }, true };
    if (luks_summary(luks)->version == 1)
        new.kdf = (struct kdf_request){ .iterations = KDF_MIN_PBKDF2_ITERATIONS };
    int result = luks_key_add(luks, &disk.store, LUKS_ANY_KEYSLOT, &new, &error);
    *digest = stored;
    check_change(luks, result);
}

static void change_everything(struct luks *luks, const struct secret *passphrase, bool cheap_digest)
{
    auto_release(luks_free) struct luks *backup = NULL;
    memset(spare.data, 0, sizeof spare.data);
    if (luks_backup((struct luks_image){ luks, &disk.store }, &spare.store, &error) == 0)
        require(luks_read(&backup, &spare.store, &error) == 0 && !luks_damage(backup));

    uint64_t data_offset = luks_summary(luks)->spec.offset_bytes;
    disk.write_limit =
        MIN(MIN(luks_header_bytes(luks), data_offset ? data_offset : UINT64_MAX), HEADER_RIG_BYTES);
    if (luks_check_changeable(luks, &error) == 0) {
        int first = __builtin_ffs(luks->content.keyslot_set) - 1;
        if (luks_key_count(luks) > 1 || !cheap_digest)
            check_change(luks, luks_key_remove(luks, &disk.store, first, &error));
        if (cheap_digest)
            add_key(luks, passphrase);
        check_change(luks, luks_set_area_bytes(luks, &disk.store, MIB, &error));
    }
    if (backup) {
        const struct luks_image image = { backup, &spare.store };
        require(luks_remains_match(image, &disk.store, &error) >= 0);
        check_change(backup, luks_restore(image, luks, &disk.store, &error));
    }
}

void header_rig_exercise(bool thorough)
{
    auto_release(luks_free) struct luks *luks = NULL;
    error.message[0] = '\0';
    int r = luks_read(&luks, &disk.store, &error);
    if (r < 0) {
        require(!luks && error.message[0] && error_exit_code(r) == 4);
        return;
    }
    check_description(luks);
    if (luks_conversion(luks))
        conversion_rig_exercise(luks, disk.data, thorough);
    if (!thorough)
        return;
    const struct secret passphrase = { .data = (uint8_t[]){ "passphrase" }, .bytes = 10 };
    int digest = luks->content.data_digest;
    bool cheap_digest = digest >= 0 && is_cheap(&luks->content.digests[digest].kdf);
    try_keyslots(luks, &passphrase, cheap_digest);
    change_everything(luks, &passphrase, cheap_digest);
}
