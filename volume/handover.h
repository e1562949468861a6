/* What the command and its filter say to each other, on a sequenced-packet socket.
 *
 * The command sends a request, and the filter replies once the volume is open. When the command
 * shuts the socket down, or dies, the filter finishes the volume, replies again and exits. */
#pragma once

#include "base/error.h"
#include "volume/spec.h"

#include <signal.h>

/* Where nbdkit finds what the command hands it. The first is fixed by socket activation. */
enum {
    HANDOVER_LISTEN_FD = 3,
    HANDOVER_SOCKET_FD,
    HANDOVER_CARRYOVER_FD,
    HANDOVER_DISK_FD,
    HANDOVER_FD_COUNT,
};

/* The export that the FUSE bridge asks for. It is the volume, like any other. */
#define HANDOVER_BRIDGE_EXPORT "nbdcrypt-bridge"
/* Tells the bridge that nbdkit will be restarted if it dies. Until then the command is itself using
 * the bridge's file, and the two would wait for each other. */
#define HANDOVER_BRIDGE_TENDED SIGUSR1

/* A local disk is not reached through a plugin, whose calls could not overlap with the cipher: the
 * filter opens a store on HANDOVER_DISK_FD. The reply tells which of the settings took effect. */
struct handover_disk {
    bool is_local;
    bool direct;
    int engine; /* an enum io_engine */
};

struct handover_request {
    char version[16]; /* the two come from one build, unless an upgrade fell between them */
    struct volume_spec spec;
    struct handover_disk disk;
    uint32_t key_bytes;
    uint8_t key[VOLUME_MAX_KEY_BYTES];
};

struct handover_reply {
    struct error error;
    uint64_t size_bytes;
    char simd_kernel[32];
    struct handover_disk disk;
};
