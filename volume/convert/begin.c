/* Beginning a conversion, where a header is at hand or lies apart from the data. */
#include "volume/convert/load.h"
#include "volume/convert/record.h"
#include "volume/luks/backup.h"
#include "volume/luks/key_area.h"
#include "volume/luks/keyslot.h"
#include "volume/volume.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>

/* Of a decryption. It only has to reach past all that a prober would recognise. */
#define MAX_MOVED_BYTES (4 * MIB)
/* No step of ours is larger. */
#define MAX_HASHED_BYTES (16 * MIB)

/* A conversion of a whole volume, as it is worked out. */
struct beginning {
    struct conversion conversion;
    struct convert_plan plan;
    struct luks_content room; /* what the header will have in use */
    struct draft draft;
    struct luks *next;
};

static void beginning_clear(struct beginning *beginning)
{
    draft_clear(&beginning->draft);
    luks_free(beginning->next);
}

/* Both sides start as the job's volume. */
static int start(struct beginning *beginning, const struct convert_job *job,
                 enum conversion_mode mode, struct error *error)
{
    const struct luks_content *content = &job->luks->content;
    struct volume_spec spec = content->summary.spec;
    beginning->conversion = (struct conversion){
        .mode = mode,
        .version = 2,
        .old = spec,
        .new = spec,
        .old_digest = content->data_digest,
        .new_digest = content->data_digest,
    };
    beginning->conversion.new.area_bytes = 0;
    beginning->room = *content;
    beginning->draft = draft_from(job->luks);
    if (job->old_key && volume_check_ordinary(&spec, job->old_key, error) < 0)
        return error->result;
    int result = volume_spec_resolve(&spec, job->data, error);
    beginning->plan.total_bytes = spec.area_bytes;
    return result;
}

static struct volume_spec plaintext_at(uint64_t offset)
{
    return (struct volume_spec){ .offset_bytes = offset };
}

/* Add the record, with a journal in the room that is left, and make next. */
static int add_record(struct beginning *beginning, struct convert_job *job, struct error *error)
{
    struct conversion *conversion = &beginning->conversion;
    struct luks_content *room = &beginning->room;
    uint32_t keyslots = room->keyslot_set;
    if ((conversion->keyslot = record_take_number(&keyslots, "keyslots", error)) < 0 ||
        (conversion->record_digest = record_take_number(&room->digest_set, "digests", error)) < 0)
        return error->result;
    return record_place_journal(job, &beginning->draft, room, conversion,
                                conversion->moved.area_bytes ?: LUKS2_AREA_ALIGNMENT, error)
               ?: record_finish_draft(job, &beginning->draft, conversion, &beginning->plan,
                                      &beginning->next, error);
}

int convert_begin_encrypt(struct convert_job *job, struct luks **luks,
                          const struct luks_format_request *request,
                          const struct secret *passphrase, struct error *error)
{
    int64_t header_bytes = store_size(job->header);
    if (header_bytes < 0)
        return error_system(error, (int)header_bytes, "cannot find the size of the header");
    auto_free uint8_t *material = NULL;
    auto_clear(beginning_clear) struct beginning beginning = { 0 };
    int result =
        luks_compose(luks, &material, request, header_bytes, job->new_key, passphrase, error);
    job->luks = *luks;
    if (result < 0 || (result = start(&beginning, job, MODE_ENCRYPT, error)) < 0)
        return result;
    beginning.conversion.old = plaintext_at(request->spec.offset_bytes);
    beginning.conversion.old_digest = -1;

    const struct luks_keyslot *keyslot = luks_keyslot(*luks, MAX(request->keyslot, 0));
    return add_record(&beginning, job, error)
               ?: keyslot_write(keyslot, material, job->header, passphrase, job->new_key, error)
               ?: record_commit(job, beginning.next, error);
}

