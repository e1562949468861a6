#include "daemon/options/options.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/mount/mount.h"
#include "daemon/route/route.h"
#include "io/file_store.h"

#include <string.h>

static int check_engine(const char *value, struct error *error)
{
    return io_engine_parse(value, &(enum io_engine){ 0 }, error);
}

static int check_type(const char *value, struct error *error)
{
    if (text_is_among(value, (const char *[]){ "plain", "luks", "luks1", "luks2", NULL }))
        return 0;
    return error_set(error, EINVAL, "--type is luks or plain, not \"%s\"", value);
}

static int check_key_size(const char *value, struct error *error)
{
    bool is_whole = strtoul(value, NULL, 10) % 8 == 0;
    return is_whole ? 0
                    : error_set(error, EINVAL, "--key-size counts bits, and is a multiple of 8");
}

static int check_sector_size(const char *value, struct error *error)
{
    unsigned long bytes = strtoul(value, NULL, 10);
    return powerof2(bytes) ? 0
                           : error_set(error, EINVAL, "--sector-size is 512, 1024, 2048 or 4096");
}

/* Sets of verbs. */
#define SERVING "mount,open,serve,enable,"
#define WITH_DATA SERVING "import,export,check,verify,ls,extract,"
#define CONVERTING "encrypt,reencrypt,decrypt,"
#define WITH_KEY WITH_DATA CONVERTING "format,grow,key add,key change,key remove,key test,"
#define WITH_IMAGE WITH_KEY "info,key list,key erase,header backup,header restore,"
#define NEW_CIPHER "format,encrypt,reencrypt,"
#define NEW_KEY NEW_CIPHER "key add,key change,"

#define AT(member) offsetof(struct options, member)
#define PLAIN .is_for_plain_mode = true
#define POSITIVE .min = 1, .max = UINT32_MAX

