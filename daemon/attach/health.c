#include "daemon/attach/health.h"

#include "base/cleanup.h"
#include "daemon/address.h"
#include "daemon/attach/control.h"
#include "daemon/attach/patience.h"

#include <libnbd.h>
#include <stdio.h>
#include <string.h>

#define READ_PATIENCE_MS 5000

DEFINE_RELEASE(struct nbd_handle *, nbd_close);

/* Past the device, which would wait without a limit; and the last byte, which a journal in memory
 * is least likely to hold. Returns 0, -EIO or -ETIMEDOUT. */
static int read_a_byte(const struct record *record, char *byte)
{
    auto_release(nbd_close) struct nbd_handle *nbd = nbd_create();
    if (!nbd || nbd_aio_connect_unix(nbd, record_path(record, RECORD_SOCKET).text) < 0)
        return -EIO;
    struct patience patience = patience_for(READ_PATIENCE_MS);
    for (int64_t request = 0; !patience_is_over(&patience);) {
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

void health_check(struct record *record)
{
    if (control_refresh(record) < 0)
        record->stalled = true;
    /* The supervisor notices a disk that has gone, but an idle connection tells nobody. */
    if (record->stalled || !record->ready || record->failure[0] || record->trouble[0] ||
        !address_is(record->backing))
        return;
    uint64_t failed_checks = record->failed_checks;
    char byte;
    int result = read_a_byte(record, &byte);
    explicit_bzero(&byte, sizeof byte);
    if (result == -EIO && control_refresh(record) == 0 && record->failed_checks == failed_checks)
        RECORD_SET(record->trouble, "its server has gone, or refuses to read");
    record->stalled = result == -ETIMEDOUT;
}
