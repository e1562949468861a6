"""check, and check --repair."""

import json
import os
import random
import re
import shlex
import shutil
import signal
import struct
import subprocess

import pytest
from attach.driving import assert_nothing_left, children, eventually, status
from luks import header
from stack.helpers import converse, sparse, untouched
from support import MIB, NBDCRYPT, Volume, nbdcrypt, run, tool

DICE = random.Random(1)
FILES = {f"file{number}": DICE.randbytes(9000) for number in range(30)}
PARTS = ("header", "sectors", "filesystem")
ROOTLESS = ("unshare", "--map-root-user", "--mount")  # without the right to block devices


def check(volume, *options, status=0, prefix=(), **more):
    done = run(
        *prefix, NBDCRYPT, "check", *volume.arguments, "--json", *options, status=status, **more
    )
    done.report = json.loads(done.out)
    done.states = tuple(done.report[part]["state"] for part in PARTS)
    return done


def debugfs(plain, *commands):
    script = "\n".join(commands).encode()
    return run(tool("debugfs"), "-wn", "-f-", plain, input=script).out


def with_files(place, *options, size=8 * MIB):
    """A filesystem as it is in a volume: what it has never written is noise."""
    plain, source = place / "plain", place / "source"
    plain.write_bytes(random.Random(2).randbytes(8 * MIB))
    source.mkdir()
    for name, data in FILES.items():
        (source / name).write_bytes(data)
    extended = "-Enodiscard,lazy_itable_init=1"
    run(tool("mkfs.ext4"), "-qFb4096", extended, "-d", source, *options, sparse(plain, size))
    return plain


def holding(plain, *options):
    """A volume with that plaintext, but for its holes."""
    volume = Volume.format(plain.with_suffix(".img"), *options, size=plain.stat().st_size)
    with volume.connect() as handle, plain.open("rb") as file:
        for offset in range(0, plain.stat().st_size, MIB):
            if (piece := file.read(MIB)) != bytes(MIB):
                handle.pwrite(piece, offset)
    return volume


def assert_files(volume):
    out = volume.path.parent / "out"
    out.mkdir()
    device = nbdcrypt("open", *volume.arguments, "--readonly", "--route", "fuse").out.strip()
    run(tool("e2fsck"), "-fn", device)
    run(tool("debugfs"), "-R", f"rdump / {out}", device)
    nbdcrypt("close", volume.path)
    assert {name: (out / name).read_bytes() for name in FILES} == FILES
    assert not list((out / "lost+found").iterdir())
    shutil.rmtree(out)


def assert_mended(volume, detail, **options):
    with untouched(volume.path):
        found = check(volume, status=4, **options)
    assert found.states == ("sound", "not_checked", "damaged")
    assert detail in found.report["filesystem"]["detail"]
    assert f"run: nbdcrypt check {volume.path} --repair\n" in found.err
    assert check(volume, "--repair", "--force", **options).states[2] == "repaired"
    assert_files(volume)


def with_stub(place, program, script):
    (place / program).write_text(f"#!/bin/sh\n{script}\n")
    (place / program).chmod(0o755)
    return os.environ | {"PATH": f"{place}:{os.environ['PATH']}"}


def test_a_sound_volume_is_never_written_and_takes_one_passphrase(place):
    disk = Volume.format(place / "disk.img", "--authenticated", "--filesystem", "ext4")
    with untouched(disk.path):
        for options in ((), ("--repair",)):
            done = nbdcrypt("check", disk.path, *options, input=disk.key_file.read_bytes())
            assert re.fullmatch(
                "header: +sound\nsectors: +sound\nfilesystem: +sound: ext4\n", done.out
            )
    assert_nothing_left(place, disk)
    nbdcrypt("check", disk.path, input=b"wrong", status=2)
    with disk.serve():
        nbdcrypt("check", *disk.arguments, status=5)


