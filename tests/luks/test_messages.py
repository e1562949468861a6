"""What is said about a volume means that volume: its partition, its header and its disk."""

import os
import re
import shlex

import pytest
from luks import header
from luks.oracle import DATA_BYTES, follow, info, luks_format
from stack.helpers import converse, nbdkit, sparse, untouched
from support import KIB, MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool


@pytest.fixture
def card(tmp):
    """A volume in partition 2, which starts at 2 MiB."""
    inner = luks_format(tmp / "inner.img")
    path = sparse(tmp / "the card's.img", 20 * MIB)
    run(tool("sfdisk"), "--no-reread", "--no-tell-kernel", path, input=b"2048,1M\n4096,17M\n")
    header.write_at(path, 2 * MIB, inner.path.read_bytes())
    return Volume(path, inner.key_file, ("--partition", 2))


@pytest.fixture(params=["partition", "header"])
def placed(request, tmp):
    """A volume that its path alone does not name, with the file and offset of its header."""
    if request.param == "partition":
        volume = request.getfixturevalue("card")
        return volume, volume.path, 2 * MIB
    options = ("--header", tmp / "a header")
    volume = luks_format(tmp / "data.img", *options, "--luks2-keyslots-size", "1M", offset=0)
    volume.options = options
    return volume, options[1], 0


def command_in(done):
    return re.search(r"hint: .*?: (nbdcrypt .*)", done.err)[1]


@pytest.mark.parametrize("verb", ["format", "import", "header restore"])
def test_destructive_questions_name_the_partition(verb, card, tmp):
    other = luks_format(tmp / "other.img").path
    more = {
        "format": ("--key-file", card.key_file, *QUICK_KDF),
        "import": ("--key-file", card.key_file, "--from", other),
        "header restore": (other,),
    }[verb]
    arguments = (*verb.split(), card.path, *card.options, *more)
    with untouched(card.path):
        status, screen = converse(arguments, ("Type yes", "no\n"))
        refusal = nbdcrypt(*arguments, status=1).err
    assert status == 1
    assert f"partition 2 of {card.path}" in screen and f"partition 2 of {card.path}" in refusal


def test_restore_sees_what_is_in_a_remote_partition(card, tmp):
    run(tool("mkswap"), sparse(tmp / "swap", MIB))
    header.write_at(card.path, 2 * MIB, header.read_at(tmp / "swap", 0, 4096))
    with untouched(card.path), nbdkit(tmp, "file", card.path) as uri:
        done = nbdcrypt("header", "restore", uri, tmp / "inner.img", *card.options, status=1)
    assert "holds a swap" in done.err


def test_the_hints_about_a_damaged_copy_run(placed, tmp):
    volume, path, start = placed
    header.write_at(path, start + 5000, b"x")
    warning = nbdcrypt("export", *volume.arguments, "--to", tmp / "out").err
    follow(command_in(follow(re.search(r"hint: (.*) says how", warning)[1])), cwd=tmp)
    assert info(volume.path, *volume.options)["damage"] is None


@pytest.mark.parametrize("loss", ["copies", "keyslot", "last key"])
def test_the_hints_to_restore_run(loss, placed, tmp):
    volume, path, start = placed
    nbdcrypt("header", "backup", volume.path, tmp / "FILE", *volume.options)
    if loss == "last key":
        nbdcrypt("key", "remove", *volume.arguments, "--force")
    for offset in {"copies": (4096, 20 * KIB), "keyslot": (64 * KIB,)}.get(loss, ()):
        header.write_at(path, start + offset, bytes(512))
    follow(command_in(nbdcrypt("key", "test", *volume.arguments, status=4)), cwd=tmp)
    nbdcrypt("key", "test", *volume.arguments)


@pytest.mark.parametrize("verb", ["test", "remove"])
def test_the_hint_to_list_the_keyslots_runs(verb, placed):
    done = nbdcrypt("key", verb, *placed[0].arguments, "--key-slot", 7, status=1)
    assert "keyslot 0:" in follow(command_in(done)).out


def test_the_hint_to_change_a_key_runs(placed):
    volume = placed[0]
    done = nbdcrypt("key", "add", *volume.arguments, "--key-slot", 0, status=1)
    follow(f"{command_in(done)} {shlex.join(QUICK_KDF)}", input=PASSPHRASE + b"\nnew\n")
    nbdcrypt("key", "test", volume.path, *volume.options, input=b"new\n")


@pytest.mark.parametrize(
    "size, extra, text",
    [
        ("dynamic", 0, "can open it"),
        ("dynamic", 1536, "cannot open it: the disk ends inside a sector"),
        (DATA_BYTES, 4096, "can open it"),
        (DATA_BYTES, 1536, "needs cryptsetup 2.7 or later: the disk ends inside a sector"),
        (DATA_BYTES, -4096, "cannot open it: its end is cut off"),
    ],
)
def test_info_promises_dm_crypt_only_where_the_disk_suits_it(size, extra, text, tmp):
    path = luks_format(tmp / "disk.img", "--sector-size", 4096).path
    with header.editing(path) as metadata:
        metadata["segments"]["0"]["size"] = str(size)
    os.truncate(path, path.stat().st_size + extra)
    assert re.search(r"^dm-crypt: +(.*)", nbdcrypt("info", path).out, re.M)[1] == text
    about, plainly = info(path), text == "can open it"
    assert about["opens_in_dm_crypt"] == plainly
    assert about.get("dm_crypt_obstacle") == (None if plainly else text)
