/* Getting the keys of a conversion that is running, and checking its record with them. */
#include "volume/convert/record.h"
#include "volume/luks/keyslot.h"

static int unlock_digest(const struct convert_job *job, int digest, const struct secret *passphrase,
                         uint32_t keyslots, struct secret **key, struct error *error)
{
    if (digest < 0)
        return 0;
    /* A keyslot that is named has only one of the keys. Its partner is sought among all the others,
     * whatever their priority. */
    uint32_t holders = job->luks->content.digests[digest].keyslots;
    if (!holders || (keyslots & holders))
        return MIN(
            luks_unlock_digest(job->luks, job->header, digest, passphrase, keyslots, key, error),
            0);
    int result = -EKEYREJECTED;
    for (; holders && result < 0; holders &= holders - 1)
        result = luks_unlock_digest(job->luks, job->header, digest, passphrase,
                                    bit(__builtin_ctz(holders)), key, error);
    return MIN(result, 0);
}

static int verify(const struct convert_job *job, struct error *error)
{
    const struct conversion *conversion = luks_conversion(job->luks);
    auto_release(secret_free) struct secret *witness =
        conversion_witness(conversion, job->old_key, job->new_key);
    if (!witness)
        return error_no_memory(error);
    int result =
        digest_verify(&job->luks->content.digests[conversion->record_digest], witness, error);
    if (result != -EKEYREJECTED)
        return result;
    return error_set(error, EUCLEAN,
                     "the record of its conversion does not match its digest, so it was forged or "
                     "edited" HINT "nothing was changed; find out who could write to the header");
}

static int unlock_new(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                      struct error *error)
{
    return unlock_digest(job, luks_conversion(job->luks)->new_digest, passphrase, keyslots,
                         &job->new_key, error);
}

static int unlock_old(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                      struct error *error)
{
    convert_job_clear(job);
    return unlock_digest(job, luks_conversion(job->luks)->old_digest, passphrase, keyslots,
                         &job->old_key, error);
}

int convert_unlock(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                   struct error *error)
{
    const struct conversion *conversion = luks_conversion(job->luks);
    if (conversion->phase == PHASE_EXPORTED)
        return unlock_digest(job, job->luks->content.data_digest, passphrase, keyslots,
                             &job->old_key, error);
    struct convert_plan plan;
    int result = record_read_plan(job, &plan, error);
    if (result < 0)
        return result;
    result = unlock_old(job, passphrase, keyslots, error);
    /* cryptsetup wipes the old keyslots before it takes the record away. Without the old key the
     * digest cannot be checked, but nor is any data left to convert. */
    if (plan.done_bytes == plan.total_bytes && (result == -EKEYREJECTED || result == -ENOKEY))
        return unlock_new(job, passphrase, keyslots, error);
    if (result < 0)
        return result;
    result = unlock_new(job, passphrase, keyslots, error);
    if (result == -EKEYREJECTED && job->old_key)
        return error_set(error, EKEYREJECTED,
                         "that key is one of those that the reencryption drops" HINT
                         "give one that it keeps");
    return result ?: verify(job, error);
}

int convert_unlock_old(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                       struct error *error)
{
    int result = unlock_old(job, passphrase, keyslots, error);
    if (result < 0)
        return result;
    result = unlock_new(job, passphrase, keyslots, error);
    return result == -ENOTSUP ? 0 : result ?: verify(job, error);
}
