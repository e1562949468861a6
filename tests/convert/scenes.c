#include "tests/convert/scenes.h"

#include "tests/auth/rig.h"
#include "volume/convert/stage.h"
#include "volume/luks/backup.h"
#include "volume/luks/change.h"
#include "volume/luks/copies.h"

#include <stdio.h>

#define HEADER_BYTES (512 * KIB)
#define MAX_BYTES (3 * MIB)
#define TAG "a line of the plaintext"
#define TAG_SPACING 128

struct scene {
    const char *name;
    enum conversion_mode mode;
    uint64_t plain_bytes;
    size_t step_bytes;
    uint32_t sector_bytes;
    bool is_detached;
    uint64_t spare_bytes; /* beyond the plaintext, on a disk; 0 for a file */
};

static const struct scene scenes[] = {
    { "encrypt-file", MODE_ENCRYPT, 1100 * KIB, HEADER_BYTES, 4096, false, 0 },
    { "encrypt-small-file", MODE_ENCRYPT, 20 * KIB + 512, 8 * KIB, 512, false, 0 },
    { "encrypt-disk", MODE_ENCRYPT, 600 * KIB, HEADER_BYTES, 4096, false, 2 * HEADER_BYTES + 1536 },
    { "encrypt-detached", MODE_ENCRYPT, 80 * KIB, 32 * KIB, 4096, true, 0 },
    { "reencrypt", MODE_REENCRYPT, 200 * KIB, HEADER_BYTES, 512, false, 0 },
    { "reencrypt-detached", MODE_REENCRYPT, 48 * KIB, 32 * KIB, 4096, true, 0 },
    { "decrypt-file", MODE_DECRYPT, 1100 * KIB, HEADER_BYTES, 4096, false, 0 },
    { "decrypt-small-disk", MODE_DECRYPT, 20 * KIB, 8 * KIB, 4096, false, 1536 },
    { "decrypt-detached", MODE_DECRYPT, 80 * KIB, 32 * KIB, 4096, true, 0 },
};

struct grid grid;
static const struct kdf_request quick_kdf = { .iterations = 4, .memory_kib = 32, .lanes = 1 };
static const struct secret kept = { (uint8_t[]){ "kept" }, 4 };
static const struct secret leaked = { (uint8_t[]){ "leaked" }, 6 };
static struct error error;
static uint8_t plaintext[MAX_BYTES], first_images[2][MAX_BYTES], found[MAX_BYTES];
static uint64_t first_bytes;
static struct secret *first_key;
static bool header_file_exists, is_finished;

const struct scene *scene_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(scenes); i++)
        if (strcmp(scenes[i].name, name) == 0)
            return &scenes[i];
    rig_fail("there is no scene %s", name);
}

static int outlet_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    struct outlet *outlet = (struct outlet *)store;
    return grid.is_off ? -EIO : store_read(&outlet->sim.store, buffer, bytes, offset);
}

static int outlet_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    struct outlet *outlet = (struct outlet *)store;
    if (grid.is_off)
        return -EIO;
    outlet->has_unflushed = true;
    outlet->ignores_flushes = false;
    grid.is_off = grid.is_counting && ++grid.writes == grid.last_write;
    return store_write(&outlet->sim.store, buffer, bytes, offset);
}

/* A flush that is left out stays so, even if another follows it at once. */
static int outlet_flush(struct store *store)
{
    struct outlet *outlet = (struct outlet *)store;
    if (grid.is_off)
        return -EIO;
    bool counts = grid.is_counting && outlet->has_unflushed;
    grid.flushes += counts;
    if (counts && grid.flushes == grid.failing_flush) {
        sim_store_fail_flush(&outlet->sim);
        grid.is_off = true;
        return -EIO;
    }
    if (counts && grid.flushes == grid.ignored_flush) {
        outlet->ignores_flushes = true;
        grid.writes_at_ignored = grid.writes;
    }
    outlet->has_unflushed = false;
    return outlet->ignores_flushes ? 0 : store_flush(&outlet->sim.store);
}

static int64_t outlet_size(struct store *store)
{
    return store_size(&((struct outlet *)store)->sim.store);
}

