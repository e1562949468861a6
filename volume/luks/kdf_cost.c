/* Choosing how much a new keyslot's key derivation costs. The bounds are cryptsetup's, so that it
 * accepts whatever we choose. */
#include "volume/luks/kdf.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/size.h"
#include "base/text.h"
#include "volume/luks/hash.h"

#include <sodium.h>
#include <stdio.h>

#define DEFAULT_TIME_MS 2000
#define MAX_TIME_MS 600000
#define SALT_BYTES 32

/* A 512 MB board has about 300 MiB available while it does its usual work. */
#define DEFAULT_MEMORY_KIB (128 * 1024)
#define CALIBRATED_MIN_MEMORY_KIB (64 * 1024)
#define MIN_MEMORY_KIB 32
#define MAX_MEMORY_KIB (4 * 1024 * 1024)
#define MIN_PASSES 4
#define MAX_LANES 4

#define MAX_PROBE_MS 250.0

static struct kdf from_request(const struct kdf_request *request)
{
    struct kdf kdf = { .iterations = request->iterations, .salt_bytes = SALT_BYTES };
    TEXT_COPY(kdf.type, request->type ? request->type : "argon2id");
    TEXT_COPY(kdf.hash, request->hash ? request->hash : "sha256");
    if (kdf_is_argon2(&kdf)) {
        kdf.memory_kib = request->memory_kib ? request->memory_kib : DEFAULT_MEMORY_KIB;
        kdf.lanes = request->lanes ? request->lanes : MAX_LANES;
    }
    return kdf;
}

static uint32_t min_iterations(const struct kdf *kdf)
{
    return kdf_is_argon2(kdf) ? MIN_PASSES : KDF_MIN_PBKDF2_ITERATIONS;
}

static uint32_t max_iterations(const struct kdf *kdf)
{
    return kdf_is_argon2(kdf) ? KDF_MAX_ARGON2_WORK_KIB / kdf->memory_kib
                              : KDF_MAX_PBKDF2_ITERATIONS;
}

static int check_range(const char *what, uint32_t value, uint32_t min, uint32_t max,
                       struct error *error)
{
    if (value == 0 || (value >= min && value <= max))
        return 0;
    return error_set(error, EINVAL, "%s must be from %u to %u, not %u", what, min, max, value);
}

int kdf_request_check(const struct kdf_request *request, struct error *error)
{
    struct kdf kdf = from_request(request);
    if (!kdf_is_argon2(&kdf) && !kdf_is_pbkdf2(&kdf))
        return error_set(error, EINVAL, "the PBKDF must be argon2id, argon2i or pbkdf2, not '%s'",
                         request->type);
    if (hash_check(kdf.hash, error) < 0) {
        error_as(error, EINVAL);
        return error_hint(error, "the usual choices are sha256 and sha512");
    }
    if (kdf_is_pbkdf2(&kdf) && (request->memory_kib || request->lanes))
        return error_set(error, EINVAL, "memory and lanes are not for pbkdf2");
    if (request->time_ms && request->iterations)
        return error_set(error, EINVAL, "give an iteration time or forced iterations, not both");
    int result;
    if ((result = check_range("the PBKDF's memory in KiB", kdf.memory_kib, MIN_MEMORY_KIB,
                              MAX_MEMORY_KIB, error)) ||
        (result = check_range("the PBKDF's parallel lanes", kdf.lanes, 1, MAX_LANES, error)) ||
        (result = check_range("the iteration time in ms", request->time_ms, 1, MAX_TIME_MS, error)))
        return result;
    return check_range("the PBKDF's forced iterations", kdf.iterations, min_iterations(&kdf),
                       max_iterations(&kdf), error);
}

/* Counts CPU time, so that a busy machine does not end up with a weak keyslot. */
static int time_derivation(const struct kdf *kdf, struct secret *key, double *ms,
                           struct error *error)
{
    const struct secret passphrase = { .data = (uint8_t[8]){ 0 }, .bytes = 8 };
    double start = clock_ms(CLOCK_PROCESS_CPUTIME_ID);
    int result = kdf_derive(kdf, &passphrase, key, error);
    *ms = (clock_ms(CLOCK_PROCESS_CPUTIME_ID) - start) / kdf_threads(kdf);
    return result;
}

/* A derivation takes fixed_ms, and step_ms for each iteration. */
struct speed {
    double fixed_ms;
    double step_ms;
};

static int measure(struct speed *speed, struct kdf probe, size_t key_bytes, double probe_ms,
                   struct error *error)
{
    auto_release(secret_free) struct secret *key = secret_new(key_bytes);
    if (!key)
        return error_no_memory(error);
    double first_ms, ms;
    probe.iterations = 1;
    int result = time_derivation(&probe, key, &first_ms, error);
    for (ms = first_ms; result == 0 && ms - first_ms < probe_ms;) {
        if (probe.iterations > max_iterations(&probe) / 2)
            return error_set(error, EIO, "cannot time key derivation: the CPU clock stands still");
        probe.iterations *= 2;
        result = time_derivation(&probe, key, &ms, error);
    }
    if (result < 0)
        return result;
    speed->step_ms = (ms - first_ms) / (probe.iterations - 1);
    speed->fixed_ms = MAX(first_ms - speed->step_ms, 0);
    return 0;
}

static int calibrate(struct kdf *kdf, double target_ms, size_t key_bytes, struct error *error)
{
    struct kdf probe = *kdf;
    probe.memory_kib = MIN(kdf->memory_kib, CALIBRATED_MIN_MEMORY_KIB);
    struct speed speed = { 0 };
    int result = measure(&speed, probe, key_bytes, MIN(target_ms / 4, MAX_PROBE_MS), error);
    if (result < 0)
        return result;

    /* Argon2's time grows with its memory. Take as much as the fewest passes leave time for, then
     * spend what is left on more passes. */
    if (kdf_is_argon2(kdf)) {
        double fits_kib =
            probe.memory_kib * target_ms / (speed.fixed_ms + MIN_PASSES * speed.step_ms);
        if (fits_kib < kdf->memory_kib)
            kdf->memory_kib = MAX((uint32_t)round_down(fits_kib, 1024), probe.memory_kib);
        target_ms *= (double)probe.memory_kib / kdf->memory_kib;
    }
    double steps = (target_ms - speed.fixed_ms) / speed.step_ms + 0.5;
    kdf->iterations = MIN(MAX(steps, min_iterations(kdf)), max_iterations(kdf));
    return 0;
}

int kdf_choose(struct kdf *kdf, const struct kdf_request *request, size_t key_bytes,
               struct error *error)
{
    int result = kdf_request_check(request, error);
    if (result < 0)
        return result;
    *kdf = from_request(request);
    if (sodium_init() < 0)
        return error_no_memory(error);
    randombytes_buf(kdf->salt, kdf->salt_bytes);
    if (kdf_is_argon2(kdf) && !request->memory_kib &&
        memory_room().bytes / 2 < kdf->memory_kib * KIB)
        kdf->memory_kib = CALIBRATED_MIN_MEMORY_KIB;

    if (!request->iterations)
        kdf->iterations = min_iterations(kdf);
    if ((result = kdf_check(kdf, error)) < 0)
        return error_hint(error, "ask for less memory, which is counted in KiB");
    if (request->iterations)
        return 0;
    return calibrate(kdf, request->time_ms ? request->time_ms : DEFAULT_TIME_MS, key_bytes, error);
}
