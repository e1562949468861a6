"""key add --recovery, and key erase."""

import re
import shlex

import pytest
from luks import header
from luks.oracle import (
    DATA_BYTES,
    cryptsetup,
    follow,
    info,
    key_add,
    key_file,
    luks_format,
    noise,
    opens,
    refused,
)
from stack.helpers import converse, nbdkit, untouched
from support import KIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt

pytestmark = pytest.mark.unsanitized  # many short runs, each slow to start under them

VERSIONS = pytest.mark.parametrize("version", ["luks1", "luks2"])


def small(tmp, version="luks2"):
    return luks_format(tmp / "disk.img", "--type", version, "-s", 256, offset=1028 * KIB)


def add_recovery(volume):
    return nbdcrypt("key", "add", *volume.arguments, "--recovery").stdout


def in_shell(volume, redirection, **options):
    words = shlex.join(map(str, volume.arguments))
    return follow(f"umask 077; nbdcrypt key add {words} --recovery {redirection}", **options)


@VERSIONS
def test_a_recovery_key_is_printed_alone_and_opens_in_both_tools(version, tmp):
    volume = small(tmp, version)
    line = add_recovery(volume)
    assert re.fullmatch(rb"([cbdefghijklnrtuv]{8}-){7}[cbdefghijklnrtuv]{8}\n", line)
    cryptsetup("open", "--test-passphrase", volume.path, input=line)
    saved = tmp / "saved"
    assert "keyslot 2" in in_shell(volume, f"> {saved}").err
    assert opens(volume.path, saved, "--key-slot", 2)
    letters = line.strip() + saved.read_bytes()
    assert line.strip() != saved.read_bytes() and len(set(letters)) > 12
    marks = [{"number": n, "type": "systemd-recovery", "keyslots": [n + 1]} for n in (0, 1)]
    assert info(volume.path)["tokens"] == marks * (version == "luks2")


def test_a_recovery_key_is_a_line_of_any_file_that_it_shares(tmp):
    volume, key = small(tmp), "[a-z-]{71}\n"
    for redirections, content in [
        ((">> {}",), key),
        (("> {}", ">> {}"), key * 2),
        ((">> {0}; printf note >> {0}", ">> {}"), key + "note\n" + key),
        (("> {} 2>&1",), key + "nbdcrypt: .*\n"),
    ]:
        for redirection in redirections:
            in_shell(volume, redirection.format(tmp / "keys"))
        assert re.fullmatch(content, (tmp / "keys").read_text())
        (tmp / "keys").unlink()
        nbdcrypt("key", "remove", *volume.arguments, "--key-slot", 1)


def test_a_recovery_key_opens_however_it_was_copied(tmp):
    volume = small(tmp)
    key = add_recovery(volume).strip()
    for typed in (key.upper(), key.replace(b"-", b""), b" " + key.replace(b"-", b"  ") + b"\r"):
        assert "keyslot 1" in nbdcrypt("key", "test", volume.path, input=typed + b"\n").out
    for saved in (key + b"\n", key.replace(b"-", b"\r\n"), key.decode().encode("utf-16")):
        nbdcrypt("key", "test", volume.path, "--key-file", key_file(tmp / "saved", saved))
    for wrong in (key[:-1], key + b"c", key[::-1].upper()):
        nbdcrypt("key", "test", volume.path, input=wrong + b"\n", status=2)

    # A passphrase of the same letters is still itself.
    nbdcrypt("key", "add", volume.path, *QUICK_KDF, input=key + b"\n" + key.upper() + b"\n")
    assert "keyslot 2" in nbdcrypt("key", "test", volume.path, input=key.upper()).out


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.full
def test_reencrypt_keeps_a_recovery_key_in_its_proper_spelling(first, tmp):
    volume = luks_format(tmp / "disk.img", offset=4096 * KIB)
    key = add_recovery(volume).strip()
    lines = [key.upper(), PASSPHRASE][:: 1 if first else -1]
    nbdcrypt("reencrypt", volume.path, "--force", *QUICK_KDF, input=b"\n".join(lines))
    assert opens(volume.path, key_file(tmp / "proper", key))


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-", "> /dev/null"])
def test_a_recovery_key_that_nobody_saw_does_not_stay(redirection, tmp):
    volume = small(tmp)
    before = header.metadata(volume.path)
    done = in_shell(volume, redirection, status=None)
    assert done.returncode in (1, 4) and "added this" not in done.err
    assert re.search("cannot print the recovery key|printed to nowhere", done.err)
    assert header.metadata(volume.path) == before


@pytest.mark.full
def test_no_recovery_key_is_printed_unless_it_was_added(tmp):
    volume = small(tmp)
    for options, saying in [(("-S", 0), "in use"), (("--new-key-file", "x"), "itself")]:
        assert not refused(
            volume, "key", "add", "--recovery", *options, status=1, saying=saying
        ).out
    with header.editing(volume.path) as metadata:
        metadata["tokens"]["0"] = {"type": "big", "keyslots": [], "blob": "x" * 11_400}
    assert not refused(volume, "key", "add", "--recovery", status=4, saying="are full").out


