#include "daemon/image/address.h"

#include "base/path.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/system/report.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#define MAX_ADDRESS_BYTES 8192

/* What may follow the '?' of an ssh address, and the '#' of an https one. */
static const char *const ssh_settings[] = { "identity", "known-hosts", "config", NULL };
static const char *const https_settings[] = { "cainfo", NULL };

/* All of those name files on this machine, and so do these in an NBD URI. */
static const char *const nbd_files[] = { "tls-certificates", "tls-psk-file", NULL };
static const char *const nbd_unix_files[] = { "socket", "tls-certificates", "tls-psk-file", NULL };

bool address_is(const char *image)
{
    size_t scheme_bytes = strspn(image, "abcdefghijklmnopqrstuvwxyz0123456789+");
    return scheme_bytes > 0 && strncmp(image + scheme_bytes, "://", 3) == 0;
}

void address_clear(struct address *address)
{
    for (size_t i = 0; i < ADDRESS_MAX_WORDS; i++)
        free(TAKE(address->words[i]));
}

/* Appends "name=value", or name alone without a value. */
static int add(struct address *address, const char *name, const char *value, struct error *error)
{
    size_t count = 0;
    while (address->words[count])
        count++;
    if (count == ADDRESS_MAX_WORDS - 1)
        return error_set(error, EINVAL, "the address has too many settings");
    address->words[count] = text_format("%s%s%s", name, value ? "=" : "", value ?: "");
    return address->words[count] ? 0 : error_no_memory(error);
}

static char *percent_decode(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        bool coded = in[0] == '%' && isxdigit((uint8_t)in[1]) && isxdigit((uint8_t)in[2]);
        long code = coded ? strtol((char[]){ in[1], in[2], '\0' }, NULL, 16) : 0;
        *out++ = code ? (char)code : *in;
        in += code ? 2 : 0;
    }
    *out = '\0';
    return text;
}

static int add_settings(struct address *address, char *settings, const char *const *allowed,
                        struct error *error)
{
    int result = 0;
    for (char *value; result == 0 && (value = strsep(&settings, "&"));) {
        const char *name = strsep(&value, "=");
        if (!text_is_among(name, allowed) || !value)
            return error_set(error, EINVAL,
                             "the address has an unknown setting, \"%s\"" HINT
                             "see ADDRESSES in: man nbdcrypt",
                             name);
        result = add(address, name, percent_decode(value), error);
    }
    return result;
}

/* [USER@]HOST[:PORT]/PATH[?SETTINGS] */
static int parse_ssh(struct address *address, char *rest, struct error *error)
{
    char *place = strsep(&rest, "?"), *slash = strchr(place, '/');
    if (!slash || slash == place || !slash[1])
        return error_set(error, EINVAL,
                         "the ssh address lacks a host or a path" HINT
                         "write it as ssh://USER@HOST/PATH");
    const char *path = percent_decode(slash) + (strncmp(slash, "/~/", 3) == 0 ? 3 : 0);
    int result = add(address, "ssh", NULL, error);
    if (result < 0 || (result = add(address, "path", path, error)) < 0)
        return result;
    *slash = '\0';

    char *at = strrchr(place, '@'), *host = at ? at + 1 : place;
    char *bracket = host[0] == '[' ? strchr(host, ']') : NULL;
    char *colon = strchr(bracket ? bracket : host, ':');
    if (at && (*at = '\0', result = add(address, "user", percent_decode(place), error)) < 0)
        return result;
    if (colon && (*colon = '\0', result = add(address, "port", colon + 1, error)) < 0)
        return result;
    if (bracket)
        *bracket = '\0';
    result = add(address, "host", host + (bracket != NULL), error);
    return result < 0 ? result : add_settings(address, rest, ssh_settings, error);
}

static int parse_https(struct address *address, char *text, struct error *error)
{
    const char *url = strsep(&text, "#");
    address->readonly = true;
    int result = add(address, "curl", NULL, error);
    if (result < 0 || (result = add(address, "url", url, error)) < 0 ||
        (result = add(address, "protocols", url[4] == 's' ? "https" : "http,https", error)) < 0)
        return result;
    /* As the curl command does. */
    const char *bundle = getenv("CURL_CA_BUNDLE");
    bundle = bundle ? bundle : getenv("SSL_CERT_FILE");
    if (text || !bundle || !bundle[0])
        return add_settings(address, text, https_settings, error);
    auto_free char *absolute = path_absolute(bundle);
    return add(address, "cainfo", absolute ?: bundle, error);
}

