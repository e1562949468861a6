#include "base/path.h"
#include "base/text.h"
#include "daemon/key/unlock.h"
#include "daemon/server/listener.h"
#include "daemon/server/server.h"
#include "daemon/system/foreground.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <string.h>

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

static int start_command(struct foreground *foreground, const char *command,
                         const struct server *server, const char *socket_path, struct error *error)
{
    auto_free char *uri = text_format("uri=%s", server_uri(server));
    auto_free char *unixsocket = text_format("unixsocket=%s", socket_path);
    if (!uri || !unixsocket)
        return error_no_memory(error);
    return foreground_start(foreground, command, (const char *[]){ uri, unixsocket, NULL }, error);
}

static int serve(const struct options *options, struct error *error)
{
    auto_free char *path = options->socket ? path_absolute(options->socket) : NULL;
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_image(&image, options, IMAGE_WRITE, error);
    if (result < 0 || (path && (result = listener_check(path, error)) < 0) ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0)
        return result;

    auto_clear(foreground_clear) struct foreground foreground = FOREGROUND_NONE;
    if ((result = foreground_begin(&foreground, error)) < 0)
        return result;

    auto_release(remove_directory) char *directory = NULL;
    auto_release(server_free) struct server *server = NULL;
    if (!path && (result = make_private_socket_path(&directory, &path, error)) < 0)
        return result;
    const struct server_request request = { .image = image,
                                            .serving = options->attach.serving,
                                            .socket_path = path };
    if ((result = server_start(&server, &request, error)) < 0)
        return result;

    if (options->run)
        result = start_command(&foreground, options->run, server, path, error);
    else
        report_line("%s", server_uri(server));
    if (ferror(stdout))
        result = error_set(error, EIO, "cannot write the URI to standard output");
    else if (!options->run && isatty(STDERR_FILENO))
        report_note("serving %s; Ctrl-C flushes it and stops", image->data.name);
    if (result == 0)
        result = foreground_wait(&foreground, server_death_fd(server));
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