def test_what_was_not_checked_is_never_called_sound(place, blank):
    with untouched(blank.path):
        done = check(blank, "--repair", "--force", status=4)
    assert done.states[2] == "not_checked" and done.report["filesystem"]["type"] is None

    disk = holding(with_files(place))
    for script in (
        "exit 8",
        "exit 36",
        "kill -9 $$",
        "echo Get a newer version of e2fsck; exit 12",
    ):
        done = check(disk, "--repair", "-q", status=4, env=with_stub(place, "e2fsck", script))
        assert done.states[2] == "not_checked"


def test_a_missing_fsck_names_its_package(place, disk):
    hide = f'mount --bind /dev/null {tool("e2fsck")} && exec "$@"'
    done = check(disk, status=4, prefix=(*ROOTLESS, "sh", "-c", hide, "-"))
    assert done.states[2] == "not_checked" and "apt install e2fsprogs" in done.err


@pytest.mark.parametrize("prefix", [(), ROOTLESS], ids=["as it is", "rootless"])
def test_a_torn_superblock_without_a_backup(place, prefix):
    plain = with_files(place)
    header.write_at(plain, 1024 + 12, b"\1")  # the count of free blocks
    run(tool("e2fsck"), "-fn", plain, status=8)
    assert_mended(holding(plain), "torn superblock", prefix=prefix)


def test_a_superblock_torn_between_two_sizes_is_not_made_to_look_whole(place):
    plain = with_files(place, "-O^has_journal", size=140 * MIB)
    header.write_at(plain, 1024 + 4, struct.pack("<I", 2048))  # the count of blocks
    assert_mended(holding(plain), "has a backup")


@pytest.mark.parametrize("mib", [140, 129], ids=["whole groups", "shortened groups"])
def test_a_superblock_that_blkid_does_not_recognise(place, mib):
    plain = with_files(place, "-O^has_journal", size=mib * MIB)
    header.write_at(plain, 0, random.Random(3).randbytes(4096))
    volume = holding(plain)
    hint = nbdcrypt("mount", *volume.arguments, place / "mnt", status=4).err
    assert hint.endswith(f"nbdcrypt check {volume.path} --repair\n")
    done = check(volume, "--repair", "--force")
    assert (
        done.states[2] == "repaired" and "backup" not in done.report["filesystem"]["repair_output"]
    )
    assert_files(volume)

    volume.write(random.Random(4).randbytes(4 * MIB))  # something else, and the backup stays
    assert check(volume, "--repair", "--force", status=4).states[2] == "not_checked"


@pytest.mark.parametrize("unused", [0, 2030], ids=["after e2fsck -p", "after a crash"])
def test_noise_in_unused_inodes_costs_no_file(place, unused):
    plain = with_files(place)
    victim = int(debugfs(plain, "bmap file0 0").split()[-1])
    place_of = re.search(r"block (\d+), offset (\w+)", debugfs(plain, "imap <42>"))
    # As it may by chance on a large disk, this noise has a file's data as its indirect block.
    noise = bytearray(b"\x55" * 256)
    struct.pack_into("<H", noise, 0, 0o100644)
    struct.pack_into("<I", noise, 0x14, 0)
    struct.pack_into("<I", noise, 0x20, 0x01010101)
    struct.pack_into("<II", noise, 0x28, 2001, 2002)
    struct.pack_into("<I", noise, 0x28 + 4 * 12, victim)
    header.write_at(plain, int(place_of[1]) * 4096 + int(place_of[2], 16), bytes(noise))
    debugfs(
        plain, "link <100> unsaved", f"set_bg 0 itable_unused {unused}", "set_bg 0 checksum calc"
    )
    assert_mended(holding(plain), "has errors")


def test_a_repair_is_repeated_until_it_is_verified(place):
    plain = with_files(place)
    debugfs(plain, "sif file0 links_count 5")
    volume, real = holding(plain), f'exec {tool("e2fsck")} "$@"'
    claims = with_stub(place, "e2fsck", f'[ "$1" = -fy ] && exit 0; {real}')
    done = check(volume, "--repair", "--force", status=4, env=claims)
    assert done.states[2] == "damaged" and "--readonly" in done.err
    second = with_stub(place, "e2fsck", f'[ "$1" = -fy ] && mkdir {place}/once && exit 12; {real}')
    assert check(volume, "--repair", "--force", env=second).states[2] == "repaired"


