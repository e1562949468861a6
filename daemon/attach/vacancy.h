/* Noticing that a volume which closes on unmounting is no longer mounted. umount(8) has it closed
 * through our helper; this is for every other way to unmount, and for what was busy then. */
#pragma once

#include "base/clock.h"
#include "daemon/attach/record.h"

/* Starts as zeroes, but for table_fd, which starts as -1 and is the owner's to close. */
struct vacancy {
    int table_fd;
    bool is_vacant;
    struct deadline next_try;
};

/* Whether to try to close it now. This never waits for the volume. */
bool vacancy_is_due(struct vacancy *vacancy, const struct record *record);

/* For another process, which is about to unmount and must hear how the closing goes: the supervisor
 * waits to be asked while the descriptor returned, which may be negative, is open. */
int vacancy_hold(const struct record *record);
