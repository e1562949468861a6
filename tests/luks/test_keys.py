"""key add, change, remove, list and test."""

import fcntl
import json
import os
import re
import subprocess

import pytest
from luks import header
from luks.oracle import (
    DATA_BYTES,
    QUICK_ARGON2,
    cryptsetup,
    erase_keyslot,
    follow,
    info,
    key_add,
    key_file,
    luks_add_key,
    luks_format,
    noise,
    opens,
    refused,
)
from support import BUILD, KIB, MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, sampled

TOKEN = {"type": "other", "keyslots": ["0", "1"], "url": "a/b é", "more": [1.5, None, {"n": 2**63}]}


@pytest.fixture
def theirs(tmp):
    return luks_format(tmp / "disk.img")


def new_key(tmp, name="new"):
    return ("--new-key-file", key_file(tmp / name, name.encode()), *QUICK_KDF)


def is_wiped(material, path):
    image = path.read_bytes()
    return not any(material[at : at + 512] in image for at in range(0, 256_000, 32 * 512))


def test_change_keeps_the_number_and_wipes_the_old_material(theirs, tmp):
    theirs.write(noise(DATA_BYTES))
    material = header.read_at(theirs.path, *header.keyslot_range(theirs.path, 0))
    assert not is_wiped(material, theirs.path)
    assert "keyslot 0" in nbdcrypt("key", "change", *theirs.arguments, *new_key(tmp)).out
    assert is_wiped(material, theirs.path)
    assert opens(theirs.path, tmp / "new", "--key-slot", 0)
    assert not opens(theirs.path, theirs.key_file)
    assert Volume(theirs.path, tmp / "new").read() == noise(DATA_BYTES)


def test_remove_takes_the_given_key_and_wipes_it(theirs):
    other = key_add(theirs, "other")
    material = header.read_at(theirs.path, *header.keyslot_range(theirs.path, 0))
    nbdcrypt("key", "remove", *theirs.arguments)
    assert is_wiped(material, theirs.path)
    assert opens(theirs.path, other) and not opens(theirs.path, theirs.key_file)


@pytest.mark.parametrize("verb", ["change", "remove"])
def test_every_keyslot_that_the_old_key_still_opens_is_named(verb, theirs, tmp):
    key_add(theirs, "other")
    for _ in range(2):
        nbdcrypt("key", "add", *theirs.arguments, "--new-key-file", theirs.key_file, *QUICK_KDF)
    cryptsetup("config", theirs.path, "--key-slot", 3, "--priority", "ignore")
    options = new_key(tmp) if verb == "change" else ()
    said = nbdcrypt("key", verb, theirs.path, *options, input=PASSPHRASE + b"\n").err
    assert re.findall(r"old key still opens keyslot (\d+)", said) == ["2", "3"]
    for command in re.findall(r"a key that stays to: (.*)", said):
        follow(command, input=b"other\n")
    assert not opens(theirs.path, theirs.key_file)
    assert not {"2", "3"} & set(header.metadata(theirs.path)["keyslots"])


def test_a_keyslot_that_cannot_be_tried_is_not_taken_for_another_keys(theirs, tmp):
    key_add(theirs, "other")
    assert not nbdcrypt("key", "change", *theirs.arguments, *new_key(tmp)).err
    theirs.key_file = tmp / "new"
    nbdcrypt("key", "add", *theirs.arguments, "--new-key-file", tmp / "new", *QUICK_ARGON2)
    with header.editing(theirs.path) as metadata:
        metadata["keyslots"]["2"]["kdf"] |= {"memory": 2**32 - 1, "time": 1}
    said = nbdcrypt("key", "change", *theirs.arguments, *new_key(tmp, "newer")).err
    assert "may still open" in said and "cannot try keyslot 2" in said


@pytest.mark.parametrize("options", [(), ("--key-slot", 0)])
def test_an_erased_keyslot_is_no_spare_key(options, theirs):
    key_add(theirs, "other")
    erase_keyslot(theirs.path, 1)
    refused(theirs, "key", "remove", *options, status=1, saying="last key")


def test_remove_by_number_needs_a_key_that_stays(theirs):
    forgotten = key_add(theirs, "forgotten")
    refused(theirs, "key", "remove", "--key-slot", 0, status=2, saying="a keyslot that stays")
    refused(theirs, "key", "remove", "--key-slot", 7, status=1, saying="not in use")
    nbdcrypt("key", "remove", *theirs.arguments, "--key-slot", 1)
    assert opens(theirs.path, theirs.key_file) and not opens(theirs.path, forgotten)


@pytest.mark.parametrize("options", [(), ("--key-slot", 0)])
def test_last_key_goes_only_with_force(options, theirs):
    refused(theirs, "key", "remove", *options, status=1, saying="last key")
    nbdcrypt("key", "remove", *theirs.arguments, *options, "--force")
    refused(theirs, "key", "test", status=4, saying="no keyslot holds a key")
    cryptsetup("luksDump", theirs.path)


