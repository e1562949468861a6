#include "daemon/options/habits.h"

#include <string.h>
#include <strings.h>

#define LEFT_TO_CRYPTSETUP "nbdcrypt has no equivalent; cryptsetup does this on our volumes too"
#define OTHER_FORMAT "nbdcrypt opens only LUKS and plain volumes; use cryptsetup"
#define REOPEN "close the volume, and open it again with the options that you want"
#define RERUN "run the same command again, and it carries on"
#define TOKENS "a clevis token is tried by itself; nbdcrypt key list shows the tokens"
#define NEEDLESS "nbdcrypt needs no such option: leave it out"

/* clang-format off */
const struct habit habits_of_verbs[] = {
    { "umount", "close", NULL },
    { "unmount", "close", NULL },
    { "lock", "close", NULL },
    { "remove", "close", NULL },
    { "luksClose", "close", NULL },
    { "plainClose", "close", NULL },
    { "unlock", "open", NULL },
    { "luksOpen", "open", NULL },
    { "plainOpen", "open", "run: nbdcrypt open IMAGE NAME --type plain --key-file FILE" },
    { "create", NULL, "run: nbdcrypt open IMAGE NAME --type plain --key-file FILE; "
                      "or, for a new volume: nbdcrypt format IMAGE" },
    { "luksFormat", "format", NULL },
    { "resize", "grow", "close the volume, and run: nbdcrypt grow IMAGE --size SIZE" },
    { "fsck", "check", NULL },
    { "repair", "check", "run: nbdcrypt check IMAGE --repair" },
    { "luksDump", "info", NULL },
    { "luksUUID", "info", "nbdcrypt info IMAGE shows it; with --json it is \"uuid\"" },
    { "isLuks", "info", "nbdcrypt info IMAGE exits with 0 for a LUKS volume that it can open" },
    { "luksAddKey", "key add", "run: nbdcrypt key add IMAGE [--new-key-file FILE]" },
    { "luksChangeKey", "key change", "run: nbdcrypt key change IMAGE [--new-key-file FILE]" },
    { "luksConvertKey", "key change", "give the same key twice to: nbdcrypt key change IMAGE" },
    { "luksRemoveKey", "key remove", NULL },
    { "luksKillSlot", "key remove", "run: nbdcrypt key remove IMAGE --key-slot NUMBER" },
    { "luksErase", "key erase", NULL },
    { "erase", "key erase", NULL },
    { "luksHeaderBackup", "header backup", NULL },
    { "luksHeaderRestore", "header restore", NULL },
    { "luksSuspend", NULL, "to wipe the key from memory, run: nbdcrypt close NAME" },
    { "luksResume", NULL, "nbdcrypt does not suspend a volume; run: nbdcrypt open IMAGE NAME" },
    { "refresh", NULL, REOPEN },
    { "token", NULL, TOKENS },
    { "convert", NULL, "nbdcrypt uses LUKS1 as it is; cryptsetup convert makes it LUKS2" },
    { "config", NULL, LEFT_TO_CRYPTSETUP },
    { "luksConfig", NULL, LEFT_TO_CRYPTSETUP },
    { "loopaesOpen", NULL, OTHER_FORMAT }, { "loopaesClose", NULL, OTHER_FORMAT },
    { "tcryptOpen", NULL, OTHER_FORMAT }, { "tcryptClose", NULL, OTHER_FORMAT },
    { "bitlkOpen", NULL, OTHER_FORMAT }, { "bitlkClose", NULL, OTHER_FORMAT },
    { "fvault2Open", NULL, OTHER_FORMAT }, { "fvault2Close", NULL, OTHER_FORMAT },
    { "tcryptDump", NULL, OTHER_FORMAT }, { "bitlkDump", NULL, OTHER_FORMAT },
    { "fvault2Dump", NULL, OTHER_FORMAT },
    { 0 },
};

#define ADVICE(word, advice) { word, NULL, advice }
#define BOTH(word, other, advice) ADVICE(word, advice), ADVICE(other, advice)

