#include "daemon/server/server.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/address.h"
#include "daemon/image/remote_store.h"
#include "daemon/server/listener.h"
#include "daemon/system/launcher.h"
#include "daemon/system/parts.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "io/file_store.h"
#include "io/lock.h"
#include "volume/handover.h"
#include "volume/volume.h"

#include <fcntl.h>
#include <libnbd.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define KILL_PATIENCE_MS 5000
#define EXIT_PATIENCE_MS 240000
#define QUIET_WAIT_MS 10000
#define STEP_MS 10

/* For each connection. nbdkit's sixteen are no faster on a few cores, and each keeps a buffer. */
#define WORKERS "--threads=8"

struct server {
    const struct image *image;
    struct waiter *waiter;
    struct launcher *launcher; /* if it may be restarted beneath the bridge */
    struct volume_spec spec;   /* offsets count in the whole store */
    struct handover_disk disk;
    char *socket_path;
    char *uri;
    int listen_fd;   /* kept across restarts, so that the path is never free */
    int socket_file; /* the path may all the same come to be another volume's, as after a logout */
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
    fd_close(&server->handover_fd);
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
    const struct secret *key = server->image->key;
    struct handover_request *request = (void *)message->data;
    strcpy(request->version, NBDCRYPT_VERSION);
    request->spec = server->spec;
    request->disk = server->disk;
    request->key_bytes = (uint32_t)key->bytes;
    memcpy(request->key, key->data, key->bytes);
    if (send(server->handover_fd, request, sizeof *request, MSG_NOSIGNAL) < 0 ||
        !receive_reply(server, &server->opened))
        return error_set(
            error, ECHILD, "nbdkit did not start, as it says above" HINT "%s",
            server->image->data.kind == PLACE_REMOTE
                ? "check the address, and that its server takes a second connection"
                : "after an upgrade of nbdkit, nbdcrypt must be rebuilt or upgraded too");
    if (server->opened.error.result == 0)
        return 0;
    *error = server->opened.error;
    return error_prefix(error, "%s", server->image->data.name);
}

/* We keep the socket listening, so a dead nbdkit would leave the client waiting. Structured replies
 * stay off, because the kernel's driver knows none. */
int server_connect(const struct server *server, struct nbd_handle **connected, struct error *error)
{
    auto_release(nbd_close) struct nbd_handle *nbd = nbd_create();
    bool works = nbd && nbd_set_request_structured_replies(nbd, false) == 0 &&
                 nbd_aio_connect_unix(nbd, fd_link(server->socket_file).text) == 0;
    while (works && nbd_aio_is_connecting(nbd) && !server_has_died(server) &&
           waiter_wait(server->waiter, nbd_aio_get_fd(nbd), STEP_MS) >= 0)
        works = nbd_poll(nbd, 0) >= 0;
    if (!works || !nbd_aio_is_ready(nbd))
        return error_set(error, ECONNREFUSED, "nbdkit does not answer on %s: %s",
                         server->socket_path, works ? "it has died" : nbd_get_error());
    *connected = TAKE(nbd);
    return 0;
}

static int start_nbdkit(struct server *server, int their_socket, struct error *error)
{
    auto_free char *filter = NULL;
    int result = part_find(PART_FILTER, &filter, error);
    if (result < 0)
        return result;

    char *local_words[] = { "null", NULL }; /* nbdkit needs a plugin, even if the filter does not */
    const char *argv[8 + ADDRESS_MAX_WORDS] = {
        "nbdkit", "--foreground", "--log=stderr", WORKERS, "--filter", filter,
    };
    size_t count = 6;
    const struct place *data = &server->image->data;
    if (server->spec.readonly)
        argv[count++] = "--readonly";
    for (char *const *word = data->kind == PLACE_REMOTE ? data->address.words : local_words; *word;
         word++)
        argv[count++] = *word;
    argv[count] = "supervised=true";

    const int fds[HANDOVER_FD_COUNT] = {
        -1,
        -1,
        STDERR_FILENO,
        [HANDOVER_LISTEN_FD] = server->listen_fd,
        [HANDOVER_SOCKET_FD] = their_socket,
        [HANDOVER_CARRYOVER_FD] = server->carryover_fd,
        [HANDOVER_DISK_FD] = data->fd,
    };
    struct process_request process = {
        .argv = argv,
        .fds = fds,
        .fd_count = HANDOVER_FD_COUNT,
        .own_session = true,
        .shielded = true,
        .socket_activated = true,
    };
    result = server->launcher ? launcher_start(server->launcher, &server->pid, &process, error)
                              : process_start(&server->pid, &process, error);
    return result == -ENOENT ? error_hint(error, "run: sudo apt install nbdkit") : result;
}

