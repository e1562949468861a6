/* Telling systemd what each configured volume waits for, and what waits for it; see
 * systemd.generator(7). */
#pragma once

#include "daemon/options/settings.h"

/* Write drop-ins and links for every configuration file into directory. A bad file is reported
 * and costs only its own volume. Touches no disk but the one with /etc: nothing else is there yet.
 */
int generator_run(const char *directory, struct error *error);

/* Refuse settings that units cannot express, and warn of an fstab line that can stop the boot. */
int generator_check(const struct settings *settings, struct error *error);
