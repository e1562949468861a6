"""A key that is a part of its file, and one that is empty."""

import os
import random

import pytest
from luks import header
from luks.oracle import DATA_BYTES, cryptsetup, follow, key_file, luks_format, noise, opens, refused
from stack.helpers import converse, loop_device, sparse, untouched
from support import GIB, KIB, MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt

pytestmark = pytest.mark.unsanitized  # many short runs, each slow to start under them

FAR = 5 * GIB + 3


@pytest.fixture
def theirs(tmp):
    return luks_format(tmp / "disk.img")


@pytest.fixture
def stick(tmp):
    path = sparse(key_file(tmp / "stick", b""), 6 * GIB)
    header.write_at(path, FAR, PASSPHRASE)
    return path


def extent(offset, size, prefix=""):
    return (f"--{prefix}keyfile-offset", offset, f"--{prefix}keyfile-size", size)


def test_the_same_bytes_count_as_in_cryptsetup(theirs, tmp):
    dice = random.Random(1)
    for before, after in [
        (0, 7),
        (dice.randrange(1, 99), 0),
        (dice.randrange(17 * KIB, MIB), 5000),
    ]:
        content = noise(before) + PASSPHRASE + noise(after)
        options = extent(before, len(PASSPHRASE) if after else 0)
        assert opens(theirs.path, key_file(tmp / "part", content), *options)
        nbdcrypt("key", "test", theirs.path, "-d", "-", *options, input=content)
    assert not opens(theirs.path, tmp / "part", *extent(before + 1, len(PASSPHRASE)))
    assert not opens(theirs.path, tmp / "part", *extent(before, len(PASSPHRASE) + 1))


def test_a_key_far_into_a_file_or_a_disk(theirs, stick):
    options = ("--keyfile-offset", FAR, "-l", len(PASSPHRASE))
    assert opens(theirs.path, stick, *options)
    with loop_device(stick, "--read-only") as device:
        assert opens(theirs.path, device, *options)
        beyond = ("-d", device, "--keyfile-offset", "7G")
        assert "too short" in nbdcrypt("key", "test", theirs.path, *beyond, status=1).err


@pytest.mark.parametrize(
    "options, saying",
    [
        (extent(1, len(PASSPHRASE)), "has 27 bytes after offset 1"),
        (extent(len(PASSPHRASE), 0), "too short"),
        (extent(2**63 - 1, 1), "too short"),
        (extent(0, 8 * MIB + 1), "at most 8 MiB"),
        (extent(-1, 1), "not a size"),
    ],
)
@pytest.mark.full
def test_a_part_that_the_file_lacks_is_no_wrong_key(options, saying, theirs):
    refused(theirs, "key", "test", *options, status=1, saying=saying)


def test_an_extent_is_never_ignored(theirs, tmp):
    for command in (
        ("key", "test", theirs.path, "-l", 3),
        ("key", "add", theirs.path, "--new-keyfile-offset", 3),
        ("format", tmp / "new.img", "--size", MIB, "--keyfile-offset", 3),
    ):
        assert "need a key file" in nbdcrypt(*command, input=PASSPHRASE, status=1).err


@pytest.mark.full
def test_every_verb_that_sets_a_key_takes_a_part(stick, tmp):
    part = ("--key-file", stick, *extent(FAR, len(PASSPHRASE)), *QUICK_KDF)
    whole = key_file(tmp / "whole", PASSPHRASE)
    made, converted = tmp / "made.img", tmp / "converted.img"
    nbdcrypt("format", made, "--size", 64 * KIB, *part)
    assert opens(made, whole)
    converted.write_bytes(noise(64 * KIB))
    detached = ("--header", tmp / "header")
    nbdcrypt("encrypt", converted, *detached, *part, "--force")
    nbdcrypt("reencrypt", converted, *detached, *part, "--force")
    assert Volume(converted, whole, detached).read() == noise(64 * KIB)
    nbdcrypt("key", "change", made, *part, "--new-key-file", stick, *extent(FAR + 8, 5, "new-"))
    assert opens(made, key_file(tmp / "word", b"horse"))


