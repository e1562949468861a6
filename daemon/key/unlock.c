#include "daemon/key/unlock.h"

#include "daemon/key/recovery.h"
#include "daemon/system/report.h"
#include "volume/cipher_spec.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#define TURN_DIRECTORY "/run/nbdcrypt-service" /* the unit's RuntimeDirectory= */

/* Services take turns to derive their keys, since each may need most of the memory. Returns a
 * descriptor that holds the turn until it is closed, or -1 where there is no place for the lock.
 * The directory is private, or anyone could keep the volumes waiting. */
static int take_turn(void)
{
    const char *directory = secure_getenv("RUNTIME_DIRECTORY") ?: TURN_DIRECTORY;
    mkdir(directory, 0700);
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0) {
        report_note("waiting while another volume unlocks");
        sd_notify(0, "STATUS=Waiting while another volume unlocks");
        while (flock(fd, LOCK_EX) < 0 && errno == EINTR)
            ;
    }
    sd_notify(0, "STATUS=Unlocking");
    return fd;
}

/* The size of a plain volume's key, or 0 where only the key file can tell. */
static size_t plain_key_bytes(const struct image *image, const struct cipher_spec *cipher)
{
    return image->request.encryption.key_bits / 8
               ?: cipher->kind == CIPHER_WIDE ? cipher->key_bytes
                                              : 0;
}

/* Serpent takes keys of any size, so a wrong file would pass. Usual are 128, 192 and 256 bits. */
static bool is_odd_serpent_key(const struct cipher_spec *cipher, size_t bytes)
{
    return cipher->narrow.mode.cipher == BLOCK_SERPENT &&
           (bytes < cipher->key_bytes / 2 || bytes % (cipher->key_bytes / 4));
}

/* As cryptsetup does, take the start of the key file. A key of unknown size is all of it. */
static int unlock_plain(struct image *image, const struct key_try *try, struct error *error)
{
    const struct secret *file = try->secret;
    struct cipher_spec cipher;
    int result = cipher_spec_parse(&cipher, image->spec.cipher, error);
    if (result < 0)
        return result;
    size_t known_bytes = plain_key_bytes(image, &cipher), key_bytes = known_bytes ?: file->bytes;
    if (file->bytes == 0 || file->bytes < key_bytes || key_bytes > VOLUME_MAX_KEY_BYTES)
        return error_set(error, EINVAL,
                         "the key file has %zu bytes, and %s needs %zu" HINT
                         "in plain mode it is the raw key; see --key-size",
                         file->bytes, cipher.name, known_bytes ?: cipher.key_bytes);
    if (!known_bytes && !try->request->extent.bytes && is_odd_serpent_key(&cipher, key_bytes))
        return error_set(error, EINVAL,
                         "the key file has %zu bytes, an unusual size for %s" HINT
                         "state the key's size: --key-size BITS, or --keyfile-size BYTES",
                         file->bytes, cipher.name);
    image->key = secret_copy(file->data, key_bytes);
    return image->key ? 0 : error_no_memory(error);
}

static int unlock_image(void *context, const struct key_try *try, struct error *error)
{
    struct image *image = context;
    if (!image->luks)
        return unlock_plain(image, try, error);
    int result = luks_unlock(image->luks, image->header->store, try->secret, try->keyslots,
                             &image->key, error);
    if (result < 0)
        return error_prefix(error, "%s", image->header->name);
    image->keyslot = result;
    return 0;
}

struct key_use {
    key_user *user;
    void *context;
    struct secret **passphrase;
};

/* A recovery key that was copied by hand gives way to its proper spelling, unless it opens as it
 * is. */
static int use_secret(const struct key_use *use, struct key_try *try, struct error *error)
{
    /* Only now: waiting for a person must not hold up other volumes. */
    auto_close int turn_fd = try->request->service ? take_turn() : -1;
    int result = use->user(use->context, try, error);
    struct secret *proper = result < 0 && try->image->luks ? recovery_respell(try->secret) : NULL;
    if (proper) {
        secret_free(try->secret);
        try->secret = proper;
        result = use->user(use->context, try, error);
    }
    secret_wipe_stack();
    if (result == 0 && secret_lock_failed())
        report_warning("keys could not be locked in memory, and may reach swap; raise ulimit -l");
    if (result == 0 && use->passphrase)
        *use->passphrase = TAKE(try->secret);
    return result;
}

static int ask_source(const struct key_source *source, const struct key_use *use,
                      struct key_try try, struct error *error)
{
    for (try.number = 1;; try.number++) {
        try.keyslots = luks_keyslot_set(try.request->keyslot) & ~try.request->passed_over;
        int result = source->get(&try, error);
        if (result != 0)
            return result;
        result = use_secret(use, &try, error);
        if (result == -EKEYREJECTED && source->explain)
            source->explain(try.secret, error);
        secret_free(TAKE(try.secret));
        if (result < 0 && source->tries == KEY_UNTIL_EXHAUSTED)
            report_warning("its key does not open %s", error->message);
        else if (result == -EKEYREJECTED && try.number < source->tries)
            report_prompt("%s; try again", error->message);
        else
            return result;
    }
}

int key_ask(const struct key_request *request, const struct image *image, key_user *user,
            void *context, struct secret **passphrase, struct error *error)
{
    const struct key_use use = { user, context, passphrase };
    int result = key_request_check(request, error) ?: KEY_NOT_HERE;
    for (const struct key_source *source = NULL; result == KEY_NOT_HERE;) {
        source = key_source_after(source, request);
        result =
            ask_source(source, &use, (struct key_try){ .request = request, .image = image }, error);
    }
    return result;
}

int key_unlock(struct image *image, const struct key_request *request, struct secret **passphrase,
               struct error *error)
{
    struct key_request wanted = *request;
    if (!image->luks && !request->file && !request->service)
        return error_set(error, EINVAL,
                         "plain mode needs --key-file" HINT
                         "that file is the raw key, and not a passphrase");
    if (image->luks && luks_check_keyslot(image->luks, request->keyslot, error) < 0)
        return error_prefix(error, "%s", image->header->name);
    /* The rest of a whole disk would be too much to read. */
    struct cipher_spec cipher;
    if (!image->luks && request->extent.offset_bytes && !request->extent.bytes &&
        cipher_spec_parse(&cipher, image->spec.cipher, error) == 0)
        wanted.extent.bytes = plain_key_bytes(image, &cipher);
    return key_ask(&wanted, image, unlock_image, image, passphrase, error);
}
