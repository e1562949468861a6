/* What is known about one open volume, kept in a file so that any process can show it or take it
 * apart, even after its supervisor has died. It holds no secret. */
#pragma once

#include "base/error.h"
#include "base/file_id.h"
#include "base/tag.h"
#include "volume/spec.h"

#include <json-c/json.h>
#include <limits.h>

#define RECORD_NAME_MAX 48
#define RECORD_DIRECTORY_BYTES 96 /* leaves room for a socket's name in a sockaddr_un */

struct record {
    /* These three come from the registry, not from the file. */
    char name[RECORD_NAME_MAX + 1];
    char directory[RECORD_DIRECTORY_BYTES];
    bool supervised;

    bool ready;
    bool stalled;
    char failure[1024]; /* why the supervisor gave up; empty unless it did */
    char trouble[1024]; /* why it no longer works as it should, though it is still served */
    bool background;    /* opened by `open` or `mount`, and not by a service */

    char backing[PATH_MAX];
    /* What else it is known by, so that nobody need ask a disk that may have stalled. */
    struct file_id backing_id;
    char tags[TAG_NONE][160];
    /* As an image's name and words, but true in any working directory. */
    char title[PATH_MAX + 32];
    char words[2048];

    char cipher[VOLUME_CIPHER_NAME_BYTES];
    char simd_kernel[32];
    char engine[32];
    uint64_t size_bytes;
    uint64_t sector_bytes;
    bool readonly;
    bool discards;
    bool direct;
    bool removable; /* and not trusted all the same */

    char route[16];
    char device[192];   /* the path for users */
    char node[32];      /* "nbd0" or "loop3"; empty without a block device */
    char identity[192]; /* tells our use of the node from a later one */
    char mount_point[PATH_MAX];
    bool made_mount_point;
    bool closes_on_unmount;

    uint64_t connections;
    uint64_t restarts;
    uint64_t failed_checks;
    uint64_t read_bytes, written_bytes, failed_requests;
    uint64_t pid;
    uint64_t server_pid;
    uint64_t mount_namespace; /* the supervisor's */
};

/* A name is also a file name and a systemd instance: up to RECORD_NAME_MAX ASCII letters, digits,
 * '_', '-' and '.', starting with neither of the last two. Returns 0 or -EINVAL. */
int record_name_check(const char *name, struct error *error);

/* A valid name that resembles an IMAGE operand: "disk" for "/srv/disk.img". */
void record_name_suggest(char name[RECORD_NAME_MAX + 1], const char *image);

/* Note in the record what the disk at record->backing is known by. */
void record_identify(struct record *record);

/* That, and all else that an unlocked image tells. */
struct image;
void record_describe(struct record *record, const struct image *image);

/* The names in a volume's directory. */
#define RECORD_FILE "record.json"
#define RECORD_DRAFT "record.new"
#define RECORD_CONTROL "control"
#define RECORD_SOCKET "nbd"
#define RECORD_FUSE "fuse"
#define RECORD_FUSE_NAME "volume"
#define RECORD_FUSE_FILE RECORD_FUSE "/" RECORD_FUSE_NAME
#define RECORD_SCRATCH_MOUNT "mount"

/* Use as record_path(record, RECORD_FILE).text, within one expression, or keep the struct. */
struct record_path {
    char text[RECORD_DIRECTORY_BYTES + 32];
};
struct record_path record_path(const struct record *record, const char *entry);

/* As JSON, to free; NULL without memory. An escaped byte takes at most six. */
#define RECORD_MAX_TEXT_BYTES (8 * sizeof(struct record))
char *record_to_text(const struct record *record);

/* The reverse. What text lacks is left as it was. */
void record_from_text(struct record *record, const char *text);

/* The same for the file in record->directory, which is replaced in one step. */
int record_save(const struct record *record, struct error *error);
void record_load(struct record *record);