@pytest.mark.full
def test_plain_mode_reads_only_its_key_from_the_offset(stick, tmp):
    header.write_at(stick, FAR, noise(64))
    plain = ("--type", "plain", "--cipher", "aes-xts", "--key-size", 512)
    path = sparse(tmp / "plain.img", DATA_BYTES)
    Volume(path, stick, (*plain, "--keyfile-offset", FAR)).write(noise(DATA_BYTES))
    assert Volume(path, key_file(tmp / "raw", noise(64)), plain).read() == noise(DATA_BYTES)
    empty = Volume(path, key_file(tmp / "empty", b""), plain[:4])
    nbdcrypt("export", *empty.arguments, "--to", "-", status=1)


def test_plain_mode_knows_the_size_of_a_wide_cipher_s_key(stick, tmp):
    header.write_at(stick, 4096, noise(64))
    plain = ("--type", "plain", "--cipher", "adiantum")
    path = sparse(tmp / "plain.img", DATA_BYTES)
    raw = Volume(path, key_file(tmp / "raw", noise(64)[:32]), plain)
    assert Volume(path, stick, (*plain, "--keyfile-offset", 4096)).read() == raw.read()


@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_a_blank_part_is_no_new_key_and_a_blank_file_is_warned_of(byte, theirs, tmp):
    stick = key_file(tmp / "stick", b"x" + byte * 64 + b"x")
    add = ("key", "add", *QUICK_KDF, "--new-key-file")
    refused(theirs, *add, stick, *extent(1, 64, "new-"), status=1, saying="is blank")
    for offset in (0, 2):
        assert not nbdcrypt(*add, stick, *extent(offset, 64, "new-"), *theirs.arguments).err
    assert "is blank" in nbdcrypt(*add, key_file(stick, byte * 64), *theirs.arguments).err
    assert opens(theirs.path, stick)
    assert "is blank" in nbdcrypt(*add[:-1], *theirs.arguments, input=byte * 64).err


def test_no_new_key_comes_from_a_character_device(theirs, tmp):
    plain, new = key_file(tmp / "plain.img", noise(64 * KIB)), tmp / "new.img"
    change = f"key change {theirs.path} -d {theirs.key_file}"
    with untouched(theirs.path), untouched(plain):
        for command in (
            f"{change} --new-key-file /dev/urandom --new-keyfile-size 64",
            f"{change} < /dev/urandom",
            f"encrypt {plain} --force -d /dev/urandom -l 64",
            f"format {new} --size 1M -d - -l 64 < /dev/urandom",
        ):
            assert "character device" in follow(f"nbdcrypt {command}", status=1).err
    assert not new.exists()


@pytest.mark.parametrize("name", ["/dev/stdin", pytest.param("/dev/tty", marks=pytest.mark.full)])
def test_a_new_key_file_may_be_the_terminal(name, theirs, tmp):
    add = ("key", "add", theirs.path, *QUICK_KDF, "--new-key-file", name)
    assert converse(add, ("Passphrase", PASSPHRASE.decode() + "\nnew\n\x04"))[0] == 0
    assert opens(theirs.path, key_file(tmp / "new", b"new\n"))


@pytest.mark.parametrize("kdf", [QUICK_KDF, ("--pbkdf-memory", 32, "--pbkdf-force-iterations", 4)])
def test_an_empty_passphrase_unlocks(kdf, tmp):
    path, empty = sparse(tmp / "disk.img", 3 * MIB), key_file(tmp / "empty", b"")
    cryptsetup("luksFormat", path, "--offset", 4096, *kdf, input=b"\n")
    assert opens(path, empty)
    nbdcrypt("key", "test", path, input=b"\n")
    assert converse(("key", "test", path), ("Passphrase", "\n"))[0] == 0
    assert "no passphrase was given" in nbdcrypt("key", "test", path, input=b"", status=1).err
    nbdcrypt("key", "change", path, *QUICK_KDF, input=b"\nreal\n")
    assert opens(path, key_file(tmp / "real", b"real")) and not opens(path, empty)
    assert "is empty" in nbdcrypt("key", "test", path, "-d", empty, status=2).err


def test_an_empty_passphrase_is_never_set(theirs, tmp):
    empty = key_file(tmp / "empty", b"")
    for verb in ("add", "change"):
        refused(theirs, "key", verb, "--new-key-file", empty, status=1, saying="is empty")
        nbdcrypt("key", verb, *theirs.arguments, input=b"\n", status=1)
    nbdcrypt("format", tmp / "new.img", "--size", MIB, "-d", empty, status=1)
    assert not os.path.exists(tmp / "new.img") and not opens(theirs.path, empty)
