/* The filter under the command: its end of volume/handover.h. */
#pragma once

#include "volume/handover.h"
#include "volume/volume.h"

int supervised_receive(struct volume_spec *spec, struct handover_disk *disk, struct secret **key,
                       struct carryover **carryover, struct error *error);

/* Open a local disk, and note in *disk what is in use. */
int supervised_open_disk(struct store **store, struct handover_disk *disk, struct error *error);

/* Tell the command how opening went. On failure the process exits here; otherwise a thread waits
 * for the order to stop. */
void supervised_reply(struct volume *volume, struct store *store, const struct handover_disk *disk,
                      int result, const struct error *error);

/* On a connection's own thread, once it has been let in, and once its last request has ended. */
void supervised_connect(const char *export_name);
void supervised_disconnect(void);
