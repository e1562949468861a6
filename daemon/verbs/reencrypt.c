#include "base/size.h"
#include "base/text.h"
#include "daemon/image/content.h"
#include "daemon/image/content_sample.h"
#include "daemon/key/recovery.h"
#include "daemon/key/token.h"
#include "daemon/key/unlock.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/convert.h"
#include "daemon/verbs/pairing.h"

#define TRIES 3

/* The passphrases of the keyslots that are to stay. */
struct keyring {
    struct convert_heirs heirs;
    uint32_t missing; /* the keyslots that have none yet */
};

static void keyring_clear(struct keyring *keyring)
{
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        secret_free((struct secret *)keyring->heirs.passphrases[number]);
}

static int keep(struct keyring *keyring, int number, const struct secret *passphrase,
                struct error *error)
{
    keyring->missing &= ~luks_keyslot_set(number);
    keyring->heirs.passphrases[number] = secret_copy(passphrase->data, passphrase->bytes);
    return keyring->heirs.passphrases[number] ? 0 : error_no_memory(error);
}

/* Keep each of these keyslots that it opens. Returns how many, or a failure. */
static int offer(struct keyring *keyring, const struct image *image, uint32_t keyslots,
                 const struct secret *passphrase, struct error *error)
{
    int count = 0;
    for (; keyslots; keyslots &= keyslots - 1) {
        int number = __builtin_ctz(keyslots);
        auto_release(secret_free) struct secret *key = NULL;
        int result = luks_unlock(image->luks, image->header->store, passphrase,
                                 luks_keyslot_set(number), &key, error);
        secret_wipe_stack();
        if (result < 0 && result != -EKEYREJECTED)
            report_warning("cannot try %s", error->message);
        if (result >= 0 && keep(keyring, number, passphrase, error) < 0)
            return -ENOMEM;
        count += result >= 0;
    }
    return count;
}

/* The same for a line that may be a recovery key, copied by hand. */
static int offer_typed(struct keyring *keyring, const struct image *image, uint32_t keyslots,
                       const struct secret *typed, struct error *error)
{
    auto_release(secret_free) struct secret *proper = recovery_respell(typed);
    return offer(keyring, image, keyslots, typed, error)
               ?: proper ? offer(keyring, image, keyslots, proper, error)
                         : 0;
}

static int ask_for_keyslot(struct keyring *keyring, const struct image *image, int number,
                           struct error *error)
{
    char prompt[96];
    snprintf(prompt, sizeof prompt, "Passphrase of keyslot %d, or just Enter to lose it: ", number);
    for (int try = 1; try <= TRIES; try++) {
        auto_release(secret_free) struct secret *typed = NULL;
        int result = terminal_read_line(prompt, false, &typed, error);
        if (result < 0 || typed->bytes == 0)
            return result;
        if ((result = offer_typed(keyring, image, luks_keyslot_set(number), typed, error)) != 0)
            return MIN(result, 0);
        report_prompt("that does not open keyslot %d", number);
    }
    return error_set(error, EKEYREJECTED,
                     "wrong passphrase for keyslot %d" HINT "nothing was changed; try again",
                     number);
}

static int read_piped_lines(struct keyring *keyring, const struct image *image, struct error *error)
{
    for (unsigned number = 2; keyring->missing; number++) {
        auto_release(secret_free) struct secret *line = NULL;
        int result = terminal_read_line("", false, &line, error);
        if (result < 0 || line->bytes == 0 ||
            (result = offer_typed(keyring, image, keyring->missing, line, error)) < 0)
            return result;
        if (result == 0)
            return error_set(error, EKEYREJECTED,
                             "line %u of standard input opens no further keyslot" HINT
                             "nothing was changed; give one passphrase a line",
                             number);
    }
    return 0;
}