/* In the order of --help, and of a configuration file. */
/* clang-format off */
const struct option_row option_rows[] = {
    { "image", NULL, VALUE_IMAGE, AT(image.name), .verbs = "" },
    { "size", "SIZE", VALUE_SIZE, AT(size_bytes), "format,grow,",
      .help = "the usable size, such as 2G; for grow also +500M", .min = 1 },
    { "allocate", NULL, VALUE_SWITCH, AT(allocate), "format,grow,",
      .help = "reserve all of an image's space now" },
    { "resize-filesystem", NULL, VALUE_SWITCH, AT(resize_filesystem), "grow,",
      .help = "enlarge the filesystem too" },
    { "filesystem", "TYPE", VALUE_TEXT, AT(filesystem), "format,",
      .help = "also make a filesystem, such as ext4" },
    { "authenticated", NULL, VALUE_SWITCH, AT(authenticated), "format,",
      .help = "detect changed data; cryptsetup cannot open it" },
    { "socket", "PATH", VALUE_PATH, AT(socket), "serve,",
      .help = "where to listen; a private directory by default" },
    { "run", "COMMAND", VALUE_COMMAND, AT(run), "serve,mount,",
      .help = "run a shell command, and close when it ends" },
    { "name", "NAME", VALUE_TEXT, AT(attach.name), "mount,open,",
      .help = "what to call the volume; after its image by default" },
    { "auto-close", NULL, VALUE_SWITCH, AT(attach.mounting.closes_on_unmount), "mount,",
      .help = "close the volume when it is unmounted" },
    { "all", NULL, VALUE_SWITCH, AT(all), "close,",
      .help = "close every open volume" },
    { "from", "PATH", VALUE_PATH, AT(from), "import,format,",
      .help = "import: a disk image, or -; format: a directory" },
    { "to", "PATH", VALUE_PATH, AT(to), "export,extract,",
      .help = "where to write the plaintext; - is standard output" },
    { "long", NULL, VALUE_SWITCH, AT(is_long), "ls,",
      .help = "also show modes, owners, sizes, times and links", .letter = 'l' },
    { "recursive", NULL, VALUE_SWITCH, AT(recursive), "ls,",
      .help = "list all that lies below, too", .letter = 'R' },
    { "salvage", NULL, VALUE_SWITCH, AT(salvage), "export,",
      .help = "write zeroes for damaged sectors and go on" },
    { "repair", NULL, VALUE_SWITCH, AT(repair), "check,",
      .help = "mend the header and the filesystem, after asking" },
    { "abandon", NULL, VALUE_SWITCH, AT(abandon), "reencrypt,",
      .help = "drop a run that has converted nothing" },
    { "mount", "DIRECTORY", VALUE_PATH, AT(attach.mounting.point), "enable,",
      .help = "also mount the filesystem there" },
    { "options", "OPTIONS", VALUE_TEXT, AT(attach.mounting.options), "mount,enable,",
      .help = "mount options, separated by commas", .letter = 'o' },
    { "owner", NULL, VALUE_OWNER, AT(attach.mounting.owner), .verbs = "" },
    { "key-file", "FILE", VALUE_PATH, AT(key.file), WITH_KEY,
      .help = "the key, byte for byte; - is standard input", .letter = 'd' },
    { "keyfile-offset", "BYTES", VALUE_SIZE, AT(key.extent.offset_bytes), WITH_KEY,
      .help = "where in the key file the key starts" },
    { "keyfile-size", "BYTES", VALUE_SIZE, AT(key.extent.bytes), WITH_KEY,
      .help = "how long it is; all the rest by default", .letter = 'l' },
    { "new-key-file", "FILE", VALUE_PATH, AT(new_key.file), "key add,key change,",
      .help = "the new key, byte for byte" },
    { "new-keyfile-offset", "BYTES", VALUE_SIZE, AT(new_key.extent.offset_bytes),
      "key add,key change,", .help = "where in its file the new key starts" },
    { "new-keyfile-size", "BYTES", VALUE_SIZE, AT(new_key.extent.bytes), "key add,key change,",
      .help = "how long it is; all the rest by default" },
    { "recovery", NULL, VALUE_SWITCH, AT(recovery), "key add,",
      .help = "make a key to keep on paper, and print it" },
    { "key-credential", "NAME", VALUE_CREDENTIAL, AT(key.credential), "enable,",
      .help = "take the key from this systemd credential" },
    { "key-command", "COMMAND", VALUE_COMMAND, AT(key.command), "enable,",
      .help = "a command that prints the key" },
    { "clevis", NULL, VALUE_SWITCH, AT(key.clevis), .verbs = "", .is_kept_as_text = true },
    { "key-timeout", "SECONDS", VALUE_SECONDS, AT(key.timeout_seconds),
      WITH_DATA "reencrypt,decrypt,grow,key add,key test,",
      .help = "how long to wait for a clevis token" },
    { "key-slot", "NUMBER", VALUE_NUMBER, AT(key.keyslot), WITH_KEY,
      .help = "use only this keyslot", .letter = 'S', .max = LUKS_MAX_KEYSLOTS - 1 },
    { "auto", NULL, VALUE_SWITCH, AT(automatic), .verbs = "" },
    { "network", NULL, VALUE_SWITCH, AT(network), .verbs = "" },
    { "readonly", NULL, VALUE_SWITCH, AT(image.readonly), SERVING "export,verify,ls,extract,",
      .help = "never write", .letter = 'r', .alias = "read-only" },
    { "allow-discards", NULL, VALUE_SWITCH, AT(image.allow_discards), SERVING "format,encrypt,import,",
      .help = "pass TRIM on, which shows what is unused" },
    { "direct", NULL, VALUE_SWITCH, AT(attach.serving.direct), SERVING,
      .help = "bypass the page cache; the default for a disk", .is_kept_as_text = true },
    { "no-direct", NULL, VALUE_SWITCH, .verbs = SERVING,
      .help = "keep ciphertext in the page cache", .negates = "direct" },
    { "engine", "ENGINE", VALUE_WORD, AT(attach.serving.engine), SERVING,
      .help = "auto (the default), io_uring or pread", .check = check_engine },
    { "route", NULL, VALUE_WORD, AT(attach.route), "mount,open,enable,",
      .help = "how to attach it; the best way by default", .choice_at = route_name_at },
    { "header", "FILE", VALUE_PATH, AT(image.header), WITH_IMAGE,
      .help = "a detached LUKS header" },
    { "partition", "NUMBER", VALUE_NUMBER, AT(image.partition), WITH_IMAGE,
      .help = "the volume is in this partition of IMAGE", .min = 1, .max = 1024 },
    { "label", "TEXT", VALUE_TEXT, AT(label), "format,encrypt,",
      .help = "a name to find the volume by", .may_be_empty = true },
    { "type", "luks|plain", VALUE_WORD, AT(image.type), WITH_DATA "format,",
      .help = "luks by default; plain has no header", .check = check_type },
    { "cipher", "NAME", VALUE_WORD, AT(image.encryption.cipher), WITH_DATA NEW_CIPHER "benchmark,",
      .help = "adiantum for a new volume; benchmark lists all", .letter = 'c', PLAIN },
    { "key-size", "BITS", VALUE_NUMBER, AT(image.encryption.key_bits), WITH_DATA NEW_CIPHER,
      .help = "the size of the volume key", .min = 128, .max = 8 * VOLUME_MAX_KEY_BYTES,
      .check = check_key_size, PLAIN },
    { "sector-size", "BYTES", VALUE_NUMBER, AT(image.encryption.sector_bytes),
      WITH_DATA NEW_CIPHER "benchmark,", .help = "512, 1024, 2048 or 4096 (usual for a new volume)",
      .min = 512, .max = VOLUME_MAX_SECTOR_BYTES, .check = check_sector_size, PLAIN },
    { "offset", "SECTORS", VALUE_SECTORS, AT(image.encryption.offset_sectors), WITH_DATA "format,",
      .help = "where the data starts, in units of 512 bytes", PLAIN },
    { "skip", "SECTORS", VALUE_SECTORS, AT(image.encryption.skip_sectors), WITH_DATA,
      .help = "plain mode: the first sector's IV", PLAIN },
    { "iv-large-sectors", NULL, VALUE_SWITCH, AT(image.encryption.iv_large_sectors), WITH_DATA,
      .help = "plain mode: IVs count sectors, not 512 bytes", PLAIN },
    { "pbkdf", "NAME", VALUE_WORD, AT(kdf.type), NEW_KEY,
      .help = "argon2id (the default), argon2i or pbkdf2" },
    { "pbkdf-memory", "KIB", VALUE_NUMBER, AT(kdf.memory_kib), NEW_KEY,
      .help = "Argon2's memory; the default fits a 512 MB board", POSITIVE },
    { "pbkdf-parallel", "LANES", VALUE_NUMBER, AT(kdf.lanes), NEW_KEY,
      .help = "Argon2's lanes", POSITIVE },
    { "pbkdf-force-iterations", "N", VALUE_NUMBER, AT(kdf.iterations), NEW_KEY,
      .help = "a fixed cost instead of --iter-time", POSITIVE },
    { "iter-time", "MILLISECONDS", VALUE_NUMBER, AT(kdf.time_ms), NEW_KEY,
      .help = "how long unlocking should take on this machine", .letter = 'i', POSITIVE },
    { "hash", "NAME", VALUE_WORD, AT(kdf.hash), NEW_KEY,
      .help = "the keyslot's hash; sha256 by default" },
    { "check", NULL, VALUE_SWITCH, AT(check), "service,",
      .help = "only print the configuration as it is understood" },
    { "sleep", NULL, VALUE_SWITCH, AT(sleep), "service,",
      .help = "for systemd: keep open volumes idle until stopped" },
    { "clear", NULL, VALUE_SWITCH, AT(clear), "service,",
      .help = "for systemd: remove what a killed service left" },
    { "generate", "DIRECTORY", VALUE_PATH, AT(generate), "service,",
      .help = "for systemd: write the units' dependencies there" },
    { "udev", NULL, VALUE_SWITCH, AT(udev), "service,",
      .help = "for udev: succeed if the drive at hand is enabled" },
    { "force", NULL, VALUE_SWITCH, AT(force),
      CONVERTING "format,close,import,export,extract,check,key remove,key erase,header restore,",
      .help = "go ahead without asking", .letter = 'q' },
    { "json", NULL, VALUE_SWITCH, AT(json), "status,info,key list,check,verify,benchmark,ls,",
      .help = "print JSON" },
    { "quiet", NULL, VALUE_SWITCH, AT(quiet),
      .help = "print only results, warnings and errors" },
    { 0 },
};
/* clang-format on */
_Static_assert(COUNT_OF(option_rows) <= CONFIG_MAX_KEYS, "every row needs a place in given");

