"""AES, Serpent and Twofish in XTS and CBC, against QEMU's LUKS driver and a model of the IVs."""

import hashlib
import struct

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from luks import header
from luks.narrow import REFUSED_BY_BOTH, REFUSED_BY_US, SPELLINGS, encrypted, plain_volume
from luks.oracle import DATA_BYTES, info, key_file, luks_format, noise, refused
from stack.helpers import FILTER, nbdkit, untouched
from support import KIB, PASSPHRASE, QUICK_KDF, Volume, connect, nbdcrypt, run

DATA = noise(DATA_BYTES)
# The last IV that fits in 32 bits is that of the second sector of 512 bytes.
SKIP = ("--skip", 2**32 - 2)


def split(key):
    """The stripes of a keyslot, of which all but the last are zeroes here."""
    mixed = bytes(len(key))
    for _ in range(3999):
        pieces = enumerate(mixed[at : at + 32] for at in range(0, len(key), 32))
        mixed = b"".join(
            hashlib.sha256(n.to_bytes(4) + piece).digest()[: len(piece)] for n, piece in pieces
        )
    stripes = bytes(3999 * len(key)) + bytes(a ^ b for a, b in zip(mixed, key, strict=True))
    return stripes + bytes(-len(stripes) % 512)


def luks1_volume(folder, cipher, key_bytes):
    """cryptsetup would need the kernel for these, and qemu-img takes seconds to make one."""
    key, salt, area_units = noise(key_bytes, 1), bytes(32), 512
    digest = hashlib.pbkdf2_hmac("sha256", key, salt, 1, 20)
    fields = (*cipher.encode().split(b"-", 1), b"sha256", 8 + 8 * area_units, key_bytes, digest)
    start = struct.pack(
        ">6sH32s32s32sII20s32sI40s", header.MAGICS[0], 1, *fields, salt, 1, header.UUID
    )
    for number in range(8):
        state = 0xDEAD if number else 0x00AC71F3
        start += struct.pack(">II32sII", state, 1, salt, 8 + number * area_units, 4000)
    slot_key = hashlib.pbkdf2_hmac("sha256", PASSPHRASE, salt, 1, key_bytes)
    areas = encrypted(folder, cipher, slot_key, split(key)).ljust(8 * area_units * 512, b"\0")
    volume = Volume(folder / "luks1.img", key_file(folder / "key", PASSPHRASE))
    volume.path.write_bytes(
        start.ljust(4 * KIB, b"\0") + areas + encrypted(folder, cipher, key, DATA)
    )
    return volume


def read_by_qemu(volume):
    target = volume.path.with_suffix(".raw")
    source = f"driver=luks,key-secret=key,file.filename={volume.path}"
    secret = f"secret,id=key,file={volume.key_file}"
    run("qemu-img", "convert", "--object", secret, "--image-opts", source, "-O", "raw", target)
    return target.read_bytes()


@pytest.mark.parametrize(
    "cipher, key_bytes",
    [
        ("aes-cbc-plain", 16),
        ("aes-xts-essiv:sha256", 48),
        ("serpent-xts-plain64", 48),
        ("serpent-cbc-essiv:sha256", 32),
        ("twofish-xts-plain", 64),
        ("twofish-xts-plain64", 48),
        ("twofish-cbc-essiv:md5", 16),
    ],
)
def test_qemu_reads_the_same_keyslot_and_data(tmp, cipher, key_bytes):
    volume = luks1_volume(tmp, cipher, key_bytes)
    assert read_by_qemu(volume) == volume.read() == DATA


def test_the_filter_alone_reads_and_writes_serpent(tmp):
    volume = luks1_volume(tmp, "serpent-xts-plain64", 32)
    stack = (f"--filter={FILTER}", "file", volume.path, f"key-file={volume.key_file}")
    with nbdkit(tmp, *stack) as uri, connect(uri) as client:
        assert client.pread(DATA_BYTES, 0) == DATA
        client.pwrite(b"changed", 509)
    assert read_by_qemu(volume) == DATA[:509] + b"changed" + DATA[516:]


def benbi(number):
    return (number * 32 + 1).to_bytes(16)


def essiv_sm3(key):
    aes = Cipher(algorithms.AES(hashlib.new("sm3", key).digest()), modes.ECB()).encryptor()
    return lambda number: aes.update(number.to_bytes(16, "little"))


