"""open, mount, close and status on the two FUSE routes."""

import errno
import os
import random
import stat
import subprocess
from pathlib import Path

import pytest
from attach.driving import (
    assert_nothing_left,
    eventually,
    has_ended,
    mounts_under,
    sleeper,
    status,
    stored,
    volumes,
)
from support import MIB, NBDCRYPT, PASSPHRASE, Volume, nbdcrypt, run, tool

DATA = random.Random(5).randbytes(MIB + 123)


@pytest.mark.parametrize("options", [(), ("--authenticated",), ("--sector-size", "512")], ids=str)
def test_files_reach_the_image_encrypted(place, name, route, options):
    disk = Volume.format(place / f"{name}.img", "--filesystem", "ext4", *options, size=16 * MIB)
    directory = place / "mnt"
    assert (
        f"by the {route} route"
        in nbdcrypt("mount", *disk.arguments, directory, "--route", route).err
    )
    (directory / "file").write_bytes(DATA)
    shown = status(name)
    nbdcrypt("close", directory)

    assert has_ended(shown["server_pid"])
    eventually(lambda: has_ended(shown["pid"]))
    assert not directory.exists()
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == DATA
    assert DATA[:32] not in disk.path.read_bytes()


def test_open_gives_the_plaintext_as_a_device(place, blank, name, route):
    device = Path(nbdcrypt("open", *blank.arguments, "--route", route).out.strip())
    if route == "loop":
        assert device == Path("/dev/nbdcrypt", name) and device.is_block_device()
        assert run(tool("blockdev"), "--getss", "--getsize64", device).out.split() == [
            "4096",
            str(16 * MIB),
        ]
    else:
        assert device.stat().st_size == 16 * MIB
        assert stat.S_IMODE(device.parent.parent.stat().st_mode) == 0o700
    with device.open("r+b") as file:
        file.seek(777)
        file.write(DATA)
    nbdcrypt("close", device)
    assert blank.read()[777 : 777 + len(DATA)] == DATA
    assert_nothing_left(place, blank)


def test_status_describes_the_volume(place, disk, name, route):
    assert nbdcrypt("status").out == "no volume is open\n"
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route, "--engine", "pread")
    shown = status(name)
    expected = {
        "name": name,
        "state": "open",
        "backing": str(disk.path),
        "size": 16 * MIB,
        "sector_size": 4096,
        "cipher": "xchacha12,aes-adiantum-plain64",
        "engine": "pread",
        "route": route,
        "mount_points": [str(place / "mnt")],
        "readonly": False,
        "discards": False,
        "failed_checks": 0,
    }
    assert {key: shown[key] for key in expected} == expected
    text = nbdcrypt("status").out
    for key in ("backing", "cipher", "kernel", "engine", "route", "device"):
        assert shown[key] and shown[key] in text
    assert "is not an open volume" in nbdcrypt("status", "other", status=4).err