static int launch(struct server *server, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(error, errno, "cannot make a socket");
    server->handover_fd = ends[0];
    int result = start_nbdkit(server, ends[1], error);
    close(ends[1]);
    if (result < 0 || (result = hand_over(server, error)) < 0)
        return result;
    auto_release(nbd_close) struct nbd_handle *nbd = NULL;
    if ((result = server_connect(server, &nbd, error)) == 0)
        nbd_shutdown(nbd, 0);
    return result;
}

static int prepare_disk(struct server *server, const struct serving *serving, struct error *error)
{
    const struct place *data = &server->image->data;
    if (data->kind == PLACE_REMOTE) {
        remote_store_pause(data->whole);
        return 0;
    }
    enum io_engine engine = IO_ENGINE_AUTO;
    int result = serving->engine ? io_engine_parse(serving->engine, &engine, error) : 0;
    bool direct = serving->direct ? strcmp(serving->direct, "yes") == 0 : data->kind == PLACE_DISK;
    server->disk = (struct handover_disk){ true, direct, engine };
    disk_lock_adopt(data->fd);
    server->witness_fd = file_reopen(data->fd, O_RDONLY);
    disk_lock_mark_served(data->fd, server->witness_fd);
    return result;
}

/* Only of what was asked for: a default gives way in silence, and status tells. */
static void warn_of_fallbacks(const struct server *server, const struct serving *serving)
{
    const struct handover_disk *wanted = &server->disk, *used = &server->opened.disk;
    if (serving->direct && wanted->direct && !used->direct)
        report_warning("direct I/O does not work on %s; using the page cache",
                       server->image->data.name);
    if (wanted->engine == IO_ENGINE_URING && used->engine != wanted->engine)
        report_warning("io_uring is denied or missing here; using pread and pwrite");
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
    server->socket_path = path_absolute(path);
    auto_free char *part = server->socket_path ? text_to_uri_part(server->socket_path) : NULL;
    if (!part || !(server->uri = text_format("nbd+unix:///?socket=%s", part)))
        return error_no_memory(error);
    if ((server->listen_fd = listener_open(server->socket_path, error)) < 0)
        return server->listen_fd;
    server->socket_file = open(server->socket_path, O_PATH | O_CLOEXEC);
    return server->socket_file < 0 ? error_system(error, errno, "cannot open %s", path) : 0;
}

int server_start(struct server **started, const struct server_request *request, struct error *error)
{
    const struct image *image = request->image;
    auto_release(server_free) struct server *server = malloc(sizeof *server);
    if (!server)
        return error_no_memory(error);
    *server = (struct server){
        .image = image,
        .waiter = request->waiter,
        .spec = image->spec,
        .listen_fd = -1,
        .socket_file = -1,
        .carryover_fd = -1,
        .witness_fd = -1,
        .handover_fd = -1,
    };
    server->spec.allow_discards &= !request->no_discards;
    server->spec.fail_stop = request->for_bridge;
    int result = volume_spec_resolve(&server->spec, image->data.store, error);
    server->spec.offset_bytes += image->data.offset;
    if (result < 0 || (result = prepare_disk(server, &request->serving, error)) < 0 ||
        (result = share_carryover(server, error)) < 0 ||
        (result = listen_at(server, request->socket_path, error)) < 0 ||
        (result = launch(server, error)) < 0 ||
        (request->for_bridge && (result = launcher_new(&server->launcher, error)) < 0))
        return result;
    warn_of_fallbacks(server, &request->serving);
    *started = TAKE(server);
    return 0;
}

