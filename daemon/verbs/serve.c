#include "base/path.h"
#include "base/text.h"
#include "daemon/key/unlock.h"
#include "daemon/server/listener.h"
#include "daemon/server/server.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>

/* Leaves room for the rest of the path in a socket's 107 bytes. */
#define MAX_RUNTIME_DIRECTORY_BYTES 64

static void remove_directory(char *path)
{
    rmdir(path);
    free(path);
}
DEFINE_RELEASE(char *, remove_directory);

static int make_private_socket_path(char **directory, char **path, struct error *error)
{
    const char *parent = getenv("XDG_RUNTIME_DIR");
    if (!parent || strlen(parent) > MAX_RUNTIME_DIRECTORY_BYTES || access(parent, W_OK) < 0)
        parent = "/tmp";
    auto_free char *pattern = text_format("%s/nbdcrypt-XXXXXX", parent);
    if (!pattern)
        return error_no_memory(error);
    if (!mkdtemp(pattern))
        return error_system(error, errno,
                            "cannot make a directory in %s" HINT
                            "name a place for the socket with --socket",
                            parent);
    *directory = TAKE(pattern);
    return (*path = text_format("%s/socket", *directory)) ? 0 : error_no_memory(error);
}

static int start_command(pid_t *pid, const char *command, const struct server *server,
                         const char *socket_path, struct error *error)
{
    auto_free char *uri = text_format("uri=%s", server_uri(server));
    auto_free char *unixsocket = text_format("unixsocket=%s", socket_path);
    if (!uri || !unixsocket)
        return error_no_memory(error);
    struct process_request request = {
        .argv = (const char *[]){ "/bin/sh", "-c", command, NULL },
        .environment = (const char *[]){ uri, unixsocket, NULL },
        .parent_death_signal = SIGTERM,
    };
    return process_start(pid, &request, error);
}

/* Until a signal or nbdkit's death; with a command, until that ends, and returns its status. */
static int await_end(const struct server *server, int signal_fd, pid_t command)
{
    struct pollfd events[] = { { signal_fd, POLLIN, 0 }, { server_death_fd(server), POLLIN, 0 } };
    for (;;) {
        struct signalfd_siginfo signal = { .ssi_signo = SIGCHLD };
        if (poll(events, 2, -1) < 0)
            continue;
        if (events[1].revents)
            signal.ssi_signo = SIGTERM, events[1].fd = -1;
        else if (read(signal_fd, &signal, sizeof signal) < 0)
            continue;
        bool stop = signal.ssi_signo != SIGCHLD;
        if (!command && stop)
            return 0;
        if (stop)
            kill(command, (int)signal.ssi_signo);
        int status = command ? process_wait(command, 0) : -ETIMEDOUT;
        if (status != -ETIMEDOUT)
            return status < 0 ? 1 : status;
    }
}

static int serve(const struct options *options, struct error *error)
{
    auto_free char *path = options->socket ? path_absolute(options->socket) : NULL;
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_image(&image, options, IMAGE_WRITE, error);
    if (result < 0 || (path && (result = listener_check(path, error)) < 0) ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0)
        return result;

    sigset_t signals;
    process_stop_signals(&signals);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN)
        sigdelset(&signals, SIGHUP); /* under nohup */
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    auto_close int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (signal_fd < 0)
        return error_system(error, errno, "cannot wait for signals");

    auto_release(remove_directory) char *directory = NULL;
    auto_release(server_free) struct server *server = NULL;
    if (!path && (result = make_private_socket_path(&directory, &path, error)) < 0)
        return result;
    const struct server_request request = { .image = image,
                                            .serving = options->attach.serving,
                                            .socket_path = path };
    if ((result = server_start(&server, &request, error)) < 0)
        return result;

    pid_t command = 0;
    if (options->run)
        result = start_command(&command, options->run, server, path, error);
    else
        report_line("%s", server_uri(server));
    if (ferror(stdout))
        result = error_set(error, EIO, "cannot write the URI to standard output");
    else if (!options->run && isatty(STDERR_FILENO))
        report_note("serving %s; Ctrl-C flushes it and stops", image->data.name);
    if (result == 0)
        result = await_end(server, signal_fd, command);
    int stopped = server_stop(server, error);
    return stopped < 0 ? stopped : result;
}

const struct verb verb_serve = {
    .name = "serve",
    .operands = "IMAGE",
    .summary = "serve the plaintext over NBD, on a private socket",
    .details = "Prints the NBD URI once a client can connect, and runs until it is interrupted.\n"
               "Example: nbdcrypt serve disk.img --run 'nbdinfo \"$uri\"'",
    .run = serve,
};
