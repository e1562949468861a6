#include "daemon/attach/control.h"

#include "base/clock.h"
#include "base/text.h"
#include "daemon/image/address.h"
#include "daemon/server/server.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/report.h"

#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#define READ_PATIENCE_MS 5000
#define REFRESH_PATIENCE_MS 10000
#define QUIET_WAIT_MS 10000
#define EXIT_PATIENCE_MS 10000

static int control_socket(const struct record *record, struct sockaddr_un *address)
{
    _Static_assert(RECORD_DIRECTORY_BYTES + sizeof(RECORD_CONTROL) <= sizeof address->sun_path,
                   "a socket's path must fit");
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    snprintf(address->sun_path, sizeof address->sun_path, "%s/" RECORD_CONTROL, record->directory);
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
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_system(error, errno, "cannot listen on %s", address.sun_path);
    return take_fd(&fd);
}

static int send_request(const struct record *record, char request)
{
    struct sockaddr_un address;
    auto_close int fd = control_socket(record, &address);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        send(fd, &request, 1, MSG_NOSIGNAL) < 0)
        return -1;
    return take_fd(&fd);
}

/* Returns 0 or -ETIMEDOUT. A supervisor of an earlier release answers by saving the record. */
static int refresh(struct record *record)
{
    auto_close int fd = send_request(record, CONTROL_REFRESH);
    auto_free char *text = calloc(1, RECORD_MAX_TEXT_BYTES);
    if (fd < 0 || !text) /* it is starting or ending */
        return 0;
    if (waiter_wait(NULL, fd, REFRESH_PATIENCE_MS) == 0)
        return -ETIMEDOUT;
    if (receive(fd, text, RECORD_MAX_TEXT_BYTES - 1, 0) > 0 && text[0] == '{')
        record_from_text(record, text);
    else
        record_load(record);
    return 0;
}

/* Past the device, which would wait without a limit; and the last byte, which a journal in memory
 * is least likely to hold. Returns 0, -EIO or -ETIMEDOUT. */
static int read_a_byte(const struct record *record, char *byte)
{
    auto_release(nbd_close) struct nbd_handle *nbd = nbd_create();
    if (!nbd || nbd_aio_connect_unix(nbd, record_path(record, RECORD_SOCKET).text) < 0)
        return -EIO;
    struct deadline deadline = deadline_in(READ_PATIENCE_MS);
    for (int64_t request = 0; !deadline_has_passed(&deadline);) {
        if (request == 0 && nbd_aio_is_ready(nbd))
            request = nbd_aio_pread(nbd, byte, 1, record->size_bytes - 1, NBD_NULL_COMPLETION, 0);
        int done = request > 0 ? nbd_aio_command_completed(nbd, request) : (int)request;
        if (done > 0)
            nbd_aio_disconnect(nbd, 0);
        if (done != 0 || nbd_poll(nbd, 100) < 0)
            return done > 0 ? 0 : -EIO;
    }
    return -ETIMEDOUT;
}

void control_check_health(struct record *record)
{
    if (refresh(record) < 0)
        record->stalled = true;
    /* The supervisor notices a disk that has gone, but an idle connection tells nobody. */
    if (record->stalled || !record->ready || record->failure[0] || record->trouble[0] ||
        !address_is(record->backing))
        return;
    uint64_t failed_checks = record->failed_checks;
    char byte;
    int result = read_a_byte(record, &byte);
    explicit_bzero(&byte, sizeof byte);
    if (result == -EIO && refresh(record) == 0 && record->failed_checks == failed_checks)
        TEXT_COPY(record->trouble, "its server has gone, or refuses to read");
    record->stalled = result == -ETIMEDOUT;
}

int control_close(const struct record *record, bool force, struct error *error)
{
    auto_close int fd = send_request(record, force ? CONTROL_FORCE : CONTROL_CLOSE);
    if (fd >= 0) /* the supervisor goes on without us */
        interrupt_resume(0, NULL);
    if (fd >= 0 && waiter_wait(NULL, fd, QUIET_WAIT_MS) == 0)
        report_note("waiting for %s to take the last writes", record->name);
    if (fd < 0 || receive(fd, error, sizeof *error, -1) != sizeof *error)
        return error_set(error, ESRCH, "the supervisor of %s does not answer", record->name);

    /* After a refusal the supervisor hangs up at once; otherwise its exit does, which a thread
     * that is stuck in a dead disk can hold up for ever. */
    char nothing;
    receive(fd, &nothing, 1, error->result < 0 ? EXIT_PATIENCE_MS : -1);
    return error->result;
}
