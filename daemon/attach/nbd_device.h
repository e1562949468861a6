/* The kernel's NBD driver, through netlink: the only interface that can give a mounted device new
 * connections. */
#pragma once

#include "base/error.h"
#include "daemon/waiter.h"

#include <stdbool.h>
#include <stdint.h>

#define NBD_DEVICE_MAX_CONNECTIONS 4

struct nbd_device;

struct nbd_device_request {
    const char *name; /* shown in sysfs as "nbdcrypt:NAME" */
    const char *socket_path;
    int death_fd; /* polls readable once the server has died */
    uint32_t sector_bytes;
    unsigned connections;  /* at most; see nbd_device.c before asking for more than one */
    struct waiter *waiter; /* borrowed for the device's life */
};

bool nbd_driver_is_loaded(void);

/* Connect a free device to the server. */
int nbd_device_connect(struct nbd_device **device, const struct nbd_device_request *request,
                       struct error *error);
uint32_t nbd_device_index(const struct nbd_device *device);
unsigned nbd_device_connections(const struct nbd_device *device);

/* When this descriptor is readable, ask whether the kernel has dropped one of our connections. */
int nbd_device_event_fd(const struct nbd_device *device);
bool nbd_device_lost_connection(struct nbd_device *device);

/* After the server's death: wait until the kernel has dropped them all, start another server, and
 * connect to it. The kernel then repeats every request that had no answer. Reconnecting
 * gives -ECONNREFUSED if the new server has died too. */
void nbd_device_await_loss(struct nbd_device *device);
int nbd_device_reconnect(struct nbd_device *device, int death_fd, struct error *error);

/* Leaves the device connected. */
void nbd_device_free(struct nbd_device *device);

/* Fail all present and future requests. Returns 0 or a negative errno. */
int nbd_device_disconnect(uint32_t index);
