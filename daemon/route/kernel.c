/* The route through the kernel's NBD driver, by netlink: the only interface that can give a mounted
 * device new connections, and so a new server.
 *
 * The driver repeats an unanswered request only when its timer runs out, and what else it does then
 * depends on the number of connections:
 *
 * - With one, it repeats the request only if the connection has been replaced. A disk that is
 *   merely slow costs a line in the kernel's log, so the timer can be short.
 * - With several, it drops the connection and sends the request again on another, even though the
 *   server may still be at work on the first copy, which could then land on top of later writes.
 *   So several are for disks that never stall, and whoever sees one dropped must end the server. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/size.h"
#include "daemon/route/device.h"
#include "daemon/route/restart.h"
#include "daemon/route/route.h"
#include "daemon/server/server.h"

#include <fcntl.h>
#include <libnbd.h>
#include <linux/nbd-netlink.h>
#include <linux/nbd.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdio.h>

#define RECONNECT_SECONDS 300 /* how long requests wait for a new server before they fail */
#define MAX_CONNECTIONS 4
/* A request that brings down every server would otherwise be repeated for ever. */
#define MAX_FRUITLESS_RESTARTS 20
#define LOSS_PATIENCE_MS 5000
#define SHORT_TIMER_MS 10000
#define DEFAULT_TIMER_MS 30000
/* A slow drive wants large requests. Every worker of every connection keeps a buffer of that size,
 * so several connections, which are for fast disks, share the figure. */
#define REQUEST_KIB 1024
#define READ_AHEAD_KIB 2048
#define DEFAULT_KIB 128

DEFINE_RELEASE(struct nl_sock *, nl_socket_free);
DEFINE_RELEASE(struct nl_msg *, nlmsg_free);

struct nbd_device {
    char backend[80];
    uint32_t index;
    unsigned connections;
    unsigned lost_connections;
    struct nl_sock *events;
    uint64_t finished_requests; /* at the last restart */
    unsigned fruitless_restarts;
};

/* Sockets that have finished their handshake, and what the server told them. */
struct sockets {
    int fds[MAX_CONNECTIONS];
    unsigned count;
    uint64_t size_bytes;
    uint64_t flags;
};

static void sockets_clear(struct sockets *sockets)
{
    while (sockets->count > 0)
        close(sockets->fds[--sockets->count]);
}

static int sockets_add(struct sockets *sockets, const struct link *link, struct error *error)
{
    auto_release(nbd_close) struct nbd_handle *handle = NULL;
    int result = server_connect(link->server, &handle, error);
    if (result < 0)
        return result;

    sockets->size_bytes = nbd_get_size(handle);
    sockets->flags = NBD_FLAG_HAS_FLAGS | (nbd_is_read_only(handle) > 0 ? NBD_FLAG_READ_ONLY : 0) |
                     (nbd_can_flush(handle) > 0 ? NBD_FLAG_SEND_FLUSH : 0) |
                     (nbd_can_fua(handle) > 0 ? NBD_FLAG_SEND_FUA : 0) |
                     (nbd_can_trim(handle) > 0 ? NBD_FLAG_SEND_TRIM : 0) |
                     (nbd_can_multi_conn(handle) > 0 ? NBD_FLAG_CAN_MULTI_CONN : 0);

    /* nbd_close says nothing to the server, so the copy stays connected. */
    auto_close int fd = fcntl(nbd_aio_get_fd(handle), F_DUPFD_CLOEXEC, 0);
    if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return error_system(error, errno, "cannot keep a connection to nbdkit");
    sockets->fds[sockets->count++] = take_fd(&fd);
    return 0;
}

static int sockets_open(struct sockets *sockets, const struct link *link, struct error *error)
{
    const struct nbd_device *device = link->own;
    int result;
    do
        result = sockets_add(sockets, link, error);
    while (result == 0 && sockets->count < device->connections &&
           (sockets->flags & NBD_FLAG_CAN_MULTI_CONN));
    return result;
}

static bool put_sockets(struct nl_msg *message, const struct sockets *sockets)
{
    struct nlattr *list = nla_nest_start(message, NBD_ATTR_SOCKETS);
    if (!list)
        return false;
    for (unsigned i = 0; i < sockets->count; i++) {
        struct nlattr *item = nla_nest_start(message, NBD_SOCK_ITEM);
        if (!item || nla_put_u32(message, NBD_SOCK_FD, sockets->fds[i]) < 0)
            return false;
        nla_nest_end(message, item);
    }
    nla_nest_end(message, list);
    return true;
}

/* A socket, and the driver's number on it. NULL if there is no driver. */
static struct nl_sock *driver_open(int *family)
{
    auto_release(nl_socket_free) struct nl_sock *socket = nl_socket_alloc();
    if (!socket || genl_connect(socket) < 0)
        return NULL;
    *family = genl_ctrl_resolve(socket, NBD_GENL_FAMILY_NAME);
    return *family < 0 ? NULL : TAKE(socket);
}