const struct option_row *option_named(const char *name)
{
    for (const struct option_row *row = option_rows; row->name; row++)
        if (strcmp(name, row->name) == 0 || (row->alias && strcmp(name, row->alias) == 0))
            return row;
    return NULL;
}

bool option_is_for(const struct option_row *row, const char *verb)
{
    if (!row->verbs)
        return true;
    size_t length = strlen(verb);
    for (const char *next = row->verbs; *next; next += strcspn(next, ","), next += !!*next)
        if (strcspn(next, ",") == length && strncmp(next, verb, length) == 0)
            return true;
    return false;
}

bool option_is_in_file(const struct option_row *row)
{
    return row->verbs && (!row->verbs[0] || (option_is_for(row, "enable") && !row->negates));
}

static int parse_size(const struct option_row *row, const char *value, uint64_t *bytes,
                      struct error *error)
{
    int result = size_parse(value + (value[0] == '+'), bytes);
    if (result == 0 && *bytes >= row->min)
        return 0;
    return error_set(error, EINVAL,
                     "--%s \"%s\" is %s" HINT "give bytes, or a number with a unit: 64M, 1.5G, 2T",
                     row->name, value,
                     result == -ERANGE ? "too large"
                     : result == 0     ? "too small"
                                       : "not a size");
}

