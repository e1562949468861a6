#include "daemon/key/sources.h"

#include "base/fd.h"
#include "base/text.h"
#include "daemon/key/program.h"
#include "daemon/key/token.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"

#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <systemd/sd-daemon.h>

#define PERSON_TRIES 3
#define NULL_DEVICE makedev(1, 3)
#define OWN_TERMINAL makedev(5, 0) /* /dev/tty */

/* A terminal would echo a key that is read as a file, so it is asked in the usual way. */
static const char *unless_terminal(const char *key_file)
{
    return key_file && strcmp(key_file, "-") == 0 && isatty(STDIN_FILENO) ? NULL : key_file;
}

static int read_key_file(const char *path, struct key_extent extent, struct secret **passphrase,
                         struct error *error)
{
    if (strcmp(path, "-") == 0)
        return key_file_read_fd(STDIN_FILENO, "standard input", extent, passphrase, error);
    bool exposed = false;
    int result = key_file_read(path, extent, passphrase, &exposed, error);
    if (result == 0 && exposed)
        report_warning("every user can read the key file; run: chmod 600 %s",
                       shell_word(path).text);
    return result;
}

static int ask(const char *question, const char *volume_name, struct secret **passphrase,
               struct error *error)
{
    char prompt[512];
    snprintf(prompt, sizeof prompt, "%s for %.400s: ", question, volume_name);
    return terminal_read_line(prompt, false, passphrase, error);
}

static int refuse_none(const struct key_request *request, struct error *error)
{
    return error_set(error, EINVAL,
                     "no passphrase was given" HINT "type one, pipe one in, or use %s",
                     request->file_flag ?: "--key-file");
}

static bool has_credential(const struct key_request *request)
{
    return request->credential;
}

static int from_credential(struct key_try *try, struct error *error)
{
    const char *directory = secure_getenv("CREDENTIALS_DIRECTORY"),
               *name = try->request->credential;
    auto_free char *path = directory ? text_format("%s/%s", directory, name) : NULL;
    if (path && access(path, F_OK) == 0)
        return read_key_file(path, try->request->extent, &try->secret, error);
    return error_set(
        error, ENOKEY,
        "systemd did not pass the credential \"%s\"" HINT
        "put it in /etc/credstore or /etc/credstore.encrypted, then run: systemctl daemon-reload",
        name);
}

static bool has_file(const struct key_request *request)
{
    return unless_terminal(request->file);
}

static int from_file(struct key_try *try, struct error *error)
{
    return read_key_file(try->request->file, try->request->extent, &try->secret, error);
}

static bool has_command(const struct key_request *request)
{
    return request->command;
}

static int from_command(struct key_try *try, struct error *error)
{
    const struct key_request *request = try->request;
    unsigned seconds = request->timeout_seconds ?: KEY_PROGRAM_PATIENT_SECONDS;
    struct deadline deadline = deadline_in(seconds * 1e3);
    const char *argv[] = { "/bin/sh", "-c", request->command, NULL };
    const struct key_program command = { .argv = argv, .what = "the key command" };

    for (unsigned run = 1;; run++) {
        report_note("running the key command, try %u", run);
        sd_notifyf(0, "STATUS=Running the key command, try %u", run);
        int result = key_program_run(&command, &deadline, &try->secret, error);
        if (result != -ETIMEDOUT && (result != -ENOKEY || !request->patient))
            return result;
        unsigned pause = key_program_pause(run, &deadline);
        if (!pause)
            return error_hint(
                error, "its limit is %u s; key-timeout in the configuration changes that", seconds);
        report_warning("%s; trying again in %u s", error->message, pause);
        sleep(pause);
    }
}

static void explain_command(const struct secret *output, struct error *error)
{
    if (output->data[output->bytes - 1] == '\n')
        error_hint(error, "the command's output ends in a newline, which counts as part of the "
                          "key; to drop it, append: | tr -d '\\n'");
}

static bool is_unattended(const struct key_request *request)
{
    return request->service;
}

static int from_agent(struct key_try *try, struct error *error)
{
    const struct key_request *request = try->request;
    char id[128], prompt[128];
    snprintf(id, sizeof id, "--id=nbdcrypt:%s", request->service);
    snprintf(prompt, sizeof prompt, "%s for the volume %s:",
             try->number > 1 ? "Wrong; try again. Passphrase" : "Passphrase", request->service);
    const char *argv[] = {
        "systemd-ask-password",  "--no-tty", "-n",   "--timeout=0",
        "--icon=drive-harddisk", id,         prompt, NULL,
    };
    struct deadline deadline =
        deadline_in(request->timeout_seconds ? request->timeout_seconds * 1e3 : -1);
    report_note("waiting for the passphrase; to give it, run: systemd-tty-ask-password-agent");
    sd_notify(0, "STATUS=Waiting for the passphrase: run systemd-tty-ask-password-agent");
    const struct key_program agent = { .argv = argv, .what = "the password agent" };
    return key_program_run(&agent, &deadline, &try->secret, error);
}

static bool has_terminal(const struct key_request *request)
{
    (void)request;
    return isatty(STDIN_FILENO);
}

static int from_terminal(struct key_try *try, struct error *error)
{
    return ask("Passphrase", try->image->data.name, &try->secret, error);
}

