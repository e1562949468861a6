#include "daemon/server.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/listener.h"
#include "daemon/nbdkit.h"
#include "daemon/process.h"
#include "daemon/remote_store.h"
#include "daemon/report.h"
#include "io/lock.h"
#include "volume/volume.h"

#include <fcntl.h>
#include <libnbd.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define KILL_PATIENCE_MS 5000
#define QUIET_WAIT_MS 10000

DEFINE_RELEASE(struct nbd_handle *, nbd_close);

struct server {
    const struct target *target;
    struct waiter *waiter;
    struct volume_spec spec; /* offsets count in the whole store */
    struct file_store_settings settings;
    char *socket_path;
    char *uri;
    int listen_fd; /* kept across restarts, so that the path is never free */
    int carryover_fd;
    struct carryover *carryover;
    /* Linux tells each open file of a failed writeback once. nbdkit may die knowing; this one
     * still hears of it. */
    int witness_fd;
    int handover_fd;
    pid_t pid;
    struct handover_reply opened;
};

static void end_nbdkit(struct server *server)
{
    if (server->pid > 0) {
        kill(server->pid, SIGKILL);
        if (process_wait(server->pid, KILL_PATIENCE_MS) != -ETIMEDOUT)
            server->pid = 0;
    }
    close_at_exit(&server->handover_fd);
    server->handover_fd = -1;
}

static bool receive_reply(const struct server *server, struct handover_reply *reply)
{
    return waiter_wait(server->waiter, server->handover_fd, -1) > 0 &&
           recv(server->handover_fd, reply, sizeof *reply, MSG_DONTWAIT) == sizeof *reply;
}

static int hand_over(struct server *server, struct error *error)
{
    auto_release(secret_free) struct secret *message = secret_new(sizeof(struct handover_request));
    if (!message)
        return error_no_memory(error);
    const struct secret *key = server->target->key;
    struct handover_request *request = (void *)message->data;
    strcpy(request->version, NBDCRYPT_VERSION);
    request->spec = server->spec;
    request->key_bytes = (uint32_t)key->bytes;
    memcpy(request->key, key->data, key->bytes);
    if (send(server->handover_fd, request, sizeof *request, MSG_NOSIGNAL) < 0 ||
        !receive_reply(server, &server->opened)) {
        error_set(error, ECHILD, "nbdkit did not start, as it says above");
        return error_hint(
            error, -ECHILD, "%s",
            server->target->fd < 0
                ? "check the address, and that its server takes a second connection"
                : "after an upgrade of nbdkit, nbdcrypt must be rebuilt or upgraded too");
    }
    if (server->opened.result == 0)
        return 0;
    *error = server->opened.error;
    return error_prefix(error, server->opened.result, "%s", server->target->name);
}

static int shake_hands(const struct server *server, struct error *error)
{
    auto_release(nbd_close) struct nbd_handle *nbd = nbd_create();
    int result = nbd ? nbd_aio_connect_unix(nbd, server->socket_path) : -1;
    /* We keep the socket listening, so a dead nbdkit would leave the client waiting. */
    while (result >= 0 && nbd_aio_is_connecting(nbd) &&
           waiter_wait(server->waiter, server->handover_fd, 0) == 0)
        result = nbd_poll(nbd, 100);
    if (result < 0 || !nbd_aio_is_ready(nbd))
        return error_set(error, ECHILD, "nbdkit does not answer on %s: %s", server->socket_path,
                         result < 0 ? nbd_get_error() : "it has died");
    nbd_shutdown(nbd, 0);
    return 0;
}

static int launch(struct server *server, struct error *error)
{
    const struct target *target = server->target;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(error, errno, "cannot make a socket");
    server->handover_fd = ends[0];
    struct nbdkit_request request = {
        .fds = { -1, -1, STDERR_FILENO, [HANDOVER_LISTEN_FD] = server->listen_fd,
                 [HANDOVER_SOCKET_FD] = ends[1], [HANDOVER_CARRYOVER_FD] = server->carryover_fd,
                 [HANDOVER_DISK_FD] = target->fd },
        .readonly = server->spec.readonly,
        .remote_words = target->fd < 0 ? target->address.words : NULL,
        .settings = server->settings,
    };
    int result = nbdkit_start(&server->pid, &request, error);
    close(ends[1]);
    if (result < 0 || (result = hand_over(server, error)) < 0)
        return result;
    return shake_hands(server, error);
}

