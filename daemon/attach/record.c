#include "daemon/attach/record.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "base/size.h"

#include <fcntl.h>
#include <json-c/json.h>
#include <stdio.h>
#include <string.h>

DEFINE_RELEASE(struct json_object *, json_object_put);

/* The file is JSON so that a newer command can close what an older one opened. */
static const struct field {
    const char *key;
    enum json_type type;
    size_t offset;
    size_t bytes;
} fields[] = {
#define FIELD(kind, name)                                                                          \
    { #name, json_type_##kind, offsetof(struct record, name), sizeof(((struct record *)0)->name) }
    FIELD(boolean, ready),         FIELD(string, failure),        FIELD(string, backing),
    FIELD(string, cipher),         FIELD(string, kernel),         FIELD(string, engine),
    FIELD(int, size_bytes),        FIELD(int, sector_bytes),      FIELD(boolean, readonly),
    FIELD(boolean, discards),      FIELD(boolean, direct),        FIELD(string, route),
    FIELD(string, device),         FIELD(string, node),           FIELD(string, identity),
    FIELD(string, mount_point),    FIELD(int, connections),       FIELD(boolean, made_mount_point),
    FIELD(int, restarts),          FIELD(int, failed_checks),     FIELD(int, pid),
    FIELD(int, server_pid),        FIELD(string, trouble),        FIELD(boolean, background),
    FIELD(int, backing_id.device), FIELD(int, backing_id.inode),  FIELD(string, uuid),
    FIELD(string, label),          FIELD(string, partition_uuid), FIELD(string, partition_label),
    FIELD(string, title),          FIELD(string, words),          FIELD(int, mount_namespace),
    FIELD(boolean, stalled),
#undef FIELD
};

struct record_path record_path(const struct record *record, const char *entry)
{
    struct record_path path;
    snprintf(path.text, sizeof(path.text), "%s/%s", record->directory, entry);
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

int record_save(const struct record *record, struct error *error)
{
    auto_release(json_object_put) struct json_object *object = json_object_new_object();
    if (!object)
        return error_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct json_object *value = field_to_json(&fields[i], record);
        if (!value || json_object_object_add(object, fields[i].key, value) < 0) {
            json_object_put(value);
            return error_no_memory(error);
        }
    }
    const char *text = json_object_to_json_string(object);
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
    /* An escaped byte takes at most six. */
    const size_t limit_bytes = 8 * sizeof(*record);
    auto_free char *text = malloc(limit_bytes);
    if (!text || file_read_text(text, limit_bytes, "%s", record_path(record, RECORD_FILE).text) < 0)
        return;
    auto_release(json_object_put) struct json_object *object = json_tokener_parse(text);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct json_object *value = NULL;
        if (json_object_object_get_ex(object, fields[i].key, &value) &&
            json_object_is_type(value, fields[i].type))
            field_from_json(&fields[i], record, value);
    }
}
