#include "daemon/image/wrapping.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/image/content.h"

#define QCOW_CRYPT_METHOD_OFFSET 32 /* in qemu's docs/interop/qcow2.txt; 0 stands for none */

/* With other bytes after the file, xzcat drops the zeroes at the disk's end, zstdcat copies those
 * bytes too, and unzip finds no index. Hence their filters. */
static const struct wrapping wrappings[] = {
#define QEMU(name) .convert = "qemu-img convert -O raw -f " name, .format = name
    { "a qcow2 image", 0, "QFI\xfb", QEMU("qcow2") },
    { "a VMDK image", 0, "KDMV", QEMU("vmdk") },
    { "a VMDK image", 0, "# Disk DescriptorFile", QEMU("vmdk") },
    { "a VDI image", 64, "\x7f\x10\xda\xbe", QEMU("vdi") },
    { "a VHD image", 0, "conectix", QEMU("vpc") },
    { "a VHDX image", 0, "vhdxfile", QEMU("vhdx") },
#undef QEMU
    { "an Android sparse image", 0, "\x3a\xff\x26\xed", .convert = "simg2img" },
    { "compressed with xz", 0, "\3757zXZ", .unpack = "xzcat", .filter = "xzcat --no-sparse" },
    { "compressed with gzip", 0, "\x1f\x8b\x08", .unpack = "zcat" },
    { "compressed with zstd", 0, "\x28\xb5\x2f\xfd", .unpack = "zstdcat", .filter = "zstd -d" },
    { "compressed with bzip2", 4, "1AY&SY", .unpack = "bzcat" },
    { "a zip archive", 0, "PK\x03\x04", .unpack = "unzip -p", .filter = "funzip" },
};

const struct wrapping *wrapping_of(const struct place *place)
{
    for (size_t i = 0; i < COUNT_OF(wrappings); i++)
        if (content_has_magic(place, wrappings[i].magic, wrappings[i].offset))
            return &wrappings[i];
    return NULL;
}

/* Its sectors are encrypted by where they lie in the file, so only qemu can read them. */
static bool is_encrypted_qcow2(const struct wrapping *wrapping, const struct place *place)
{
    return wrapping == &wrappings[0] && content_number(place, QCOW_CRYPT_METHOD_OFFSET, 4) != 0;
}

/* In a list of qemu's options, a comma is written twice. */
static struct shell_word encrypted_qcow2_options(const char *path)
{
    char options[sizeof(struct shell_word)] = "driver=qcow2,encrypt.key-secret=key,file.filename=";
    for (const char *next = path; *next; next++)
        text_append(options, sizeof options, "%c%s", *next, *next == ',' ? "," : "");
    return shell_word(options);
}

/* Whether other bytes may follow a compressed file, as they do unless it is a file of its own. */
static bool is_padded(const struct wrapping *wrapping, const struct place *place)
{
    return wrapping->unpack && (place->kind != PLACE_FILE || place->partition);
}

const char *wrapping_caveat(const struct wrapping *wrapping, const struct place *place)
{
    return is_padded(wrapping, place) ? ". Unpacking may end in a complaint about the unused rest"
                                      : "";
}

const char *wrapping_add_undoing(struct steps *steps, const struct wrapping *wrapping,
                                 const struct place *place, const char *path, const char *sudo)
{
    /* These programs would overwrite a file without asking. */
    steps_add(steps, "copy=$(mktemp disk-XXXX.img)");
    if (is_encrypted_qcow2(wrapping, place))
        steps_add(steps,
                  "%sqemu-img convert --object secret,id=key,file=KEY_FILE --image-opts %s "
                  "-O luks -o key-secret=key $copy",
                  sudo, encrypted_qcow2_options(path).text);
    else if (wrapping->filter && is_padded(wrapping, place))
        steps_add(steps, "%scat %s | %s > $copy", sudo, shell_word(path).text, wrapping->filter);
    else
        steps_add(steps, "%s%s %s %s$copy", sudo, wrapping->convert ?: wrapping->unpack,
                  shell_word(path).text, wrapping->unpack ? "> " : "");
    return "$copy";
}

int wrapping_refuse(const struct place *place, struct error *error)
{
    const struct wrapping *wrapping = wrapping_of(place);
    if (!wrapping)
        return 0;
    bool has_path = place->kind != PLACE_REMOTE && place->offset == 0;
    bool is_encrypted = is_encrypted_qcow2(wrapping, place);
    const char *path = has_path ? place->path : "FILE";
    struct steps steps = { "" };
    const char *copy = wrapping_add_undoing(&steps, wrapping, place, path,
                                            place->kind == PLACE_DISK ? "sudo " : "");
    error_set(error, EMEDIUMTYPE,
              "not a LUKS volume: it is %s%s" HINT "%sfor %s, run: %s; then name %s%s",
              wrapping->name, is_encrypted ? " with qemu's own encryption" : "",
              has_path ? "" : "copy it to a FILE; then, ",
              is_encrypted ? "a LUKS copy with the passphrase in KEY_FILE" : "a raw copy",
              steps.text, copy, wrapping_caveat(wrapping, place));
    if (!wrapping->format || is_encrypted || !has_path)
        return error->result;
    return error_hint(
        error,
        "%s. Or, to use it in place, keep this running: qemu-nbd --persistent "
        "--socket \"$PWD/disk.sock\" -f %s %s; then name 'nbd+unix:///?socket=disk.sock'",
        error->hint, wrapping->format, shell_word(path).text);
}