/* Settle what the plugin can really do here, so that status tells the truth. */
static int prepare_disk(struct server *server, const struct options *options, struct error *error)
{
    const struct target *target = server->target;
    if (target->fd < 0) {
        remote_store_pause(target->whole);
        return 0;
    }
    auto_release(store_free) struct store *trial = NULL;
    struct file_store_settings wanted = { .direct = options->direct };
    int result = options->engine ? io_engine_parse(options->engine, &wanted.engine, error) : 0;
    server->settings = wanted;
    if (result < 0 || (result = file_store_new(&trial, target->fd, &server->settings, error)) < 0)
        return result;
    if (wanted.direct && !server->settings.direct)
        report_warning("direct I/O does not work on %s; using the page cache", target->name);
    if (wanted.engine == IO_ENGINE_URING && server->settings.engine != wanted.engine)
        report_warning("io_uring is denied or missing here; using pread and pwrite");
    disk_lock_adopt(target->fd);
    server->witness_fd = file_reopen(target->fd, O_RDONLY);
    disk_lock_mark_served(target->fd, server->witness_fd);
    return 0;
}

static int share_carryover(struct server *server, struct error *error)
{
    int fd = server->carryover_fd = memfd_create("nbdcrypt-carryover", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, sizeof *server->carryover) < 0)
        return error_system(error, errno, "cannot share memory with nbdkit");
    void *memory = mmap(NULL, sizeof *server->carryover, PROT_READ, MAP_SHARED, fd, 0);
    server->carryover = memory == MAP_FAILED ? NULL : memory;
    return server->carryover ? 0 : error_no_memory(error);
}

static int listen_at(struct server *server, const char *path, struct error *error)
{
    server->socket_path = listener_absolute(path);
    auto_free char *part = server->socket_path ? text_to_uri_part(server->socket_path) : NULL;
    char *uri;
    if (!part || asprintf(&uri, "nbd+unix:///?socket=%s", part) < 0)
        return error_no_memory(error);
    server->uri = uri;
    server->listen_fd = listener_open(server->socket_path, error);
    return server->listen_fd < 0 ? server->listen_fd : 0;
}

int server_start(struct server **started, const struct target *target,
                 const struct options *options, const char *socket_path, struct waiter *waiter,
                 struct error *error)
{
    auto_release(server_free) struct server *server = malloc(sizeof *server);
    if (!server)
        return error_no_memory(error);
    *server = (struct server){
        .target = target,
        .waiter = waiter,
        .spec = target->spec,
        .listen_fd = -1,
        .carryover_fd = -1,
        .witness_fd = -1,
        .handover_fd = -1,
    };
    int result = volume_spec_resolve(&server->spec, target->data, error);
    server->spec.offset_bytes += target->partition_offset;
    if (result < 0 || (result = prepare_disk(server, options, error)) < 0 ||
        (result = share_carryover(server, error)) < 0 ||
        (result = listen_at(server, socket_path, error)) < 0 ||
        (result = launch(server, error)) < 0)
        return result;
    *started = TAKE(server);
    return 0;
}

static int report_loss(const struct server *server, int errnum, struct error *error)
{
    int result =
        error_system(error, errnum, "some writes may not have reached %s", server->target->name);
    return error_hint(error, result, "check the disk and its free space, then the filesystem");
}

/* Owns the two descriptors that it is given, because nobody may be waiting any more. */
static void *flush_and_tell(void *context)
{
    auto_free int *fds = context;
    auto_close int disk_fd = fds[0], answer_fd = fds[1];
    int result = fdatasync(disk_fd) < 0 ? -errno : 0;
    send(answer_fd, &result, sizeof result, MSG_NOSIGNAL);
    return NULL;
}

