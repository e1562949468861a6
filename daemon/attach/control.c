#include "daemon/attach/control.h"

#include "base/cleanup.h"
#include "daemon/interrupt.h"
#include "daemon/report.h"
#include "daemon/waiter.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define REQUEST_PATIENCE_MS 1000
#define REFRESH_PATIENCE_MS 10000
#define QUIET_WAIT_MS 10000
#define EXIT_PATIENCE_MS 10000

static int control_socket(const struct record *record, struct sockaddr_un *address)
{
    _Static_assert(RECORD_DIRECTORY_BYTES + sizeof(RECORD_CONTROL) <= sizeof(address->sun_path),
                   "a socket's path must fit");
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    snprintf(address->sun_path, sizeof(address->sun_path), "%s/" RECORD_CONTROL, record->directory);
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Returns the size of the message; 0 at the end, -1 on an error or after timeout_ms. */
static ssize_t receive(int fd, void *message, size_t bytes, int timeout_ms)
{
    if (waiter_wait(NULL, fd, timeout_ms) == 0)
        return -1;
    return recv(fd, message, bytes, MSG_DONTWAIT);
}

int control_listen(const struct record *record, struct error *error)
{
    struct sockaddr_un address;
    auto_close int fd = control_socket(record, &address);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_system(error, errno, "cannot listen on %s", address.sun_path);
    return take_fd(&fd);
}

int control_accept(int listener_fd, enum control_request *request)
{
    auto_close int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    char byte;
    if (fd < 0 || receive(fd, &byte, 1, REQUEST_PATIENCE_MS) != 1)
        return -1;
    *request = (unsigned char)byte;
    return take_fd(&fd);
}

void control_answer(int fd, int result, const struct error *error)
{
    struct outcome outcome = { .result = result };
    if (result < 0) {
        RECORD_SET(outcome.error.message, error->message);
        RECORD_SET(outcome.error.hint, error->hint);
    }
    send(fd, &outcome, sizeof(outcome), MSG_NOSIGNAL);
}

static int send_request(const struct record *record, char request)
{
    struct sockaddr_un address;
    auto_close int fd = control_socket(record, &address);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        send(fd, &request, 1, MSG_NOSIGNAL) < 0)
        return -1;
    return take_fd(&fd);
}

int control_refresh(struct record *record)
{
    auto_close int fd = send_request(record, CONTROL_REFRESH);
    if (fd < 0) /* it is starting or ending */
        return 0;
    if (waiter_wait(NULL, fd, REFRESH_PATIENCE_MS) == 0)
        return -ETIMEDOUT;
    record_load(record);
    return 0;
}

int control_close(const struct record *record, bool force, struct error *error)
{
    auto_close int fd = send_request(record, force ? CONTROL_FORCE : CONTROL_CLOSE);
    if (fd >= 0) /* the supervisor goes on without us */
        interrupt_resume(0, NULL);
    struct outcome outcome;
    if (fd >= 0 && waiter_wait(NULL, fd, QUIET_WAIT_MS) == 0)
        report_note("waiting for %s to take the last writes", record->name);
    if (fd < 0 || receive(fd, &outcome, sizeof(outcome), -1) != sizeof(outcome))
        return error_set(error, ESRCH, "the supervisor of %s does not answer", record->name);
    *error = outcome.error;

    /* After a refusal the supervisor hangs up at once; otherwise its exit does, which a thread
     * that is stuck in a dead disk can hold up for ever. */
    char nothing;
    receive(fd, &nothing, 1, outcome.result < 0 ? EXIT_PATIENCE_MS : -1);
    return outcome.result;
}
