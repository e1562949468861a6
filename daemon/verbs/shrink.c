#include "daemon/verbs/shrink.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/system/report.h"
#include "daemon/verbs/filesystem.h"

#include <inttypes.h>
#include <string.h>

#define E2FSCK_CORRECTED 1
#define MINIMUM_SIGN "minimum size of the filesystem: "

int shrink_check(struct error *error)
{
    return process_require("e2fsck", "e2fsprogs", error)
               ?: process_require("resize2fs", "e2fsprogs", error);
}

static int check(const char *device, struct error *error)
{
    struct helper_output output;
    report_note("checking the filesystem");
    int status = filesystem_run_tool((tool_words){ "e2fsck", "-fp" }, device,
                                     (struct tool_manner){ 0 }, &output, error);
    if (status <= E2FSCK_CORRECTED)
        return MIN(status, 0);
    process_blame("e2fsck", status, output, error);
    return error_hint(error, "nothing is encrypted yet; mend it with: %se2fsck -f %s",
                      process_sudo(), shell_word(device).text);
}

/* resize2fs wants more room than the files take, and only it knows how much. */
static int check_room(const char *device, uint32_t block_bytes, uint64_t bytes, struct error *error)
{
    struct helper_output output;
    int status = filesystem_run_tool((tool_words){ "resize2fs", "-P" }, device,
                                     (struct tool_manner){ 0 }, &output, error);
    const char *sign = status == 0 ? strstr(output.text, MINIMUM_SIGN) : NULL;
    if (!sign)
        return status < 0 ? status : process_blame("resize2fs", status, output, error);
    uint64_t least_bytes = strtoull(sign + strlen(MINIMUM_SIGN), NULL, 10) * block_bytes;
    if (least_bytes <= bytes)
        return 0;
    return error_set(error, ENOSPC,
                     "its filesystem is too full to make room for the header" HINT
                     "free at least %s in it, or keep the header apart with --header FILE",
                     size_text(round_up(least_bytes - bytes, MIB)).text);
}

int shrink_ext(const char *device, uint64_t own_bytes, uint32_t block_bytes, uint64_t bytes,
               struct error *error)
{
    bytes = round_down(bytes, block_bytes);
    int result = check(device, error);
    if (result < 0 || own_bytes <= bytes ||
        (result = check_room(device, block_bytes, bytes, error)) < 0)
        return result;

    char size[32];
    struct helper_output output;
    snprintf(size, sizeof size, "%" PRIu64 "K", bytes / KIB);
    report_note("shrinking the filesystem by %s", size_text(own_bytes - bytes).text);
    int status = filesystem_run_tool((tool_words){ "resize2fs", device }, size,
                                     (struct tool_manner){ .must_finish = true }, &output, error);
    if (status <= 0)
        return status;
    process_blame("resize2fs", status, output, error);
    return error_hint(error,
                      "nothing is encrypted yet; run the same command again, which checks it");
}