static struct nl_msg *message_new(uint8_t command)
{
    auto_release(nlmsg_free) struct nl_msg *message = nlmsg_alloc();
    if (!message ||
        !genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, 0, 0, 0, command, NBD_GENL_VERSION))
        return NULL;
    return TAKE(message);
}

static int read_index(struct nl_msg *message, void *index)
{
    struct nlattr *found = nlmsg_find_attr(nlmsg_hdr(message), GENL_HDRLEN, NBD_ATTR_INDEX);
    if (found && nla_len(found) == sizeof(uint32_t))
        *(uint32_t *)index = nla_get_u32(found);
    return NL_OK;
}

static int read_errno(struct sockaddr_nl *sender, struct nlmsgerr *reply, void *result)
{
    (void)sender;
    *(int *)result = reply->error;
    return NL_STOP;
}

/* Returns 0 or a negative errno. If the driver answers with an index, it goes to *index. */
static int driver_call(struct nl_msg *message, uint32_t *index)
{
    int family, result = -EIO;
    auto_release(nl_socket_free) struct nl_sock *socket = driver_open(&family);
    if (!socket)
        return -ENODEV;
    nlmsg_hdr(message)->nlmsg_type = family;
    nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, read_index, index);
    nl_socket_modify_err_cb(socket, NL_CB_CUSTOM, read_errno, &result);
    return nl_send_auto(socket, message) < 0 || nl_wait_for_ack(socket) < 0 ? result : 0;
}

static int count_loss(struct nl_msg *message, void *context)
{
    struct nbd_device *device = context;
    uint32_t index = UINT32_MAX;
    read_index(message, &index);
    if (genlmsg_hdr(nlmsg_hdr(message))->cmd == NBD_CMD_LINK_DEAD && index == device->index)
        device->lost_connections++;
    return NL_OK;
}

static int subscribe(struct nbd_device *device, struct error *error)
{
    int family;
    device->events = driver_open(&family);
    int result = -NLE_OBJ_NOTFOUND;
    if (device->events)
        result =
            genl_ctrl_resolve_grp(device->events, NBD_GENL_FAMILY_NAME, NBD_GENL_MCAST_GROUP_NAME);
    if (result >= 0)
        result = nl_socket_add_membership(device->events, result);
    if (result >= 0)
        result = nl_socket_set_nonblocking(device->events);
    if (result < 0)
        return error_set(error, EIO, "cannot listen to the NBD driver: %s", nl_geterror(result));
    nl_socket_disable_seq_check(device->events);
    nl_socket_modify_cb(device->events, NL_CB_VALID, NL_CB_CUSTOM, count_loss, device);
    return 0;
}

/* Where sysfs is read-only the defaults stay, which cost only time. */
static void set_queue(uint32_t index, const char *setting, unsigned value)
{
    char path[64], text[16];
    snprintf(path, sizeof path, "/sys/block/nbd%u/queue/%s", index, setting);
    snprintf(text, sizeof text, "%u", value);
    file_write_text(path, text);
}

static void tune(uint32_t index, unsigned connections)
{
    /* Through sysfs, because a time given by netlink makes the driver drop a lone connection. */
    set_queue(index, "io_timeout", connections == 1 ? SHORT_TIMER_MS : DEFAULT_TIMER_MS);
    set_queue(index, "max_sectors_kb", round_down(REQUEST_KIB / connections, DEFAULT_KIB));
    set_queue(index, "read_ahead_kb", READ_AHEAD_KIB);
}

/* The device's next user inherits them. */
static void restore_defaults(uint32_t index)
{
    set_queue(index, "io_timeout", DEFAULT_TIMER_MS);
    set_queue(index, "max_sectors_kb", DEFAULT_KIB);
    set_queue(index, "read_ahead_kb", DEFAULT_KIB);
}

static bool driver_is_loaded(void)
{
    int family;
    auto_release(nl_socket_free) struct nl_sock *socket = driver_open(&family);
    return socket != NULL;
}

static int check(bool mounting, struct error *error)
{
    (void)mounting;
    int result = device_need_root(error);
    if (result < 0 || driver_is_loaded())
        return result;
    device_load_module("nbd");
    if (driver_is_loaded())
        return 0;
    return error_set(error, ENODEV,
                     "the kernel's NBD driver is missing" HINT
                     "run: sudo modprobe nbd, outside any container");
}

/* Fail all present and future requests. */
static void disconnect(uint32_t index)
{
    auto_release(nlmsg_free) struct nl_msg *message = message_new(NBD_CMD_DISCONNECT);
    if (message && nla_put_u32(message, NBD_ATTR_INDEX, index) == 0)
        driver_call(message, &index);
    /* Not before: newer kernels finish all requests first, and those may await a dead server. */
    restore_defaults(index);
}

