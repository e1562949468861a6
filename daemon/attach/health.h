/* Finding out whether a supervised volume really works. */
#pragma once

#include "daemon/attach/record.h"

/* Bring the record up to date, with its trouble. It is stalled, too, if the supervisor or a remote
 * volume does not answer in time. */
void health_check(struct record *record);