def test_a_repair_asks_first_and_shows_names_as_text(place):
    plain = with_files(place)
    debugfs(plain, "sif file0 links_count 5")
    volume = holding(plain)
    header.write_at(volume.path, 5000, b"x")
    command = ("check", *volume.arguments, "--repair")
    with untouched(volume.path):
        done = nbdcrypt(
            *command, status=1, env=with_stub(place, "e2fsck", r"printf '\33[2J'; exit 4")
        )
        assert "add --force" in done.err and "    \\x1b[2J\n" in done.out
        assert converse(command, ("Type yes", "no\n"))[0] == 1
    code, screen = converse(command, ("Type yes", "yes\n"))
    assert code == 0 and screen.count(" repaired") == 2


def test_a_journal_to_replay_is_no_damage(place):
    plain = with_files(place, size=16 * MIB)
    block = re.search(r"block (\d+)", debugfs(plain, "imap file0"))[1]
    (place / "block").write_bytes(header.read_at(plain, int(block) * 4096, 4096))
    debugfs(plain, "clri file0")
    run(tool("debugfs"), "-wf-", plain, input=f"jo\njw -b {block} {place}/block\njc\n".encode())
    run(tool("e2fsck"), "-fn", plain, status=4)
    volume = holding(plain)
    with untouched(volume.path):
        done = check(volume)
    assert done.states[2] == "unclean" and "journal" in done.report["filesystem"]["detail"]
    assert check(volume, "--repair", "--force").states[2] == "repaired"
    assert_files(volume)


def test_a_journal_does_not_hide_errors_that_the_kernel_has_recorded(place):
    plain = with_files(place, size=16 * MIB)
    debugfs(plain, "sif file0 links_count 5", "ssv state 3", "feature needs_recovery")
    assert_mended(holding(plain), "marked as having errors")


def test_the_hint_of_a_plain_volume_describes_it(place):
    options = ("--type", "plain", "--cipher", "aes-xts", "--key-size", 256, "--offset", 8)
    (place / "key").write_bytes(bytes(range(64)))
    (place / "key").chmod(0o600)
    volume = Volume(sparse(place / "a b.img", 9 * MIB), place / "key")
    volume.options = (*options, "--skip", 16, "--iv-large-sectors")
    plain = with_files(place)
    header.write_at(plain, 1024 + 12, b"\1")
    volume.write(plain.read_bytes())
    hint = nbdcrypt("mount", *volume.arguments, place / "mnt", status=4).err
    words = shlex.split(hint.rpartition("nbdcrypt ")[2])
    assert "repaired" in nbdcrypt(*words, "--force", "--key-file", volume.key_file).out


@pytest.mark.parametrize(("copy", "detached"), [(0, False), (1, False), (0, True)])
def test_a_damaged_copy_of_the_header(place, copy, detached):
    options = ("--header", place / "header") if detached else ()
    disk = Volume.format(place / "disk.img", "--filesystem", "ext4", *options)
    disk.options, path = options, place / "header" if detached else disk.path
    before = header.metadata(path)
    header.write_at(path, copy * header.copy_bytes(path) + 5000, b"x")
    with untouched(path):
        done = check(disk, status=4)
    assert done.states == ("damaged", "not_checked", "sound") and "header is damaged" in done.err
    words = shlex.split(done.err.split("run: nbdcrypt ")[1])
    assert "repaired" in nbdcrypt(*words, "--force", "-d", disk.key_file).out
    assert json.loads(nbdcrypt("info", disk.path, *options, "--json").out)["damage"] is None
    assert header.metadata(path) == before


def test_an_erased_keyslot_is_damage_that_stays(place, disk):
    kdf = ("--pbkdf", "pbkdf2", "--pbkdf-force-iterations", 1000)
    nbdcrypt("key", "add", *disk.arguments, *kdf, input=b"other")
    area = header.metadata(disk.path)["keyslots"]["1"]["area"]
    header.write_at(disk.path, int(area["offset"]), bytes(4096))
    done = check(disk, "--repair", "--force", status=4)
    assert done.states[0] == "damaged" and "--key-slot 1" in done.err