static void plug(struct outlet *outlet, const uint8_t *image, uint64_t bytes)
{
    static const struct store_ops ops = { outlet_read, outlet_write, outlet_flush,
                                          .size = outlet_size };
    outlet->store.ops = &ops;
    outlet->has_unflushed = outlet->ignores_flushes = false;
    sim_store_reset(&outlet->sim, &grid.dice, bytes);
    store_write(&outlet->sim.store, image, bytes, 0);
    store_flush(&outlet->sim.store);
}

static struct store *header_store(const struct scene *scene)
{
    return scene->is_detached || header_file_exists ? &grid.header.store : &grid.data.store;
}

static struct luks_format_request request_for(const struct scene *scene, uint32_t sector_bytes)
{
    return (struct luks_format_request){
        .spec = { "adiantum", scene->is_detached ? 0 : HEADER_BYTES, .sector_bytes = sector_bytes },
        .kdf = quick_kdf,
    };
}

/* Keyslot 0 has leaked, and keyslot 1 is to stay. */
static void make_volume(const struct scene *scene)
{
    const struct luks_format_request request = request_for(scene, 4096);
    struct store *header = header_store(scene);
    auto_release(luks_free) struct luks *luks = NULL;
    auto_release(volume_free) struct volume *volume = NULL;
    auto_free uint8_t *material = NULL;
    first_key = secret_random(32);
    REQUIRE(luks_compose(&luks, &material, &request, HEADER_BYTES, first_key, &leaked, &error) ==
                    0 &&
                store_write(header, material, luks_keyslot(luks, 0)->area_bytes,
                            luks_keyslot(luks, 0)->offset_bytes) == 0 &&
                luks2_write(luks, header, 0, &error) == 0 &&
                luks_key_add(luks, header, 1,
                             &(struct luks_new_key){ first_key, &kept, quick_kdf, false },
                             &error) == 1 &&
                volume_open(&volume, &grid.data.store, &luks_summary(luks)->spec, first_key, NULL,
                            &error) == 0 &&
                volume_write(volume, plaintext, scene->plain_bytes, 0, true) == 0,
            "cannot make the volume: %s", error.message);
}

void scene_reset(const struct scene *scene)
{
    grid.is_counting = grid.is_off = header_file_exists = is_finished = false;
    dice_fill(&(struct dice){ 1 }, plaintext, scene->plain_bytes + scene->spare_bytes);
    for (size_t at = 0; at < scene->plain_bytes + scene->spare_bytes; at += TAG_SPACING)
        memcpy(plaintext + at, TAG, sizeof TAG);
    bool is_first = first_bytes == 0;
    if (is_first) {
        bool has_header = scene->mode != MODE_ENCRYPT && !scene->is_detached;
        first_bytes = scene->plain_bytes + scene->spare_bytes + (has_header ? HEADER_BYTES : 0);
        if (scene->mode == MODE_ENCRYPT)
            memcpy(first_images[0], plaintext, first_bytes);
    }
    plug(&grid.data, first_images[0], first_bytes);
    plug(&grid.header, first_images[1], HEADER_BYTES);
    if (is_first && scene->mode != MODE_ENCRYPT) {
        make_volume(scene);
        memcpy(first_images[0], grid.data.sim.disk, first_bytes);
        memcpy(first_images[1], grid.header.sim.disk, HEADER_BYTES);
    }
    grid.writes = grid.flushes = 0;
    grid.is_counting = true;
}

static int shorten_data(struct convert_job *job, uint64_t bytes, struct error *unused)
{
    (void)unused;
    if (luks_conversion(job->luks)->mode == MODE_DECRYPT || stage_has_mark(job->data))
        grid.data.sim.size_bytes = bytes;
    return 0;
}

static int lengthen_header(struct convert_job *job, uint64_t bytes, struct error *unused)
{
    (void)job, (void)unused;
    grid.header.sim.size_bytes = bytes;
    return 0;
}

/* Whatever succeeds must be durable. */
static int durably(int result)
{
    if (result == 0 && !grid.is_off && !grid.trusts_success &&
        (grid.data.sim.unflushed_count || grid.header.sim.unflushed_count))
        return error_set(&error, EIO, "a success is not durable");
    return result;
}

