/* The store at an address, through the same nbdkit plugin that would serve it. */
#pragma once

#include "daemon/image/address.h"
#include "io/store.h"

/* Borrows the address. Returns -EROFS if writable is asked and not offered. */
int remote_store_new(struct store **store, const struct address *address, bool writable,
                     struct error *error);

/* Hang up until the next call, for the sake of servers that take one client at a time. */
void remote_store_pause(struct store *store);
