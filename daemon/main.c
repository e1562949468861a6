#include "base/text.h"
#include "daemon/arguments.h"
#include "daemon/system/report.h"
#include "daemon/verbs/mount_helper.h"
#include "daemon/verbs/verb.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

static const struct verb_row verbs[] = {
    { &verb_format, "Make and use a volume" },
    { &verb_mount, NULL },
    { &verb_open, NULL },
    { &verb_serve, NULL },
    { &verb_status, NULL },
    { &verb_close, NULL },
    { &verb_ls, "Get files out without mounting" },
    { &verb_extract, NULL },
    { &verb_import, "Copy, grow and check its data" },
    { &verb_export, NULL },
    { &verb_grow, NULL },
    { &verb_check, NULL },
    { &verb_verify, NULL },
    { &verb_encrypt, "Convert it in place" },
    { &verb_reencrypt, NULL },
    { &verb_decrypt, NULL },
    { &verb_info, "Look after its header and keys" },
    { &verb_key_add, NULL },
    { &verb_key_change, NULL },
    { &verb_key_remove, NULL },
    { &verb_key_erase, NULL },
    { &verb_key_list, NULL },
    { &verb_key_test, NULL },
    { &verb_header_backup, NULL },
    { &verb_header_restore, NULL },
    { &verb_enable, "Open it at boot" },
    { &verb_disable, NULL },
    { &verb_service, NULL },
    { &verb_benchmark, "Choose a cipher" },
    { 0 },
};

static void print_verbs(const char *group)
{
    puts("Usage: nbdcrypt COMMAND [OPTION]...\n"
         "Encrypt a file or a disk, and use it as a block device.");
    const char *heading = NULL;
    for (const struct verb_row *row = verbs; row->verb; row++) {
        heading = row->heading ?: heading;
        if (group && !verb_is_in_group(row->verb, group))
            continue;
        if (heading)
            printf("\n%s:\n", TAKE(heading));
        char usage[64];
        snprintf(usage, sizeof usage, "%s %s", row->verb->name, row->verb->operands);
        printf("  %-28s  %s\n", usage, row->verb->summary);
    }
    puts("\nIMAGE is a file, a disk, UUID=..., LABEL=..., or an nbd, ssh or https address.\n"
         "For a command's options: nbdcrypt COMMAND --help. For the version: --version.");
}

/* Completion reads these lines, too. */
static void print_option(const struct option_row *row)
{
    char usage[128];
    snprintf(usage, sizeof usage, "--%s %s", row->name, row->value_name ?: "");
    for (size_t i = 0; row->choice_at && row->choice_at(i); i++)
        text_append(usage, sizeof usage, "%s%s", i ? "|" : "", row->choice_at(i));
    printf("  %-27s %s\n", usage, row->help);
}

static void print_verb(const struct verb *verb)
{
    printf("Usage: nbdcrypt %s%s%s [OPTION]...\n", verb->name, verb->operands[0] ? " " : "",
           verb->operands);
    printf("%c%s.\n", verb->summary[0] & ~0x20, verb->summary + 1);
    if (verb->details)
        printf("\n%s\n", verb->details);
    puts("\nOptions:");
    for (const struct option_row *row = option_rows; row->name; row++)
        if (option_is_for(row, verb->name))
            print_option(row);
}

/* As in "nbdcrypt info | head", which is no failure. */
static bool has_lost_reader(int fd)
{
    struct pollfd pipe = { .fd = fd };
    return poll(&pipe, 1, 0) > 0 && (pipe.revents & POLLERR);
}

static int run(int count, char **words, struct error *error)
{
    struct arguments arguments;
    int result = arguments_parse(&arguments, verbs, count, words, error);
    if (result < 0)
        return result;
    if (arguments.options.quiet)
        report_be_quiet();
    if (arguments.version)
        puts("nbdcrypt " NBDCRYPT_VERSION);
    else if (arguments.help && arguments.verb)
        print_verb(arguments.verb);
    else if (arguments.help)
        print_verbs(arguments.group);
    else
        result = arguments.verb->run(&arguments.options, error);
    if (result == 0 && (fflush(stdout) != 0 || ferror(stdout)) && !has_lost_reader(STDOUT_FILENO))
        return error_set(error, EIO, "cannot write to standard output");
    return result;
}

/* A volume that took the place of a closed standard stream would have messages written to it. */
static void fill_standard_streams(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDONLY)) >= 0 && fd <= STDERR_FILENO)
        ;
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    struct error error = { 0 };
    fill_standard_streams();
    secret_protect_process();
    setvbuf(stderr, NULL, _IOLBF, 0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    if (strcmp(program_invocation_short_name, "mount.nbdcrypt") == 0)
        return mount_helper_mount(argc, argv);
    if (strcmp(program_invocation_short_name, "umount.nbdcrypt") == 0)
        return mount_helper_unmount(argc, argv);
    int result = run(argc, argv, &error);
    if (result >= 0)
        return result;
    report_error(&error);
    return error_exit_code(result);
}