/* A filesystem makes a new length and what lies there durable together. */
static void lengthen_file(uint64_t plain_bytes)
{
    uint8_t mark[STAGE_MARK_BYTES];
    struct sim_store *sim = &grid.data.sim;
    stage_fill_mark(mark);
    sim->size_bytes = plain_bytes + 2 * HEADER_BYTES + sizeof mark;
    store_write(&sim->store, mark, sizeof mark, sim->size_bytes - sizeof mark);
    store_flush(&sim->store);
}

/* A new file appears only when it is whole, so nothing can interrupt the making of one. */
static int begin_encrypt(const struct scene *scene, struct convert_job *job, struct luks **luks)
{
    const struct luks_format_request request = request_for(scene, scene->sector_bytes);
    job->new_key = secret_random(32);
    if (scene->is_detached) {
        grid.is_counting = false;
        int result = convert_begin_encrypt(job, luks, &request, &kept, &error);
        grid.is_counting = true;
        return result;
    }
    if (!scene->spare_bytes && !stage_has_mark(job->data))
        lengthen_file(scene->plain_bytes);
    return durably(stage_prepare(job, luks, &request, &kept, &error)) ?: stage_install(job, &error);
}

static int begin(const struct scene *scene, struct convert_job *job)
{
    const struct luks *luks = job->luks;
    int result = luks_conversion(luks)
                     ? convert_unlock(job, &kept, UINT32_MAX, &error)
                     : luks_unlock(luks, job->header, &kept, UINT32_MAX, &job->old_key, &error);
    if (result < 0)
        return result;
    if (scene->mode == MODE_REENCRYPT) {
        const struct volume_spec spec = { "xchacha20,aes-adiantum-plain64",
                                          .sector_bytes = scene->sector_bytes };
        job->new_key = secret_random(32);
        return convert_begin_reencrypt(job, &spec,
                                       &(struct convert_heirs){ .passphrases[1] = &kept }, &error);
    }
    if (job->header == job->data) {
        grid.is_counting = false;
        result = convert_export_header(job, &grid.header.store, &error);
        grid.is_counting = header_file_exists = true;
    }
    return result < 0 ? result : convert_begin_decrypt(job, &error);
}

static bool has_ended(const struct scene *scene, const struct luks *luks)
{
    const char *cipher = luks_summary(luks)->spec.cipher;
    return !luks_conversion(luks) &&
           (scene->mode == MODE_ENCRYPT ||
            (scene->mode == MODE_DECRYPT ? !cipher[0] : strstr(cipher, "xchacha20") != NULL));
}

static int command(const struct scene *scene)
{
    auto_release(luks_free) struct luks *luks = NULL;
    auto_clear(convert_job_clear) struct convert_job job = {
        .data = &grid.data.store,
        .header = header_store(scene),
        .max_step_bytes = scene->step_bytes,
        .shorten_data = scene->spare_bytes ? NULL : shorten_data,
        .lengthen_header = lengthen_header,
    };
    int result = job.header == job.data ? stage_find(&luks, job.data, HEADER_BYTES, &error) : 0;
    bool is_staged = luks;
    if (result == 0 && !is_staged)
        result = luks_read(&luks, job.header, &error);
    job.luks = luks;

    if (result == -EMEDIUMTYPE && scene->mode == MODE_ENCRYPT)
        result = begin_encrypt(scene, &job, &luks);
    else if (result < 0 || has_ended(scene, luks))
        return result;
    else if (is_staged)
        result = stage_unlock(&job, &kept, UINT32_MAX, &error) ?: stage_install(&job, &error);
    else if (!luks_conversion(luks) || luks_conversion(luks)->phase == PHASE_EXPORTED)
        result = begin(scene, &job);
    else if (luks_conversion(luks)->phase == PHASE_RUNNING)
        return convert_unlock(&job, &kept, UINT32_MAX, &error)
                   ?: durably(convert_run(&job, &error));
    else
        return durably(convert_run(&job, &error));
    return durably(result) ?: durably(convert_run(&job, &error));
}