def test_status_counts_failed_checks(place, name, route):
    disk = Volume.format(place / f"{name}.img", "--authenticated")
    disk.write(bytes(range(256)) * (8 * MIB // 256))
    with disk.path.open("r+b") as file:
        file.seek(-4096 * 3, os.SEEK_END)
        file.write(bytes(4096))
    device = Path(nbdcrypt("open", *disk.arguments, "--route", route).out.strip())
    with pytest.raises(OSError):
        device.read_bytes()
    assert status(name)["failed_checks"] > 0
    shown = nbdcrypt("status")
    assert "failed checks" in shown.out and "nbdcrypt verify" in shown.err
    nbdcrypt("close", name)


def test_fuse_routes_never_discard(place, blank, name, route):
    blank.write(DATA)
    opened = nbdcrypt("open", *blank.arguments, "--route", route, "--allow-discards")
    assert "discards stay off" in opened.err and not status(name)["discards"]
    device = opened.out.strip()
    punch = (tool("blkdiscard"), "-f") if route == "loop" else ("fallocate", "-p")
    run(*punch, "-l", MIB, device, status=None)
    nbdcrypt("close", name)
    assert blank.read()[: len(DATA)] == DATA


def test_readonly_never_writes_and_may_be_shared(place, disk, name, route):
    before = disk.path.read_bytes()
    for directory in ("a", "b"):
        nbdcrypt("mount", *disk.arguments, place / directory, "--route", route, "--readonly")
    assert [volume["name"] for volume in volumes()] == [name, f"{name}-2"]
    assert (place / "b/lost+found").is_dir()
    with pytest.raises(OSError) as refusal:
        (place / "a/file").write_text("x")
    assert refusal.value.errno == errno.EROFS
    assert "open both as" in nbdcrypt("close", disk.path, status=1).err
    nbdcrypt("close", place / "a")
    nbdcrypt("close", disk.path)
    assert disk.path.read_bytes() == before


def test_readonly_mounts_a_filesystem_that_was_not_closed(place, disk, route):
    plain = place / "plain"
    plain.write_bytes(disk.read())
    run(tool("debugfs"), "-w", "-R", "feature needs_recovery", plain)
    disk.write(plain.read_bytes())
    before = disk.path.read_bytes()
    mounted = nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route, "--readonly")
    assert "the latest changes may be missing" in mounted.err
    assert (place / "mnt/lost+found").is_dir()
    nbdcrypt("close", place / "mnt")
    assert disk.path.read_bytes() == before


def test_mount_options_are_passed(place, disk, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route, "--options", "noexec")
    assert os.statvfs(place / "mnt").f_flag & os.ST_NOEXEC


def test_close_takes_every_name_of_the_volume(place, name):
    disk = Volume.format(place / f"{name}.img", "--filesystem", "ext4", "--label", "my photos")
    uuid = run(tool("cryptsetup"), "luksUUID", disk.path).out.strip()
    (place / "link").symlink_to(disk.path)
    (place / "mnt").mkdir()
    for spelling in (name, "link", "./mnt/", f"UUID={uuid.upper()}", "LABEL=my photos"):
        nbdcrypt("mount", f"{name}.img", "mnt", "--key-file", disk.key_file.name, cwd=place)
        nbdcrypt("close", spelling, cwd=place)
        assert not mounts_under(place)
    assert (place / "mnt").is_dir()


def test_odd_paths_stay_text(place, name, route):
    odd = os.fsdecode(b"-a b,c'\"\\$(x)\n\x1b[31m\xff\xc3\xa9")
    disk = Volume.format(place / f"{name}{odd}.img", "--filesystem", "ext4")
    directory = place / odd
    mounted = nbdcrypt("mount", *disk.arguments, directory, "--route", route)
    (directory / "file").write_text("hello")
    assert b"\x1b" not in mounted.stderr + nbdcrypt("status").stdout
    assert status(directory)["mount_points"] == [str(directory).replace("\udcff", "\ufffd")]
    nbdcrypt("close", directory)
    assert stored(disk, "file") == b"hello"


def test_the_supervisor_keeps_nothing_of_its_callers(place, blank, name):
    """Not the pipe that carried the key, nor any other descriptor, nor the working directory."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe:
        nbdcrypt("open", blank.path, input=PASSPHRASE + b"\n", pass_fds=[write_end], cwd=place)
        os.close(write_end)
        os.set_blocking(read_end, False)
        assert pipe.read() == b""
    pid = status(name)["pid"]
    assert os.getsid(pid) == pid


def test_of_two_racing_opens_one_wins(place, blank, name):
    other = Volume.format(place / "other.img")
    commands = [[NBDCRYPT, "open", *volume.arguments, name] for volume in (blank, other)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    racers = [subprocess.Popen(command, **quiet) for command in commands]
    assert sorted(racer.wait(60) for racer in racers) == [0, 5]
    assert status(name)["state"] == "open"


def test_a_busy_mount_names_its_users_and_stays(place, disk, name, route):
    directory = place / "mnt"
    nbdcrypt("mount", *disk.arguments, directory, "--route", route)
    with (directory / "log").open("w") as log:
        writer = sleeper(stdout=log)
        with writer as first, sleeper(cwd=directory) as second:
            refusal = nbdcrypt("close", name, status=5).err
            assert f"sleep ({first.pid})" in refusal and f"sleep ({second.pid})" in refusal
            assert f"nbdcrypt close --force {name}" in refusal and "fuse2fs" not in refusal
    (directory / "file").write_bytes(DATA)
    nbdcrypt("close", name)
    assert stored(disk, "file") == DATA


def test_a_busy_device_names_its_users_and_stays(place, blank, name, route):
    device = nbdcrypt("open", *blank.arguments, "--route", route).out.strip()
    with open(device, "rb") as file, sleeper(stdin=file) as user:
        assert f"sleep ({user.pid})" in nbdcrypt("close", name, status=5).err
        assert len(file.read(10)) == 10
    nbdcrypt("close", name)


def test_force_keeps_what_was_written_and_fails_what_follows(place, disk, name, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    fd = os.open(place / "mnt/file", os.O_WRONLY | os.O_CREAT)
    for start in range(0, len(DATA), 4096):
        os.write(fd, DATA[start : start + 4096])
    nbdcrypt("close", "--force", name)
    with pytest.raises(OSError), open(fd, "wb", buffering=0) as file:
        file.write(b"too late")
    assert not mounts_under(place)
    assert stored(disk, "file") == DATA


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to mount by hand")
def test_close_unmounts_what_others_mounted_of_the_volume_and_nothing_else(place, disk, name):
    device = nbdcrypt("open", *disk.arguments).out.strip()
    first, second = place / "a", place / "b"
    for directory in (first, second):
        directory.mkdir()
    run("mount", device, first)
    run("mount", "--bind", first / "lost+found", second)
    assert status(second)["mount_points"] == [str(first), str(second)]

    run("mount", "-t", "tmpfs", "none", second)
    try:
        assert "in use by another mount" in nbdcrypt("close", name, status=5).err
        assert len(mounts_under(place)) >= 3
    finally:
        run("umount", second)
    nbdcrypt("close", first)
    assert_nothing_left(place, disk)


def test_a_remote_volume_mounts_without_trust(place, disk, route):
    socket = place / "remote"
    with subprocess.Popen(["nbdkit", "-f", "-U", socket, "file", disk.path]) as remote:
        try:
            eventually(socket.exists)
            address = f"nbd+unix:///?socket={socket}"
            nbdcrypt("mount", address, place / "mnt", "--key-file", disk.key_file, "--route", route)
            distrust = os.ST_NOSUID | os.ST_NODEV
            assert os.statvfs(place / "mnt").f_flag & distrust == distrust
            (place / "mnt/file").write_bytes(DATA)
            nbdcrypt("close", address)
        finally:
            remote.kill()
    assert stored(disk, "file") == DATA
