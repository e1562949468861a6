"""Every SIMD kernel's parts against the models, with the inputs that provoke carries."""

from crypto.machines import DECRYPT, ENCRYPT, placement
from crypto.model import hbsh
from crypto.model.common import Aes, chunks, pad, stream, to_be, to_le, words, xor
from crypto.model.vmac import P127, Vhash, add_halves, l3_hash, nh64


def extreme(random, size):
    """Random bytes, all ones, all zeroes, or words that are each one or the other."""
    mixed = b"".join(random.choices([bytes(4), b"\xff" * 4], k=size // 4 + 1))[:size]
    return random.choice([random.randbytes(size), b"\xff" * size, bytes(size), mixed])


def counts(full):
    return list(range(1, 17)) * (20 if full else 2)


def test_aes(driver, random):
    for count in range(1, 36):
        for key in map(random.randbytes, (16, 24, 32)):
            plaintext = random.randbytes(16 * count)
            ciphertext = Aes(key).encrypt(plaintext)
            driver.expect(ciphertext, "aes", key, ENCRYPT, plaintext, **placement(random))
            driver.expect(plaintext, "aes", key, DECRYPT, ciphertext, **placement(random))


def test_xchacha(driver, random, full):
    for count in counts(full):
        key, rounds, size = random.randbytes(32), random.choice([8, 12, 20]), random.randrange(1200)
        nonces, data = random.randbytes(16 * count), random.randbytes(size * count)
        streams = (hbsh.xchacha(key, pad(n + b"\1", 24), size, rounds) for n in chunks(nonces))
        expected = xor(data, b"".join(streams))
        driver.expect(expected, "xchacha", key, rounds, nonces, data, **placement(random))


def test_poly1305(driver, random, full):
    for count in counts(full) * 2:
        key, size = extreme(random, 16), random.choice([0, 496, 4080, random.randrange(600)])
        messages = [extreme(random, 48 + size) for _ in range(count)]
        expected = b"".join(to_le(hbsh.poly1305(key, message)) for message in messages)
        prefixes, data = b"".join(m[:48] for m in messages), b"".join(m[48:] for m in messages)
        driver.expect(expected, "poly1305", key, prefixes, data, **placement(random))


def test_poly1305_sums_around_the_prime(driver):
    """With r = 1 the sum is that of the blocks, each with its 2^128."""
    for distance in range(-8, 9):
        prefix = to_le(2**127) + to_le(2**127 - 5 + distance) + bytes(16)
        expected = to_le(distance % (2**130 - 5))
        for count in 1, 16:
            driver.expect(expected * count, "poly1305", to_le(1), prefix * count, b"")


def test_nhpoly1305(driver, random, full):
    for count in counts(full):
        key, nh_key = extreme(random, 16), extreme(random, 1072)
        size = random.choice([496, 1024, 1040, 16 * random.randrange(200)])
        messages = [extreme(random, size) for _ in range(count)]
        expected = b"".join(to_le(hbsh.poly1305(key, hbsh.nh(nh_key, m))) for m in messages)
        arguments = key, nh_key, count, b"".join(messages)
        driver.expect(expected, "nhpoly1305", *arguments, **placement(random))


def test_nh64(driver, random):
    for blocks in [*range(20), 254, 255, 256] * 3:
        for passes in 2, 4:
            key, data = extreme(random, 16 * (blocks + passes - 1)), extreme(random, 16 * blocks)
            sums = (nh64(words(key, 8)[2 * p :], words(data, 8)) for p in range(passes))
            expected = b"".join(map(to_le, sums))
            driver.expect(expected, "nh64", key, passes, data, **placement(random))


def test_vhash_with_the_largest_products(driver, random):
    for size in *range(0, 2304, 128), 3984, 4112:
        key = random.randbytes(32)
        model = Vhash(key)
        for target in 0, -1:
            block = b"".join(to_le(target - word, 8) for word in model.l1_key[:16])
            message = (block * 33)[:size]
            expected = add_halves(bytes(16), model(message))
            driver.expect(expected, "vhash", key, message, **placement(random))


def test_vhash_reduces_every_sum(driver, random):
    key, divisor = random.randbytes(16), 2**64 - 2**32
    keys = Vhash(key).l3_keys
    edges = [0, P127, 2 * P127, divisor, P127 // divisor * divisor, 2**96, 2**64 - keys[0][1]]
    edges += [random.getrandbits(63) * divisor for _ in range(10)]
    for y in (edge + distance for edge in edges for distance in (-258, -257, -2, -1, 0, 1)):
        expected = add_halves(bytes(16), [l3_hash(y % 2**128 % P127, k) for k in keys])
        driver.expect(expected, "vhash_finish", key, to_le(y))


def test_counters_carry(driver, random):
    for bits in 8, 16, 32, 64, 96, 128:
        for before in *range(18), 31, 32, 33:
            key = random.randbytes(random.choice([16, 32]))
            first = (random.getrandbits(128) << bits) - before
            data = random.randbytes(640)
            expected = xor(data, stream(Aes(key).encrypt, lambda i, n=first: to_be(n + i), 640))
            size, where = random.randrange(16 * before, 640), placement(random)
            driver.expect(expected[:size], "ctr_add", key, to_be(first), data[:size], **where)
            size = 16 * (before + 1)  # the last block carries, on x86's paths for short messages
            driver.expect(expected[:size], "ctr_add", key, to_be(first), data[:size], **where)
            digest = add_halves(bytes(16), Vhash(key)(expected))
            driver.expect((expected, digest), "ctr_add_vhash", key, to_be(first), data, **where)