const char *scene_command(const struct scene *scene)
{
    int result = command(scene);
    is_finished = result == 0 && !grid.is_off;
    return result < 0 && !grid.is_off ? error.message : NULL;
}

/* Also beyond a file's end: its filesystem has those blocks now. */
static bool holds(const void *piece, size_t bytes)
{
    return memmem(grid.data.sim.disk, MAX_BYTES, piece, bytes) ||
           memmem(grid.header.sim.disk, 2 * HEADER_BYTES, piece, bytes);
}

/* A sample of each old keyslot, and of the old ciphertext's start, middle and end. */
static bool holds_remains(const struct scene *scene)
{
    const uint8_t *header = first_images[scene->is_detached];
    const uint8_t *data = first_images[0] + (scene->is_detached ? 0 : HEADER_BYTES);
    return holds(header + 40 * KIB, 16) || holds(header + 200 * KIB, 16) || holds(data, 16) ||
           holds(data + scene->plain_bytes / 2, 16) || holds(data + scene->plain_bytes - 16, 16);
}

static const char *read_volume(const struct scene *scene, const struct luks *luks)
{
    auto_release(secret_free) struct secret *key = NULL;
    auto_release(volume_free) struct volume *volume = NULL;
    struct volume_spec spec;
    int keyslot = scene->mode == MODE_REENCRYPT;
    if (luks_volume_spec(luks, scene->is_detached, &spec, &error) < 0 ||
        luks_unlock(luks, header_store(scene), &kept, bit(keyslot), &key, &error) < 0 ||
        volume_open(&volume, &grid.data.store, &spec, key, NULL, &error) < 0)
        return error.message;
    if (luks_key_count(luks) != 1 || (first_key && memcmp(key->data, first_key->data, 32) == 0))
        return "an old key is left";
    if (volume_read(volume, found, scene->plain_bytes, 0) < 0)
        return "the volume is too small";
    return holds(TAG, sizeof TAG) ? "plaintext is left" : NULL;
}

const char *scene_check(const struct scene *scene)
{
    auto_release(luks_free) struct luks *luks = NULL;
    if (!is_finished || luks_read(&luks, header_store(scene), &error) < 0 ||
        !has_ended(scene, luks))
        return "it has not finished";
    const char *fault = scene->mode == MODE_DECRYPT ? NULL : read_volume(scene, luks);
    if (fault)
        return fault;
    if (memcmp(scene->mode == MODE_DECRYPT ? grid.data.sim.cache : found, plaintext,
               scene->plain_bytes) != 0)
        return "the data has changed";
    bool has_header = scene->mode != MODE_DECRYPT && !scene->is_detached;
    if (!scene->spare_bytes &&
        grid.data.sim.size_bytes != scene->plain_bytes + (has_header ? HEADER_BYTES : 0))
        return "the file has the wrong length";
    return scene->mode != MODE_ENCRYPT && holds_remains(scene) ? "old keys or ciphertext are left"
                                                               : NULL;
}

/* Only while the other is sound: nothing can save a header from two faults at once. */
bool scene_lose_header_copy(const struct scene *scene, int index)
{
    struct sim_store *sim = &((struct outlet *)header_store(scene))->sim;
    auto_release(luks_free) struct luks *luks = NULL;
    if (luks_read(&luks, &sim->store, &error) < 0 ||
        (luks_damage(luks) && !strstr(luks_damage(luks), "out of date")))
        return false;
    size_t at = index * luks->copy_bytes + LUKS2_BINARY_BYTES;
    sim->cache[at] = sim->disk[at] = 0;
    return true;
}

/* While its start is whole, a filesystem is mounted as soon as the drive is plugged in. */
bool scene_use_plaintext(const struct scene *scene)
{
    struct sim_store *sim = &grid.data.sim;
    if (scene->mode != MODE_ENCRYPT || scene->is_detached ||
        memcmp(sim->cache, plaintext, 4096) != 0)
        return false;
    const size_t places[] = { 1100, 5000, scene->plain_bytes - 1 };
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (dice_one_in(&grid.dice, 2))
            sim->cache[places[i]] = sim->disk[places[i]] = plaintext[places[i]] ^= 0x55;
    return true;
}