static int parse_number(const struct option_row *row, const char *value, void *member,
                        struct error *error)
{
    uint64_t number, max = row->kind == VALUE_SECTORS ? INT64_MAX / 512 : row->max;
    if (number_parse(value, max, &number) < 0 || number < row->min)
        return error_set(error, EINVAL, "--%s takes a number from %u to %" PRIu64 ", not \"%s\"",
                         row->name, row->min, max, value);
    if (row->kind == VALUE_SECTORS)
        *(uint64_t *)member = number;
    else
        *(uint32_t *)member = (uint32_t)number;
    return 0;
}

static int store(const struct option_row *row, const char *value, void *member, struct error *error)
{
    struct owner *owner = member;
    switch (row->is_kept_as_text ? VALUE_WORD : row->kind) {
    case VALUE_SWITCH:
        *(bool *)member = strcmp(value, "yes") == 0;
        return 0;
    case VALUE_NUMBER:
    case VALUE_SECTORS:
        return parse_number(row, value, member, error);
    case VALUE_SIZE:
        return parse_size(row, value, member, error);
    case VALUE_SECONDS:
        return value_parse_seconds(value, member, error);
    case VALUE_OWNER:
        owner->is_known = true;
        return value_parse_owner(value, &owner->uid, &owner->gid, error);
    default:
        *(const char **)member = value;
        return 0;
    }
}

int option_set(struct options *options, const struct option_row *row, const char *value,
               struct error *error)
{
    if (!value[0] && !row->may_be_empty)
        return error_set(error, EINVAL, "--%s needs a value", row->name);
    options->given[row - option_rows] = value;
    if (row->negates) {
        row = option_named(row->negates);
        options->given[row - option_rows] = value = "no";
    }
    int result = store(row, value, (char *)options + row->member, error);
    return result == 0 && row->check ? row->check(value, error) : result;
}

const char *option_given(const struct options *options, const struct option_row *row)
{
    const char *value = options->given[row - option_rows];
    return value && row->kind == VALUE_SWITCH && strcmp(value, "no") == 0 ? NULL : value;
}

bool options_size_is_relative(const struct options *options)
{
    const char *size = option_given(options, option_named("size"));
    return size && size[0] == '+';
}

int options_check_mode(const struct options *options, struct error *error)
{
    if (image_request_is_plain(&options->image)) {
        bool is_foreign = options->image.header || options->key.keyslot != LUKS_ANY_KEYSLOT;
        return is_foreign ? error_set(error, EINVAL, "plain mode has no header and no keyslots")
                          : 0;
    }
    for (const struct option_row *row = option_rows; row->name; row++)
        if (row->is_for_plain_mode && option_given(options, row))
            return error_set(error, EINVAL,
                             "--%s is for plain mode; a LUKS header has its own setting" HINT
                             "leave it out, or add --type plain",
                             row->name);
    return 0;
}
