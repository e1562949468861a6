#include "daemon/key/token.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/key/program.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"

#include <string.h>
#include <systemd/sd-daemon.h>

#define DEFAULT_SECONDS 15
#define MAX_JWE_BYTES 65536
#define BASE64URL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

static bool clevis_is(const struct key_request *request, const char *value)
{
    return request->clevis && strcmp(request->clevis, value) == 0;
}

bool token_is_wanted(const struct key_request *request)
{
    return !request->file && !request->credential && !request->command && !request->wants_own_key &&
           !clevis_is(request, "no");
}

/* The set of tokens for any of these keyslots, and of that type unless it is null. */
static uint32_t tokens_for(const struct image *image, uint32_t keyslots, const char *type)
{
    uint32_t set = 0;
    for (int number = 0; image->luks && number < LUKS_MAX_TOKENS; number++) {
        const struct luks_token *token = luks_token(image->luks, number);
        if (token && (token->keyslots & keyslots) && (!type || strcmp(token->type, type) == 0))
            set |= UINT32_C(1) << number;
    }
    return set;
}

uint32_t token_keepers(const struct image *image, int keyslot)
{
    uint32_t keyslots = luks_keyslot_set(keyslot);
    return tokens_for(image, keyslots, NULL) & ~tokens_for(image, keyslots, LUKS_RECOVERY_TOKEN);
}

bool token_is_at_hand(const struct image *image, const struct key_request *request)
{
    return token_is_wanted(request) &&
           tokens_for(image, luks_keyslot_set(request->keyslot), "clevis");
}

/* The token has the JWE as JSON, and clevis reads the compact form: RFC 7516, section 7.1. */
static int compact_jwe(struct json_object *token, char jwe[MAX_JWE_BYTES], struct error *error)
{
    static const char *const parts[] = { "protected", "encrypted_key", "iv", "ciphertext", "tag" };
    jwe[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct json_object *part =
            json_object_object_get(json_object_object_get(token, "jwe"), parts[i]);
        bool is_text = json_object_is_type(part, json_type_string);
        const char *text = is_text ? json_object_get_string(part) : "";
        size_t bytes = json_object_get_string_len(part);
        bool may_be_absent = strcmp(parts[i], "encrypted_key") == 0;
        if (is_text ? strspn(text, BASE64URL) != bytes : part || !may_be_absent)
            return error_set(error, EUCLEAN,
                             "its jwe.%s is missing or damaged" HINT "bind the volume again",
                             parts[i]);
        if (strlen(jwe) + 1 + bytes >= MAX_JWE_BYTES)
            return error_set(error, EFBIG, "it is above the limit of %s",
                             size_text(MAX_JWE_BYTES).text);
        text_append(jwe, MAX_JWE_BYTES, "%s%s", i ? "." : "", text);
    }
    return 0;
}

static int decrypt(struct key_try *try, int number, const struct deadline *deadline,
                   struct error *error)
{
    auto_free char *jwe = malloc(MAX_JWE_BYTES);
    if (!jwe)
        return error_no_memory(error);
    int result = process_require("clevis", "clevis", error)
                     ?: compact_jwe(luks_token_json(try->image->luks, number), jwe, error);
    if (result < 0)
        return result;
    report_note("trying token %d (clevis)", number);
    sd_notifyf(0, "STATUS=Trying token %d (clevis)", number);
    /* It repeats the header's text when it complains. */
    const struct key_program clevis = {
        .argv = (const char *[]){ "clevis", "decrypt", NULL },
        .what = "clevis",
        .input = jwe,
        .is_quoted = true,
    };
    result = key_program_run(&clevis, deadline, &try->secret, error);
    if (result == -ETIMEDOUT)
        return error_hint(error, "to wait longer, raise key-timeout");
    if (result == -ENOKEY && try->request->patient && !try->request->clevis)
        return error_hint(error,
                          "to let it keep trying, with the network and the TPM, set: clevis=yes");
    return result;
}

/* Try each token that is left, once. They share the time, so that a server which never answers does
 * not keep the next from being asked. */
static bool try_each(struct key_try *try, bool will_repeat)
{
    for (uint32_t set = try->tokens_left; set; set &= set - 1) {
        int number = __builtin_ctz(set);
        struct deadline share =
            deadline_in((double)deadline_left_ms(&try->deadline) / __builtin_popcount(set));
        struct error error;
        int result = decrypt(try, number, &share, &error);
        if (!will_repeat || (result != -ENOKEY && result != -ETIMEDOUT))
            try->tokens_left &= ~(UINT32_C(1) << number);
        if (result == 0) {
            try->keyslots &= luks_token(try->image->luks, number)->keyslots;
            if (try->request->last_token)
                *try->request->last_token = number;
            return true;
        }
        report_warning("cannot use token %d (clevis): %s", number, error.message);
        if (error.hint[0])
            report_hint("%s", error.hint);
    }
    return false;
}

static void name_foreign(const struct image *image, uint32_t tokens)
{
    for (uint32_t set = tokens; set; set &= set - 1)
        report_warning("cannot use token %d (%s): only clevis tokens are supported",
                       __builtin_ctz(set), luks_token(image->luks, __builtin_ctz(set))->type);
    if (tokens)
        report_hint("give a passphrase or a recovery key; if there is none, add one where the "
                    "token works: cryptsetup luksAddKey --token-id %d %s",
                    __builtin_ctz(tokens),
                    image->header->offset ? "DEVICE" : shell_word(image->header->name).text);
}

int token_get(struct key_try *try, struct error *error)
{
    (void)error;
    const struct key_request *request = try->request;
    bool is_patient = request->patient && clevis_is(request, "yes");
    if (try->number == 1) {
        unsigned seconds = request->timeout_seconds
                               ?: is_patient ? KEY_PROGRAM_PATIENT_SECONDS
                                             : DEFAULT_SECONDS;
        try->deadline = deadline_in(seconds * 1e3);
        try->tokens_left = tokens_for(try->image, try->keyslots, "clevis");
    }
    for (unsigned round = 1;; round++) {
        if (try_each(try, is_patient))
            return 0;
        unsigned pause = try->tokens_left ? key_program_pause(round, &try->deadline) : 0;
        if (!pause)
            break;
        sleep(pause);
    }
    name_foreign(try->image, tokens_for(try->image, try->keyslots, NULL) &
                                 ~tokens_for(try->image, try->keyslots, "clevis") &
                                 ~tokens_for(try->image, try->keyslots, LUKS_RECOVERY_TOKEN));
    return KEY_NOT_HERE;
}