/* Nobody knows the key of a keyslot that clevis made. Each keyslot's tokens get the whole time. */
static int ask_tokens(struct keyring *keyring, const struct convert_task *task, int number,
                      struct error *error)
{
    const struct key_request request = { .keyslot = number,
                                         .timeout_seconds = task->options->key.timeout_seconds };
    struct key_try try = { .request = &request,
                           .image = task->image,
                           .keyslots = luks_keyslot_set(number) };
    int kept = 0;
    if (!token_is_at_hand(task->image, &request))
        return 0;
    for (try.number = 1; kept == 0 && token_get(&try, error) == 0; try.number++) {
        if ((kept = offer(keyring, task->image, try.keyslots, try.secret, error)) == 0)
            report_warning("its key does not open keyslot %d", number);
        secret_free(TAKE(try.secret));
    }
    return MIN(kept, 0);
}

static int gather(struct keyring *keyring, struct convert_task *task, struct error *error)
{
    struct image *image = task->image;
    /* With nobody to ask for the other keyslots, tokens would be the only keys to stay. */
    struct key_request request = task->options->key;
    request.wants_own_key = !isatty(STDIN_FILENO);
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        if (luks_keyslot(image->luks, number) && luks_keyslot(image->luks, number)->opens_data)
            keyring->missing |= luks_keyslot_set(number);
    auto_release(secret_free) struct secret *first = NULL;
    int result =
        key_unlock(image, &request, &first, error) ?: keep(keyring, image->keyslot, first, error);
    if (result < 0 || request.keyslot != LUKS_ANY_KEYSLOT ||
        (result = offer(keyring, image, keyring->missing, first, error)) < 0)
        return result;
    result = isatty(STDIN_FILENO) || request.file ? 0 : read_piped_lines(keyring, image, error);
    for (uint32_t set = keyring->missing; set && result == 0; set &= set - 1)
        result = ask_tokens(keyring, task, __builtin_ctz(set), error);
    if (!isatty(STDIN_FILENO))
        return result;
    for (uint32_t set = keyring->missing; set && result == 0; set &= set - 1)
        result = ask_for_keyslot(keyring, image, __builtin_ctz(set), error);
    return result;
}

static int check_content(const struct image *image, uint32_t sector_bytes, struct error *error)
{
    auto_clear(content_sample_clear) struct content_sample sample = CONTENT_SAMPLE_NONE;
    int result =
        sector_bytes == image->spec.sector_bytes ? 0 : content_sample(&sample, image, error);
    if (result < 0 || !sample.start)
        return result;
    const struct contents contents = content_at(&sample.place, 0);
    return content_check_sector(&sample.place, &contents, sector_bytes, error);
}

static int confirm(const struct convert_task *task, uint32_t lost, const struct cipher_spec *cipher,
                   uint32_t sector_bytes, struct error *error)
{
    const struct image *image = task->image;
    if (lost)
        report_warning("these will be lost: %s", luks_keyslots_text(lost).text);
    for (int number = 0; number < LUKS_MAX_TOKENS; number++) {
        const struct luks_token *token = luks_token(image->luks, number);
        if (token && token->keyslots && !(token->keyslots & ~lost))
            report_warning("so will token %d (%s); bind it again afterwards", number, token->type);
    }
    return terminal_confirm(task->options->force, error,
                            "all %s of %s will be encrypted again under a new volume key, with %s "
                            "and %u-byte sectors; today's header backups will no longer fit it",
                            size_text(image_usable_bytes(image, &image->spec)).text,
                            image->data.name, cipher->name, sector_bytes);
}

