/* The processes that use a volume, as far as /proc shows them to the caller. */
#pragma once

#include "daemon/attach/footprint.h"

/* Call visit for each process that has the device or one of its files open or mapped, or that
 * works in one of its directories; but not for the caller, the supervisor or its children. */
void holders_visit(const struct footprint *footprint, void (*visit)(void *context, pid_t pid),
                   void *context);

/* Name them: "vim (412), bash (398)". Empty if there are none. */
struct holders_text {
    char text[400];
};
struct holders_text holders_text(const struct footprint *footprint);
