/* Showing what a header says: all of it, or its keyslots and tokens alone. */
#include "base/size.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"
#include "volume/cipher_spec.h"
#include "volume/convert/plan.h"
#include "volume/volume.h"

#include <stdio.h>
#include <string.h>

static const char *const priority_names[] = { "ignore", "normal", "prefer" };

static void print_keyslot(int number, const struct luks_keyslot *keyslot)
{
    const struct kdf *kdf = &keyslot->kdf;
    char name[24], cost[128];
    snprintf(name, sizeof name, "keyslot %d", number);
    if (strcmp(keyslot->type, "reencrypt") == 0) {
        report_field(name, "the record of a conversion; holds no key");
        return;
    }
    if (keyslot->unsupported[0]) {
        report_field(name, "%s is not supported", keyslot->unsupported);
        return;
    }
    if (kdf_is_argon2(kdf))
        snprintf(cost, sizeof cost, "%s, %u passes, %u lane%s",
                 size_text(kdf->memory_kib * KIB).text, kdf->iterations, kdf->lanes,
                 kdf->lanes == 1 ? "" : "s");
    else
        snprintf(cost, sizeof cost, "%s, %u iterations", kdf->hash, kdf->iterations);
    bool usual = keyslot->priority == LUKS_PRIORITY_NORMAL;
    report_field(name, "%s (%s), %s%s%s%s", kdf->type, cost, keyslot->cipher,
                 usual ? "" : ", priority ", usual ? "" : priority_names[keyslot->priority],
                 keyslot->opens_data ? "" : ", unbound: does not open the data");
}

static void print_token(int number, const struct luks_token *token)
{
    char name[24];
    snprintf(name, sizeof name, "token %d", number);
    report_field(name, "%s%s%s", token->type, token->keyslots ? ", for " : "",
                 token->keyslots ? luks_keyslots_text(token->keyslots).text : "");
}

static void print_keys(const struct luks *luks)
{
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        if (luks_keyslot(luks, number))
            print_keyslot(number, luks_keyslot(luks, number));
    for (int number = 0; number < LUKS_MAX_TOKENS; number++)
        if (luks_token(luks, number))
            print_token(number, luks_token(luks, number));
}

static void add_keyslot(struct json_object *object, int number, const struct luks_keyslot *keyslot)
{
    const struct kdf *kdf = &keyslot->kdf;
    json_add_number(object, "number", number);
    json_add_switch(object, "opens_data", keyslot->opens_data);
    json_add_text(object, "priority", priority_names[keyslot->priority]);
    json_add_text(object, "cipher", keyslot->cipher);
    json_add_text(object, "pbkdf", kdf->type);
    json_add_number(object, "iterations", kdf->iterations);
    if (kdf_is_argon2(kdf)) {
        json_add_number(object, "memory_kib", kdf->memory_kib);
        json_add_number(object, "lanes", kdf->lanes);
    } else {
        json_add_text(object, "hash", kdf->hash);
    }
}

static void add_token(struct json_object *object, int number, const struct luks_token *token)
{
    json_add_number(object, "number", number);
    json_add_text(object, "type", token->type);
    struct json_object *keyslots = json_add_array(object, "keyslots");
    for (uint32_t set = token->keyslots; set; set &= set - 1)
        json_add_number(keyslots, NULL, __builtin_ctz(set));
}

/* Add the keyslots and tokens, and print the object. */
static int finish_json(struct json_object *object, const struct luks *luks, struct error *error)
{
    struct json_object *keyslots = json_add_array(object, "keyslots");
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        if (luks_keyslot(luks, number))
            add_keyslot(json_add_object(keyslots, NULL), number, luks_keyslot(luks, number));
    struct json_object *tokens = json_add_array(object, "tokens");
    for (int number = 0; number < LUKS_MAX_TOKENS; number++)
        if (luks_token(luks, number))
            add_token(json_add_object(tokens, NULL), number, luks_token(luks, number));
    return report_json(object, error);
}

static int list_keys(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_header(&image, options, IMAGE_INSPECT, error);
    if (result < 0)
        return result;
    if (!options->json) {
        print_keys(image->luks);
        return 0;
    }
    auto_release(json_object_put) struct json_object *object = json_object_new_object();
    return finish_json(object, image->luks, error);
}

struct description {
    const struct luks *luks;
    const struct luks_summary *summary;
    struct cipher_spec cipher; /* zeroes unless we can open the volume */
    bool detached;
    uint64_t usable_bytes; /* 0 if unknown */
    const char *refusal;   /* why we cannot open it, or null */
    const char *obstacle;  /* what limits dm-crypt although it has the cipher, or null */
    const struct conversion *conversion; /* or null */
    struct convert_plan plan;            /* zeroes if unknown */
};

static void print_conversion(const struct description *about)
{
    const struct conversion *conversion = about->conversion;
    const struct convert_plan *plan = &about->plan;
    const char *verb = conversion_verb(conversion->mode);
    if (plan->total_bytes)
        report_field("conversion", "%sion, %u%% done (%s of %s)%s", verb, plan_percent(plan),
                     size_text(plan->done_bytes).text, size_text(plan->total_bytes).text,
                     conversion->phase == PHASE_TIDYING ? "; the remains are not yet wiped" : "");
    else
        report_field("conversion", "%sion; without its data, how far is unknown", verb);
    if (conversion->mode == MODE_REENCRYPT && conversion->phase == PHASE_RUNNING)
        report_field("old cipher", "%s", conversion->old.cipher);
}

