#include "daemon/server/listener.h"

#include "base/cleanup.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    memcpy(address.sun_path, path, strnlen(path, sizeof address.sun_path - 1));
    return address;
}

int listener_check(const char *path, struct error *error)
{
    struct sockaddr_un address = address_of(path);
    struct stat status;
    if (strlen(path) >= sizeof address.sun_path)
        return error_set(error, EINVAL,
                         "the socket's path is too long: %s" HINT
                         "give --socket a path of at most %zu bytes",
                         path, sizeof address.sun_path - 1);
    if (lstat(path, &status) < 0)
        return 0;
    auto_close int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (S_ISSOCK(status.st_mode) &&
        connect(probe, (struct sockaddr *)&address, sizeof address) < 0 && errno == ECONNREFUSED)
        return 0;
    return error_set(error, EBUSY, "%s %s" HINT "give --socket another path", path,
                     S_ISSOCK(status.st_mode) ? "is in use by a running server"
                                              : "exists and is not a socket");
}

int listener_open(const char *path, struct error *error)
{
    int result = listener_check(path, error);
    if (result < 0)
        return result;
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    struct sockaddr_un address = address_of(path);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(0177);
    result = fd < 0 ? -1 : bind(fd, (struct sockaddr *)&address, sizeof address);
    umask(mask);
    if (result < 0 || listen(fd, SOMAXCONN) < 0)
        return error_system(
            error, errno,
            "cannot listen on %s" HINT "give --socket a path in a directory of your own", path);
    return take_fd(&fd);
}
