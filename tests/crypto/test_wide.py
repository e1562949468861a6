"""The wide-block ciphers on every SIMD kernel, against the models and by their properties."""

import errno

import pytest
from crypto.machines import DECRYPT, ENCRYPT, FULL_ARM_MACHINES, Driver, placement
from crypto.model.catalog import AEADS, CIPHERS, encrypt_sectors, known_answer
from crypto.model.common import chunks, le, to_le, xor

PIV = "vcv", "tct1", "tct2"
PLAIN64 = 2**64 - 1


def shortest(name):
    return 32 if name == "tct2" else 16


def random_key(random, name):
    return random.randbytes(random.choice([16, 32]) if name in PIV else 32)


def test_each_cpu_gets_its_simd_kernels(driver):
    assert driver.offered[-1] == "portable"
    assert driver.offered == driver.machine.offered


def test_every_cipher_has_a_model(native):
    assert [*native.luks_names, "otr-serial"] == [*CIPHERS, *AEADS]


def test_only_what_dm_crypt_has_gets_its_name(native):
    """dm-crypt takes what precedes the first hyphen for a block cipher, and none is called that."""
    theirs = {"adiantum": "xchacha12,aes-adiantum", "adiantum20": "xchacha20,aes-adiantum"}
    for name in CIPHERS:
        assert native.luks_names[name] == theirs.get(name, f"nbdcrypt-{name}")


def test_self_tests_pass_and_hold_the_models_answers(driver):
    for name in *CIPHERS, *AEADS:
        driver.expect(to_le(known_answer(name), 8), "self_test", name)


@pytest.mark.arm
@pytest.mark.parametrize("machine", FULL_ARM_MACHINES, ids=lambda machine: machine.name)
def test_self_tests_pass_from_the_other_32_bit_build(machine):
    """Only --full runs the other tests on these machines."""
    with Driver(machine) as driver:
        assert driver.offered == machine.offered
        for name in *CIPHERS, *AEADS:
            driver.expect(None, "self_test", name)


def test_messages(driver, random, full):
    for name, make in CIPHERS.items():
        key = random_key(random, name)
        model = make(key)
        sizes = [
            shortest(name),
            4096,
            *(random.randrange(32, 4097) for _ in range(200 if full else 4)),
        ]
        sizes += [random.randrange(32, 300) for _ in range(8)] + [5000, 16400] * (name not in PIV)
        for size in sizes:
            tweak_sizes = [16, 32] if name in PIV else [32, random.randrange(80)]
            tweak, plaintext = random.randbytes(random.choice(tweak_sizes)), random.randbytes(size)
            ciphertext, call = model.encrypt(tweak, plaintext), ("crypt", name, key)
            driver.expect(ciphertext, *call, ENCRYPT, tweak, plaintext, **placement(random))
            driver.expect(plaintext, *call, DECRYPT, tweak, ciphertext, **placement(random))


@pytest.mark.parametrize("name", ["adiantum8", "adiantum", "adiantum20"])
def test_lengths_at_which_stream_and_hash_are_fused(native, random, name):
    """x86 fuses them where the bulk is a multiple of 512 or 1024 bytes, or 16 bytes short of one.
    The hash runs between the rounds, so their number matters."""
    key, tweak = random.randbytes(32), random.randbytes(32)
    model, call = CIPHERS[name](key), ("crypt", name, key)
    for multiple in range(512, 5121, 512):
        for bulk in multiple - 32, multiple - 16, multiple, multiple + 16:
            plaintext = random.randbytes(bulk + 16)
            ciphertext = model.encrypt(tweak, plaintext)
            native.expect(ciphertext, *call, ENCRYPT, tweak, plaintext, **placement(random))
            native.expect(plaintext, *call, DECRYPT, tweak, ciphertext, **placement(random))