static int begin(struct convert_task *task, struct error *error)
{
    const struct options *options = task->options;
    struct image *image = task->image;
    int result = convert_check_volume(task, error) ?: kdf_request_check(&options->kdf, error);
    if (result < 0)
        return result;
    struct volume_spec spec = image->spec;
    struct cipher_spec cipher;
    size_t key_bytes = luks_summary(image->luks)->key_bytes;
    if ((result = convert_choose_cipher(options, spec.cipher, &cipher, &key_bytes, error)) < 0)
        return result;
    if (options->image.encryption.cipher)
        TEXT_COPY(spec.cipher, cipher.luks_name);
    spec.sector_bytes = options->image.encryption.sector_bytes ?: spec.sector_bytes;
    if (image_usable_bytes(image, &image->spec) % spec.sector_bytes) {
        error_set(error, EINVAL,
                  "its size is not a multiple of %u bytes" HINT "leave out --sector-size",
                  spec.sector_bytes);
        return convert_blame(task, -EINVAL, error);
    }

    auto_clear(keyring_clear) struct keyring keyring = { .heirs.kdf = options->kdf };
    if ((result = gather(&keyring, task, error)) == 0)
        result = convert_blame(task,
                               pairing_confirm(image, options->force, error)
                                   ?: check_content(image, spec.sector_bytes, error),
                               error);
    if (result < 0 ||
        (result = confirm(task, keyring.missing, &cipher, spec.sector_bytes, error)) < 0)
        return result;
    task->job.old_key = TAKE(image->key);
    if (!(task->job.new_key = secret_random(key_bytes)))
        return error_no_memory(error);
    return convert_blame(task, convert_begin_reencrypt(&task->job, &spec, &keyring.heirs, error),
                         error);
}

static int abandon(struct convert_task *task, struct error *error)
{
    const struct image *image = task->image;
    const struct conversion *conversion = luks_conversion(image->luks);
    int result = conversion ? convert_check_abandon(&task->job, error)
                            : luks_volume_spec(image->luks, true, &(struct volume_spec){ 0 }, error)
                                  ?: error_set(error, EINVAL, "it has no conversion to abandon");
    if (result < 0)
        return error_prefix(error, "%s", image->data.name);
    result = convert_confirm_unguarded(task, error)
                 ?: terminal_confirm(task->options->force, error,
                                     "the %sion of %s will be dropped, and the volume be as before",
                                     conversion_verb(conversion->mode), image->data.name)
                 ?: convert_ask(task, convert_unlock_old, error);
    if (result < 0)
        return result;
    if (convert_abandon(&task->job, error) < 0)
        return error_prefix(error, "%s", image->header->name);
    report_done("Abandoned the conversion of %s", image->data.name);
    return 0;
}

static int convert(struct convert_task *task, struct error *error)
{
    int result = convert_open_volume(task, error);
    if (result < 0 || task->options->abandon)
        return result ?: abandon(task, error);
    const struct image *image = task->image;
    result = luks_conversion(image->luks) ? convert_resume(task, error)
                                          : begin(task, error) ?: convert_finish(task, error);
    if (result == -ENOTSUP && luks_conversion(image->luks) &&
        convert_check_abandon(&task->job, &(struct error){ 0 }) == 0 &&
        luks_conversion(image->luks)->mode == MODE_REENCRYPT)
        return error_hint(
            error, "nothing is converted yet; to drop the run: nbdcrypt reencrypt %s --abandon",
            image->words);
    if (result < 0)
        return result;
    report_done("Reencrypted %s under a new volume key", image->data.name);
    report_hint("earlier header backups no longer fit it; make a new one with: nbdcrypt header "
                "backup %s FILE",
                image->words);
    return 0;
}

static int reencrypt(const struct options *options, struct error *error)
{
    return convert_main(options, MODE_REENCRYPT, convert, error);
}

const struct verb verb_reencrypt = {
    .name = "reencrypt",
    .operands = "IMAGE",
    .summary = "give a volume a new volume key, or another cipher",
    .details =
        "Asks for each keyslot's passphrase, and names those that would be lost; --key-slot\n"
        "keeps only one. The cipher, the sector size and each key's derivation stay as they are\n"
        "unless they are given. After Ctrl-C or a power cut, the same command carries on.",
    .run = reencrypt,
};
