/* The filter without the command: it takes a key from its parameters and unlocks the volume. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "io/store.h"
#include "volume/spec.h"

/* Returns 1 for a parameter that is ours, 0 for another's, or -1 after logging. */
int standalone_config(const char *key, const char *value);
int standalone_config_complete(void);

/* Forgets the passphrase, whatever the result. */
int standalone_unlock(struct store *store, struct volume_spec *spec, struct secret **key,
                      struct error *error);

/* After standalone_unlock: fails if writing would ruin a header that the plugin holds. */
int standalone_check_writable(struct error *error);
