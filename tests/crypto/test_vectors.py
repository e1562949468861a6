"""Third-party known answers, on every SIMD kernel and on the models."""

import errno
import json
from functools import cache

import pytest
from crypto.machines import DECRYPT, ENCRYPT, placement
from crypto.model import hbsh
from crypto.model.catalog import AEADS, CIPHERS
from crypto.model.common import be, chunks, le, pad, to_le
from crypto.model.thesis import Subkeys, lrw2
from crypto.model.vmac import Vhash, add_halves, vmac_pad
from support import outside

unhex = bytes.fromhex
HBSH = [(f"{family}{rounds}".removesuffix("12"), f"{family}-xchacha{rounds}")
        for family in ("adiantum", "hpolyc") for rounds in (8, 12, 20)]  # fmt: skip


def load(name):
    return json.loads(outside(f"vectors/{name}.json").read_text())


def fields(vectors, *names):
    assert vectors
    return [[unhex(vector[name]) for name in names] for vector in vectors]


def wide_vectors():
    """Each is a name, a key, a tweak, a plaintext and a ciphertext."""
    names = "key", "tweak", "plaintext", "ciphertext"
    vectors = [(name, *v) for name, file in HBSH for v in fields(load(file), *names)]
    return vectors + [
        (v["scheme"].lower(), *fields([v], *names)[0]) for v in load("thesis")["vectors"]
    ]


def aead_vectors():
    """Each is a name, a key, a nonce, a header, a plaintext, a ciphertext and a tag."""
    names = "key", "nonce", "header", "plaintext", "ciphertext", "tag"
    modes = {"parallel": "otr", "serial": "otr-serial"}
    vectors = [("riv", *v) for v in fields(load("riv")["vectors"], *names)]
    return vectors + [
        (modes[v["adMode"]], *fields([v], *names)[0]) for v in load("aes-otr-v3")["vectors"]
    ]


def vmac_vectors():
    """Each is a key, a message, a candidate for its VHASH, and whether that is right.

    The ciphers use VHASH alone, so the cases about VMAC's key and nonce sizes do not apply.
    """
    vectors = []
    for group in load("vmac_128_test")["testGroups"]:
        for test in group["tests"]:
            if test["result"] == "valid" or "ModifiedTag" in test["flags"]:
                key, nonce, message, tag = fields([test], "key", "iv", "msg", "tag")[0]
                digest = add_halves(tag, [-be(half) for half in chunks(vmac_pad(key, nonce), 8)])
                vectors.append((key, message, digest, test["result"] == "valid"))
    assert len(vectors) > 700
    return vectors


@cache
def xchacha_vectors(rounds):
    """The model's streams, once it has met the vectors. Each is a key, a nonce, the stream, and the
    stream under the nonce as SIMD kernels end it."""
    vectors = []
    for vector in load(f"xchacha{rounds}"):
        key, nonce = fields([vector], "key", "nonce")[0]
        blocks = {test["input"]["offset"]: unhex(test["result_hex"]) for test in vector["tests"]}
        nonces = nonce, pad(nonce[:16] + b"\1", 24)
        streams = [hbsh.xchacha(key, n, 64 * (max(blocks) + 1), rounds) for n in nonces]
        assert all(streams[0][64 * i : 64 * (i + 1)] == block for i, block in blocks.items())
        vectors.append((key, nonce, *streams))
    return vectors


def neutral_prefix(key, random):
    """Three blocks after which Poly1305's sum is zero again: SIMD kernels always hash a prefix."""
    r = le(key) & 0x0FFFFFFC0FFFFFFC0FFFFFFC0FFFFFFF
    while r:
        first, second = (2**128 + random.getrandbits(128) for _ in range(2))
        third = -(first * r + second) * r % (2**130 - 5)
        if third >> 128 == 1:
            return to_le(first) + to_le(second) + to_le(third)
    return bytes(48)


def test_wide_block_ciphers(driver, random):
    for name, key, tweak, plaintext, ciphertext in wide_vectors():
        call = ("lrw2", key) if name == "lrw2" else ("crypt", name, key)
        driver.expect(ciphertext, *call, ENCRYPT, tweak, plaintext, **placement(random))
        driver.expect(plaintext, *call, DECRYPT, tweak, ciphertext, **placement(random))


def test_authenticated_ciphers(driver, random):
    for name, key, nonce, header, plaintext, ciphertext, tag in aead_vectors():
        start, where = (name, key, nonce, header), placement(random)
        driver.expect((ciphertext, tag), "seal", *start, plaintext, bytes(len(tag)), **where)
        driver.expect(plaintext, "open", *start, ciphertext, tag, **where)
        forged = tag[:-1] + bytes([tag[-1] ^ 1])
        wiped = bytes(len(plaintext))
        driver.expect(wiped, "open", *start, ciphertext, forged, status=-errno.EBADMSG, **where)


def test_vmac(driver):
    for key, message, digest, valid in vmac_vectors():
        for simd in driver.simd_kernels:
            assert (driver.call(simd, "vhash", key, message) == (0, digest)) == valid, simd


def test_poly1305(driver, random):
    for key, mask, message, mac in fields(load("poly1305"), "key", "mask", "message", "mac"):
        digest = to_le(le(mac) - le(mask))
        assert to_le(hbsh.poly1305(key, message)) == digest
        for count in 1, 16:
            prefixes = neutral_prefix(key, random) * count
            driver.expect(digest * count, "poly1305", key, prefixes, message * count)


def test_nh(driver, random):
    """SIMD kernels hash NH's digest again before they return it."""
    cases = []
    for key, message, digest in fields(load("nh"), "key", "message", "hash"):
        assert hbsh.nh(key, message) == digest
        outer_key = random.randbytes(16)
        cases.append((outer_key + key, message, to_le(hbsh.poly1305(outer_key, digest))))
    for key, message, digest in cases + fields(load("nhpoly1305"), "key", "message", "hash"):
        assert to_le(hbsh.poly1305(key[:16], hbsh.nh(key[16:], pad(message)))) == digest
        for count in 1, 16:
            driver.expect(digest * count, "nhpoly1305", key[:16], key[16:], count, message * count)


@pytest.mark.parametrize("rounds", [8, 12, 20])
def test_xchacha(driver, rounds):
    """SIMD kernels fix a nonce's last eight bytes, so they meet these vectors through the model."""
    for key, nonce, stream, simd_stream in xchacha_vectors(rounds):
        zeroes = bytes(len(stream))
        assert driver.call("portable", "xchacha_any_nonce", key, rounds, nonce, zeroes) == (
            0,
            stream,
        )
        driver.expect(simd_stream, "xchacha", key, rounds, nonce[:16], zeroes)


def test_the_models(full):
    for i, (name, key, tweak, plaintext, ciphertext) in enumerate(wide_vectors()):
        if name in dict(HBSH) and i % 7 and not full:
            continue
        if name == "lrw2":
            assert lrw2(Subkeys(key, 4))(tweak)(plaintext) == ciphertext
        else:
            assert CIPHERS[name](key).encrypt(tweak, plaintext) == ciphertext, name
    for name, key, nonce, header, plaintext, ciphertext, tag in aead_vectors():
        model, options = AEADS[name](key), () if name == "riv" else (len(tag),)
        assert model.seal(nonce, header, plaintext, *options) == (ciphertext, tag), name
        assert model.open(nonce, header, ciphertext, tag) == plaintext, name
    for key, message, digest, valid in vmac_vectors():
        assert (add_halves(bytes(16), Vhash(key)(message)) == digest) == valid
