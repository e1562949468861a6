/* A request is a line: the SIMD kernel, the operation, whether to work in place, a gap, and
 * arguments in hexadecimal. The reply is a line: the status and the results.
 *
 * Every buffer ends `gap` bytes before an unmapped page. That sets its alignment and, with no gap,
 * makes reading past its end a crash. Writing outside any buffer is fatal at every gap. */
#include "tests/crypto/driver.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SLOT_COUNT 12
#define SLOT_BYTES ((size_t)1 << 20)
#define MARGIN_BYTES 256
#define CANARY 0xa5

static uint8_t *slot_ends[SLOT_COUNT];
static struct buffer buffers[SLOT_COUNT], results[SLOT_COUNT];
static size_t buffer_count, result_count, gap_bytes;
static bool in_place;

static void map_slots(void)
{
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        uint8_t *slot = mmap(NULL, 2 * SLOT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (slot == MAP_FAILED || mprotect(slot, SLOT_BYTES, PROT_READ | PROT_WRITE))
            err(1, "cannot map memory");
        slot_ends[i] = slot + SLOT_BYTES;
    }
}

static struct buffer allocate(size_t bytes)
{
    if (buffer_count == SLOT_COUNT || MARGIN_BYTES + bytes + gap_bytes > SLOT_BYTES)
        errx(1, "the request is too large");
    uint8_t *data = slot_ends[buffer_count] - gap_bytes - bytes;
    memset(data - MARGIN_BYTES, CANARY, MARGIN_BYTES + bytes + gap_bytes);
    return buffers[buffer_count++] = (struct buffer){ data, bytes };
}

static void check_canaries(const uint8_t *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != CANARY)
            errx(1, "a write went outside its buffer");
}

uint64_t number(struct buffer buffer)
{
    uint64_t value = 0;
    for (size_t i = buffer.bytes; i--;)
        value = value << 8 | buffer.data[i];
    return value;
}

uint8_t *result(size_t bytes)
{
    results[result_count] = allocate(bytes);
    return results[result_count++].data;
}

uint8_t *result_for(struct buffer input)
{
    if (!in_place)
        return result(input.bytes);
    results[result_count++] = input;
    return input.data;
}

static uint8_t digit(char character)
{
    return character <= '9' ? character - '0' : character - 'a' + 10;
}

static struct buffer parse_hex(const char *text)
{
    struct buffer buffer = allocate(strlen(text) / 2);
    for (size_t i = 0; i < buffer.bytes; i++)
        buffer.data[i] = digit(text[2 * i]) << 4 | digit(text[2 * i + 1]);
    return buffer;
}

static void print_hex(struct buffer buffer)
{
    putchar(',');
    for (size_t i = 0; i < buffer.bytes; i++) {
        putchar_unlocked("0123456789abcdef"[buffer.data[i] >> 4]);
        putchar_unlocked("0123456789abcdef"[buffer.data[i] & 15]);
    }
}

static const struct operation *find_operation(const char *name)
{
    const struct operation *tables[] = { cipher_operations, primitive_operations };
    for (size_t i = 0; i < 2; i++)
        for (const struct operation *operation = tables[i]; operation->name; operation++)
            if (strcmp(operation->name, name) == 0)
                return operation;
    errx(1, "no operation is called %s", name);
}

static const char *next_field(char **line)
{
    if (!*line)
        errx(1, "the request is cut short");
    return strsep(line, ",");
}

static void serve(char *line)
{
    struct request request = { .simd = simd_kernel_find(next_field(&line)) };
    if (!request.simd)
        errx(1, "this CPU has no such SIMD kernel");
    const struct operation *operation = find_operation(next_field(&line));
    in_place = *next_field(&line) == '1';
    gap_bytes = strtoul(next_field(&line), NULL, 10);
    buffer_count = result_count = 0;
    for (size_t i = 0; line && i < sizeof request.arguments / sizeof request.arguments[0]; i++)
        request.arguments[i] = parse_hex(next_field(&line));

    printf("%d", operation->run(&request));
    for (size_t i = 0; i < buffer_count; i++) {
        check_canaries(buffers[i].data - MARGIN_BYTES, MARGIN_BYTES);
        check_canaries(buffers[i].data + buffers[i].bytes, gap_bytes);
    }
    for (size_t i = 0; i < result_count; i++)
        print_hex(results[i]);
    putchar('\n');
}

/* The greeting: a line of SIMD kernels, and a line of ciphers with their names in a header. */
static void list_tables(void)
{
    for (size_t i = 0; simd_kernel_at(i); i++)
        printf("%s ", simd_kernel_at(i)->name);
    putchar('\n');
    for (size_t i = 0; cipher_at(i); i++)
        printf("%s=%s ", cipher_at(i)->name, cipher_at(i)->luks_name);
    for (size_t i = 0; aead_at(i); i++)
        printf("%s= ", aead_at(i)->name);
    putchar('\n');
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    map_slots();
    list_tables();
    while (fflush(stdout) == 0 && getline(&line, &capacity, stdin) > 0) {
        line[strcspn(line, "\n")] = '\0';
        serve(line);
    }
    free(line);
    return 0;
}
