/* A configuration that parses can be written out and read back unchanged. */
#include "config/config.h"
#include "base/cleanup.h"
#include "tests/fuzz/fuzz.h"

/* A key of each kind that the file has. */
static const struct config blank = {
    {
        { .name = "image", .kind = VALUE_IMAGE },
        { .name = "mount", .kind = VALUE_PATH },
        { .name = "options", .kind = VALUE_TEXT },
        { .name = "owner", .kind = VALUE_OWNER },
        { .name = "key-file", .kind = VALUE_PATH },
        { .name = "key-credential", .kind = VALUE_CREDENTIAL },
        { .name = "key-command", .kind = VALUE_COMMAND },
        { .name = "key-timeout", .kind = VALUE_SECONDS },
        { .name = "key-slot", .kind = VALUE_NUMBER },
        { .name = "auto", .kind = VALUE_SWITCH },
        { .name = "readonly", .kind = VALUE_SWITCH },
        { .name = "allow-discards", .kind = VALUE_SWITCH },
        { .name = "offset", .kind = VALUE_SECTORS },
        { .name = "type", .kind = VALUE_WORD },
    },
    .count = 14,
};

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes)
{
    auto_clear(config_clear) struct config config = blank, again = blank;
    auto_free char *text = NULL;
    struct error error;
    int result = config_parse(&config, "name", (const char *)input, bytes, &error);
    if (result == 0)
        result = config_format(&config, &text, &error);
    if (result != 0) {
        require(result == -EINVAL);
        return 0;
    }
    require(config_parse(&again, "name", text, strlen(text), &error) == 0);
    for (size_t i = 0; i < config.count; i++) {
        const char *before = config.entries[i].value, *after = again.entries[i].value;
        require(before && after ? strcmp(before, after) == 0 : before == after);
    }
    return 0;
}
