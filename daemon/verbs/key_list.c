#include "daemon/verbs/key_list.h"

#include "base/size.h"
#include "daemon/report.h"
#include "daemon/target.h"
#include "daemon/verb.h"

#include <string.h>

static const char *const priority_names[] = { "ignore", "normal", "prefer" };

static void print_keyslot(int number, const struct luks_keyslot *keyslot)
{
    const struct kdf *kdf = &keyslot->kdf;
    char name[24], cost[128];
    snprintf(name, sizeof name, "keyslot %d", number);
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

struct key_list_text key_list_text(uint32_t keyslots)
{
    struct key_list_text list = { "keyslot" };
    for (const char *separator = ""; keyslots; keyslots &= keyslots - 1, separator = ",") {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s %d", separator,
                 __builtin_ctz(keyslots));
    }
    return list;
}

static void print_token(int number, const struct luks_token *token)
{
    char name[24];
    snprintf(name, sizeof name, "token %d", number);
    report_field(name, "%s%s%s", token->type, token->keyslots ? ", for " : "",
                 token->keyslots ? key_list_text(token->keyslots).text : "");
}

void key_list_print(const struct luks *luks)
{
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        if (luks_keyslot(luks, number))
            print_keyslot(number, luks_keyslot(luks, number));
    }
    for (int number = 0; number < LUKS_MAX_TOKENS; number++) {
        if (luks_token(luks, number))
            print_token(number, luks_token(luks, number));
    }
}

static struct json_object *keyslot_json(int number, const struct luks_keyslot *keyslot)
{
    const struct kdf *kdf = &keyslot->kdf;
    struct json_object *object = json_object_new_object();
    if (!object)
        return NULL;
    json_object_object_add(object, "number", json_object_new_int(number));
    json_object_object_add(object, "opens_data", json_object_new_boolean(keyslot->opens_data));
    json_object_object_add(object, "priority", report_json_text(priority_names[keyslot->priority]));
    json_object_object_add(object, "cipher", report_json_text(keyslot->cipher));
    json_object_object_add(object, "pbkdf", report_json_text(kdf->type));
    json_object_object_add(object, "iterations", json_object_new_int64(kdf->iterations));
    if (kdf_is_argon2(kdf)) {
        json_object_object_add(object, "memory_kib", json_object_new_int64(kdf->memory_kib));
        json_object_object_add(object, "lanes", json_object_new_int64(kdf->lanes));
    } else {
        json_object_object_add(object, "hash", report_json_text(kdf->hash));
    }
    return object;
}

static struct json_object *token_json(int number, const struct luks_token *token)
{
    struct json_object *object = json_object_new_object();
    if (!object)
        return NULL;
    struct json_object *keyslots = json_object_new_array();
    for (int keyslot = 0; keyslots && keyslot < LUKS_MAX_KEYSLOTS; keyslot++) {
        if (token->keyslots >> keyslot & 1)
            json_object_array_add(keyslots, json_object_new_int(keyslot));
    }
    json_object_object_add(object, "number", json_object_new_int(number));
    json_object_object_add(object, "type", report_json_text(token->type));
    json_object_object_add(object, "keyslots", keyslots);
    return object;
}

void key_list_add_json(const struct luks *luks, struct json_object *object)
{
    struct json_object *keyslots = json_object_new_array(), *tokens = json_object_new_array();
    for (int number = 0; keyslots && number < LUKS_MAX_KEYSLOTS; number++) {
        if (luks_keyslot(luks, number))
            json_object_array_add(keyslots, keyslot_json(number, luks_keyslot(luks, number)));
    }
    for (int number = 0; tokens && number < LUKS_MAX_TOKENS; number++) {
        if (luks_token(luks, number))
            json_object_array_add(tokens, token_json(number, luks_token(luks, number)));
    }
    json_object_object_add(object, "keyslots", keyslots);
    json_object_object_add(object, "tokens", tokens);
}

static int list(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int r;
    if ((r = target_open(&target, options->operands[0], options, TARGET_INSPECT, error)) < 0 ||
        (r = target_read_header(target, options, error)) < 0)
        return r;
    if (!options->json) {
        key_list_print(target->luks);
        return 0;
    }
    struct json_object *object = json_object_new_object();
    if (object)
        key_list_add_json(target->luks, object);
    return report_json(object, error);
}

const struct verb verb_key_list = {
    .name = "key list",
    .operands = "IMAGE",
    .summary = "show the keyslots and tokens; needs no key",
    .options = WITH_PLACE | WITH(JSON),
    .run = list,
};