/* Returns the request, or NULL if it asks for no change. */
static const struct kdf_request *complete_request(struct kdf_request *request,
                                                  const struct luks_keyslot *old)
{
    bool sets_memory = request->memory_kib || request->lanes;
    if (!request->type && !request->hash && !request->time_ms && !request->iterations &&
        !sets_memory)
        return NULL;
    if (request->type || (sets_memory && !kdf_is_argon2(&old->kdf)))
        return request;
    request->type = old->kdf.type;
    request->hash = request->hash ?: old->stripe_hash;
    request->memory_kib = request->memory_kib ?: old->kdf.memory_kib;
    request->lanes = request->lanes ?: old->kdf.lanes;
    return request;
}

/* Writes only where the header has nothing. */
static int add_heir(struct beginning *beginning, const struct convert_job *job, int ancestor,
                    const struct convert_heirs *heirs, struct error *error)
{
    struct luks_content *room = &beginning->room;
    struct luks_keyslot keyslot = keyslot_new(job->new_key->bytes);
    keyslot.kdf = room->keyslots[ancestor].kdf;
    memcpy(keyslot.stripe_hash, room->keyslots[ancestor].stripe_hash, sizeof keyslot.stripe_hash);
    keyslot.offset_bytes = key_area_next_free(room, 2 * job->luks->copy_bytes, keyslot.area_bytes);
    int64_t end = key_area_end(room, job->header, error);
    int number = end < 0 ? (int)end : record_take_number(&room->keyslot_set, "keyslots", error);
    if (number < 0)
        return number;
    if (keyslot.offset_bytes + keyslot.area_bytes > (uint64_t)end)
        return error_set(error, ENOSPC,
                         "the header's keyslot area has no room for a second set of keyslots" HINT
                         "keep fewer keys, or copy the data into a new volume");
    room->keyslots[number] = keyslot;

    const struct secret *passphrase = heirs->passphrases[ancestor];
    auto_free uint8_t *material = NULL;
    struct kdf_request request = heirs->kdf;
    int result = keyslot_seal(&keyslot, complete_request(&request, &room->keyslots[ancestor]),
                              job->new_key, passphrase, &material, error);
    if (result < 0)
        return result;
    draft_set_keyslot(&beginning->draft, number, &keyslot, beginning->conversion.new_digest);
    draft_set_heir(&beginning->draft, job->luks, number, ancestor);
    return keyslot_write(&keyslot, material, job->header, passphrase, job->new_key, error);
}

int convert_begin_reencrypt(struct convert_job *job, const struct volume_spec *spec,
                            const struct convert_heirs *heirs, struct error *error)
{
    auto_clear(beginning_clear) struct beginning beginning = { 0 };
    struct conversion *conversion = &beginning.conversion;
    struct luks_digest digest;
    int result = start(&beginning, job, MODE_REENCRYPT, error)
                     ?: digest_new(&digest, "sha256", job->new_key, error);
    if (result < 0)
        return result;
    if ((conversion->new_digest =
             record_take_number(&beginning.room.digest_set, "digests", error)) < 0)
        return conversion->new_digest;
    memcpy(conversion->new.cipher, spec->cipher, sizeof spec->cipher);
    conversion->new.sector_bytes = spec->sector_bytes;
    draft_set_digest(&beginning.draft, conversion->new_digest, &digest);
    for (int number = 0; result == 0 && number < LUKS_MAX_KEYSLOTS; number++)
        if (heirs->passphrases[number])
            result = add_heir(&beginning, job, number, heirs, error);
    return result ?: add_record(&beginning, job, error) ?: record_commit(job, beginning.next, error);
}

static int hash_data(const struct convert_job *job, uint64_t *hash, struct error *error)
{
    struct volume_spec spec = luks_summary(job->luks)->spec;
    auto_clear(load_clear) struct load load = { .source = { job->data, spec.offset_bytes } };
    int result = volume_spec_resolve(&spec, job->data, error) ?: load_init(&load, job, error);
    crypto_generichash_state state;
    uint64_t words[crypto_generichash_BYTES / sizeof *hash];
    crypto_generichash_init(&state, NULL, 0, sizeof words);
    for (uint64_t left = MIN(spec.area_bytes, MAX_HASHED_BYTES); left > 0 && result == 0;
         left -= load.bytes) {
        load.bytes = MIN(left, job->max_step_bytes);
        load_start(&load, LOAD_READ);
        if ((result = load_wait(&load, error)) == 0)
            crypto_generichash_update(&state, load.buffer, load.bytes);
        load.source.offset += load.bytes;
    }
    crypto_generichash_final(&state, (uint8_t *)words, sizeof words);
    *hash = be64toh(words[0]);
    return result;
}

