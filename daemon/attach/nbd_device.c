/* The driver repeats an unanswered request only when its timer runs out, and what else it does then
 * depends on the number of connections:
 *
 * - With one, it repeats the request only if the connection has been replaced. A disk that is
 *   merely slow costs a line in the kernel's log, so the timer can be short.
 * - With several, it drops the connection and sends the request again on another, even though the
 *   server may still be at work on the first copy, which could then land on top of later writes.
 *   So several are for disks that never stall, and whoever sees one dropped must end the server. */
#include "daemon/attach/nbd_device.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "daemon/attach/patience.h"

#include <fcntl.h>
#include <libnbd.h>
#include <linux/nbd-netlink.h>
#include <linux/nbd.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define RECONNECT_SECONDS 300 /* how long requests wait for a new server before they fail */
#define LOSS_PATIENCE_MS 5000
#define SHORT_TIMER_MS "10000"
#define DEFAULT_TIMER_MS "30000"

DEFINE_RELEASE(struct nl_sock *, nl_socket_free);
DEFINE_RELEASE(struct nl_msg *, nlmsg_free);
DEFINE_RELEASE(struct nbd_handle *, nbd_close);
DEFINE_RELEASE(struct nbd_device *, nbd_device_free);

struct nbd_device {
    char backend[80];
    char *socket_path;
    uint32_t index;
    unsigned connections;
    unsigned lost_connections;
    struct nl_sock *events;
    struct waiter *waiter;
};

/* Sockets that have finished their handshake, and what the server told them. */
struct links {
    int fds[NBD_DEVICE_MAX_CONNECTIONS];
    unsigned count;
    uint64_t size_bytes;
    uint64_t flags;
};

static void links_release(struct links *links)
{
    while (links->count > 0)
        close(links->fds[--links->count]);
}
#define auto_links __attribute__((cleanup(links_release)))

/* The socket outlives the server, so waiting for a dead one would never end. */
static bool shake_hands(struct nbd_handle *handle, const struct nbd_device *device, int death_fd)
{
    if (nbd_set_request_structured_replies(handle, false) < 0 ||
        nbd_aio_connect_unix(handle, device->socket_path) < 0)
        return false;
    while (nbd_aio_is_connecting(handle) && waiter_wait(device->waiter, death_fd, 0) == 0 &&
           nbd_poll(handle, 100) >= 0)
        continue;
    return nbd_aio_is_ready(handle);
}

static int links_add(struct links *links, const struct nbd_device *device, int death_fd,
                     struct error *error)
{
    auto_release(nbd_close) struct nbd_handle *handle = nbd_create();
    if (!handle || !shake_hands(handle, device, death_fd))
        return error_set(error, ECONNREFUSED, "nbdkit does not answer on %s", device->socket_path);

    links->size_bytes = nbd_get_size(handle);
    links->flags = NBD_FLAG_HAS_FLAGS | (nbd_is_read_only(handle) > 0 ? NBD_FLAG_READ_ONLY : 0) |
                   (nbd_can_flush(handle) > 0 ? NBD_FLAG_SEND_FLUSH : 0) |
                   (nbd_can_fua(handle) > 0 ? NBD_FLAG_SEND_FUA : 0) |
                   (nbd_can_trim(handle) > 0 ? NBD_FLAG_SEND_TRIM : 0) |
                   (nbd_can_multi_conn(handle) > 0 ? NBD_FLAG_CAN_MULTI_CONN : 0);

    /* nbd_close says nothing to the server, so the copy stays connected. */
    auto_close int fd = fcntl(nbd_aio_get_fd(handle), F_DUPFD_CLOEXEC, 0);
    if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return error_system(error, errno, "cannot keep a connection to nbdkit");
    links->fds[links->count++] = take_fd(&fd);
    return 0;
}

static int links_open(struct links *links, const struct nbd_device *device, int death_fd,
                      struct error *error)
{
    int result;
    do
        result = links_add(links, device, death_fd, error);
    while (result == 0 && links->count < device->connections &&
           (links->flags & NBD_FLAG_CAN_MULTI_CONN));
    return result;
}

