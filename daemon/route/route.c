#include "daemon/route/route.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/route/device.h"

#include <string.h>

/* Best first. */
extern const struct route route_kernel, route_loop, route_fuse;
static const struct route *const routes[] = { &route_kernel, &route_loop, &route_fuse };

const char *route_name_at(size_t index)
{
    return index < COUNT_OF(routes) ? routes[index]->name : NULL;
}

const struct route *route_named(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(routes); i++)
        if (strcasecmp(name, routes[i]->name) == 0)
            return routes[i];
    return NULL;
}

const struct route *route_of(const struct record *record)
{
    static const struct route unknown = { .name = "", .description = "unknown" };
    return route_named(record->route) ?: &unknown;
}

/* The hints are those of the best route, and of the one that asks least. */
static int choose_best(const struct route **route, bool mounting, struct error *error)
{
    struct error best = { 0 };
    char reasons[sizeof error->message] = "";
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        *route = routes[i];
        if (routes[i]->check(mounting, error) == 0)
            return 0;
        text_append(reasons, sizeof reasons, "%s%s: %s", i ? "; " : "", routes[i]->name,
                    error->message);
        if (i == 0)
            best = *error;
    }
    return error_set(
        error, -error->result,
        "no route to a device works here (%s)" HINT
        "for the %s route, %s; for the %s route, %s; serve, import and export need neither",
        reasons, routes[0]->name, best.hint, (*route)->name, error->hint);
}

int route_choose(const struct route **route, const char *wanted, bool mounting, struct error *error)
{
    if (!wanted || strcasecmp(wanted, "auto") == 0)
        return choose_best(route, mounting, error);
    if ((*route = route_named(wanted)))
        return (*route)->check(mounting, error) < 0
                   ? error_prefix(error, "cannot take the %s route", wanted)
                   : 0;
    error_set(error, EINVAL, "there is no route called \"%s\"" HINT "choose auto", wanted);
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        error_hint(error, "%s%s %s", error->hint, route_name_at(i + 1) ? "," : " or",
                   routes[i]->name);
    return -EINVAL;
}

void route_detach(const struct record *record)
{
    const struct route *route = route_of(record);
    if (!route->makes_block_device)
        return;
    if (device_is_ours(record))
        route->detach(record);
    device_withdraw(record);
}