int convert_export_header(struct convert_job *job, struct store *copy, struct error *error)
{
    uint32_t tokens = job->luks->content.token_set;
    struct conversion exported = {
        .mode = MODE_DECRYPT,
        .token = record_take_number(&tokens, "tokens", error),
    };
    int result = MIN(exported.token, 0) ?: hash_data(job, &exported.data_hash, error)
                     ?: luks_backup((struct luks_image){ job->luks, job->header }, copy, error);
    if (result < 0)
        return result;
    job->header = copy;
    struct draft draft = draft_from(job->luks);
    draft_set_token(&draft, &exported);
    return record_commit_draft(job, &draft, error);
}

/* Until the record is in place, the exported header opens the volume as it is, and this can be done
 * again. It ends the header in the data's store, which must not be opened any more. */
static int move_first_piece(const struct convert_job *job, const struct conversion *conversion,
                            struct error *error)
{
    uint64_t bytes = conversion->moved.area_bytes, copies_end = 2 * job->luks->copy_bytes;
    return load_copy(job, conversion->old.offset_bytes, 0, bytes, error)
               ?: key_area_scramble(job->data, bytes, copies_end - MIN(bytes, copies_end), error);
}

/* Until its own header is overwritten the volume can be changed, or be decrypted with another
 * export.
 */
static int check_export(const struct convert_job *job, struct error *error)
{
    const struct volume_spec *spec = &luks_summary(job->luks)->spec;
    if (job->header == job->data || spec->offset_bytes < luks_header_bytes(job->luks))
        return error_set(error, EUCLEAN, "the header was not exported from its volume");
    auto_release(luks_free) struct luks *own = NULL;
    uint64_t hash;
    int result = hash_data(job, &hash, error) ?: luks_read(&own, job->data, error);
    if (result < 0 && result != -EMEDIUMTYPE && result != -EUCLEAN)
        return result;
    if (hash == luks_conversion(job->luks)->data_hash &&
        (!own || (luks_same_volume(own, job->luks) &&
                  luks_summary(own)->spec.area_bytes == spec->area_bytes)))
        return 0;
    return error_set(error, EINVAL,
                     "the header's file is of another volume, or from before this one changed" HINT
                     "check both paths, and name the file of the latest attempt, or a new one");
}

int convert_begin_decrypt(struct convert_job *job, struct error *error)
{
    const struct conversion *exported = luks_conversion(job->luks);
    auto_clear(beginning_clear) struct beginning beginning = { 0 };
    struct conversion *conversion = &beginning.conversion;
    int result = start(&beginning, job, MODE_DECRYPT, error);
    if (result < 0 || (exported && (result = check_export(job, error)) < 0))
        return result;
    uint64_t offset = conversion->old.offset_bytes;
    conversion->new = plaintext_at(exported ? 0 : offset);
    conversion->new_digest = -1;
    /* Either way the start comes last, so nothing mounts a filesystem that is half there. */
    conversion->is_backward = !exported;
    if (exported) {
        conversion->version = 3;
        conversion->shift_bytes = offset;
        conversion->moved = conversion->old;
        conversion->moved.offset_bytes = 0;
        conversion->moved.area_bytes = MIN(
            round_down(MIN(offset, MAX_MOVED_BYTES), STORE_ALIGNMENT), beginning.plan.total_bytes);
        draft_remove_token(&beginning.draft, exported->token);
    }
    if ((result = add_record(&beginning, job, error)) == 0 && exported)
        result = move_first_piece(job, conversion, error);
    return result ?: record_commit(job, beginning.next, error);
}
