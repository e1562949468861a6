#include "daemon/service/generator.h"

#include "base/proc.h"
#include "base/size.h"
#include "base/text.h"
#include "config/config.h"
#include "daemon/image/address.h"
#include "daemon/image/probe.h"
#include "daemon/options/fstab.h"
#include "daemon/service/systemd.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"

#include <libgen.h>
#include <libmount.h>
#include <string.h>
#include <sys/stat.h>

/* Where units go. The first failure stays in errnum, and later calls are harmless. */
struct unit_directory {
    const char *path;
    int errnum;
};

/* Make the directory "UNIT.kind", and give the path of entry in it. */
static void make_place(struct unit_directory *units, const char *unit, const char *kind,
                       const char *entry, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX, "%s/%s.%s", units->path, unit, kind);
    if (length + strlen(entry) + 2 > PATH_MAX) {
        units->errnum = ENAMETOOLONG;
        path[0] = '\0';
        return;
    }
    mkdir(path, 0755);
    sprintf(path + length, "/%s", entry);
}

static void add_want(struct unit_directory *units, const char *unit, const char *wanted)
{
    char path[PATH_MAX];
    make_place(units, unit, "wants", wanted, path);
    /* systemd goes by the link's name, and asks only that the target's name fit it. */
    if (symlink(UNIT_DIRECTORY "/nbdcrypt@.service", path) < 0 && errno != EEXIST)
        units->errnum = units->errnum ?: errno;
}

static FILE *begin_drop_in(struct unit_directory *units, const char *unit)
{
    char path[PATH_MAX];
    make_place(units, unit, "d", "50-nbdcrypt.conf", path);
    FILE *file = fopen(path, "ae");
    if (file)
        fputs("# Generated from nbdcrypt.conf(5) and fstab(5).\n[Unit]\n", file);
    else
        units->errnum = units->errnum ?: errno;
    return file;
}

static void end_drop_in(struct unit_directory *units, FILE *file)
{
    if (ferror(file) | fclose(file))
        units->errnum = units->errnum ?: errno;
}

static void depend_on_path(FILE *file, const char *path, const char *device_relation)
{
    struct unit_name device;
    if (!path || strchr(path, '\n')) /* fstab can spell a line end, and a unit cannot */
        return;
    if (unit_of_device(path, &device)) {
        fprintf(file, "%s=%s\nAfter=%s\n", device_relation, device.text, device.text);
        return;
    }
    fputs("RequiresMountsFor=\"", file);
    for (; *path; path++) {
        if (strchr("%\"\\", *path))
            fputc(*path == '%' ? '%' : '\\', file);
        fputc(*path, file);
    }
    fputs("\"\n", file);
}

static void write_credential(FILE *file, const char *name)
{
    static const char *const stores[] = { "/etc", "/run", "/usr/local/lib", "/usr/lib" };
    bool encrypted = false;
    for (size_t i = 0; i < COUNT_OF(stores); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/credstore.encrypted/%s", stores[i], name);
        encrypted |= access(path, F_OK) == 0;
    }
    if (encrypted) /* The host's secret is kept there. */
        fputs("RequiresMountsFor=/var/lib/systemd\n", file);
    fprintf(file, "[Service]\nLoadCredential%s=%s\n", encrypted ? "Encrypted" : "", name);
    if (encrypted)
        fputs("DeviceAllow=char-tpm rw\n", file);
}