static int report_loss(const struct server *server, int errnum, struct error *error)
{
    return error_system(error, errnum,
                        "some writes may not have reached %s" HINT
                        "check the disk and its free space, then the filesystem",
                        server->image->data.name);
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

static bool may_still_write(const struct server *server)
{
    return server->witness_fd >= 0 && disk_lock_has_ring(server->witness_fd);
}

int server_restart(struct server *server, struct error *error)
{
    end_nbdkit(server);
    if (server->pid > 0 || may_still_write(server))
        return error_set(error, EIO, "the old nbdkit is stuck, and might still write");
    if (server->spec.readonly)
        return launch(server, error);
    if (server->witness_fd < 0)
        return error_set(error, EIO, "the writes that were under way cannot be accounted for");
    if (server->carryover->flush_error)
        return report_loss(server, server->carryover->flush_error, error);
    int result = flush_witness(server);
    if (result < 0) {
        fd_close(&server->witness_fd);
        return report_loss(server, result, error);
    }
    return launch(server, error);
}

int server_stop(struct server *server, struct error *error)
{
    struct handover_reply reply;
    shutdown(server->handover_fd, SHUT_WR);
    if (waiter_wait(server->waiter, server->handover_fd, QUIET_WAIT_MS) == 0)
        report_note("waiting for %s to take the last writes", server->image->data.name);
    bool replied = receive_reply(server, &reply);
    end_nbdkit(server);
    if (replied)
        return reply.error.result < 0 ? report_loss(server, reply.error.result, error) : 0;
    return error_set(error, ECHILD,
                     "nbdkit has died; what was flushed to %s is safe" HINT
                     "open it again; the kernel's log may give the cause",
                     server->image->data.name);
}

int server_death_fd(const struct server *server)
{
    return server->handover_fd;
}

bool server_has_died(const struct server *server)
{
    return server->handover_fd < 0 || waiter_wait(NULL, server->handover_fd, 0) > 0;
}

void server_kill(const struct server *server)
{
    if (!server_has_died(server) && server->pid > 0)
        kill(server->pid, SIGKILL);
}

/* A thread that is flushing a slow disk dies only when it has finished, and a ring's writes end
 * later still. */
void server_await_exit(const struct server *server)
{
    struct deadline deadline = deadline_in(EXIT_PATIENCE_MS);
    while (
        ((server->pid > 0 && process_peek(server->pid, WEXITED) < 0) || may_still_write(server)) &&
        !deadline_has_passed(&deadline) && waiter_wait(server->waiter, -1, STEP_MS) == 0)
        continue;
}

int server_check_writes(const struct server *server, const char *name, struct error *error)
{
    int errnum = server->carryover->write_error ?: server->carryover->flush_error;
    if (errnum == ENOSPC || errnum == EDQUOT || errnum == EFBIG)
        return error_set(error, ENOSPC,
                         "the disk is full under %s, and some writes were lost" HINT
                         "free some space there, and then check the filesystem",
                         name);
    if (errnum == 0)
        return 0;
    return error_set(error, EIO,
                     "some writes to %s were lost: %s" HINT
                     "check the disk and its free space, then the filesystem",
                     name, strerror(errnum));
}

const char *server_uri(const struct server *server)
{
    return server->uri;
}

void server_get_status(const struct server *server, struct server_status *status)
{
    const struct image *image = server->image;
    const struct store_traffic *traffic = &server->carryover->traffic;
    unsigned ended_calls = traffic->ended_calls, flushed_kib = traffic->flushed_kib;
    *status = (struct server_status){
        .size_bytes = server->opened.size_bytes,
        .engine = image->data.kind == PLACE_REMOTE ? image->data.address.words[0]
                                                   : io_engine_name(server->opened.disk.engine),
        .direct = server->opened.disk.direct,
        .damaged_sectors = server->carryover->damaged_sectors,
        .read_bytes = tally_read(&server->carryover->read_bytes),
        .written_bytes = tally_read(&server->carryover->written_bytes),
        .failed_requests = tally_read(&server->carryover->failed_requests),
        .pid = server->pid,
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
    launcher_free(server->launcher);
    if (server->listen_fd >= 0)
        unlink(server->socket_path);
    if (server->carryover)
        munmap(server->carryover, sizeof *server->carryover);
    fd_close(&server->listen_fd);
    fd_close(&server->socket_file);
    fd_close(&server->carryover_fd);
    fd_close(&server->witness_fd);
    free(server->socket_path);
    free(server->uri);
    free(server);
}