@pytest.mark.parametrize("large", [False, True], ids=["small-ivs", "large-ivs"])
@pytest.mark.parametrize("name", ["benbi", "essiv:sm3"])
def test_ivs_that_qemu_lacks(tmp, name, large):
    """With more sectors than are given their IVs at once."""
    key, skip, data = noise(24), 2**53 - 8, noise(150 * 2048)
    iv = benbi if name == "benbi" else essiv_sm3(key)
    expected = b""
    for at in range(0, len(data), 2048):
        mode = modes.CBC(iv((skip + at // 512) // (4 if large else 1)))
        expected += Cipher(algorithms.AES(key), mode).encryptor().update(data[at : at + 2048])
    options = ("--skip", skip, *["--iv-large-sectors"] * large)
    assert encrypted(tmp, f"aes-cbc-{name}", key, data, *options, sector_bytes=2048) == expected


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_means_what_the_usual_name_does(tmp, spelling):
    ours, usual = (
        encrypted(tmp, name, noise(32), DATA, *SKIP) for name in (spelling, SPELLINGS[spelling])
    )
    assert ours == usual


def test_other_names_are_refused(tmp):
    (tmp / "disk.img").write_bytes(DATA)
    for name in (*REFUSED_BY_BOTH, *REFUSED_BY_US, "aes-cbc-plain:" + "x" * 114):
        volume = plain_volume(tmp / "disk.img", name, noise(32))
        done = refused(volume, "export", "--to", "-", status=4, saying=f"'{name}' is not supported")
        assert "as in serpent-xts-plain64" in done.err


@pytest.mark.parametrize(
    "cipher, key, saying",
    [
        ("twofish-cbc-plain", noise(20), "only 128, 192 or 256"),
        ("aes-cbc-plain", noise(20), "160 bits is not supported, only 128, 192 or 256"),
        ("aes-xts-benbi", noise(16), "128 bits is not supported, only 256, 384 or 512"),
        ("serpent-cbc-plain", noise(33), "264 bits is not supported"),
        ("serpent-xts-plain", noise(33), "264 bits is not supported"),
        ("serpent-xts-plain", noise(16) * 2, "two equal halves"),
    ],
    ids=lambda value: str(len(value)) if isinstance(value, bytes) else value,
)
def test_other_keys_are_refused(tmp, cipher, key, saying):
    (tmp / "disk.img").write_bytes(DATA)
    volume = plain_volume(tmp / "disk.img", cipher, key)
    refused(volume, "export", "--to", "-", status=4, saying=saying)


@pytest.mark.parametrize("mode, odd, usual", [("cbc", (8, 17), 16), ("xts", (16, 40), 48)])
@pytest.mark.unsanitized
def test_a_serpent_key_of_an_odd_size_must_be_stated(tmp, mode, odd, usual):
    (tmp / "disk.img").write_bytes(DATA)
    for size in (*odd, usual):
        stated = plain_volume(tmp / "disk.img", f"serpent-{mode}-plain64", noise(size))
        unstated = Volume(stated.path, stated.key_file, stated.options[:-2])
        data = stated.read()
        if size == usual:
            assert unstated.read() == data
        else:
            refused(unstated, "export", "--to", "-", status=1, saying="--key-size")


def test_only_the_offered_ciphers_can_be_chosen(tmp):
    volume = luks_format(tmp / "disk.img", "--cipher", "aes-xts-plain64")
    raw = Volume(key_file(tmp / "raw.img", DATA), volume.key_file)
    choices = [
        (raw, "format", "aes", "aes-cbc-plain"),
        (raw, "format", "aes-cbc-essiv:md5", "aes-cbc-essiv:md5"),
        (raw, "encrypt", "aes-xts-benbi", "aes-xts-benbi"),
        (volume, "reencrypt", "capi:xts(serpent)-plain64", "serpent-xts-plain64"),
    ]
    for target, verb, name, usual in choices:
        with untouched(target.path):
            done = nbdcrypt(verb, *target.arguments, "--force", "--cipher", name, status=1)
        assert f"{usual} can be opened, but not made" in done.err
        assert "the ciphers are adiantum, " in done.err
    made = Volume.format(tmp / "new.img", "--cipher", "aes:1-xts-plain64:sha256", size=4 * KIB)
    assert info(made.path)["luks_cipher"] == "aes-xts-plain64"


def test_a_twofish_volume_gets_a_new_key_and_then_another_cipher(tmp):
    volume = luks_format(tmp / "disk.img", "--cipher", "aes-xts-plain64", "--sector-size", 1024)
    with header.editing(volume.path) as metadata:
        metadata["segments"]["0"]["encryption"] = "twofish-xts-benbi"
    volume.write(DATA)
    for options, name in (((), "twofish-xts"), (("--cipher", "adiantum"), "adiantum")):
        before = volume.path.read_bytes()[-DATA_BYTES:]
        nbdcrypt("reencrypt", *volume.arguments, "--force", *QUICK_KDF, *options)
        assert info(volume.path)["cipher"] == name and volume.read() == DATA
        assert volume.path.read_bytes()[-DATA_BYTES:] != before
