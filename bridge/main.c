/* nbdcrypt-bridge SOCKET DIRECTORY NAME shows the volume that nbdkit serves on SOCKET as the file
 * DIRECTORY/NAME. A volume's supervisor starts it, kills it, and reports what it prints. */
#include "base/memory.h"
#include "base/secret.h"
#include "bridge/file.h"
#include "bridge/relay.h"

#include <signal.h>
#include <stdio.h>

static int serve(const char *socket_path, const char *directory, const char *name,
                 struct error *error)
{
    static struct relay relay;
    static struct file file;
    int result = relay_start(&relay, socket_path, error)
                     ?: file_mount(&file, directory, name, &relay, error);
    while (result == 0) {
        struct pollfd events[] = { file_event(&file), relay_event(&relay) };
        if (poll(events, 2, -1) < 0 && errno != EINTR)
            return error_system(error, errno, "cannot wait for requests");
        if (events[0].revents)
            result = file_receive(&file, error);
        result = result ?: relay_advance(&relay, events[1].revents, error);
    }
    return result;
}

int main(int argc, char **argv)
{
    struct error error = { .message = "this program is for nbdcrypt's own use" };
    secret_protect_process(); /* plaintext passes through it */
    memory_lock_if_flusher();
    signal(SIGPIPE, SIG_IGN);
    if (argc == 4)
        serve(argv[1], argv[2], argv[3], &error);
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
