#include "daemon/files/walk.h"

#include "base/text.h"
#include "daemon/image/content.h"
#include "daemon/image/content_sample.h"
#include "daemon/system/report.h"

#include <string.h>

static int name_other_content(const struct image *image, struct error *error)
{
    auto_clear(content_sample_clear) struct content_sample sample = CONTENT_SAMPLE_NONE;
    int result = content_sample(&sample, image, error);
    if (result < 0)
        return error_prefix(error, "%s", image->data.name);
    struct contents contents = content_at(&sample.place, 0);
    if (!contents.name[0])
        return error_set(error, EMEDIUMTYPE, "%s holds no filesystem" HINT "%s", image->data.name,
                         image->luks ? "if it had one, nbdcrypt check may find it"
                                     : "in plain mode, a wrong key or cipher looks like this");
    error_set(error, EMEDIUMTYPE, "%s holds %s, and only ext2, ext3 and ext4 are read unmounted",
              image->data.name, contents.name);
    return contents.is_partitioned
               ? error_hint(error, "to reach its partitions: sudo nbdcrypt open %s", image->words)
               : error_hint(error, "to mount it: sudo nbdcrypt mount %s DIRECTORY", image->words);
}

static int suggest_check(const struct walk *walk, struct error *error)
{
    if (error->result == -EUCLEAN && !error->hint[0])
        error_hint(error, "to examine the filesystem: nbdcrypt check %s", walk->image->words);
    if (error->result == -EBADMSG && !error->hint[0])
        error_hint(error, "to list the damaged sectors: nbdcrypt verify %s", walk->image->words);
    return error->result;
}

static int blame_top(const struct walk *walk, struct error *error)
{
    suggest_check(walk, error);
    return error_prefix(error, "%s in %s", walk->top.name, walk->image->data.name);
}

int walk_open(struct walk *walk, const struct image *image, const char *path, bool follows,
              struct error *error)
{
    walk->image = image;
    walk->top = (struct walk_entry){ .name = path, .path = "" };
    int result = image_open_volume(image, IMAGE_READONLY, &walk->volume, error);
    if (result < 0)
        return result;
    if ((result = channel_open(&walk->fs, walk->volume, error)) == -EMEDIUMTYPE)
        return name_other_content(image, error);
    if (result < 0) {
        suggest_check(walk, error);
        return error_prefix(error, "the filesystem in %s", image->data.name);
    }
    if (ext2fs_has_feature_journal_needs_recovery(walk->fs->super)) {
        report_warning("the filesystem's journal needs replay, so recent changes may be missing, "
                       "and files may look damaged");
        report_hint("to replay it: nbdcrypt check %s --repair", image->words);
    }
    if (walk->fs->super->s_state & EXT2_ERROR_FS) {
        report_warning(
            "the filesystem is marked as having errors, so files may be missing or wrong");
        report_hint("to examine it: nbdcrypt check %s", image->words);
    }
    if ((result = inode_find(walk->fs, path, follows, &walk->top.status, error)) == -ENOENT)
        error_hint(error, "to see what there is: nbdcrypt ls %s --recursive", image->words);
    return result < 0 ? blame_top(walk, error) : 0;
}

void walk_clear(struct walk *walk)
{
    seen_clear(&walk->directories);
    seen_clear(&walk->directory_blocks);
    if (walk->fs)
        ext2fs_free(TAKE(walk->fs));
    volume_free(TAKE(walk->volume));
}

void walk_warn(struct walk *walk, const struct walk_entry *entry, const char *reason)
{
    progress_bar_erase(&walk->bar);
    fflush(stdout);
    report_warning("skipped %s: %s", entry->path, reason);
}

/* In a sound filesystem a directory has one name. A second makes a loop, or doubles the tree. */
static int admit(struct walk *walk, const struct walk_entry *entry, struct error *error)
{
    if (!S_ISDIR(entry->status.st_mode))
        return 0;
    if (entry->depth > WALK_MAX_DEPTH)
        return error_set(error, ELOOP, "it is more than %d directories deep", WALK_MAX_DEPTH);
    if (seen_find(&walk->directories, &entry->status))
        return error_set(error, EUCLEAN, "it is a directory that was met before, as in a loop");
    return seen_add(&walk->directories, &entry->status, "") < 0 ? error_no_memory(error) : 0;
}

int walk_into(struct walk *walk, const struct walk_entry *directory, walk_visitor *visit,
              void *context, struct error *error)
{
    auto_clear(listing_clear) struct listing listing = { 0 };
    struct error listing_error = { 0 };
    int listed =
        inode_list(walk->fs, &directory->status, &walk->directory_blocks, &listing, &listing_error);
    for (size_t i = 0; i < listing.count; i++) {
        const struct listed *next = listing.names[i];
        auto_free char *path =
            text_format("%s%s%s", directory->path, directory->depth ? "/" : "", next->name);
        if (!path)
            return error_no_memory(error);
        struct walk_entry entry = { next->name, path, .depth = directory->depth + 1 };
        int result = next->is_valid ? inode_stat(walk->fs, next->number, &entry.status, error)
                                    : error_set(error, EUCLEAN, "no file can have that name");
        result = result ?: admit(walk, &entry, error) ?: visit(walk, &entry, context, error);
        if (result < 0 && (walk->must_stop || result == -ENOMEM))
            return result;
        if (result < 0 && !walk->is_rehearsal) {
            walk_warn(walk, &entry, error->message);
            walk->skipped_count++;
            if (walk->skipped_result != -EBADMSG)
                walk->skipped_result = result;
        }
    }
    if (listed < 0)
        *error = listing_error;
    return listed;
}

int walk_run(struct walk *walk, walk_visitor *visit, void *context, struct error *error)
{
    seen_clear(&walk->directories);
    seen_clear(&walk->directory_blocks);
    int result = admit(walk, &walk->top, error) ?: visit(walk, &walk->top, context, error);
    progress_bar_erase(&walk->bar);
    if (result < 0)
        return walk->must_stop ? result : blame_top(walk, error);
    if (walk->skipped_count == 0)
        return 0;
    error_set(error, -walk->skipped_result, "%zu %s skipped", walk->skipped_count,
              walk->skipped_count == 1 ? "file was" : "files were");
    return suggest_check(walk, error);
}