/* On a thread, since it takes as long as the disk does. Returns 0 or a negative errno. */
static int flush_witness(const struct server *server)
{
    int ends[2];
    auto_free int *fds = malloc(sizeof ends);
    if (!fds || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    auto_close int ours = ends[0];
    auto_close int theirs = fds[1] = ends[1];
    auto_close int disk_fd = fds[0] = fcntl(server->witness_fd, F_DUPFD_CLOEXEC, 0);
    pthread_t thread;
    int result = disk_fd < 0 ? -errno : -pthread_create(&thread, NULL, flush_and_tell, fds);
    if (result < 0)
        return result;
    pthread_detach(thread);
    fds = NULL;
    theirs = disk_fd = -1;
    if (waiter_wait(server->waiter, ours, -1) < 0)
        return -ECANCELED;
    return recv(ours, &result, sizeof result, 0) == sizeof result ? result : -EIO;
}

int server_restart(struct server *server, struct error *error)
{
    end_nbdkit(server);
    if (server->pid > 0)
        return error_set(error, EIO, "the old nbdkit is stuck, and might still write");
    if (server->spec.readonly)
        return launch(server, error);
    if (server->witness_fd < 0)
        return error_set(error, EIO, "the writes that were under way cannot be accounted for");
    if (server->carryover->flush_error)
        return report_loss(server, server->carryover->flush_error, error);
    int result = flush_witness(server);
    if (result < 0) {
        close(take_fd(&server->witness_fd));
        return report_loss(server, result, error);
    }
    return launch(server, error);
}

int server_stop(struct server *server, struct error *error)
{
    struct handover_reply reply;
    shutdown(server->handover_fd, SHUT_WR);
    if (waiter_wait(server->waiter, server->handover_fd, QUIET_WAIT_MS) == 0)
        report_note("waiting for %s to take the last writes", server->target->name);
    bool replied = receive_reply(server, &reply);
    end_nbdkit(server);
    if (replied)
        return reply.result < 0 ? report_loss(server, reply.result, error) : 0;
    error_set(error, ECHILD, "nbdkit has died; what was flushed to %s is safe",
              server->target->name);
    return error_hint(error, -ECHILD, "open it again; the kernel's log may give the cause");
}

int server_death_fd(const struct server *server)
{
    return server->handover_fd;
}

pid_t server_pid(const struct server *server)
{
    return server->pid;
}

const char *server_uri(const struct server *server)
{
    return server->uri;
}

void server_get_status(const struct server *server, struct server_status *status)
{
    const struct target *target = server->target;
    const struct store_traffic *traffic = &server->carryover->traffic;
    unsigned ended_calls = traffic->ended_calls, flushed_kib = traffic->flushed_kib;
    *status = (struct server_status){
        .size_bytes = server->opened.size_bytes,
        .engine =
            target->fd < 0 ? target->address.words[0] : io_engine_name(server->settings.engine),
        .direct = server->settings.direct,
        .damaged_sectors = server->carryover->damaged_sectors,
        .write_error = server->carryover->write_error,
        .flush_error = server->carryover->flush_error,
        .ended_calls = ended_calls,
        .awaits_disk = traffic->begun_calls != ended_calls,
        .unflushed_bytes = (traffic->written_kib - flushed_kib) * KIB,
    };
    memcpy(status->simd_kernel, server->opened.simd_kernel, sizeof status->simd_kernel);
}

void server_free(struct server *server)
{
    if (!server)
        return;
    end_nbdkit(server);
    if (server->listen_fd >= 0)
        unlink(server->socket_path);
    if (server->carryover)
        munmap(server->carryover, sizeof *server->carryover);
    close_at_exit(&server->listen_fd);
    close_at_exit(&server->carryover_fd);
    close_at_exit(&server->witness_fd);
    free(server->socket_path);
    free(server->uri);
    free(server);
}
