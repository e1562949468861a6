#include "daemon/key/sources.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/key_file.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#define PERSON_TRIES 3
#define COMMAND_DEFAULT_SECONDS 90
#define LONGEST_PAUSE_SECONDS 16
#define MAX_OUTPUT_BYTES 65536

/* A terminal would echo a key that is read as a file, so it is asked in the usual way. */
static const char *unless_terminal(const char *key_file)
{
    return key_file && strcmp(key_file, "-") == 0 && isatty(STDIN_FILENO) ? NULL : key_file;
}

static int read_key_file(const char *path, struct secret **passphrase, struct error *error)
{
    if (strcmp(path, "-") == 0)
        return key_file_read_fd(STDIN_FILENO, "standard input", passphrase, error);
    bool exposed = false;
    int result = key_file_read(path, passphrase, &exposed, error);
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

static int refuse_empty(struct secret **passphrase, struct error *error)
{
    if ((*passphrase)->bytes > 0)
        return 0;
    secret_free(TAKE(*passphrase));
    return error_set(error, EINVAL,
                     "no passphrase was given" HINT "type one, pipe one in, or use --key-file");
}

/* Read to the end of the output, and shorten key to it. Filling key is -EFBIG. */
static int read_output(int fd, const struct deadline *deadline, struct secret *key)
{
    for (size_t done = 0; done < key->bytes;) {
        int ready =
            poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, deadline_left_ms(deadline));
        if (ready == 0)
            return -ETIMEDOUT;
        ssize_t count = ready < 0 ? -1 : read(fd, key->data + done, key->bytes - done);
        if (count < 0 && errno != EINTR)
            return -errno;
        if (count == 0) {
            key->bytes = done;
            return 0;
        }
        done += (size_t)MAX(count, 0);
    }
    return -EFBIG;
}

/* Take a program's standard output byte for byte; what names it in messages. Returns -ENOKEY if it
 * fails or prints nothing, and -ETIMEDOUT at the deadline, when it is killed with its children. */
static int run_program(const char *const *argv, const char *what, const struct deadline *deadline,
                       struct secret **key, struct error *error)
{
    auto_release(secret_free) struct secret *output = secret_new(MAX_OUTPUT_BYTES + 1);
    if (!output)
        return error_no_memory(error);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot run %s", what);
    auto_close int from_child = ends[0];

    const int fds[] = { -1, ends[1], STDERR_FILENO };
    const struct process_request request = {
        .argv = argv,
        .fds = fds,
        .fd_count = COUNT_OF(fds),
        .own_session = true,
        .parent_death_signal = SIGTERM,
    };
    pid_t pid;
    int status = process_start(&pid, &request, error);
    close(ends[1]);
    if (status < 0)
        return status;

    status = read_output(from_child, deadline, output);
    if (status == 0)
        status = process_wait(pid, deadline_left_ms(deadline));
    if (status < 0) {
        kill(-pid, SIGKILL);
        process_wait(pid, -1);
    }

    if (status == -ETIMEDOUT)
        return error_set(error, ETIMEDOUT, "%s gave no key in time", what);
    if (status == -EFBIG)
        return error_set(error, EFBIG, "%s printed over %s, too much for a key", what,
                         size_text(MAX_OUTPUT_BYTES).text);
    if (status < 0)
        return error_system(error, status, "cannot read from %s", what);
    if (status > 0)
        return error_set(error, ENOKEY, "%s failed with status %d", what, status);
    if (output->bytes == 0)
        return error_set(error, ENOKEY, "%s gave an empty key", what);
    *key = TAKE(output);
    return 0;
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
        return read_key_file(path, &try->secret, error);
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
    return read_key_file(try->request->file, &try->secret, error);
}

static bool has_command(const struct key_request *request)
{
    return request->command;
}

static int from_command(struct key_try *try, struct error *error)
{
    const struct key_request *request = try->request;
    unsigned seconds = request->timeout_seconds ?: COMMAND_DEFAULT_SECONDS;
    struct deadline deadline = deadline_in(seconds * 1e3);
    const char *argv[] = { "/bin/sh", "-c", request->command, NULL };

    /* At boot the network or the TPM may not be there yet. */
    for (int run = 1, pause = 1;; run++, pause = MIN(2 * pause, LONGEST_PAUSE_SECONDS)) {
        report_note("running the key command, try %d", run);
        sd_notifyf(0, "STATUS=Running the key command, try %d", run);
        int result = run_program(argv, "the key command", &deadline, &try->secret, error);
        if (result != -ETIMEDOUT && (result != -ENOKEY || !request->patient))
            return result;
        if (deadline_left_ms(&deadline) <= pause * 1000)
            return error_hint(
                error, "its limit is %u s; key-timeout in the configuration changes that", seconds);
        report_warning("%s; trying again in %d s", error->message, pause);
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
    return run_program(argv, "the password agent", &deadline, &try->secret, error);
}

static bool has_terminal(const struct key_request *request)
{
    (void)request;
    return isatty(STDIN_FILENO);
}

/* cryptsetup lets a terminal set an empty passphrase, so one may be typed. */
static int from_terminal(struct key_try *try, struct error *error)
{
    return ask("Passphrase", try->volume_name, &try->secret, error);
}

static int from_pipe(struct key_try *try, struct error *error)
{
    return from_terminal(try, error) ?: refuse_empty(&try->secret, error);
}

static const struct key_source sources[] = {
    { has_credential, from_credential, 1, key_file_hint },
    { has_file, from_file, 1, key_file_hint },
    { has_command, from_command, 1, explain_command },
    { is_unattended, from_agent, PERSON_TRIES, NULL },
    { has_terminal, from_terminal, PERSON_TRIES, NULL },
    { NULL, from_pipe, 1, NULL },
};

const struct key_source *key_source_for(const struct key_request *request)
{
    const struct key_source *source = sources;
    while (source->applies && !source->applies(request))
        source++;
    return source;
}

int key_read_new(const char *key_file, const char *volume_name, struct secret **passphrase,
                 struct error *error)
{
    if (unless_terminal(key_file))
        return read_key_file(key_file, passphrase, error);
    auto_release(secret_free) struct secret *first = NULL, *second = NULL;
    int result = ask("New passphrase", volume_name, &first, error);
    if (result < 0 || (result = refuse_empty(&first, error)) < 0)
        return result;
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