def test_no_filesystem_is_repaired_over_damaged_sectors(place):
    plain = with_files(place)
    debugfs(plain, "sif file0 links_count 5")
    volume = holding(plain, "--authenticated")
    header.write_at(volume.path, volume.path.stat().st_size - MIB // 4, bytes(16))
    with untouched(volume.path):
        done = check(volume, "--repair", "--force", status=6)
    assert done.states == ("sound", "damaged", "damaged")
    assert done.report["sectors"]["damaged_bytes"] == 4096 and "--salvage" in done.err


def test_what_a_killed_fuse2fs_leaves(place, name, full):
    saved = holding(with_files(place, "-N1024", "-g1024", size=32 * MIB))
    volume, mnt = Volume(place / f"{name}.img", saved.key_file), place / "mnt"
    mount = ("mount", *volume.arguments, mnt, "--route", "fuse")
    (place / "tree").mkdir()
    for number in range(600):
        (place / f"tree/{number}").write_bytes(bytes(5000))
    for count in random.Random(5).sample(range(1, 400 if full else 100), 100 if full else 1):
        run("cp", saved.path, volume.path)
        nbdcrypt(*mount)
        fuse2fs = children(status(name)["pid"])["fuse2fs"]
        with subprocess.Popen(["cp", "-r", place / "tree", mnt], stderr=subprocess.DEVNULL) as cp:
            eventually(lambda n=count: len(list(mnt.glob("tree/*"))) >= n or cp.poll() is not None)
            os.kill(fuse2fs, signal.SIGKILL)
        nbdcrypt("close", "--force", name, status=None)
        assert check(volume, "--repair", "--force").states[2] == "repaired"
        assert "e2fsck" not in nbdcrypt(*mount).err
        assert {file: (mnt / file).read_bytes() for file in FILES} == FILES
        nbdcrypt("close", name)


# The offset and length of noise that damages each, and what a repair makes of that.
OTHERS = {
    "btrfs": (MIB, 30 * MIB, "damaged"),
    "xfs": (4 * 4096, 4096, "repaired"),
    "f2fs": (6 * MIB, 4096, "repaired"),
    "exfat": (4096, 4096, "repaired"),
    "vfat": (12 * 4096, 8, "repaired"),
}


@pytest.mark.full
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root for a block device")
@pytest.mark.parametrize("kind", OTHERS)
def test_other_filesystems(place, kind):
    if not os.path.isabs(tool(f"mkfs.{kind}")):
        pytest.skip(f"mkfs.{kind} is not installed")
    disk = Volume.format(place / "disk.img", "--filesystem", kind, size=320 * MIB)
    with untouched(disk.path):
        assert check(disk).report["filesystem"]["detail"] == kind
    offset, length, outcome = OTHERS[kind]
    with disk.connect() as handle:
        handle.pwrite(random.Random(6).randbytes(length), offset)
    with untouched(disk.path):
        assert check(disk, status=4).states[2] == "damaged"
    done = check(disk, "--repair", "--force", status=0 if outcome == "repaired" else 4, cwd=place)
    assert done.states[2] == outcome and not (place / "lost_found").exists()


@pytest.mark.full
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root for a block device")
def test_a_log_that_xfs_has_to_replay_is_no_damage(place, name):
    if not os.path.isabs(tool("xfs_io")):
        pytest.skip("xfsprogs is not installed")
    disk = Volume.format(place / f"{name}.img", "--filesystem", "xfs", size=320 * MIB)
    nbdcrypt("mount", *disk.arguments, place / "mnt")
    (place / "mnt/file").write_bytes(b"data")
    run(tool("xfs_io"), "-xc", "shutdown -f", place / "mnt")
    nbdcrypt("close", name, status=None)
    with untouched(disk.path):
        assert check(disk, "--repair", "--force").states[2] == "unclean"
