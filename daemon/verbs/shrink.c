#include "daemon/verbs/shrink.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/system/report.h"
#include "daemon/verbs/ext.h"
#include "daemon/verbs/filesystem.h"

#include <inttypes.h>

/* resize2fs drops a last group that would have little but its own tables. */
static uint64_t aim(const struct ext_state *state, uint64_t bytes)
{
    return bytes % state->group_bytes < state->min_group_bytes
               ? round_down(bytes, state->group_bytes)
               : bytes;
}

/* resize2fs's own estimate of the room that it needs runs to gigabytes, and would refuse any drive
 * that is nearly full. It has to move what lies beyond the new end. At worst that gives every fifth
 * block an extent tree's block too; and the inodes of the groups that go need new places. */
static int check_room(const struct ext_state *state, uint64_t bytes, struct error *error)
{
    if (state->bytes <= bytes)
        return 0;
    if (!state->can_shrink)
        return error_set(error, ENOTSUP,
                         "its filesystem has a feature, bigalloc or stable_inodes, that resize2fs "
                         "cannot shrink" HINT "copy the files into a new volume, " OR_HEADER);
    bytes = aim(state, bytes);
    uint64_t cut_bytes = state->bytes - bytes, needed_bytes = cut_bytes + cut_bytes / 4;
    uint64_t lost_groups =
        (round_up(state->bytes, state->group_bytes) - round_up(bytes, state->group_bytes)) /
        state->group_bytes;
    uint64_t needed_inodes = lost_groups * state->group_inodes;
    if (state->free_bytes < needed_bytes)
        return error_set(error, ENOSPC,
                         "its filesystem is too full to make room for the header" HINT
                         "free %s in it, " OR_HEADER,
                         size_text(round_up(needed_bytes - state->free_bytes, MIB)).text);
    if (state->free_inodes < needed_inodes)
        return error_set(error, ENOSPC,
                         "its filesystem has too many files to be shrunk" HINT "remove %" PRIu64
                         " of them, " OR_HEADER,
                         needed_inodes - state->free_inodes);
    return 0;
}

int shrink_check(const char *device, uint64_t bytes, struct error *error)
{
    /* Only a clean filesystem's counts can be believed. */
    struct ext_state state = ext_inspect(device);
    return process_require("resize2fs", "e2fsprogs", error)
               ?: state.is_unclean || state.needs_replay ? 0
                                                         : check_room(&state, bytes, error);
}

int shrink_run(const char *device, uint64_t bytes, struct error *error)
{
    report_note("checking the filesystem");
    int status = filesystem_preen(device, error);
    struct ext_state state = ext_inspect(device);
    if (status == -EUCLEAN)
        return error_hint(error, "nothing is encrypted yet; first mend it with: %se2fsck -f %s",
                          process_sudo(), shell_word(device).text);
    if (status < 0 || state.bytes <= bytes || (status = check_room(&state, bytes, error)) < 0)
        return status;

    bytes = aim(&state, bytes);
    char size[32];
    struct helper_output output;
    snprintf(size, sizeof size, "%" PRIu64 "K", bytes / KIB);
    report_note("shrinking the filesystem by %s", size_text(state.bytes - bytes).text);
    status = filesystem_run_tool((tool_words){ "resize2fs", "-f", device }, size,
                                 (struct tool_manner){ .must_finish = true }, &output, error);
    if (status <= 0)
        return status;
    process_blame("resize2fs", status, output, error);
    return error_hint(
        error, "nothing is encrypted yet; run %se2fsck -f %s, free some space, and try again",
        process_sudo(), shell_word(device).text);
}