/* Write the working directory, if the value of this setting, NAME=VALUE, is relative to it. */
static int write_directory(FILE *out, char *setting, const char *const *files)
{
    const char *name = strsep(&setting, "=");
    bool is_ssh = files == ssh_settings;
    /* An abstract socket starts with a zero, and libssh takes ~ and %d for directories. */
    if (!setting || !text_is_among(name, files) || !percent_decode(setting)[0] ||
        setting[0] == '/' || strncmp(setting, "%00", 3) == 0 ||
        (is_ssh && (setting[0] == '~' || strncmp(setting, "%d", 2) == 0)))
        return 0;
    auto_free char *directory = getcwd(NULL, 0);
    auto_free char *coded = directory ? text_to_uri_part(directory) : NULL;
    if (!coded)
        return -1;
    if (strcmp(name, "socket") == 0 &&
        strlen(directory) + 1 + strlen(setting) >= sizeof((struct sockaddr_un){ 0 }).sun_path) {
        report_warning("the full path of the socket %s is too long, so open, mount and the "
                       "service cannot reach it; move it to a shorter one",
                       setting);
        return 0;
    }
    /* libssh wants a percent sign doubled. */
    for (const char *next = coded; *next; next++)
        fprintf(out, "%s%c", is_ssh && strncmp(next, "%25", 3) == 0 ? "%25" : "", *next);
    fputs(coded[1] ? "/" : "", out);
    return 0;
}

char *address_absolute(const char *text)
{
    bool is_nbd = strncmp(text, "nbd", 3) == 0, is_ssh = strncmp(text, "ssh:", 4) == 0;
    bool is_unix = strncmp(text + strcspn(text, "+:"), "+unix:", 6) == 0;
    const char *const *files = is_nbd   ? (is_unix ? nbd_unix_files : nbd_files)
                               : is_ssh ? ssh_settings
                                        : https_settings;
    auto_free char *absolute = NULL;
    size_t absolute_bytes;
    FILE *out = open_memstream(&absolute, &absolute_bytes);
    if (!out)
        return NULL;
    int result = 0;
    size_t bytes = strcspn(text, is_nbd || is_ssh ? "?" : "#");
    fwrite(text, 1, bytes, out);
    /* Each round takes a setting, with the character before it. */
    for (text += bytes; *text && result == 0; text += bytes) {
        bytes = 1 + strcspn(text + 1, is_nbd ? "&;" : "&");
        size_t name_bytes = MIN(bytes, strcspn(text, "=") + 1);
        auto_free char *setting = strndup(text + 1, bytes - 1);
        fwrite(text, 1, name_bytes, out);
        result = setting ? write_directory(out, setting, files) : -1;
        fwrite(text + name_bytes, 1, bytes - name_bytes, out);
    }
    return fclose(out) == 0 && result == 0 ? TAKE(absolute) : NULL;
}

int address_parse(struct address *address, const char *text, struct error *error)
{
    *address = (struct address){ 0 };
    if (strlen(text) > MAX_ADDRESS_BYTES)
        return error_set(error, EINVAL, "the address is longer than %d bytes", MAX_ADDRESS_BYTES);
    const char *rest = strstr(text, "://") + 3;
    const char *at = memrchr(rest, '@', strcspn(rest, "/?#"));
    if (at && memchr(rest, ':', (size_t)(at - rest)))
        return error_set(error, EINVAL,
                         "a password in an address is visible to every user" HINT
                         "leave it out; ssh takes a key or an agent");
    auto_free char *copy = strdup(text);
    if (!copy)
        return error_no_memory(error);
    if (strncmp(text, "ssh://", 6) == 0)
        return parse_ssh(address, copy + 6, error);
    if (strncmp(text, "https://", 8) == 0 || strncmp(text, "http://", 7) == 0)
        return parse_https(address, copy, error);
    if (strncmp(text, "nbd", 3) == 0) {
        /* The filter keeps requests to the sizes that the server asks for. */
        int result = add(address, "nbd", NULL, error) ?: add(address, "uri", copy, error);
        if (result < 0 || (result = add(address, "shared", "true", error)) < 0)
            return result;
        return add(address, "--filter", "blocksize", error);
    }
    return error_set(error, ENOTSUP,
                     "%.*s addresses are not supported" HINT
                     "use nbd://, nbd+unix://, ssh:// or https://",
                     (int)(rest - text), text);
}
