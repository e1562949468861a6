#include "base/size.h"
#include "daemon/report.h"
#include "daemon/target.h"
#include "daemon/verb.h"
#include "daemon/verbs/key_list.h"
#include "volume/cipher_spec.h"
#include "volume/volume.h"

struct description {
    const struct luks *luks;
    const struct luks_summary *summary;
    struct cipher_spec cipher; /* zeroes unless we can open the volume */
    bool detached;
    uint64_t usable_bytes; /* 0 if unknown */
    const char *refusal;   /* why we cannot open it, or null */
    const char *obstacle;  /* what limits dm-crypt although it has the cipher, or null */
};

static void print_text(const struct description *about)
{
    const struct luks_summary *summary = about->summary;
    report_field("type", "LUKS%u%s", summary->version, about->detached ? ", detached header" : "");
    report_field("UUID", "%s", luks_uuid(about->luks));
    if (luks_label(about->luks)[0])
        report_field("label", "%s", luks_label(about->luks));
    if (summary->subsystem[0])
        report_field("subsystem", "%s", summary->subsystem);
    if (about->usable_bytes)
        report_field("size", "%s (%ju bytes)%s", size_text(about->usable_bytes).text,
                     (uintmax_t)about->usable_bytes, summary->spec.area_bytes ? ", fixed" : "");
    if (about->refusal) {
        report_field("cipher", "%s", summary->spec.cipher);
    } else {
        report_field("cipher", "%s (%s)", about->cipher.name, summary->spec.cipher);
        report_field("authenticated", about->cipher.kind == CIPHER_AUTHENTICATED ? "yes" : "no");
        report_field("dm-crypt", "%s",
                     about->obstacle
                         ?: about->cipher.in_dm_crypt ? "can open it"
                                                      : "cannot open it");
    }
    if (summary->key_bytes)
        report_field("key size", "%ju bits", (uintmax_t)summary->key_bytes * 8);
    report_field("sector size", "%u", summary->spec.sector_bytes);
    report_field("data offset", "%s", size_text(summary->spec.offset_bytes).text);
    for (size_t i = 0; i < summary->flag_count; i++)
        report_field("flag", "%s", summary->flags[i]);
    key_list_print(about->luks);
}

static void add_number(struct json_object *object, const char *name, uint64_t value, bool known)
{
    json_object_object_add(object, name, known ? json_object_new_uint64(value) : NULL);
}

static void add_text(struct json_object *object, const char *name, const char *text)
{
    json_object_object_add(object, name, report_json_text(text));
}

static void add_switch(struct json_object *object, const char *name, bool value)
{
    json_object_object_add(object, name, json_object_new_boolean(value));
}

static struct json_object *to_json(const struct description *about)
{
    const struct luks_summary *summary = about->summary;
    struct json_object *object = json_object_new_object();
    if (!object)
        return NULL;
    add_text(object, "type", summary->version == 1 ? "luks1" : "luks2");
    add_text(object, "uuid", luks_uuid(about->luks));
    add_text(object, "label", luks_label(about->luks));
    add_text(object, "subsystem", summary->subsystem);
    add_number(object, "size", about->usable_bytes, about->usable_bytes > 0);
    add_switch(object, "fixed_size", summary->spec.area_bytes > 0);
    add_text(object, "cipher", about->cipher.name);
    add_text(object, "luks_cipher", summary->spec.cipher);
    add_switch(object, "authenticated", about->cipher.kind == CIPHER_AUTHENTICATED);
    add_switch(object, "opens_in_dm_crypt", about->cipher.in_dm_crypt && !about->obstacle);
    add_text(object, "dm_crypt_obstacle", about->obstacle);
    add_number(object, "key_bits", (uint64_t)summary->key_bytes * 8, summary->key_bytes > 0);
    add_number(object, "sector_size", summary->spec.sector_bytes, true);
    add_number(object, "data_offset", summary->spec.offset_bytes, true);
    add_switch(object, "detached", about->detached);
    struct json_object *flags = json_object_new_array();
    for (size_t i = 0; flags && i < summary->flag_count; i++)
        json_object_array_add(flags, report_json_text(summary->flags[i]));
    json_object_object_add(object, "flags", flags);
    add_text(object, "damage", luks_damage(about->luks));
    add_text(object, "unsupported", about->refusal);
    key_list_add_json(about->luks, object);
    return object;
}

static void explain_damage(const struct target *target)
{
    report_warning("%s: %s; the other is sound", target->header_name, luks_damage(target->luks));
    report_hint("to mend it: nbdcrypt header backup %s header.bak && "
                "nbdcrypt header restore %s header.bak",
                target->words, target->words);
}

/* cryptsetup measures the device, of which a loop device shows whole units of 512 bytes. */
static const char *find_obstacle(const struct target *target)
{
    const struct volume_spec *spec = &target->spec;
    uint64_t bytes = round_down((uint64_t)MAX(store_size(target->data), 0), 512);
    if (bytes <= spec->offset_bytes)
        return NULL; /* a backup, which says nothing about its disk */
    uint64_t room = bytes - spec->offset_bytes;
    if (spec->area_bytes > room)
        return "cannot open it: its end is cut off";
    if (room % spec->sector_bytes == 0)
        return NULL;
    return spec->area_bytes ? "needs cryptsetup 2.7 or later: the disk ends inside a sector"
                            : "cannot open it: the disk ends inside a sector";
}

static uint64_t measure(const struct target *target)
{
    struct volume_spec spec = target->spec;
    struct error error;
    if (volume_spec_resolve(&spec, target->data, &error) < 0)
        report_warning("%s: %s", target->name, error.message);
    return target_usable_bytes(target);
}

static int info(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int r;
    if ((r = target_open(&target, options->operands[0], options, TARGET_INSPECT, error)) < 0 ||
        (r = target_read_header(target, options, error)) < 0)
        return r;

    struct description about = { .luks = target->luks, .summary = luks_summary(target->luks) };
    bool header_only = !options->header && about.summary->spec.offset_bytes == 0;
    about.detached = options->header || header_only;
    struct error refusal;
    int usable = luks_volume_spec(target->luks, about.detached, &target->spec, &refusal);
    if (usable < 0)
        about.refusal = refusal.message;
    else if ((r = cipher_spec_parse(&about.cipher, target->spec.cipher, error)) < 0)
        return r;
    else if (!header_only)
        about.usable_bytes = measure(target);
    if (about.cipher.in_dm_crypt && !header_only)
        about.obstacle = find_obstacle(target);

    if (!options->json)
        print_text(&about);
    else if ((r = report_json(to_json(&about), error)) < 0)
        return r;
    if (luks_damage(target->luks))
        explain_damage(target);
    if (usable == 0)
        return 0;
    *error = refusal;
    return error_prefix(error, usable, "%s", target->header_name);
}

const struct verb verb_info = {
    .name = "info",
    .operands = "IMAGE",
    .summary = "show what a volume is; needs no key",
    .details = "A volume that nbdcrypt cannot open is described too, and the exit status is 4.",
    .options = WITH_PLACE | WITH(JSON),
    .run = info,
};
