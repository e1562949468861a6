"""Headers that are damaged, foreign or forged: refused by name, and never blamed on the key."""

import functools
import json
import operator
import os
import random
import shutil

import pytest
from luks import header
from luks.oracle import (
    DATA_BYTES,
    cryptsetup,
    fingerprint,
    info,
    key_add,
    luks_format,
    noise,
    opens,
    refused,
)
from support import KIB, QUICK_KDF, Volume, nbdcrypt

EXPORT = ("export", "--to", "-")
ABSENT = object()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    volumes = {
        "luks1": luks_format(folder / "1.img", "--type", "luks1", "-s", 256, offset=1028 * KIB),
        "luks2": luks_format(folder / "2.img", "--sector-size", 4096, offset=800 * KIB),
    }
    for volume in volumes.values():
        volume.write(noise(DATA_BYTES))
    return volumes


@pytest.fixture
def luks1(originals, tmp):
    return Volume(shutil.copy(originals["luks1"].path, tmp / "1.img"), originals["luks1"].key_file)


@pytest.fixture
def luks2(originals, tmp):
    return Volume(shutil.copy(originals["luks2"].path, tmp / "2.img"), originals["luks2"].key_file)


def set_field(path, field, value):
    *parents, name = field.split(".")
    with header.editing(path) as metadata:
        holder = functools.reduce(operator.getitem, parents, metadata)
        if value is ABSENT:
            del holder[name]
        else:
            holder[name] = value


@pytest.mark.parametrize(
    "field, value, saying",
    [
        ("config.requirements", {"mandatory": ["offline-reencrypt"]}, "reencryption in progress"),
        ("config.requirements", {"mandatory": ["opal"]}, "requirement 'opal'"),
        ("config.requirements", ["future"], "requirement 'future'"),
        ("config.json_size", "4096", "config.json_size"),
        ("config.keyslots_size", "4097", "multiple of 4096"),
        ("config.keyslots_size", "4096", "outside the keyslot area"),
        ("config.keyslots_size", str(1024 * KIB), "overlaps the header"),
        ("config.flags", [1], "config.flags"),
        ("config", ABSENT, "config is missing"),
        ("tokens", [], "tokens has the wrong type"),
        ("tokens.0", {"type": "t", "keyslots": ["5"]}, "does not exist"),
        ("segments.0.integrity", {"type": "hmac(sha256)"}, "dm-integrity"),
        ("segments.0.type", "linear", "segment type 'linear'"),
        ("segments.0.type", "hw-opal-crypt", "hw-opal-crypt"),
        ("segments.0.flags", ["in-reencryption"], "in-reencryption"),
        ("segments.1", {"type": "linear", "offset": "0", "size": "512"}, "several segments"),
        ("segments.0.encryption", "cipher_null-ecb", "cipher_null-ecb"),
        ("segments.0.encryption", "capi:ecb(cipher_null)-plain64", "cipher_null"),
        ("segments.0.encryption", "camellia-xts-plain64", "camellia-xts-plain64"),
        ("segments.0.encryption", "aes-xts-plain64be", "plain64be"),
        ("segments.0.encryption", "aes-cbc-plain", "512 bits"),
        ("segments.0.encryption", "aes-xts", "'aes-xts'"),
        ("segments.0.encryption", "aes-xts-plain64\0x", "contains a NUL"),
        ("segments.0.encryption", "xchacha12,aes-adiantum-plain64", "512 bits"),
        ("segments.0.encryption", "nbdcrypt-otr-auth2", "auth2"),
        ("segments.0.offset", "0", "detached header"),
        ("segments.0.offset", "32768", "overlaps the header"),
        ("segments.0.offset", str(800 * KIB + 1), "multiple of 512"),
        ("segments.0.offset", str(2**63), "above its limit"),
        ("segments.0.offset", str(2**62), "no room for data"),
        ("segments.0.offset", "-512", "not a number"),
        ("segments.0.offset", 819200, "wrong type"),
        ("segments.0.size", "0", "positive number of sectors"),
        ("segments.0.size", "512", "positive number of sectors"),
        ("segments.0.size", str(2**63 - 4096), "above its limit"),
        ("segments.0.size", str(2 * DATA_BYTES), "cut off"),
        ("segments.0.sector_size", 0, "is zero"),
        ("segments.0.sector_size", 8192, "8192"),
        ("segments.0.sector_size", 2**32 + 4096, "out of range"),
        ("digests.0.digest", "", "digests.0.digest"),
        ("digests.0.digest", "AAAA", "digests.0.digest"),
        ("digests.0.type", "argon2", "digest type"),
        ("digests.0.hash", "md5", "md5"),
        ("digests.0.iterations", 0, "0 iterations"),
        ("digests.0.segments", [], "none for the data"),
        ("digests.0.keyslots", [], "no keyslot holds a key"),
        ("digests.0.keyslots", ["00"], "does not exist"),
        ("keyslots.0.type", "tpm", "keyslot type 'tpm'"),
        ("keyslots.0.key_size", 0, "is zero"),
        ("keyslots.0.key_size", 40, "320 bits"),
        ("keyslots.0.key_size", 2**32 - 1, "too small for the key"),
        ("keyslots.0.af.stripes", 1, "1 stripes"),
        ("keyslots.0.af.type", "other", "splitter 'other'"),
        ("keyslots.0.af.hash", "null", "hash 'null'"),
        ("keyslots.0.area.encryption", "cipher_null-ecb", "cipher_null-ecb"),
        ("keyslots.0.area.encryption", "nbdcrypt-otr-auth1", "in a keyslot"),
        ("keyslots.0.area.key_size", 2**31, "bits"),
        ("keyslots.0.area.type", "none", "area type"),
        ("keyslots.0.area.offset", "0", "outside the keyslot area"),
        ("keyslots.0.area.offset", str(2**64 - 4096), "above its limit"),
        ("keyslots.0.kdf.type", "scrypt", "'scrypt'"),
        ("keyslots.0.kdf.salt", "!", "base64"),
        ("keyslots.0.kdf.iterations", -1, "out of range"),
        ("keyslots.32", {}, "0 to 31"),
    ],
    ids=lambda value: "absent" if value is ABSENT else str(value)[:30],
)
def test_forged_metadata_is_refused_by_name(field, value, saying, luks2):
    set_field(luks2.path, field, value)
    refused(luks2, *EXPORT, status=4, saying=saying)


