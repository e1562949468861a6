"""The keys of a LUKS1 header, held against cryptsetup and qemu-img."""

import json
import os

import pytest
from luks import header
from luks.oracle import DATA_BYTES, info, key_add, key_file, luks_format, noise, opens, refused
from support import KIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run

pytestmark = pytest.mark.unsanitized  # many short runs, each slow to start under them

ENTRIES, ENTRY_BYTES = 208, 48


@pytest.fixture
def old(tmp):
    return luks_format(tmp / "disk.img", "--type", "luks1", "-s", 256, offset=1028 * KIB)


def entry(number):
    return ENTRIES + ENTRY_BYTES * number


def material(path, number):
    offset = int.from_bytes(header.read_at(path, entry(number) + 40, 4), "big")
    return header.read_at(path, 512 * offset, 128_000)


def in_use(path):
    return [keyslot["number"] for keyslot in info(path)["keyslots"]]


def qemu_reads(path, key):
    options = ("--object", f"secret,id=s,file={key}", "--image-opts")
    source = f"driver=luks,key-secret=s,file.filename={path}"
    run("qemu-img", "convert", *options, source, "-O", "raw", path.with_suffix(".raw"))
    return path.with_suffix(".raw").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("--hash sha512", marks=pytest.mark.full),
        "--hash sha1 --cipher aes-cbc-essiv:sha256 --key-size 128",
        pytest.param("qemu", marks=pytest.mark.full),  # it times the derivation for seconds
    ],
)
def test_other_tools_open_what_was_added_and_changed(options, tmp):
    if options == "qemu":
        volume = Volume(tmp / "disk.img", key_file(tmp / "key", PASSPHRASE))
        secret = ("--object", f"secret,id=s,file={volume.key_file}")
        luks = ("-f", "luks", "-o", "key-secret=s,iter-time=10")
        run("qemu-img", "create", *secret, *luks, volume.path, DATA_BYTES)
    else:
        volume = luks_format(tmp / "disk.img", "--type", "luks1", *options.split())
    volume.write(noise(DATA_BYTES))
    second = key_add(volume, "second", "--key-slot", 6)
    third = key_file(tmp / "third", b"third")
    new = ("--new-key-file", third, "--pbkdf-force-iterations", 9000)
    nbdcrypt("key", "change", volume.path, "--key-file", second, *new)
    nbdcrypt("key", "remove", *volume.arguments)
    assert [(k["number"], k["iterations"]) for k in info(volume.path)["keyslots"]] == [(6, 9000)]
    assert opens(volume.path, third, "--key-slot", 6)
    assert not opens(volume.path, second) and not opens(volume.path, volume.key_file)
    assert qemu_reads(volume.path, third) == noise(DATA_BYTES)
    listed = json.loads(run("qemu-img", "info", "--output=json", volume.path).out)
    active = [slot["active"] for slot in listed["format-specific"]["data"]["slots"]]
    assert active == [number == 6 for number in range(8)]


def test_no_material_or_salt_outlives_its_key(old, tmp):
    def is_gone(sectors):
        image = old.path.read_bytes()
        return not any(sectors[at : at + 512] in image for at in range(0, len(sectors), 8 * KIB))

    other = key_add(old, "other")
    first, salt = material(old.path, 0), header.read_at(old.path, entry(0) + 8, 32)
    new = key_file(tmp / "new", b"new")
    nbdcrypt("key", "change", *old.arguments, "--new-key-file", new, *QUICK_KDF)
    assert is_gone(first) and salt not in old.path.read_bytes()
    second, salt = material(old.path, 0), header.read_at(old.path, entry(0) + 8, 32)
    assert not is_gone(second)
    nbdcrypt("key", "remove", old.path, "--key-file", new)
    assert is_gone(second) and salt not in old.path.read_bytes()  # nor in the spare keyslot
    assert in_use(old.path) == [1] and opens(old.path, other)


@pytest.mark.parametrize(
    "options, saying",
    [
        ("--pbkdf argon2id", "uses pbkdf2 with sha256"),
        ("--pbkdf-memory 64", "uses pbkdf2"),
        ("--hash sha512", "with sha256"),
        ("--pbkdf-force-iterations 999", "1000"),
        ("--key-slot 8", "0 to 7"),
    ],
)
@pytest.mark.full
def test_what_luks1_cannot_record_is_refused_before_any_passphrase(options, saying, old):
    assert saying in nbdcrypt("key", "add", old.path, *options.split(), status=1).err


@pytest.mark.full
def test_a_full_header_is_never_overwritten_in_place(old):
    keys = [key_add(old, f"key{number}") for number in range(1, 8)]
    for verb in ("add", "change"):
        refused(old, "key", verb, "--new-key-file", keys[0], status=4, saying="all 8 keyslots")
    assert opens(old.path, keys[-1], "--key-slot", 7)


@pytest.mark.parametrize(
    "field, value",
    [(40, 0), (40, 100), (40, 2**31), (44, 1)],
    ids=["header", "key", "far", "split"],
)
@pytest.mark.full
def test_an_unused_keyslot_that_is_nonsense_is_not_filled(field, value, old):
    header.write_at(old.path, entry(1) + field, value.to_bytes(4, "big"))
    new = ("--new-key-file", old.key_file, *QUICK_KDF)
    refused(old, "key", "add", *new, "--key-slot", 1, status=4, saying="no sound place")
    key_add(old, "other")
    assert in_use(old.path) == [0, 2]
    nbdcrypt("key", "test", *old.arguments)


def test_no_keyslot_is_written_into_the_data_or_past_the_end(old):
    new = ("--new-key-file", old.key_file, *QUICK_KDF)
    header.write_at(old.path, entry(1) + 40, (2056).to_bytes(4, "big"))
    refused(old, "key", "add", *new, status=4, saying="overlaps")
    refused(old, "key", "remove", "--force", status=4, saying="overlaps")
    header.write_at(old.path, entry(1) + 40, (264).to_bytes(4, "big"))
    os.truncate(old.path, 200 * KIB)
    refused(old, "key", "add", *new, status=4, saying="no sound place")
