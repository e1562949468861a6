#include "base/text.h"
#include "daemon/files/walk.h"
#include "daemon/key/unlock.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <dirent.h>
#include <string.h>
#include <time.h>

static const struct {
    char letter;
    const char *name;
} types[IFTODT(S_IFMT) + 1] = {
    [DT_REG] = { '-', "file" },         [DT_DIR] = { 'd', "directory" },
    [DT_LNK] = { 'l', "symlink" },      [DT_FIFO] = { 'p', "fifo" },
    [DT_SOCK] = { 's', "socket" },      [DT_CHR] = { 'c', "character-device" },
    [DT_BLK] = { 'b', "block-device" },
};

struct ls_task {
    const struct options *options;
    size_t count;
};

static void print_details(const struct stat *file)
{
    char mode[] = "rwxrwxrwx", when[32] = "?";
    for (int i = 0; i < 9; i++)
        if (!(file->st_mode & (S_IRUSR >> i)))
            mode[i] = '-';
    for (int i = 0; i < 3; i++)
        if (file->st_mode & (S_ISUID >> i))
            mode[3 * i + 2] = (mode[3 * i + 2] == 'x' ? "sst" : "SST")[i];
    struct tm local;
    if (localtime_r(&file->st_mtime, &local))
        strftime(when, sizeof when, "%F %R", &local);
    printf("%c%s %5u %5u %11jd %s ", types[IFTODT(file->st_mode)].letter, mode, file->st_uid,
           file->st_gid, (intmax_t)file->st_size, when);
}

/* An entry a line, so that memory does not grow with the tree. */
static int print_json(struct ls_task *task, const char *path, const struct stat *file,
                      const char *target, struct error *error)
{
    auto_release(json_object_put) struct json_object *object = json_object_new_object();
    char mode[8];
    snprintf(mode, sizeof mode, "%04o", file->st_mode & ALLPERMS);
    json_add_text(object, "path", path);
    json_add_text(object, "type", types[IFTODT(file->st_mode)].name);
    json_add_number(object, "size", file->st_size);
    json_add_text(object, "mode", mode);
    json_add_number(object, "uid", file->st_uid);
    json_add_number(object, "gid", file->st_gid);
    json_add_number(object, "inode", file->st_ino);
    json_add(object, "mtime", json_object_new_int64(file->st_mtime));
    json_add_text(object, "target", target);
    int flags = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = object ? json_object_to_json_string_ext(object, flags) : NULL;
    if (!text)
        return error_no_memory(error);
    fputs(task->count++ ? ",\n  " : "\n  ", stdout);
    json_print(text);
    return 0;
}

static int print_entry(struct walk *walk, const struct walk_entry *entry, struct ls_task *task,
                       struct error *error)
{
    const struct options *options = task->options;
    const char *path = entry->depth ? entry->path : entry->name;
    char target[PATH_MAX];
    bool has_target = S_ISLNK(entry->status.st_mode) && (options->json || options->is_long);
    if (has_target && inode_read_link(walk->fs, &entry->status, target, error) < 0)
        return error->result;
    if (options->json)
        return print_json(task, path, &entry->status, has_target ? target : NULL, error);
    if (options->is_long)
        print_details(&entry->status);
    text_print(stdout, path);
    if (has_target) {
        fputs(" -> ", stdout);
        text_print(stdout, target);
    }
    putchar('\n');
    return 0;
}

static int list(struct walk *walk, const struct walk_entry *entry, void *context,
                struct error *error)
{
    struct ls_task *task = context;
    bool is_directory = S_ISDIR(entry->status.st_mode);
    if (ferror(stdout)) /* as after "| head"; main judges it */
        return 0;
    int result = entry->depth || !is_directory ? print_entry(walk, entry, task, error) : 0;
    if (result < 0 || !is_directory || (entry->depth && !task->options->recursive))
        return result;
    return walk_into(walk, entry, list, task, error);
}

static int ls(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    auto_clear(walk_clear) struct walk walk = { 0 };
    int result = verb_open_image(&image, options, IMAGE_READ, error);
    if (result < 0 || (result = key_unlock(image, &options->key, NULL, error)) < 0 ||
        (result = walk_open(&walk, image, options->operands[1] ?: "/", false, error)) < 0)
        return result;
    if (options->json)
        fputs("{ \"entries\": [", stdout);
    result = walk_run(&walk, list, &(struct ls_task){ .options = options }, error);
    if (options->json)
        puts("\n] }");
    return result;
}

const struct verb verb_ls = {
    .name = "ls",
    .operands = "IMAGE [PATH]",
    .summary = "list the files in the volume",
    .details = "Reads ext2, ext3 and ext4, and needs neither root nor FUSE.\n"
               "Example: nbdcrypt ls disk.img /photos --long",
    .run = ls,
};