@pytest.mark.parametrize("verb", ["change", "remove"])
@pytest.mark.full
def test_the_mark_goes_with_the_recovery_key(verb, tmp):
    volume = small(tmp)
    key, _ = add_recovery(volume), add_recovery(volume)
    nbdcrypt("key", verb, volume.path, *QUICK_KDF * (verb == "change"), input=key + b"new\n")
    assert [token["keyslots"] for token in info(volume.path)["tokens"]] == [[2]]


@VERSIONS
def test_erase_leaves_nothing_of_any_key_and_only_a_backup_undoes_it(version, tmp):
    volume = small(tmp, version)
    volume.write(noise(DATA_BYTES))
    key_add(volume, "other", "--key-slot", 7)
    add_recovery(volume)
    nbdcrypt("header", "backup", volume.path, tmp / "backup")
    # What an interrupted change leaves, which no keyslot lists.
    header.write_at(volume.path, 600 * KIB, noise(4 * KIB, 1))
    before = volume.path.read_bytes()
    with untouched(volume.path):
        assert "--force" in nbdcrypt("key", "erase", volume.path, status=1).err

    nbdcrypt("key", "erase", volume.path, "--force")
    after = volume.path.read_bytes()
    area = range(4 * KIB if version == "luks1" else 32 * KIB, 1025 * KIB, 512)
    assert not [at for at in area if after[at : at + 512] == before[at : at + 512]]
    assert after[-DATA_BYTES:] == before[-DATA_BYTES:]
    assert not info(volume.path)["keyslots"] and not info(volume.path)["tokens"]
    for verb in (("key", "test"), ("key", "add"), ("export", "--to", "-")):
        assert "no keyslot holds a key" in nbdcrypt(*verb, volume.path, status=4).err
    assert not re.search("ENABLED|: luks2", cryptsetup("luksDump", volume.path).out)

    nbdcrypt("key", "erase", volume.path, "--force")  # as after a power cut
    nbdcrypt("header", "restore", volume.path, tmp / "backup", "--force")
    assert volume.read() == noise(DATA_BYTES)


@pytest.mark.parametrize(
    "change, is_erased",
    [
        ({"encryption": "aes-ecb"}, True),
        (
            {
                "integrity": {
                    "type": "hmac(sha256)",
                    "journal_encryption": "none",
                    "journal_integrity": "none",
                }
            },
            True,
        ),
        ({"encryption": "aes-ecb", "offset": str(512 * KIB)}, False),
        ({"type": "hw-opal"}, False),
    ],
)
def test_erase_needs_to_know_only_where_the_data_lies(change, is_erased, tmp):
    path = small(tmp).path
    with header.editing(path) as metadata:
        metadata["segments"]["0"] |= change
    before = path.read_bytes()
    nbdcrypt("key", "erase", path, "--force", status=0 if is_erased else 4)
    assert bool(header.metadata(path)["keyslots"]) != is_erased
    kept = DATA_BYTES if is_erased else len(before)
    assert path.read_bytes()[-kept:] == before[-kept:]


@pytest.mark.parametrize(
    "kept, saying",
    [("-lt", "did not keep what was written"), ("-ge", "did not keep the new header")],
)
@pytest.mark.full
def test_erase_notices_a_disk_that_drops_writes(kept, saying, tmp):
    path = small(tmp).path
    write = f"dd of={path} seek=$4 oflag=seek_bytes conv=notrunc bs=1M"
    disk = (
        f"get_size=stat -c %s {path}",
        f"pread=dd if={path} skip=$4 count=$3 iflag=skip_bytes,count_bytes bs=1M",
        f"pwrite=if [ $4 {kept} 32768 ]; then {write}; else cat > /dev/null; fi",
        "flush=true",
    )
    with nbdkit(tmp, "eval", *disk) as uri:
        done = nbdcrypt("key", "erase", uri, "--force", status=4)
    assert "may not be gone" in done.err and saying in done.err and not done.out


@pytest.mark.parametrize("answer, status", [("y", 1), ("yes", 0)])
@pytest.mark.full
def test_erase_asks_at_a_terminal(answer, status, tmp):
    volume = small(tmp)
    ended, screen = converse(("key", "erase", volume.path), ("Type yes", f"{answer}\n"))
    assert ended == status and info(volume.path)["uuid"] in screen
    assert len(info(volume.path)["keyslots"]) == status


@pytest.mark.full
def test_erase_of_a_detached_header_leaves_the_data_alone(tmp):
    detached = ("--header", tmp / "header")
    volume = Volume.format(tmp / "disk.img", *detached, size=64 * KIB)
    with untouched(volume.path):
        nbdcrypt("key", "erase", volume.path, "--force", status=4)
        nbdcrypt("key", "erase", volume.path, *detached, "--force")
    assert not info(volume.path, *detached)["keyslots"]
