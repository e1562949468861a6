#include "daemon/service/compose.h"

#include "base/size.h"
#include "config/config.h"
#include "daemon/attach/owner.h"
#include "daemon/probe.h"
#include "daemon/report.h"

#include <blkid/blkid.h>
#include <ctype.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

static bool is_same_device(const char *path, const struct target *target)
{
    struct stat ours, theirs;
    return fstat(target->fd, &ours) == 0 && stat(path, &theirs) == 0 && S_ISBLK(theirs.st_mode) &&
           theirs.st_rdev == ours.st_rdev;
}

/* The user's tag, in the one spelling that the file has for it. */
static bool name_by_tag(const char *image, char name[PATH_MAX])
{
    auto_free char *tag = NULL, *value = NULL;
    if (!probe_is_tag(image) || blkid_parse_tag_string(image, &tag, &value) != 0)
        return false;
    for (char *letter = value; strstr(tag, "UUID") && *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    snprintf(name, PATH_MAX, "%s=%s", tag, value);
    return true;
}

/* /dev/sda1 may be another drive tomorrow. */
static void name_image(const struct target *target, char name[PATH_MAX])
{
    snprintf(name, PATH_MAX, "%s", target->path);
    if (!target->is_device || name_by_tag(target->image, name))
        return;
    if (strncmp(target->image, "/dev/disk/", 10) == 0) {
        snprintf(name, PATH_MAX, "%s", target->image);
        return;
    }
    /* udev sees the UUID only in a header at the very start of the device. */
    if (target->luks && target->header == target->data && target->partition_offset == 0) {
        snprintf(name, PATH_MAX, "UUID=%s", luks_uuid(target->luks));
        return;
    }

    glob_t links = { 0 };
    bool found = false;
    if (glob("/dev/disk/by-{partuuid,id}/*", GLOB_BRACE, NULL, &links) == 0)
        for (size_t i = 0; !found && i < links.gl_pathc; i++)
            if ((found = is_same_device(links.gl_pathv[i], target)))
                snprintf(name, PATH_MAX, "%s", links.gl_pathv[i]);
    globfree(&links);
    if (!found)
        report_warning("%s has no lasting name, and may be another drive after a reboot", name);
}

/* Links stay as they are: the user may mean to point one elsewhere. */
static const char *absolute(const char *path, char result[PATH_MAX])
{
    if (!path || path[0] == '/' || strcmp(path, "-") == 0)
        return path;
    if (strstr(path, "..") && realpath(path, result))
        return result;
    auto_free char *here = realpath(".", NULL);
    path += strncmp(path, "./", 2) == 0 ? 2 : 0;
    bool fits = here && snprintf(result, PATH_MAX, "%s/%s", here[1] ? here : "", path) < PATH_MAX;
    return fits ? result : path;
}

static bool is_on_network(const char *path)
{
    static const uint32_t types[] = { NFS_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC,
                                      CEPH_SUPER_MAGIC };
    struct statfs status;
    if (path && statfs(path, &status) == 0)
        for (size_t i = 0; i < COUNT_OF(types); i++)
            if ((uint32_t)status.f_type == types[i])
                return true;
    return false;
}

int compose_configuration(const struct target *target, const struct options *options, char **text,
                          struct error *error)
{
    char image[PATH_MAX], mount_point[PATH_MAX], key_file[PATH_MAX], header[PATH_MAX];
    name_image(target, image);
    bool network = is_on_network(target->path) || is_on_network(options->key_file) ||
                   is_on_network(options->header);
    struct owner owner = owner_choose(options);
    char owner_text[24];
    snprintf(owner_text, sizeof owner_text, "%u:%u", owner.uid, owner.gid);
    const char *values[CONFIG_KEY_COUNT] = {
        [CONFIG_IMAGE] = image,
        [CONFIG_MOUNT] = absolute(options->mount_point, mount_point),
        [CONFIG_OPTIONS] = options->mount_options,
        [CONFIG_OWNER] = options->mount_point && owner.uid != geteuid() ? owner_text : NULL,
        [CONFIG_KEY_FILE] = absolute(options->key_file, key_file),
        [CONFIG_KEY_CREDENTIAL] = options->key_credential,
        [CONFIG_KEY_COMMAND] = options->key_command,
        [CONFIG_NETWORK] = network ? "yes" : NULL,
        [CONFIG_READONLY] = options->readonly ? "yes" : NULL,
        [CONFIG_ALLOW_DISCARDS] = options->allow_discards ? "yes" : NULL,
        [CONFIG_DIRECT] = options->direct ? "yes" : NULL,
        [CONFIG_ENGINE] = options->engine,
        [CONFIG_ROUTE] = options->route,
        [CONFIG_HEADER] = absolute(options->header, header),
        [CONFIG_TYPE] = options->type,
        [CONFIG_CIPHER] = options->cipher,
        [CONFIG_IV_LARGE_SECTORS] = options->iv_large_sectors ? "yes" : NULL,
    };

    struct {
        enum config_key key;
        uint64_t option, value;
        char text[24];
    } numbers[] = {
        { CONFIG_KEY_SLOT, WITH(KEY_SLOT), (uint64_t)options->key_slot, "" },
        { CONFIG_PARTITION, WITH(PARTITION), options->partition, "" },
        { CONFIG_KEY_SIZE, WITH(KEY_SIZE), options->key_bits, "" },
        { CONFIG_SECTOR_SIZE, WITH(SECTOR_SIZE), options->sector_bytes, "" },
        { CONFIG_OFFSET, WITH(OFFSET), options->offset_sectors, "" },
        { CONFIG_SKIP, WITH(SKIP), options->skip_sectors, "" },
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        snprintf(numbers[i].text, sizeof numbers[i].text, "%" PRIu64, numbers[i].value);
        if (options->given & numbers[i].option)
            values[numbers[i].key] = numbers[i].text;
    }
    return config_format(values, text, error);
}
