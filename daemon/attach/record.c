#include "daemon/attach/record.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/image.h"
#include "daemon/image/probe.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* The file is JSON so that a newer command can close what an older one opened. */
static const struct field {
    const char *key;
    enum json_type type;
    size_t offset;
    size_t bytes;
} fields[] = {
/* clang-format off */
#define NAMED(kind, key, member) \
    { key, json_type_##kind, offsetof(struct record, member), sizeof ((struct record *)0)->member }
#define FIELD(kind, member) NAMED(kind, #member, member)
    FIELD(boolean, ready), FIELD(boolean, stalled), FIELD(string, failure), FIELD(string, trouble),
    FIELD(boolean, background), FIELD(string, backing), FIELD(int, backing_id.device),
    FIELD(int, backing_id.inode), NAMED(string, "uuid", tags[TAG_UUID]),
    NAMED(string, "label", tags[TAG_LABEL]), NAMED(string, "partition_uuid", tags[TAG_PARTUUID]),
    NAMED(string, "partition_label", tags[TAG_PARTLABEL]), FIELD(string, title),
    FIELD(string, words), FIELD(string, cipher), NAMED(string, "kernel", simd_kernel),
    FIELD(string, engine), FIELD(int, size_bytes), FIELD(int, sector_bytes),
    FIELD(boolean, readonly), FIELD(boolean, discards), FIELD(boolean, direct),
    FIELD(string, route), FIELD(string, device), FIELD(string, node), FIELD(string, identity),
    FIELD(string, mount_point), FIELD(boolean, made_mount_point), FIELD(int, connections),
    FIELD(int, restarts), FIELD(int, failed_checks), FIELD(int, pid), FIELD(int, server_pid),
    FIELD(int, mount_namespace), FIELD(int, read_bytes), FIELD(int, written_bytes),
    FIELD(int, failed_requests), FIELD(boolean, closes_on_unmount), FIELD(boolean, removable),
    /* clang-format on */
};

static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.";

static bool is_name(const char *name)
{
    size_t length = strlen(name);
    return length > 0 && length <= RECORD_NAME_MAX && strspn(name, allowed) == length &&
           !strchr("-.", name[0]);
}

int record_name_check(const char *name, struct error *error)
{
    if (is_name(name))
        return 0;
    return error_set(error, EINVAL,
                     "\"%s\" cannot be the name of a volume" HINT
                     "use up to %d letters, digits, '_', '-' and '.', and start with a letter",
                     name, RECORD_NAME_MAX);
}

void record_name_suggest(char name[RECORD_NAME_MAX + 1], const char *image)
{
    const char *start = image, *end = image + strlen(image);
    enum tag tag = tag_of(image, strncmp);
    if (tag == TAG_UUID || tag == TAG_LABEL) {
        start = strchr(image, '=') + 1;
    } else {
        end = strstr(image, "://") ? strchrnul(image, '?') : end;
        const char *slash = memrchr(image, '/', end - image);
        start = slash ? slash + 1 : image;
        const char *dot = memrchr(start, '.', end - start);
        end = dot && dot != start ? dot : end;
    }

    size_t length = 0;
    for (; start < end && length < RECORD_NAME_MAX; start++) {
        if (length == 0 && (!strchr(allowed, *start) || strchr("-.", *start)))
            continue;
        if (strchr(allowed, *start))
            name[length++] = *start;
        else if (name[length - 1] != '_')
            name[length++] = '_';
    }
    name[length] = '\0';
    if (length == 0)
        snprintf(name, RECORD_NAME_MAX + 1, "volume");
}

void record_identify(struct record *record)
{
    struct identity identity;
    record->backing_id = file_id_of_path(record->backing);
    probe_identify(record->backing, &identity);
    memcpy(record->tags, identity.tags, sizeof record->tags);
}

/* Without a header, a command that a hint suggests has to describe the volume. */
static void add_plain_words(struct record *record, const struct image *image)
{
    const struct encryption *given = &image->request.encryption;
    text_append(record->words, sizeof record->words,
                " --type plain --cipher %s --key-size %zu --sector-size %u"
                " --offset %ju --skip %ju%s",
                shell_word(image->spec.cipher).text, image->key->bytes * 8,
                image->spec.sector_bytes, (uintmax_t)given->offset_sectors,
                (uintmax_t)given->skip_sectors,
                given->iv_large_sectors ? " --iv-large-sectors" : "");
}

void record_describe(struct record *record, const struct image *image)
{
    const struct place *data = &image->data;
    auto_free char *title = place_name(data->path, data->partition);
    auto_free char *words = image_words(data->path, data->partition, image->detached.path);
    TEXT_COPY(record->backing, data->path);
    TEXT_COPY(record->title, title ?: data->name);
    TEXT_COPY(record->words, words ?: image->words);
    if (!image->luks)
        add_plain_words(record, image);
    record_identify(record);
    TEXT_COPY(record->cipher, image->spec.cipher);
    record->sector_bytes = image->spec.sector_bytes;
    record->readonly = image->spec.readonly;
}

struct record_path record_path(const struct record *record, const char *entry)
{
    struct record_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", record->directory, entry);
    return path;
}

static struct json_object *field_to_json(const struct field *field, const struct record *record)
{
    const void *value = (const char *)record + field->offset;
    if (field->type == json_type_string)
        return json_object_new_string(value);
    if (field->type == json_type_boolean)
        return json_object_new_boolean(*(const bool *)value);
    return json_object_new_uint64(*(const uint64_t *)value);
}

static void field_from_json(const struct field *field, struct record *record,
                            struct json_object *json)
{
    void *value = (char *)record + field->offset;
    if (field->type == json_type_string)
        snprintf(value, field->bytes, "%s", json_object_get_string(json));
    else if (field->type == json_type_boolean)
        *(bool *)value = json_object_get_boolean(json);
    else
        *(uint64_t *)value = json_object_get_uint64(json);
}

char *record_to_text(const struct record *record)
{
    auto_release(json_object_put) struct json_object *object = json_object_new_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!json_add(object, fields[i].key, field_to_json(&fields[i], record)))
            return NULL;
    const char *text = json_object_to_json_string(object);
    return text ? strdup(text) : NULL;
}

void record_from_text(struct record *record, const char *text)
{
    auto_release(json_object_put) struct json_object *object = json_tokener_parse(text);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct json_object *value = NULL;
        if (json_object_object_get_ex(object, fields[i].key, &value) &&
            json_object_is_type(value, fields[i].type))
            field_from_json(&fields[i], record, value);
    }
}

/* Not as a new_file: a record need not outlive the boot, and the supervisor must not wait for a
 * disk. */
int record_save(const struct record *record, struct error *error)
{
    auto_free char *text = record_to_text(record);
    if (!text)
        return error_no_memory(error);
    struct record_path draft = record_path(record, RECORD_DRAFT);
    auto_close int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int result = fd < 0 ? -errno : fd_write_all(fd, text, strlen(text));
    if (result == 0 && rename(draft.text, record_path(record, RECORD_FILE).text) < 0)
        result = -errno;
    return result < 0 ? error_system(error, result, "cannot write %s", draft.text) : 0;
}

void record_load(struct record *record)
{
    auto_free char *text = malloc(RECORD_MAX_TEXT_BYTES);
    if (text && file_read_text(text, RECORD_MAX_TEXT_BYTES, "%s",
                               record_path(record, RECORD_FILE).text) > 0)
        record_from_text(record, text);
}