def test_overlapping_keyslots_are_refused(luks2):
    set_field(luks2.path, "keyslots.1", header.metadata(luks2.path)["keyslots"]["0"])
    refused(luks2, *EXPORT, status=4, saying="overlap")


@pytest.mark.parametrize("text", [b"", b"[]", b"{", b"{}x", b"{}\0x", b"{'a':1}", b"{" * 12288])
def test_broken_json_is_refused(text, luks2):
    header.write_json(luks2.path, text)
    refused(luks2, *EXPORT, status=4, saying="its JSON")


@pytest.mark.parametrize(
    "offset, value, saying",
    [
        (6, b"\0\3", "version 3"),
        (8, (2**63).to_bytes(8, "big"), "its size"),
        (72, b"md4\0", "unknown hash"),
        (256, b"\1", "another offset"),
    ],
)
def test_forged_binary_header_is_refused(offset, value, saying, luks2):
    copies = [header.read_copy(luks2.path, index) for index in (0, 1)]
    for index, copy in enumerate(copies):
        copy[offset : offset + len(value)] = value
        header.write_copy(luks2.path, index, copy)
    refused(luks2, *EXPORT, status=4, saying=saying)


@pytest.mark.parametrize(
    "offset, value, saying",
    [
        (4, b"\xde\xad", "reencryption in progress"),
        (8, b"cast6\0", "cast6-xts-plain64"),
        (8, b"cipher_null\0", "cipher_null"),
        (8, b"x" * 96, "x" * 32),
        (72, b"md5\0", "md5"),
        (104, (8).to_bytes(4, "big"), "overlaps the header"),
        (108, bytes(4), "no length"),
        (108, b"\xff" * 4, "outside the limits"),
        (164, b"\xff" * 4, "outside the limits"),
        (208, b"\0\0\xde\xad", "no keyslot holds a key"),
        (248, bytes(4), "outside the limits"),
        (252, b"\xff" * 4, "stripes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_forged_luks1_header_is_refused(offset, value, saying, luks1):
    header.write_at(luks1.path, offset, value)
    refused(luks1, *EXPORT, status=4, saying=saying)


def test_real_reencryption_is_described_but_refused_by_every_verb_that_takes_a_key(tmp):
    volume = luks_format(tmp / "disk.img")
    start = ("reencrypt", "--init-only", "--force-offline-reencrypt")
    cryptsetup(*start, *volume.arguments, *QUICK_KDF)
    verbs = [EXPORT, ("serve",), ("grow",), *(("key", v) for v in ("add", "remove", "test"))]
    for verb in verbs:
        refused(volume, *verb, status=4, saying="reencryption in progress")
    assert "reencryption" in info(volume.path, status=4)["unsupported"]
    nbdcrypt("header", "backup", volume.path, tmp / "bak")


@pytest.mark.parametrize(
    "offset, signature",
    [(0, b"\xeb\x58\x90-FVE-FS-"), (424, bytes.fromhex("3bd66749292ed84a8399f6a339e3d001"))],
    ids=["disk", "to-go"],
)
def test_bitlocker_is_named_even_over_an_old_second_copy(offset, signature, luks2):
    header.write_at(luks2.path, 0, bytes(512))
    header.write_at(luks2.path, offset, signature)
    refused(luks2, *EXPORT, status=4, saying="BitLocker")


@pytest.mark.parametrize("index", [0, 1])
def test_any_flipped_byte_in_one_copy_is_survived_and_never_mended_unasked(index, luks2, full):
    dice = random.Random(index)
    places = [0, 6, 7, 14, 23, 72, 263, 448, 4096, 16383]
    checked = [*range(480), *range(512, 16 * KIB)]  # SHA-256 leaves half of its field unused
    for place in places + dice.sample(checked, 300 if full else 3):
        at = index * 16 * KIB + place
        original = header.read_at(luks2.path, at, 1)
        # Three turns version 2 into version 1.
        header.write_at(luks2.path, at, bytes([original[0] ^ 3]))
        before = fingerprint(luks2.path)
        done = nbdcrypt(*EXPORT, *luks2.arguments)
        assert done.stdout == noise(DATA_BYTES) and ("first", "second")[index] in done.err, place
        assert fingerprint(luks2.path) == before
        header.write_at(luks2.path, at, original)


@pytest.mark.parametrize("stale", [0, 1])
def test_the_newer_copy_counts(stale, luks2):
    old = header.read_copy(luks2.path, stale)
    new = key_add(luks2, "new")
    header.write_copy(luks2.path, stale, old)
    about = info(luks2.path)
    assert "out of date" in about["damage"] and len(about["keyslots"]) == 2
    assert opens(luks2.path, new)


def test_both_copies_damaged_is_told_from_no_volume(luks2):
    for index in (0, 1):
        header.write_at(luks2.path, index * 16 * KIB + 5000, b"x")
    assert "header restore" in refused(luks2, *EXPORT, status=4, saying="checksum is wrong").err
    header.write_at(luks2.path, 0, bytes(32 * KIB))
    refused(luks2, *EXPORT, status=4, saying="not a LUKS volume")


@pytest.mark.parametrize("size", [0, 5, 591, 4096, 16 * KIB, 32 * KIB, 100 * KIB])
def test_cut_off_header_is_not_blamed_on_the_key(size, luks1, luks2):
    for volume in (luks1, luks2):
        os.truncate(volume.path, size)
        refused(volume, "key", "test", status=4, saying=volume.path.name)


def test_unusable_keyslot_does_not_hide_a_later_one_and_is_not_a_wrong_key(luks2):
    second = key_add(luks2, "second")
    header.write_at(luks2.path, 64 * KIB, bytes(512))
    refused(luks2, "key", "test", status=4, saying="keyslot 0: it is damaged")
    set_field(luks2.path, "keyslots.0.area.encryption", "cast6-xts-plain64")
    refused(luks2, "key", "test", status=4, saying="keyslot 0: the cipher 'cast6-xts-plain64'")
    assert Volume(luks2.path, second).read() == noise(DATA_BYTES)


def test_header_texts_stay_text(luks2):
    set_field(luks2.path, "tokens.0", {"type": "\x1b]0;x\a\n", "keyslots": []})
    for index in (0, 1):
        copy = header.read_copy(luks2.path, index)
        copy[24:72], copy[168:208] = b"\xff%n" * 16, b"\x1b" * 40
        header.write_copy(luks2.path, index, copy)
    shown = nbdcrypt("info", luks2.path).stdout.decode()
    assert all(line.isprintable() for line in shown.splitlines()) and "\\xff%n" * 16 in shown
    assert json.dumps(info(luks2.path)["label"]) == '"' + "\\ufffd%n" * 16 + '"'