static bool put_links(struct nl_msg *message, const struct links *links)
{
    struct nlattr *list = nla_nest_start(message, NBD_ATTR_SOCKETS);
    if (!list)
        return false;
    for (unsigned i = 0; i < links->count; i++) {
        struct nlattr *item = nla_nest_start(message, NBD_SOCK_ITEM);
        if (!item || nla_put_u32(message, NBD_SOCK_FD, links->fds[i]) < 0)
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

bool nbd_driver_is_loaded(void)
{
    int family;
    auto_release(nl_socket_free) struct nl_sock *socket = driver_open(&family);
    return socket != NULL;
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

/* Through sysfs, because a time given by netlink also makes the driver drop a lone connection.
 * Where sysfs is read-only, recovery just takes longer. */
static void set_timer(uint32_t index, const char *milliseconds)
{
    char path[64];
    snprintf(path, sizeof(path), "/sys/block/nbd%u/queue/io_timeout", index);
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        fd_write_all(fd, milliseconds, strlen(milliseconds));
}

int nbd_device_connect(struct nbd_device **connected, const struct nbd_device_request *request,
                       struct error *error)
{
    auto_release(nbd_device_free) struct nbd_device *device = calloc(1, sizeof(*device));
    if (!device || !(device->socket_path = strdup(request->socket_path)))
        return error_no_memory(error);
    snprintf(device->backend, sizeof(device->backend), "nbdcrypt:%s", request->name);
    device->connections = request->connections;
    device->waiter = request->waiter;

    auto_links struct links links = { 0 };
    int result = subscribe(device, error);
    if (result == 0)
        result = links_open(&links, device, request->death_fd, error);
    if (result < 0)
        return result;
    device->connections = links.count;

    auto_release(nlmsg_free) struct nl_msg *message = message_new(NBD_CMD_CONNECT);
    if (!message || nla_put_u64(message, NBD_ATTR_SIZE_BYTES, links.size_bytes) < 0 ||
        nla_put_u64(message, NBD_ATTR_BLOCK_SIZE_BYTES, request->sector_bytes) < 0 ||
        nla_put_u64(message, NBD_ATTR_SERVER_FLAGS, links.flags) < 0 ||
        nla_put_u64(message, NBD_ATTR_DEAD_CONN_TIMEOUT, RECONNECT_SECONDS) < 0 ||
        nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, device->backend) < 0 ||
        !put_links(message, &links))
        return error_no_memory(error);
    result = driver_call(message, &device->index);
    if (result < 0) {
        result = error_system(error, result, "the NBD driver refused a new device");
        return error_hint(error, result, "dmesg says why; --route loop does without the driver");
    }
    set_timer(device->index, links.count == 1 ? SHORT_TIMER_MS : DEFAULT_TIMER_MS);
    *connected = TAKE(device);
    return 0;
}

uint32_t nbd_device_index(const struct nbd_device *device)
{
    return device->index;
}

unsigned nbd_device_connections(const struct nbd_device *device)
{
    return device->connections;
}

int nbd_device_event_fd(const struct nbd_device *device)
{
    return nl_socket_get_fd(device->events);
}

bool nbd_device_lost_connection(struct nbd_device *device)
{
    struct pollfd events = { .fd = nbd_device_event_fd(device), .events = POLLIN };
    while (poll(&events, 1, 0) > 0 && nl_recvmsgs_default(device->events) == 0)
        continue;
    return device->lost_connections > 0;
}

/* The driver silently discards a new socket unless it has noticed that an old one is dead. */
void nbd_device_await_loss(struct nbd_device *device)
{
    struct patience patience = patience_for(LOSS_PATIENCE_MS);
    do
        nbd_device_lost_connection(device);
    while (device->lost_connections < device->connections && !patience_is_over(&patience) &&
           waiter_wait(device->waiter, nbd_device_event_fd(device), LOSS_PATIENCE_MS) > 0);
}

int nbd_device_reconnect(struct nbd_device *device, int death_fd, struct error *error)
{
    auto_links struct links links = { 0 };
    int result = links_open(&links, device, death_fd, error);
    if (result < 0)
        return result;
    nbd_device_lost_connection(device);
    device->lost_connections = 0;

    auto_release(nlmsg_free) struct nl_msg *message = message_new(NBD_CMD_RECONFIGURE);
    if (!message || nla_put_u32(message, NBD_ATTR_INDEX, device->index) < 0 ||
        nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, device->backend) < 0 ||
        !put_links(message, &links))
        return error_no_memory(error);
    result = driver_call(message, &device->index);
    return result < 0 ? error_system(error, result, "cannot reconnect nbd%u", device->index) : 0;
}

void nbd_device_free(struct nbd_device *device)
{
    if (!device)
        return;
    nl_socket_free(device->events);
    free(device->socket_path);
    free(device);
}

int nbd_device_disconnect(uint32_t index)
{
    auto_release(nlmsg_free) struct nl_msg *message = message_new(NBD_CMD_DISCONNECT);
    if (!message || nla_put_u32(message, NBD_ATTR_INDEX, index) < 0)
        return -ENOMEM;
    int result = driver_call(message, &index);
    /* Not before: newer kernels finish all requests first, and those may await a dead server. */
    set_timer(index, DEFAULT_TIMER_MS);
    return result;
}