static void write_service(struct unit_directory *units, const struct settings *settings)
{
    const struct options *options = &settings->options;
    FILE *file = begin_drop_in(units, unit_of_volume(settings->name).text);
    if (!file)
        return;
    if (!address_is(settings->options.image.name))
        depend_on_path(file, settings->options.image.name, "BindsTo");
    depend_on_path(file, options->image.header, "Wants");
    depend_on_path(file, options->key.file, "Wants");
    if (settings->options.network)
        fputs("Wants=network-online.target\nAfter=network-online.target network.target\n", file);

    if (options->attach.mounting.point) {
        /* The mount point's own unit appears once it is mounted, and must stop first. */
        char parent[CONFIG_MAX_LINE_BYTES + 1];
        TEXT_COPY(parent, options->attach.mounting.point);
        depend_on_path(file, dirname(parent), "Wants");
        fprintf(file, "Before=%s\n", unit_of_path(options->attach.mounting.point, "mount").text);
    }
    if (options->key.credential)
        write_credential(file, options->key.credential);
    bool runs_program = options->key.command || option_given(options, option_named("clevis"));
    if (runs_program || address_is(settings->options.image.name))
        fputs("[Service]\nRestrictAddressFamilies=AF_INET AF_INET6\nIPAddressAllow=any\n", file);
    if (runs_program) /* It may talk to a TPM or a security key. */
        fputs("DeviceAllow=char-* rw\n", file);
    end_drop_in(units, file);
}

/* The next fstab line that mounts the volume, from *index on. */
static struct libmnt_fs *next_fstab_line(struct libmnt_table *fstab, const char *name, int *index)
{
    struct libmnt_iter *iterator = fstab ? mnt_new_iter(MNT_ITER_FORWARD) : NULL;
    struct libmnt_fs *line, *found = NULL;
    char device[sizeof DEVICE_DIRECTORY + NAME_MAX];
    snprintf(device, sizeof device, DEVICE_DIRECTORY "/%s", name);
    for (int i = 0; iterator && !found && mnt_table_next_fs(fstab, iterator, &line) == 0; i++) {
        const char *target = mnt_fs_get_target(line);
        if (i >= *index && mnt_fs_streq_srcpath(line, device) && target && target[0] == '/') {
            found = line;
            *index = i + 1;
        }
    }
    mnt_free_iter(iterator);
    return found;
}

/* Unmounting writes out what is pending, and systemd would give up on it after 90 seconds. */
static void allow_slow_unmount(FILE *file)
{
    fprintf(file, "[Mount]\nTimeoutSec=%dmin\n", UNIT_STOP_MINUTES);
}

/* For the unit that systemd makes up when it sees the service's own mount. */
static void write_own_mount(struct unit_directory *units, const struct settings *settings)
{
    const char *mount_point = settings->options.attach.mounting.point;
    FILE *file = mount_point ? begin_drop_in(units, unit_of_path(mount_point, "mount").text) : NULL;
    if (!file)
        return;
    /* It would pass for local and have to outlast the network, which the service cannot. */
    if (settings->options.network)
        fputs("DefaultDependencies=no\nConflicts=umount.target\n"
              "Before=remote-fs.target umount.target\n",
              file);
    allow_slow_unmount(file);
    end_drop_in(units, file);
}

static void write_mounts(struct unit_directory *units, const struct settings *settings,
                         struct libmnt_table *fstab)
{
    struct unit_name service = unit_of_volume(settings->name);
    struct unit_name open = unit_of_open_volume(settings->name);
    FILE *open_file = begin_drop_in(units, open.text);
    if (!open_file)
        return;
    /* Ordinary services stop before local-fs.target. So does the network, hence the exception. */
    if (!settings->options.network)
        fputs("Before=local-fs.target\n", open_file);

    struct libmnt_fs *line;
    for (int index = 0; (line = next_fstab_line(fstab, settings->name, &index));) {
        struct unit_name mount = unit_of_path(mnt_fs_get_target(line), "mount");
        FILE *file = mount.text[0] ? begin_drop_in(units, mount.text) : NULL;
        if (!file)
            continue;
        fprintf(file, "BindsTo=%s\nAfter=%s\nBefore=%s\n", service.text, service.text, open.text);
        if (!mounts_has_option(line, "x-systemd.mount-timeout"))
            allow_slow_unmount(file);
        end_drop_in(units, file);
        if (!mounts_has_option(line, "noauto") && !mounts_has_option(line, "x-systemd.automount"))
            fprintf(open_file, "Wants=%s\n", mount.text);
    }
    end_drop_in(units, open_file);
}

