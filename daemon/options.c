#include "daemon/options.h"

#include "base/size.h"
#include "io/file_store.h"

#include <inttypes.h>
#include <string.h>

enum kind {
    FLAG,
    TEXT,
    SIZE,
    NUMBER, /* 32 bits, from min to max */
    SECTORS,
};

struct option_row {
    const char *name;
    const char *value_name;
    enum kind kind;
    size_t place;
    const char *help;
    uint32_t min, max;
};

#define AT(member) offsetof(struct options, member)

/* clang-format off */
static const struct option_row rows[OPTION_COUNT] = {
    [OPTION_SIZE] = { "size", "SIZE", SIZE, AT(size_bytes),
        .help = "the usable size, such as 512M or 2G" },
    [OPTION_FILESYSTEM] = { "filesystem", "TYPE", TEXT, AT(filesystem),
        .help = "also make a filesystem, such as ext4" },
    [OPTION_AUTHENTICATED] = { "authenticated", NULL, FLAG, AT(authenticated),
        .help = "detect changed data; cryptsetup cannot open it" },
    [OPTION_SOCKET] = { "socket", "PATH", TEXT, AT(socket),
        .help = "where to listen; a private directory by default" },
    [OPTION_RUN] = { "run", "COMMAND", TEXT, AT(run),
        .help = "run a shell command with $uri set, then stop" },
    [OPTION_FROM] = { "from", "FILE", TEXT, AT(from),
        .help = "the plaintext to read; - is standard input" },
    [OPTION_TO] = { "to", "FILE", TEXT, AT(to),
        .help = "where to write the plaintext; - is standard output" },
    [OPTION_SALVAGE] = { "salvage", NULL, FLAG, AT(salvage),
        .help = "write zeroes for damaged sectors and go on" },
    [OPTION_ROUTE] = { "route", "kernel|loop|fuse", TEXT, AT(route),
        .help = "how to attach it; the best way by default" },
    [OPTION_OPTIONS] = { "options", "OPTIONS", TEXT, AT(mount_options),
        .help = "mount options, separated by commas" },
    [OPTION_MOUNT] = { "mount", "DIRECTORY", TEXT, AT(mount_point),
        .help = "also mount the filesystem there" },
    [OPTION_KEY_FILE] = { "key-file", "FILE", TEXT, AT(key_file),
        .help = "the key, byte for byte; - is standard input" },
    [OPTION_NEW_KEY_FILE] = { "new-key-file", "FILE", TEXT, AT(new_key_file),
        .help = "the new key, byte for byte" },
    [OPTION_KEY_COMMAND] = { "key-command", "COMMAND", TEXT, AT(key_command),
        .help = "a command that prints the key" },
    [OPTION_KEY_CREDENTIAL] = { "key-credential", "NAME", TEXT, AT(key_credential),
        .help = "take the key from this systemd credential" },
    [OPTION_KEY_SLOT] = { "key-slot", "NUMBER", NUMBER, AT(key_slot),
        .help = "use only this keyslot", .min = 0, .max = 31 },
    [OPTION_READONLY] = { "readonly", NULL, FLAG, AT(readonly),
        .help = "never write" },
    [OPTION_ALLOW_DISCARDS] = { "allow-discards", NULL, FLAG, AT(allow_discards),
        .help = "pass TRIM on, which shows what is unused" },
    [OPTION_DIRECT] = { "direct", NULL, FLAG, AT(direct),
        .help = "keep ciphertext out of the page cache" },
    [OPTION_ENGINE] = { "engine", "ENGINE", TEXT, AT(engine),
        .help = "auto (the default), io_uring or pread" },
    [OPTION_HEADER] = { "header", "FILE", TEXT, AT(header),
        .help = "a detached LUKS header" },
    [OPTION_PARTITION] = { "partition", "NUMBER", NUMBER, AT(partition),
        .help = "the volume is in this partition of IMAGE", .min = 1, .max = 1024 },
    [OPTION_LABEL] = { "label", "TEXT", TEXT, AT(label),
        .help = "a name to find the volume by" },
    [OPTION_TYPE] = { "type", "luks|plain", TEXT, AT(type),
        .help = "luks by default; plain has no header" },
    [OPTION_CIPHER] = { "cipher", "NAME", TEXT, AT(cipher),
        .help = "adiantum by default; benchmark lists them all" },
    [OPTION_KEY_SIZE] = { "key-size", "BITS", NUMBER, AT(key_bits),
        .help = "the size of the volume key", .min = 128, .max = 8 * VOLUME_MAX_KEY_BYTES },
    [OPTION_SECTOR_SIZE] = { "sector-size", "BYTES", NUMBER, AT(sector_bytes),
        .help = "512, 1024, 2048 or 4096 (the default)",
        .min = 512, .max = VOLUME_MAX_SECTOR_BYTES },
    [OPTION_OFFSET] = { "offset", "SECTORS", SECTORS, AT(offset_sectors),
        .help = "where the data starts, in units of 512 bytes" },
    [OPTION_SKIP] = { "skip", "SECTORS", SECTORS, AT(skip_sectors),
        .help = "plain mode: the first sector's IV" },
    [OPTION_IV_LARGE_SECTORS] = { "iv-large-sectors", NULL, FLAG, AT(iv_large_sectors),
        .help = "plain mode: IVs count sectors, not 512 bytes" },
    [OPTION_PBKDF] = { "pbkdf", "NAME", TEXT, AT(kdf.type),
        .help = "argon2id (the default), argon2i or pbkdf2" },
    [OPTION_PBKDF_MEMORY] = { "pbkdf-memory", "KIB", NUMBER, AT(kdf.memory_kib),
        .help = "Argon2's memory; the default fits a 512 MB board", .min = 1, .max = UINT32_MAX },
    [OPTION_PBKDF_PARALLEL] = { "pbkdf-parallel", "LANES", NUMBER, AT(kdf.lanes),
        .help = "Argon2's lanes", .min = 1, .max = UINT32_MAX },
    [OPTION_PBKDF_FORCE_ITERATIONS] = { "pbkdf-force-iterations", "N", NUMBER, AT(kdf.iterations),
        .help = "a fixed cost instead of --iter-time", .min = 1, .max = UINT32_MAX },
    [OPTION_ITER_TIME] = { "iter-time", "MILLISECONDS", NUMBER, AT(kdf.time_ms),
        .help = "how long unlocking should take on this machine", .min = 1, .max = UINT32_MAX },
    [OPTION_HASH] = { "hash", "NAME", TEXT, AT(kdf.hash),
        .help = "the keyslot's hash; sha256 by default" },
    [OPTION_CHECK] = { "check", NULL, FLAG, AT(check),
        .help = "only print the configuration as it is understood" },
    [OPTION_SLEEP] = { "sleep", NULL, FLAG, AT(sleep),
        .help = "for systemd: keep open volumes idle until stopped" },
    [OPTION_CLEAR] = { "clear", NULL, FLAG, AT(clear),
        .help = "for systemd: remove what a killed service left" },
    [OPTION_GENERATE] = { "generate", "DIRECTORY", TEXT, AT(generate),
        .help = "for systemd: write the units' dependencies there" },
    [OPTION_FORCE] = { "force", NULL, FLAG, AT(force),
        .help = "go ahead without asking" },
    [OPTION_JSON] = { "json", NULL, FLAG, AT(json),
        .help = "print JSON" },
};
/* clang-format on */