def test_sectors(driver, random, full):
    for name, make in CIPHERS.items():
        key = random_key(random, name)
        model = make(key)
        for size in 512, 1024, 2048, 4096:
            for count in (
                random.sample(range(36), 4) if full else [random.randrange(1, 36 * 512 // size)]
            ):
                # The numbers wrap around within the run.
                step, mask = random.choice([1, size // 512]), random.choice([PLAIN64, 2**32 - 1])
                first = (random.choice([0, 2**32, 2**40]) - step * random.randrange(9)) % 2**64
                plaintext = random.randbytes(size * count)
                ciphertext = encrypt_sectors(model, plaintext, size, first, step, mask)
                call, run = ("crypt_sectors", name, key), (size, first, step, mask)
                driver.expect(ciphertext, *call, ENCRYPT, *run, plaintext, **placement(random))
                driver.expect(plaintext, *call, DECRYPT, *run, ciphertext, **placement(random))


@pytest.mark.parametrize("name", ["adiantum", "hpolyc", *PIV])
def test_every_sector_count_agrees(driver, random, name):
    """A sector's ciphertext does not depend on its place in a batch, or on the batch's size."""
    key = random.randbytes(32)
    for size, counts in (512, range(18)), (4096, (7, 17)):
        plaintext = random.randbytes(size * 17)
        ciphertext = encrypt_sectors(CIPHERS[name](key), plaintext, size, 5)
        for count in counts:
            call = "crypt_sectors", name, key, ENCRYPT, size, 5, 1, PLAIN64
            end = size * count
            driver.expect(ciphertext[:end], *call, plaintext[:end], **placement(random))


@pytest.mark.parametrize("name", CIPHERS)
def test_every_length_round_trips(native, random, full, name):
    """The fastest SIMD kernel encrypts, and the others take turns to decrypt."""
    key, tweak, data = random.randbytes(32), random.randbytes(32), random.randbytes(4096)
    for size in range(shortest(name), 4097):
        if not full and size > 300 and size % 17:
            continue
        other = native.simd_kernels[size % len(native.simd_kernels)]
        _, ciphertext = native.call(
            native.simd_kernels[0], "crypt", name, key, ENCRYPT, tweak, data[:size]
        )
        assert len(ciphertext) == size and ciphertext != data[:size]
        assert native.call(other, "crypt", name, key, DECRYPT, tweak, ciphertext) == (
            0,
            data[:size],
        )


def flip(data, bit):
    return xor(data, to_le(1 << bit, len(data)))


def assert_unrelated(a, b):
    """Each block differs, and about half of all bits: within six standard deviations."""
    assert all(x != y for x, y in zip(chunks(a), chunks(b), strict=True))
    bits = 8 * len(a)
    assert abs((le(a) ^ le(b)).bit_count() - bits / 2) < 3 * bits**0.5


@pytest.mark.parametrize("direction", [ENCRYPT, DECRYPT])
@pytest.mark.parametrize("name", CIPHERS)
def test_one_bit_changes_its_whole_sector_and_no_other(native, random, full, name, direction):
    key, size, simd = random.randbytes(32), 4096, native.simd_kernels[0]
    data, tweak = random.randbytes(3 * size), to_le(8, 32)

    def crypt(text):
        call = "crypt_sectors", name, key, direction, size, 7, 1, PLAIN64
        return chunks(native.call(simd, *call, text)[1], size)

    before = crypt(data)
    for bit in 0, 127, 128, 8 * size - 1, *random.sample(range(8 * size), 2000 if full else 30):
        after = crypt(flip(data, 8 * size + bit))
        assert (after[0], after[2]) == (before[0], before[2])
        assert_unrelated(after[1], before[1])

    call, sector = ("crypt", name, key, direction), data[size : 2 * size]
    assert native.call(simd, *call, tweak, sector) == (0, before[1])
    for bit in range(0, 256, 1 if full else 7):
        assert_unrelated(native.call(simd, *call, flip(tweak, bit), sector)[1], before[1])


@pytest.mark.parametrize("name", CIPHERS)
def test_undefined_sizes_are_refused(native, name):
    for size in 0, 15, 16, 24, 31, 32, 33, 64:
        defined = size == 32 or (size == 16 and name in PIV)
        native.expect(None, "try_key", name, bytes(size), status=0 if defined else -errno.EINVAL)
    cases = [(32, 0), (32, shortest(name) - 1)] + [(32, 4097), (0, 64), (33, 64)] * (name in PIV)
    for tweak_size, size in cases:
        call = "crypt", name, bytes(32), ENCRYPT, bytes(tweak_size), bytes(size)
        native.expect(bytes(size), *call, in_place=True, status=-errno.EINVAL)
