#include "plugin/supervised.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/file_store.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define SEND_BUFFER_BYTES (1024 * 1024)
#define MAX_CLIENT_FD 128

int supervised_receive(struct volume_spec *spec, struct handover_disk *disk, struct secret **key,
                       struct carryover **carryover, struct error *error)
{
    memory_lock_if_flusher();
    auto_release(secret_free) struct secret *message = secret_new(sizeof(struct handover_request));
    if (!message)
        return error_no_memory(error);
    const struct handover_request *request = (void *)message->data;
    if (recv(HANDOVER_SOCKET_FD, message->data, message->bytes, MSG_TRUNC) != sizeof *request ||
        strncmp(request->version, NBDCRYPT_VERSION, sizeof request->version) != 0 ||
        request->key_bytes > sizeof request->key)
        return error_set(error, EPROTO,
                         "the filter and the command are of different versions" HINT
                         "close the volume and open it again");
    *carryover = mmap(NULL, sizeof **carryover, PROT_READ | PROT_WRITE, MAP_SHARED,
                      HANDOVER_CARRYOVER_FD, 0);
    *spec = request->spec;
    *disk = request->disk;
    *key = secret_copy(request->key, request->key_bytes);
    return *key && *carryover != MAP_FAILED ? 0 : error_no_memory(error);
}

int supervised_open_disk(struct store **store, struct handover_disk *disk, struct error *error)
{
    /* A limit on file sizes is then a full disk, and not the end of the server. */
    signal(SIGXFSZ, SIG_IGN);
    struct file_store_settings settings = { disk->engine, disk->direct };
    int result = file_store_new(store, HANDOVER_DISK_FD, &settings, error);
    *disk = (struct handover_disk){ true, settings.direct, settings.engine };
    return result;
}

static struct store *local_store;

static void send_reply(const struct handover_reply *reply)
{
    send(HANDOVER_SOCKET_FD, reply, sizeof *reply, MSG_NOSIGNAL);
}

/* nbdkit's own way out waits for every client to leave, which an idle one never does. */
static void *await_stop(void *volume)
{
    char byte;
    while (recv(HANDOVER_SOCKET_FD, &byte, 1, 0) < 0 && errno == EINTR)
        ;
    struct handover_reply reply = { .error.result = volume_finish(volume) };
    store_free(local_store); /* reads that are still running ahead would keep the disk busy */
    send_reply(&reply);
    /* Whoever waits for the disk's lock must then find the socket dead, too. */
    close(HANDOVER_LISTEN_FD);
    _exit(reply.error.result < 0);
}

void supervised_reply(struct volume *volume, struct store *store, const struct handover_disk *disk,
                      int result, const struct error *error)
{
    struct handover_reply reply = { .disk = *disk };
    local_store = disk->is_local ? store : NULL;
    pthread_t thread;
    if (result < 0) {
        reply.error = *error;
        reply.error.result = result;
    } else {
        reply.size_bytes = volume_size_bytes(volume);
        TEXT_COPY(reply.simd_kernel, volume_simd_kernel(volume));
        if (pthread_create(&thread, NULL, await_stop, volume) != 0)
            error_no_memory(&reply.error);
    }
    send_reply(&reply);
    if (reply.error.result < 0)
        _exit(1);
}

/* The default buffer holds one reply of 128 KiB, so workers would wait for the client instead of
 * decrypting. Unix sockets do not inherit the size, and nbdkit does not tell which is the
 * client's; on any other descriptor the call fails or does no harm. */
static void widen_sockets(void)
{
    for (int fd = HANDOVER_FD_COUNT; fd < MAX_CLIENT_FD; fd++) {
        int domain;
        if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof domain }) == 0 &&
            domain == AF_UNIX)
            setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_BYTES }, sizeof(int));
    }
}

/* When the bridge loses a connection, it repeats its requests on another. If we are still at work
 * on the first copies, they must not land on top of later writes. */
static pthread_mutex_t bridge_turn = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t turn_holder; /* a thread, or 0 */

void supervised_connect(const char *export_name)
{
    widen_sockets();
    if (strcmp(export_name, HANDOVER_BRIDGE_EXPORT) != 0)
        return;
    pthread_mutex_lock(&bridge_turn);
    turn_holder = gettid();
}

void supervised_disconnect(void)
{
    if (turn_holder != gettid())
        return;
    turn_holder = 0;
    pthread_mutex_unlock(&bridge_turn);
}
