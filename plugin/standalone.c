#include "plugin/standalone.h"

#include <nbdkit-filter.h>

#include "base/key_file.h"
#include "io/file_store.h"
#include "io/lock.h"
#include "plugin/complain.h"
#include "volume/luks/protect.h"

#include <string.h>

static struct secret *passphrase;
static bool from_key_file;
static int keyslot = LUKS_ANY_KEYSLOT;
static int header_fd = -1;
static bool allow_discards;
static struct error refusal; /* why the volume must not be written, if so */

static int read_passphrase(const char *value, struct error *error)
{
    char *text;
    if (!strchr("+-", value[0]) || !value[0])
        return error_set(error, EINVAL,
                         "a passphrase among the arguments is visible to every user" HINT
                         "use passphrase=-, passphrase=+FILE or key-file=FILE");
    if (nbdkit_read_password(value, &text) < 0)
        return error_set(error, EINVAL, "cannot read the passphrase");
    passphrase = secret_copy(text, strlen(text));
    explicit_bzero(text, strlen(text));
    free(text);
    return passphrase ? 0 : error_no_memory(error);
}

static int read_key_file(const char *path, struct error *error)
{
    if (strcmp(path, "-") != 0)
        return key_file_read(path, KEY_WHOLE_FILE, &passphrase, NULL, error);
    if (!nbdkit_stdio_safe())
        return error_set(error, EINVAL, "key-file=- cannot be used with nbdkit -s");
    return key_file_read_fd(STDIN_FILENO, "standard input", KEY_WHOLE_FILE, &passphrase, error);
}

int standalone_config(const char *key, const char *value)
{
    struct error error;
    int result;
    if (strcmp(key, "key-slot") == 0)
        return nbdkit_parse_int(key, value, &keyslot) < 0 ? -1 : 1;
    if (strcmp(key, "allow-discards") == 0)
        return parse_flag(value, &allow_discards) < 0 ? -1 : 1;
    if (strcmp(key, "header") == 0) {
        result = header_fd = disk_open(value, false, &error);
    } else if (strcmp(key, "key-file") == 0 || strcmp(key, "passphrase") == 0) {
        secret_free(TAKE(passphrase));
        from_key_file = strcmp(key, "key-file") == 0;
        result = from_key_file ? read_key_file(value, &error) : read_passphrase(value, &error);
    } else {
        return 0;
    }
    return result < 0 ? complain(&error) : 1;
}

int standalone_config_complete(void)
{
    if (passphrase)
        return 0;
    nbdkit_error("the crypt filter needs a key: give key-file=FILE or passphrase=-");
    return -1;
}

int standalone_unlock(struct store *store, struct volume_spec *spec, struct secret **key,
                      struct error *error)
{
    auto_release(secret_free) struct secret *secret = TAKE(passphrase);
    auto_close int fd = take_fd(&header_fd);
    auto_release(store_free) struct store *detached = NULL;
    auto_release(luks_free) struct luks *luks = NULL;
    int result = fd < 0 ? 0 : file_store_new(&detached, fd, NULL, error);
    struct store *header = detached ? detached : store;
    if (result < 0 || (result = luks_read(&luks, header, error)) < 0 ||
        (result = luks_volume_spec(luks, detached != NULL, spec, error)) < 0)
        return result;
    if (detached && luks_protect(store, spec, luks, error) < 0)
        refusal = *error;
    spec->allow_discards |= allow_discards;
    if (keyslot < LUKS_ANY_KEYSLOT || keyslot >= LUKS_MAX_KEYSLOTS)
        return error_set(error, EINVAL, "key-slot takes a number from 0 to %d",
                         LUKS_MAX_KEYSLOTS - 1);
    result = luks_unlock(luks, header, secret, luks_keyslot_set(keyslot), key, error);
    secret_wipe_stack();
    if (result == -EKEYREJECTED && from_key_file)
        key_file_hint(secret, error);
    return result;
}

int standalone_check_writable(struct error *error)
{
    *error = refusal;
    return refusal.result;
}