static int attach(struct link *link, struct error *error)
{
    struct record *record = link->record;
    struct nbd_device *device = link->own = calloc(1, sizeof *device);
    if (!device)
        return error_no_memory(error);
    snprintf(device->backend, sizeof device->backend, "nbdcrypt:%s", record->name);
    long processors = sysconf(_SC_NPROCESSORS_ONLN);
    device->connections = link->disk.fast ? MIN(MAX(processors, 2), MAX_CONNECTIONS) : 1;

    auto_clear(sockets_clear) struct sockets sockets = { 0 };
    int result = subscribe(device, error);
    if (result == 0)
        result = sockets_open(&sockets, link, error);
    if (result < 0)
        return result;
    record->connections = device->connections = sockets.count;

    auto_release(nlmsg_free) struct nl_msg *message = message_new(NBD_CMD_CONNECT);
    if (!message || nla_put_u64(message, NBD_ATTR_SIZE_BYTES, sockets.size_bytes) < 0 ||
        nla_put_u64(message, NBD_ATTR_BLOCK_SIZE_BYTES, record->sector_bytes) < 0 ||
        nla_put_u64(message, NBD_ATTR_SERVER_FLAGS, sockets.flags) < 0 ||
        nla_put_u64(message, NBD_ATTR_DEAD_CONN_TIMEOUT, RECONNECT_SECONDS) < 0 ||
        nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, device->backend) < 0 ||
        !put_sockets(message, &sockets))
        return error_no_memory(error);
    result = driver_call(message, &device->index);
    if (result < 0)
        return error_system(error, result,
                            "the NBD driver refused a new device" HINT
                            "dmesg says why; --route loop does without the driver");
    tune(device->index, sockets.count);
    result = device_publish(record, "nbd", device->index, error);
    if (!device_adopt(record)) /* nobody else would know that it is ours */
        disconnect(device->index);
    return result;
}

static int event_fd(const struct link *link)
{
    return nl_socket_get_fd(((const struct nbd_device *)link->own)->events);
}

/* How many of our connections the kernel has dropped. */
static unsigned count_losses(struct link *link)
{
    struct nbd_device *device = link->own;
    while (waiter_wait(NULL, event_fd(link), 0) > 0 && nl_recvmsgs_default(device->events) == 0)
        continue;
    return device->lost_connections;
}

/* The kernel then repeats every request that had no answer. */
static int reconnect(struct link *link, struct error *error)
{
    struct nbd_device *device = link->own;
    auto_clear(sockets_clear) struct sockets sockets = { 0 };
    int result = sockets_open(&sockets, link, error);
    if (result < 0)
        return result;
    count_losses(link);
    device->lost_connections = 0;

    auto_release(nlmsg_free) struct nl_msg *message = message_new(NBD_CMD_RECONFIGURE);
    if (!message || nla_put_u32(message, NBD_ATTR_INDEX, device->index) < 0 ||
        nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, device->backend) < 0 ||
        !put_sockets(message, &sockets))
        return error_no_memory(error);
    result = driver_call(message, &device->index);
    return result < 0 ? error_system(error, result, "cannot reconnect nbd%u", device->index) : 0;
}

static int restart(struct link *link, struct error *error)
{
    struct record *record = link->record;
    struct nbd_device *device = link->own;
    server_kill(link->server);
    server_await_exit(link->server);
    /* The driver silently discards a new socket unless it has noticed that an old one is dead. */
    struct deadline deadline = deadline_in(LOSS_PATIENCE_MS);
    while (count_losses(link) < device->connections && !deadline_has_passed(&deadline) &&
           waiter_wait(link->waiter, event_fd(link), deadline_left_ms(&deadline)) > 0)
        continue;
    if (waiter_wait(link->waiter, -1, 0) < 0) /* the volume was given up meanwhile */
        return 0;
    if (!device_is_ours(record))
        return error_set(error, EIO, "another program disconnected /dev/%s", record->node);

    struct device_activity activity = device_activity(record);
    bool fruitless = activity.waiting > 0 && activity.finished == device->finished_requests;
    device->fruitless_restarts = fruitless ? device->fruitless_restarts + 1 : 0;
    device->finished_requests = activity.finished;
    if (device->fruitless_restarts > MAX_FRUITLESS_RESTARTS)
        return error_set(error, EIO, "nbdkit keeps dying");

    int result = restart_server(link, error) ?: reconnect(link, error);
    /* If this server is dead already, the next round replaces it. */
    return result == -ECONNREFUSED && server_has_died(link->server) ? 0 : result;
}

static int tend(struct link *link, struct error *error)
{
    return count_losses(link) > 0 || server_has_died(link->server) ? restart(link, error) : 0;
}

static void detach(const struct record *record)
{
    unsigned index;
    if (sscanf(record->node, "nbd%u", &index) == 1)
        disconnect(index);
}

static void release(struct link *link)
{
    struct nbd_device *device = TAKE(link->own);
    if (device)
        nl_socket_free(device->events);
    free(device);
}

const struct route route_kernel = {
    .name = "kernel",
    .description = "the kernel's NBD driver",
    .makes_block_device = true,
    .passes_discards = true,
    .check = check,
    .attach = attach,
    .event_fd = event_fd,
    .tend = tend,
    .detach = detach,
    .release = release,
};
