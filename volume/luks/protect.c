#include "volume/luks/protect.h"

#include "volume/luks/backup.h"

static int refuse(const struct luks *own, const struct luks *detached, struct error *error)
{
    error_as(error, EINVAL);
    if (own && luks_summary(own)->spec.offset_bytes == 0)
        return error_hint(error, "it is a detached header: name the file with the data");
    return error_hint(error,
                      "%s; if its header is a leftover that nothing needs, wipefs --all erases it",
                      detached ? "check both paths, or open it by its own header"
                               : "open it as LUKS, not in plain mode");
}

int luks_protect(struct store *store, const struct volume_spec *spec, const struct luks *detached,
                 struct error *error)
{
    auto_release(luks_free) struct luks *own = NULL;
    int result = luks_read(&own, store, error);
    if (result == -EMEDIUMTYPE)
        return 0;
    if (result == -ENOMEM)
        return result;

    /* What we cannot read may yet be mended, or be read by another tool. A backup of it would
     * know how far it reaches. */
    const struct luks *model = own ?: detached;
    if (spec->offset_bytes < (model ? luks_header_bytes(model) : LUKS_DEFAULT_HEADER_BYTES)) {
        if (own)
            error_set(error, EINVAL, "it is a LUKS volume, and %s would overwrite its header",
                      detached ? "writing data there" : "plain mode");
        else if (result == -EUCLEAN || result == -ENOTSUP)
            error_prefix(error, "writing would overwrite its header, which is unusable");
        else
            return error_set(error, -result,
                             "cannot check that writing would spare a header: %s" HINT
                             "it still opens read-only",
                             error->message);
        return refuse(own, detached, error);
    }
    if (!own || !detached || luks_same_volume(own, detached))
        return 0;

    const struct volume_spec *theirs = &luks_summary(own)->spec;
    if (theirs->area_bytes && theirs->offset_bytes + theirs->area_bytes <= spec->offset_bytes)
        return 0;
    error_set(error, EINVAL,
              "it is a LUKS volume (UUID %s), and the header given has another key or layout, so "
              "writing would ruin its data",
              luks_uuid(own));
    return refuse(own, detached, error);
}