const struct habit habits_of_flags[] = {
    ADVICE("--test-passphrase", "run: nbdcrypt key test IMAGE"),
    ADVICE("--batch-mode", "use --force, or -q; with a command that asks nothing, leave it out"),
    ADVICE("--new-keyfile", "use --new-key-file"),
    ADVICE("--new-key-slot", "use --key-slot, which places the key that key add makes"),
    ADVICE("--header-backup-file", "name the file last: nbdcrypt header backup|restore IMAGE FILE"),
    ADVICE("--dump-json-metadata", "run: nbdcrypt info IMAGE --json"),
    BOTH("--integrity", "-I", "run: nbdcrypt format IMAGE --authenticated"),
    BOTH("--encrypt", "--reduce-device-size", "run: nbdcrypt encrypt IMAGE, which makes room"),
    ADVICE("--decrypt", "run: nbdcrypt decrypt IMAGE"),
    BOTH("--resume-only", "--init-only", "Ctrl-C pauses a conversion; " RERUN),
    ADVICE("--deferred", "mount with --auto-close, and later run: umount -l DIRECTORY"),
    ADVICE("--refresh", REOPEN),
    ADVICE("--persistent", "format keeps --allow-discards in the header; enable keeps any option"),
    BOTH("--token-only", "--token-id", TOKENS),
    ADVICE("--token-type", TOKENS),
    BOTH("--disable-locks", "--shared", NEEDLESS),
    BOTH("--verify-passphrase", "-y", "a new passphrase is always asked twice: leave it out"),
    BOTH("--tries", "-T", "a terminal gets three tries: leave it out"),
    BOTH("--timeout", "-t", "use --key-timeout, which limits a token, a command or an agent"),
    BOTH("--verbose", "-v", "nbdcrypt tells what it does unless --quiet is given: leave it out"),
    ADVICE("--debug", "leave it out; nbdcrypt status and nbdcrypt info show the details"),
    ADVICE("-s", "use --key-size"),
    ADVICE("-p", "use --skip"),
    ADVICE("-M", "use --type"),
    ADVICE("--align-payload", "use --offset"),
    BOTH("--device-size", "-b", "format and grow take --size; a volume always opens whole"),
    BOTH("--use-random", "--use-urandom", NEEDLESS),
    BOTH("--force-password", "--disable-keyring", NEEDLESS),
    BOTH("--perf-no_read_workqueue", "--perf-no_write_workqueue", NEEDLESS),
    BOTH("--perf-same_cpu_crypt", "--perf-submit_from_crypt_cpus", NEEDLESS),
    BOTH("--dump-volume-key", "--dump-master-key", LEFT_TO_CRYPTSETUP),
    BOTH("--volume-key-file", "--master-key-file", LEFT_TO_CRYPTSETUP),
    BOTH("--uuid", "--priority", LEFT_TO_CRYPTSETUP),
    { 0 },
};

const struct habit habits_of_usage[] = {
    BOTH("key add", "key change", "a new key file follows --new-key-file"),
    BOTH("format", "key remove", "a key file follows --key-file"),
    ADVICE("open --options", "for cryptsetup's -o, use --offset"),
    ADVICE("open --hash", "plain mode takes the raw key, and LUKS has its own hash: leave it out"),
    ADVICE("open --force", "open asks nothing: leave it out"),
    { 0 },
};

const struct habit habits_of_crypttab[] = {
    BOTH("luks", "initramfs", NEEDLESS),
    BOTH("tries", "headless", NEEDLESS),
    BOTH("no-read-workqueue", "no-write-workqueue", NEEDLESS),
    BOTH("same-cpu-crypt", "submit-from-crypt-cpus", NEEDLESS),
    BOTH("tpm2-device", "fido2-device", "of all tokens, only clevis's work; see nbdcrypt.conf(5)"),
    ADVICE("key-credential", "only a service gets credentials: use nbdcrypt enable"),
    ADVICE("network", "use _netdev"),
    ADVICE("size", "use key-size"),
    ADVICE("hash", "plain mode takes the raw key, and LUKS has its own hash: leave it out"),
    ADVICE("plain", "use type=plain"),
    ADVICE("keyslot", "use key-slot"),
    ADVICE("keyscript", "use key-command"),
    BOTH("timeout", "keyfile-timeout", "use key-timeout"),
    { 0 },
};
/* clang-format on */

const char *habit_advice(const struct habit *habits, const char *word)
{
    while (habits->word && (word[0] == '-' ? strcmp : strcasecmp)(habits->word, word) != 0)
        habits++;
    return habits->advice;
}