static int check_names(const struct settings *settings, struct error *error)
{
    const char *image = settings->options.image.name,
               *point = settings->options.attach.mounting.point;
    struct unit_name device;
    bool blames_point = point && !unit_of_path(point, "mount").text[0];
    if (!blames_point && (!unit_of_device(image, &device) || device.text[0]))
        return 0;
    error_set(error, EINVAL,
              "systemd has no unit name for %s" HINT "use a shorter path, without \"..\"",
              blames_point ? point : image);
    return settings_blame(settings, blames_point ? "mount" : "image", error);
}

int generator_check(const struct settings *settings, struct error *error)
{
    auto_release(mnt_unref_table) struct libmnt_table *fstab = mounts_read_fstab();
    struct libmnt_fs *line;
    for (int index = 0; (line = next_fstab_line(fstab, settings->name, &index));) {
        const char *target = mnt_fs_get_target(line);
        if (!mounts_has_option(line, "nofail") && !mounts_has_option(line, "noauto")) {
            report_warning("the fstab line for %s stops the boot if the volume is absent", target);
            report_hint("add nofail to its options");
        }
        if (settings->options.network && !mounts_has_option(line, "_netdev")) {
            report_warning("the fstab line for %s does not wait for the network", target);
            report_hint("add _netdev to its options");
        }
    }
    return check_names(settings, error);
}

static void generate_volume(struct unit_directory *units, const char *name,
                            struct libmnt_table *fstab)
{
    auto_release(settings_free) struct settings *settings = NULL;
    struct unit_name trigger = { "multi-user.target" };
    struct error error;
    if (settings_load(&settings, name, NULL, &error) < 0 || check_names(settings, &error) < 0) {
        report_error(&error);
        /* Let it start and fail, so that the mistake shows in "systemctl --failed". */
        if (record_name_check(name, &error) == 0)
            add_want(units, trigger.text, unit_of_volume(name).text);
        return;
    }
    write_service(units, settings);
    write_own_mount(units, settings);
    write_mounts(units, settings, fstab);

    /* Only the drive's arrival starts its service, so the boot never waits for an absent one. */
    unit_of_device(settings->options.image.name, &trigger);
    if (settings->options.automatic)
        add_want(units, trigger.text, unit_of_volume(name).text);
}

/* For the fstab lines that mount.nbdcrypt serves. */
static void write_helper_mounts(struct unit_directory *units, struct libmnt_table *fstab)
{
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *line;
    while (fstab && walk && mnt_table_next_fs(fstab, walk, &line) == 0) {
        if (!mnt_fs_match_fstype(line, FSTAB_TYPE) || !mnt_fs_get_target(line))
            continue;
        struct unit_name mount = unit_of_path(mnt_fs_get_target(line), "mount");
        FILE *file = mount.text[0] ? begin_drop_in(units, mount.text) : NULL;
        if (!file)
            continue;
        struct fstab_line parsed;
        if (fstab_parse(&parsed, mnt_fs_get_source(line), mnt_fs_get_target(line),
                        mnt_fs_get_options(line), &(struct error){ 0 }) == 0) {
            depend_on_path(file, parsed.options.image.header, "Wants");
            depend_on_path(file, parsed.options.key.file, "Wants");
        }
        fstab_clear(&parsed);
        if (!mounts_has_option(line, "x-systemd.mount-timeout"))
            allow_slow_unmount(file);
        end_drop_in(units, file);
    }
}

int generator_run(const char *directory, struct error *error)
{
    auto_release(mnt_unref_table) struct libmnt_table *fstab = mounts_read_fstab();
    struct unit_directory units = { .path = directory };
    write_helper_mounts(&units, fstab);
    auto_release(closedir) DIR *files = opendir(settings_directory());
    if (!files && errno != ENOENT)
        return error_system(error, errno, "cannot read %s", settings_directory());
    for (const char *name; files && (name = settings_next_name(files));)
        generate_volume(&units, name, fstab);
    return units.errnum ? error_system(error, units.errnum, "cannot write in %s", directory) : 0;
}
