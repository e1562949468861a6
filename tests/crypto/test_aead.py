"""The authenticated ciphers on every SIMD kernel, against the models and against changes."""

import errno

import pytest
from crypto.machines import placement
from crypto.model.catalog import AEADS, CIPHERS, KEY_BYTES, seal_sectors
from crypto.model.common import chunks, le
from crypto.model.encode_encipher import EncodeEncipher

OF_VOLUMES = "adiantum-ae", "riv", "otr"


def check_message(driver, random, name, key, model, header_size, size):
    nonce, header, plaintext = map(random.randbytes, (model.nonce_bytes, header_size, size))
    ciphertext, tag = model.seal(nonce, header, plaintext)
    start = name, key, nonce, header
    driver.expect((ciphertext, tag), "seal", *start, plaintext, bytes(16), **placement(random))
    driver.expect(plaintext, "open", *start, ciphertext, tag, **placement(random))
    refused = {"status": -errno.EBADMSG, **placement(random)}
    driver.expect(bytes(size), "open", *start, ciphertext, random.randbytes(16), **refused)
    return ciphertext, tag, start


@pytest.mark.parametrize("name", AEADS)
def test_messages(driver, random, full, name):
    key = random.randbytes(random.choice([16, 24, 32]) if "otr" in name else KEY_BYTES[name])
    model = AEADS[name](key)
    # RIV's hash has 1024-byte blocks, of which the nonce and the lengths take 32 bytes.
    shapes = [(0, 992), (0, 993), (0, 2016), (0, 2048), (1008, 0), (1024, 1), (1025, 0), (8, 5000)]
    shapes += [(random.randrange(50), size) for size in (0, 1, 15, 16, 17, 31, 32, 33, 48, 64)]
    shapes += [(size, random.randrange(700)) for size in (0, 8, 15, 16, 17, 32, 272, 273)]
    shapes += [(random.randrange(1100), size) for size in range(1100 if full else 0)]
    for shape in shapes:
        ciphertext, tag, start = check_message(driver, random, name, key, model, *shape)
    assert model.open(*start[2:], ciphertext, tag) is not None
    assert model.open(*start[2:], ciphertext, bytes(16)) is None


@pytest.mark.parametrize("name", CIPHERS)
def test_encode_then_encipher_takes_any_wide_cipher(native, random, name):
    key = random.randbytes(32)
    model = EncodeEncipher(CIPHERS[name](key))
    for shape in (0, 16), (8, 512), (15, 4080), (3, 100):
        check_message(native, random, f"ae:{name}", key, model, *shape)


@pytest.mark.parametrize("name", OF_VOLUMES)
def test_sectors(driver, random, full, name):
    key = random.randbytes(KEY_BYTES[name])
    model = AEADS[name](key)
    for size in 512, 1024, 2048, 4096:
        counts = [random.randrange(1, 36 * 512 // size), *[17] * (size == 512)]
        for count in counts + random.sample(range(1, 36), 4 if full else 0):
            first, plaintext = random.choice([0, 2**32 - 2, 2**60]), random.randbytes(size * count)
            nonces = chunks(random.randbytes(16 * count))
            ciphertext, entries = seal_sectors(model, plaintext, size, first, nonces)
            untagged = b"".join(entry[:16] + bytes(16) for entry in chunks(entries, 32))
            start, where = (name, key, size, first), placement(random)
            driver.expect(
                (ciphertext, entries), "seal_sectors", *start, untagged, plaintext, **where
            )
            driver.expect(
                (plaintext, b"\1" * count), "open_sectors", *start, entries, ciphertext, **where
            )

            # Damaged sectors are wiped, and their neighbours are not.
            intact = bytes(random.choices([0, 1], k=count))
            damaged, expected = bytearray(ciphertext), bytearray(plaintext)
            for i in (i for i in range(count) if not intact[i]):
                damaged[i * size + random.randrange(size)] ^= 0x10
                expected[i * size : (i + 1) * size] = bytes(size)
            driver.expect(
                (expected, intact), "open_sectors", *start, entries, bytes(damaged), **where
            )


@pytest.mark.parametrize("name", OF_VOLUMES)
def test_every_changed_byte_is_detected(driver, random, full, name):
    """Emulated CPUs change a byte in every block of the text, and every byte under --full."""
    step = 15 if driver.machine.emulator and not full else 1
    key, plaintext, nonce = map(random.randbytes, (KEY_BYTES[name], 4096, 16))
    ciphertext, entry = seal_sectors(AEADS[name](key), plaintext, 4096, 9, [nonce])
    arguments = name, key, 4096, 9, entry, ciphertext
    driver.expect((plaintext, b"\1"), "open_sectors", *arguments)
    for simd in driver.simd_kernels:
        _, made, refused = driver.call(simd, "open_changed", *arguments, step)
        assert le(refused) == le(made) == len(range(0, 4096, step)) + 32 + 8, simd


@pytest.mark.parametrize(
    ("name", "nonce_size", "header_size", "size", "tag_size"),
    [
        ("adiantum-ae", 15, 0, 0, 16),
        ("adiantum-ae", 16, 0, 0, 15),
        ("riv", 12, 0, 0, 16),
        ("riv", 16, 0, 0, 8),
        ("otr", 0, 0, 0, 16),
        ("otr", 16, 0, 0, 16),
        ("otr", 12, 0, 0, 3),
        ("otr", 12, 0, 0, 17),
        ("ae:vcv", 16, 16, 64, 16),
        ("ae:tct1", 16, 0, 4081, 16),
        ("ae:tct2", 16, 0, 15, 16),
    ],
)
def test_undefined_sizes_are_refused(native, name, nonce_size, header_size, size, tag_size):
    sizes = KEY_BYTES.get(name, 32), nonce_size, header_size, size, tag_size
    for operation in "seal", "open":
        native.expect(None, operation, name, *map(bytes, sizes), status=-errno.EINVAL)
    native.expect(None, "try_key", name, bytes(17), status=-errno.EINVAL)
