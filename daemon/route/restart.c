#include "daemon/route/restart.h"

#include "daemon/system/report.h"

int restart_server(struct link *link, struct error *error)
{
    if (server_restart(link->server, error) < 0) {
        error_prefix(error, "nbdkit died and was not restarted");
        return error_as(error, ENOTRECOVERABLE);
    }
    link->record->restarts++;
    report_warning("%s: nbdkit died or lost a connection, and was restarted", link->record->name);
    return 0;
}