static void add_conversion(struct json_object *object, const struct description *about)
{
    if (!about->conversion) {
        json_add_text(object, "conversion", NULL);
        return;
    }
    struct json_object *conversion = json_add_object(object, "conversion");
    json_add_text(conversion, "mode", conversion_verb(about->conversion->mode));
    json_add_number(conversion, "done_bytes", about->plan.done_bytes);
    json_add_known(conversion, "total_bytes", about->plan.total_bytes);
}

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
    if (about->conversion)
        print_conversion(about);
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
    print_keys(about->luks);
}

static int print_json(const struct description *about, struct error *error)
{
    const struct luks_summary *summary = about->summary;
    auto_release(json_object_put) struct json_object *object = json_object_new_object();
    json_add_text(object, "type", summary->version == 1 ? "luks1" : "luks2");
    json_add_text(object, "uuid", luks_uuid(about->luks));
    json_add_text(object, "label", luks_label(about->luks));
    json_add_text(object, "subsystem", summary->subsystem);
    json_add_known(object, "size", about->usable_bytes);
    json_add_switch(object, "fixed_size", summary->spec.area_bytes > 0);
    json_add_text(object, "cipher", about->cipher.name);
    json_add_text(object, "luks_cipher", summary->spec.cipher);
    json_add_switch(object, "authenticated", about->cipher.kind == CIPHER_AUTHENTICATED);
    json_add_switch(object, "opens_in_dm_crypt", about->cipher.in_dm_crypt && !about->obstacle);
    json_add_text(object, "dm_crypt_obstacle", about->obstacle);
    json_add_known(object, "key_bits", (uint64_t)summary->key_bytes * 8);
    json_add_number(object, "sector_size", summary->spec.sector_bytes);
    json_add_number(object, "data_offset", summary->spec.offset_bytes);
    json_add_switch(object, "detached", about->detached);
    struct json_object *flags = json_add_array(object, "flags");
    for (size_t i = 0; i < summary->flag_count; i++)
        json_add_text(flags, NULL, summary->flags[i]);
    json_add_text(object, "damage", luks_damage(about->luks));
    add_conversion(object, about);
    json_add_text(object, "unsupported", about->refusal);
    return finish_json(object, about->luks, error);
}

static void explain_damage(const struct image *image)
{
    report_warning("%s: %s; the other is sound", image->header->name, luks_damage(image->luks));
    report_hint("to mend it: nbdcrypt header backup %s header.bak && "
                "nbdcrypt header restore %s header.bak",
                image->words, image->words);
}

/* cryptsetup measures the device, of which a loop device shows whole units of 512 bytes. */
static const char *find_obstacle(const struct image *image, const struct volume_spec *spec)
{
    uint64_t bytes = round_down(place_size(&image->data), 512);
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

static uint64_t measure(const struct image *image, const struct volume_spec *spec)
{
    struct volume_spec area = *spec;
    struct error error;
    if (volume_spec_resolve(&area, image->data.store, &error) < 0)
        report_warning("%s: %s", image->data.name, error.message);
    return image_usable_bytes(image, spec);
}

static int info(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_header(&image, options, IMAGE_INSPECT, error);
    if (result < 0)
        return result;

    struct description about = { .luks = image->luks, .summary = luks_summary(image->luks) };
    bool header_only = !options->image.header && about.summary->spec.offset_bytes == 0;
    about.detached = options->image.header || header_only;
    struct volume_spec spec;
    struct error refusal;
    int usable = luks_volume_spec(image->luks, about.detached, &spec, &refusal);
    if (usable < 0)
        about.refusal = refusal.message;
    else if ((result = cipher_spec_parse(&about.cipher, spec.cipher, error)) < 0)
        return result;
    else if (!header_only)
        about.usable_bytes = measure(image, &spec);
    if (about.cipher.in_dm_crypt && !header_only)
        about.obstacle = find_obstacle(image, &spec);
    if ((about.conversion = luks_conversion(image->luks)) &&
        plan_read(&about.plan, image->luks, header_only ? 0 : image->data.bytes, error) < 0)
        about.plan = (struct convert_plan){ 0 };

    if (!options->json)
        print_text(&about);
    else if ((result = print_json(&about, error)) < 0)
        return result;
    if (luks_damage(image->luks) && !about.conversion)
        explain_damage(image);
    if (usable == 0)
        return 0;
    *error = refusal;
    return error_prefix(error, "%s", image->header->name);
}

const struct verb verb_info = {
    .name = "info",
    .operands = "IMAGE",
    .summary = "show what a volume is; needs no key",
    .details = "A volume that nbdcrypt cannot open is described too, and the exit status is 4.",
    .run = info,
};

const struct verb verb_key_list = {
    .name = "key list",
    .operands = "IMAGE",
    .summary = "show the keyslots and tokens; needs no key",
    .run = list_keys,
};