const char *option_name(enum option_id id)
{
    return rows[id].name;
}

bool option_takes_value(enum option_id id)
{
    return rows[id].kind != FLAG;
}

static int parse_size(const char *value, uint64_t *bytes, struct error *error)
{
    int result = size_parse(value, bytes);
    if (result == 0 && *bytes > 0)
        return 0;
    error_set(error, EINVAL, "--size \"%s\" is %s", value,
              result == -ERANGE ? "too large"
              : result == 0     ? "too small"
                                : "not a size");
    return error_hint(error, -EINVAL, "give bytes, or a number with a unit: 64M, 1.5G, 2T");
}

static int parse_number(const struct option_row *row, const char *value, void *place,
                        struct error *error)
{
    uint64_t number, max = row->kind == SECTORS ? INT64_MAX / 512 : row->max;
    if (number_parse(value, max, &number) < 0 || number < row->min)
        return error_set(error, EINVAL, "--%s takes a number from %u to %" PRIu64 ", not \"%s\"",
                         row->name, row->min, max, value);
    if (row->kind == SECTORS)
        *(uint64_t *)place = number;
    else
        *(uint32_t *)place = (uint32_t)number;
    return 0;
}

/* What a value's kind does not settle. */
static int check_meaning(const struct options *options, enum option_id id, struct error *error)
{
    enum io_engine engine;
    const char *type = options->type;
    if (id == OPTION_ENGINE)
        return io_engine_parse(options->engine, &engine, error);
    if (id == OPTION_SECTOR_SIZE && !powerof2(options->sector_bytes))
        return error_set(error, EINVAL, "--sector-size is 512, 1024, 2048 or 4096");
    if (id == OPTION_KEY_SIZE && options->key_bits % 8 != 0)
        return error_set(error, EINVAL, "--key-size counts bits, and is a multiple of 8");
    if (id == OPTION_TYPE && strcmp(type, "plain") != 0 && strcmp(type, "luks") != 0 &&
        strcmp(type, "luks1") != 0 && strcmp(type, "luks2") != 0)
        return error_set(error, EINVAL, "--type is luks or plain, not \"%s\"", type);
    return 0;
}

int option_set(struct options *options, enum option_id id, const char *value, struct error *error)
{
    const struct option_row *row = &rows[id];
    void *place = (char *)options + row->place;
    int result = 0;
    if (row->kind == FLAG)
        *(bool *)place = true;
    else if (!value[0] && id != OPTION_LABEL)
        result = error_set(error, EINVAL, "--%s needs a value", row->name);
    else if (row->kind == TEXT)
        *(const char **)place = value;
    else if (row->kind == SIZE)
        result = parse_size(value, place, error);
    else
        result = parse_number(row, value, place, error);
    options->given |= UINT64_C(1) << id;
    return result < 0 ? result : check_meaning(options, id, error);
}

bool options_mean_plain(const struct options *options)
{
    return options->type && strcmp(options->type, "plain") == 0;
}

void options_print_help(FILE *stream, uint64_t set)
{
    for (int id = 0; id < OPTION_COUNT; id++) {
        const struct option_row *row = &rows[id];
        char usage[64];
        snprintf(usage, sizeof usage, "--%s %s", row->name, row->value_name ? row->value_name : "");
        if (set >> id & 1)
            fprintf(stream, "  %-27s %s\n", usage, row->help);
    }
}
