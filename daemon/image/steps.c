#include "daemon/image/steps.h"

#include "base/text.h"

#include <stdarg.h>
#include <string.h>

void steps_add(struct steps *steps, const char *format, ...)
{
    char step[sizeof steps->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
    text_append(steps->text, sizeof steps->text, "%s%s", steps->text[0] ? " && " : "", step);
}

const char *steps_add_loop(struct steps *steps, const char *path, const struct partition *part,
                           bool readonly)
{
    char range[80] = "";
    if (part)
        snprintf(range, sizeof range, " --offset %ju --sizelimit %ju", (uintmax_t)part->offset,
                 (uintmax_t)part->bytes);
    steps_add(steps, "loop=$(sudo losetup --find --show%s%s %s)", readonly ? " --read-only" : "",
              range, shell_word(path).text);
    return "$loop";
}

static bool is_lvm(const struct contents *contents)
{
    return strcmp(contents->type, "LVM2_member") == 0;
}

bool steps_can_assemble(const struct contents *contents)
{
    return is_lvm(contents) || strcmp(contents->type, "linux_raid_member") == 0;
}

const char *steps_add_assembly(struct steps *steps, const struct contents *contents,
                               const char *device)
{
    if (is_lvm(contents)) {
        steps_add(steps, "sudo vgchange --activate y --devices %s", device);
        steps_add(steps, "sudo lvs --options lv_path,lv_size --devices %s", device);
        return "a path that it lists";
    }
    if (!steps_can_assemble(contents))
        return NULL;
    /* Writing to one member alone would split the array. */
    steps_add(steps, "sudo mdadm --assemble --run --readonly /dev/md/found %s", device);
    return "/dev/md/found";
}