def test_passphrases_come_as_two_lines_and_key_files_byte_for_byte(theirs, tmp):
    nbdcrypt("key", "add", theirs.path, *QUICK_KDF, input=PASSPHRASE + b"\nsecond\n")
    assert opens(theirs.path, key_file(tmp / "line", b"second"))
    binary = b"\0\n" + noise(5000) + b"\n"
    nbdcrypt("key", "add", *theirs.arguments, "--new-key-file", "-", *QUICK_KDF, input=binary)
    assert opens(theirs.path, key_file(tmp / "binary", binary))
    assert not opens(theirs.path, key_file(tmp / "cut", binary[:-1]))
    both = ("--key-file", "-", "--new-key-file", "-")
    assert "standard input" in nbdcrypt("key", "add", theirs.path, *both, status=1).err


@pytest.mark.parametrize("verb", ["add", "change", "remove", "test"])
def test_wrong_key_changes_nothing(verb, theirs, tmp):
    key_add(theirs, "other")
    theirs.key_file.write_bytes(b"wrong")
    options = new_key(tmp) if verb in ("add", "change") else ()
    refused(theirs, "key", verb, *options, status=2, saying="wrong passphrase")


@pytest.mark.parametrize(
    "options, saying",
    [
        ("--key-slot 0", "in use"),
        ("--key-slot 32", "31"),
        ("--pbkdf scrypt", "argon2id"),
        ("--hash md5", "md5"),
        ("--pbkdf pbkdf2 --pbkdf-force-iterations 999", "1000"),
        ("--pbkdf pbkdf2 --pbkdf-memory 1024", "not for pbkdf2"),
        ("--pbkdf-force-iterations 3", "from 4"),
        ("--pbkdf-memory 31", "from 32"),
        ("--pbkdf-memory 4194305", "4194304"),
        ("--pbkdf-parallel 5", "to 4"),
        ("--iter-time 600001", "600000"),
        ("--iter-time 5 --pbkdf-force-iterations 5", "not both"),
    ],
)
def test_bad_request_is_refused_before_any_passphrase(options, saying, theirs):
    assert saying in nbdcrypt("key", "add", theirs.path, *options.split(), status=1).err


def test_all_32_keyslots_fill_and_a_full_header_still_changes_keys(tmp):
    volume = Volume.format(tmp / "disk.img")
    keys = [key_add(volume, f"key{number}") for number in range(1, 32)]
    refused(volume, "key", "add", *new_key(tmp), status=4, saying="all 32 keyslots")
    nbdcrypt("key", "change", *volume.arguments, *new_key(tmp))
    assert opens(volume.path, tmp / "new") and opens(volume.path, keys[-1], "--key-slot", 31)


@pytest.mark.parametrize("verb", ["add", "change"])
def test_full_keyslot_area_is_never_overwritten_in_place(verb, tmp):
    volume = luks_format(tmp / "disk.img", offset=288 * KIB)
    refused(volume, "key", verb, *new_key(tmp), status=4, saying="no room")


def test_full_metadata_is_refused_before_any_write(theirs, tmp):
    with header.editing(theirs.path) as metadata:
        metadata["tokens"]["0"] = {"type": "big", "keyslots": [], "blob": "x" * 11_400}
    refused(theirs, "key", "add", *new_key(tmp), status=4, saying="are full")


def test_keys_and_tokens_survive_either_tool(theirs, tmp):
    path = theirs.path
    ours = key_add(theirs, "ours")
    cryptsetup("token", "import", path, "--token-id", 4, input=json.dumps(TOKEN).encode())
    cryptsetup("token", "add", path, "--key-description", "ring", "--key-slot", 1)
    cryptsetup("config", path, "--key-slot", 0, "--priority", "prefer")
    cryptsetup("config", path, "--label", "photos", "--subsystem", "sub")
    with header.editing(path) as metadata:
        metadata["config"]["flags"] = metadata["segments"]["0"]["flags"] = ["unheard-of"]
        metadata["future"] = metadata["keyslots"]["0"]["future"] = {"kept": True}
    before = header.metadata(path)

    nbdcrypt("key", "change", *theirs.arguments, *new_key(tmp))
    theirs.key_file = tmp / "new"
    after = header.metadata(path)
    for metadata in (before, after):
        del metadata["keyslots"]["0"]["kdf"], metadata["keyslots"]["0"]["area"]
    assert after == before
    assert (info(path)["label"], info(path)["subsystem"]) == ("photos", "sub")

    third = luks_add_key(theirs, "third")
    fourth = key_file(tmp / "fourth", b"fourth")
    cryptsetup("luksChangeKey", path, fourth, "--key-file", third, *QUICK_KDF)
    assert opens(path, ours) and opens(path, fourth) and not opens(path, third)
    nbdcrypt("key", "remove", path, "--key-file", ours)
    exported = json.loads(cryptsetup("token", "export", path, "--token-id", 4).stdout)
    assert exported == TOKEN | {"keyslots": ["0"]}
    listed = json.loads(nbdcrypt("key", "list", path, "--json").stdout)
    assert [keyslot["number"] for keyslot in listed["keyslots"]] == [0, 2]
    assert listed["tokens"] == [
        {"number": 0, "type": "luks2-keyring", "keyslots": []},
        {"number": 4, "type": "other", "keyslots": [0]},
    ]
    assert "other, for keyslot 0" in nbdcrypt("key", "list", path).out