static bool may_be_piped(const struct key_request *request)
{
    return !is_unattended(request) && !has_terminal(request);
}

/* An empty line is a passphrase, but input without even that is none. */
static int from_pipe(struct key_try *try, struct error *error)
{
    int result = terminal_read_piped_line(&try->secret, error);
    return result == 0 && !try->secret ? KEY_NOT_HERE : result;
}

static int from_nowhere(struct key_try *try, struct error *error)
{
    return refuse_none(try->request, error);
}

static const struct key_source sources[] = {
    { has_credential, from_credential, 1, key_file_hint },
    { has_file, from_file, 1, key_file_hint },
    { has_command, from_command, 1, explain_command },
    { may_be_piped, from_pipe, 1, NULL },
    { token_is_wanted, token_get, KEY_UNTIL_EXHAUSTED, NULL },
    { is_unattended, from_agent, PERSON_TRIES, NULL },
    { has_terminal, from_terminal, PERSON_TRIES, NULL },
    { NULL, from_nowhere, 1, NULL },
};

const struct key_source *key_source_after(const struct key_source *source,
                                          const struct key_request *request)
{
    source = source ? source + 1 : sources;
    while (source->applies && !source->applies(request))
        source++;
    return source;
}

static bool has_extent(const struct key_request *request)
{
    return request->extent.offset_bytes || request->extent.bytes;
}

int key_request_check(const struct key_request *request, struct error *error)
{
    if (!has_extent(request) || has_file(request) || has_credential(request))
        return 0;
    return error_set(error, EINVAL,
                     "a key's offset and size need a key file" HINT
                     "name the file, or - for a pipe; or leave them out");
}

/* The path of the request's file, or NULL for standard input. */
static const char *named_file(const struct key_request *request)
{
    return request->file && strcmp(request->file, "-") != 0 ? request->file : NULL;
}

/* /dev/null is left to be reported as empty, and at the user's own terminal a person types. */
static int refuse_device(const char *path, struct error *error)
{
    struct stat status;
    if ((path ? stat(path, &status) : fstat(STDIN_FILENO, &status)) < 0 ||
        !S_ISCHR(status.st_mode) || status.st_rdev == NULL_DEVICE ||
        status.st_rdev == OWN_TERMINAL ||
        (isatty(STDIN_FILENO) && (!path || file_is_same(STDIN_FILENO, path))))
        return 0;
    return error_set(error, EINVAL,
                     "%s is a character device, which may never give the same key again" HINT
                     "keep the key in a file: (umask 077; head -c 64 /dev/urandom > FILE)",
                     path ?: "standard input");
}

/* As unused disks and flash memory are. To PBKDF2, a few zeroes are the empty passphrase. */
static bool is_blank(const struct secret *key)
{
    uint8_t any = 0, all = 0xff;
    for (size_t i = 0; i < key->bytes; i++) {
        any |= key->data[i];
        all &= key->data[i];
    }
    return (any == 0) | (all == 0xff);
}

static void warn_if_blank(const struct secret *key, const char *name)
{
    if (is_blank(key))
        report_warning("%s is blank (all 0x00 or 0xff), so anyone can guess the key", name);
}

static int read_new_file(const struct key_request *request, struct secret **passphrase,
                         struct error *error)
{
    const char *name = named_file(request) ?: "standard input";
    auto_release(secret_free) struct secret *key = NULL;
    int result = read_key_file(request->file, request->extent, &key, error);
    if (result < 0)
        return result;
    if (key->bytes == 0)
        return error_set(error, EINVAL,
                         "%s is empty, so there is no key" HINT
                         "put the passphrase in it, without a final newline",
                         name);
    if (has_extent(request) && is_blank(key))
        return error_set(error, EINVAL,
                         "that part of %s is blank, so anyone could guess the key" HINT
                         "check the offset, or first fill the part from /dev/urandom",
                         name);
    warn_if_blank(key, name);
    *passphrase = TAKE(key);
    return 0;
}

int key_read_new(const struct key_request *request, const char *volume_name,
                 struct secret **passphrase, struct error *error)
{
    int result = key_request_check(request, error) ?: refuse_device(named_file(request), error);
    if (result < 0 || has_file(request))
        return result ?: read_new_file(request, passphrase, error);
    auto_release(secret_free) struct secret *first = NULL, *second = NULL;
    if ((result = ask("New passphrase", volume_name, &first, error)) < 0)
        return result;
    if (first->bytes == 0)
        return refuse_none(request, error);
    warn_if_blank(first, "the new passphrase");
    if (isatty(STDIN_FILENO)) {
        result = terminal_read_line("Type the passphrase again: ", false, &second, error);
        if (result < 0)
            return result;
        if (first->bytes != second->bytes ||
            sodium_memcmp(first->data, second->data, first->bytes) != 0) {
            return error_set(error, EKEYREJECTED,
                             "the two passphrases do not match" HINT
                             "nothing was changed; try again");
        }
    }
    *passphrase = TAKE(first);
    return 0;
}

bool key_is_in(int fd, const char *key_file)
{
    struct stat status;
    return key_file && fstat(fd, &status) == 0 &&
           (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) &&
           file_is_same(fd, strcmp(key_file, "-") == 0 ? "/proc/self/fd/0" : key_file);
}