def test_keys_change_while_the_volume_is_open(volume):
    with volume.connect() as disk:
        disk.pwrite(b"before", 0)
        volume.key_file = luks_add_key(Volume(volume.path, key_add(volume, "a")), "b")
        disk.pwrite(b"after", 6)
    assert volume.read()[:11] == b"beforeafter"


def test_changes_wait_for_the_header_lock_and_none_is_lost(theirs, tmp):
    commands = [(NBDCRYPT, "key", "add", *theirs.arguments, *new_key(tmp, name)) for name in "abcd"]
    with theirs.path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        running = [subprocess.Popen(command, stderr=subprocess.PIPE) for command in commands]
        assert b"waiting" in running[0].stderr.readline()
        assert len(header.metadata(theirs.path)["keyslots"]) == 1
    for process in running:
        assert process.communicate(timeout=60) and process.returncode == 0
    assert all(opens(theirs.path, tmp / name) for name in "abcd")


def test_header_is_free_during_a_prompt_and_a_change_meanwhile_is_noticed(theirs, tmp):
    other = key_add(theirs, "other")
    os.mkfifo(tmp / "slow", 0o600)
    command = (NBDCRYPT, "key", "remove", theirs.path, "--key-file", tmp / "slow")
    with subprocess.Popen(command, stderr=subprocess.PIPE) as waiting:
        with (tmp / "slow").open("wb") as typing:
            nbdcrypt("key", "remove", theirs.path, "--key-file", other)
            typing.write(PASSPHRASE)
        assert b"meanwhile" in waiting.stderr.read() and waiting.wait() == 5
    assert opens(theirs.path, theirs.key_file)


def test_default_derivation_fits_a_small_board(tmp):
    volume = Volume(tmp / "disk.img", key_file(tmp / "key", PASSPHRASE))
    nbdcrypt("format", *volume.arguments, "--size", MIB, "--pbkdf-force-iterations", 4)
    (keyslot,) = info(volume.path)["keyslots"]
    assert (keyslot["pbkdf"], keyslot["memory_kib"]) == ("argon2id", 128 * KIB)
    assert keyslot["cipher"] == "aes-xts-plain64"


@pytest.mark.parametrize("kdf", [("--pbkdf", "pbkdf2"), ("--pbkdf-memory", 256)], ids=str)
def test_more_time_buys_more_iterations(kdf, theirs, tmp):
    for slot, milliseconds in ((1, 8), (2, 160)):
        new = ("--new-key-file", theirs.key_file, "--key-slot", slot)
        nbdcrypt("key", "add", *theirs.arguments, *new, *kdf, "--iter-time", milliseconds)
    _, short, long = (keyslot["iterations"] for keyslot in info(theirs.path)["keyslots"])
    assert long > 2 * short
    assert opens(theirs.path, theirs.key_file, "--key-slot", 1)


def cut_power(volume, seed, steps, tears):
    """How often each operation was cut, and how the cuts ended."""
    program = BUILD / "tests/luks/header-power-cut"
    report = run(program, volume.path, seed, steps, tears, timeout=3000).out
    print(report)
    return {name: int(count) for name, count in map(str.split, report.splitlines())}


@pytest.mark.parametrize("seed", sampled(range(1, 5), 1))
def test_power_cut_at_every_call_leaves_the_old_keys_or_the_new(seed, tmp, full):
    volume = luks_format(tmp / "disk.img", "--key-size", 256, offset=1536 * KIB)
    first = ("--new-key-file", key_file(tmp / "first", b"key 1"), "--pbkdf-memory", 32)
    nbdcrypt("key", "change", *volume.arguments, *first, "--pbkdf-force-iterations", 4)
    counts = cut_power(volume, seed, *((60, 8) if full else (7, 2)))
    assert len(counts) == 12 and [name for name in counts if not counts[name]] == ["midway"]


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1, marks=pytest.mark.unsanitized),  # which would take too long
        *(pytest.param(s, marks=pytest.mark.full) for s in (2, 3, 4)),
    ],
)
def test_power_cut_at_every_call_leaves_luks1_with_the_old_key_or_the_new(seed, tmp, full):
    volume = luks_format(tmp / "disk.img", "--type", "luks1", "--key-size", 256, offset=1028 * KIB)
    first = key_file(tmp / "first", b"key 1")
    nbdcrypt("key", "change", *volume.arguments, "--new-key-file", first, *QUICK_KDF)
    counts = cut_power(volume, seed, *((60, 8) if full else (4, 2)))
    assert all(
        counts[name] for name in ("add", "change", "remove", "erase", "old", "midway", "new")
    )
