"""mount.nbdcrypt and umount.nbdcrypt, called as mount(8) and umount(8) call them; and --auto-close.

Those two find a helper only in /sbin, so test_kernel.py tries them in its guest.
"""

import os
import signal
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
from support import MIB, NBDCRYPT, PASSPHRASE, Volume, nbdcrypt, run

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mount(8) is root's")


@pytest.fixture(autouse=True)
def helpers(place, monkeypatch):
    for name in ("mount", "umount"):
        (place / f"{name}.nbdcrypt").symlink_to(NBDCRYPT)
    monkeypatch.chdir(place)


def has_note():
    return f"TARGET={Path.cwd()}/mnt " in Path("/run/mount/utab").read_text()


def mount(image, options, *flags, **how):
    return run("./mount.nbdcrypt", image, "mnt", *flags, "-o", options, **how)


def umount(*flags, **how):
    return run("./umount.nbdcrypt", Path.cwd() / "mnt", *flags, **how)


def flags_of(directory):
    return set(run("findmnt", "--mtab", "-no", "OPTIONS", directory).out.strip().split(","))


def test_umount_returns_once_the_volume_is_closed(place, disk, name, route):
    options = f"rw,noatime,Key-File={disk.key_file.name},name={name},route={route},nofail,_netdev"
    done = mount(disk.path, options)
    assert done.out + done.err == ""
    assert {"noatime", "_netdev", "helper=nbdcrypt"} <= flags_of("mnt")
    shown = status(name)
    assert shown["auto_close"]
    mount(disk.path, options)  # as a second mount -a does
    assert "already open" in mount(disk.path, f"ro,{options}", status=32).err
    Path("mnt/file").write_text("last words")

    with sleeper(cwd="mnt") as user:
        assert f"sleep ({user.pid})" in umount(status=32).err
    umount()
    assert has_ended(shown["server_pid"]) and volumes() == []
    assert not has_note()
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == b"last words"


def test_the_last_mount_closes_it(place, disk):
    mount(disk.path, "ro", input=PASSPHRASE)
    (shown,) = volumes()
    assert shown["readonly"] and shown["name"] == str(place / "mnt")[1:].replace("/", "-")
    (place / "twin").mkdir()
    run("mount", "--bind", "mnt", "twin")
    assert f"stays open while it is mounted on {place}/twin" in umount().err
    assert status(shown["name"])["state"] == "open"
    assert "helper=nbdcrypt" in flags_of("twin")
    run("umount", "--internal-only", "twin")
    eventually(lambda: has_ended(shown["pid"]))
    assert_nothing_left(place, disk)


def test_a_remount_sets_and_clears_flags(disk):
    options = f"key-file={disk.key_file},noatime"
    mount(disk.path, f"{options},nodev")
    mount(disk.path, f"ro,remount,{options}")
    assert flags_of("mnt") == {"ro", "noatime", "helper=nbdcrypt"}
    mount(disk.path, f"rw,remount,{options}")
    Path("mnt/file").touch()
    assert has_note()
    nbdcrypt("close", "mnt")
    assert not has_note()


def test_umount_fails_if_the_volume_has(place, disk, name):
    mount(disk.path, f"key-file={disk.key_file},name={name}")
    supervisor = status(name)["pid"]
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: has_ended(supervisor))
    assert "did not close cleanly" in umount(status=32).err
    assert volumes() == [] and not mounts_under(place)


def test_what_is_removable_must_be_trusted_in_so_many_words(place, name):
    outer = Volume.format(place / "outer.img", "--filesystem=ext4", size=16 * MIB)
    nbdcrypt("mount", *outer.arguments, "outer", "--route=fuse", "--name", name)
    header = ("--header", place / "header")
    inner = Volume.format(place / "outer/a.img", "--filesystem=ext4", *header, size=4 * MIB)
    options = f"key-file={inner.key_file},header={header[1]}"
    assert "discard does nothing" in mount(inner.path, f"{options},discard").err
    for more, flags in (("", {"nosuid", "nodev"}), (",nodev,trusted", {"nodev"})):
        mount(inner.path, f"{options},remount{more}")
        assert {"nosuid", "nodev"} & flags_of("mnt") == flags
    umount()
    mount(inner.path, f"{options},ro,nosuid,trusted")
    assert {"nosuid", "nodev"} & flags_of("mnt") == {"nosuid"}
    assert "opened read-only" in mount(inner.path, f"{options},remount,rw", status=32).err
    umount()


@pytest.mark.full
def test_a_lazy_unmount_closes_once_its_users_have_gone(place, disk, name, route):
    mount(disk.path, f"key-file={disk.key_file},name={name},route={route}")
    supervisor = status(name)["pid"]
    with open("mnt/file", "w") as file:
        umount("-l")
        eventually(lambda: not status(name)["mount_points"])
        file.write("last words")
    eventually(lambda: has_ended(supervisor))
    assert stored(disk, "file") == b"last words"


def test_only_auto_close_closes_after_unmounting(place, disk, name):
    nbdcrypt("mount", *disk.arguments, "mnt", "--route", "fuse")
    umount()
    assert not status(name)["auto_close"]
    nbdcrypt("mount", *disk.arguments, "mnt", "--route", "fuse", "--auto-close")
    supervisor = status(name)["pid"]
    Path("mnt/file").write_text("last words")
    run("fusermount3", "-u", "mnt")
    eventually(lambda: has_ended(supervisor))
    assert stored(disk, "file") == b"last words"


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("keyfile=/key", 1, "did you mean key-file?"),
        ("luks", 1, "leave it out"),
        ("keyscript=/script", 1, "use key-command"),
        ("key-credential=a", 1, "use nbdcrypt enable"),
        ("trusted=no", 1, "takes no value"),
        ("key_slot=x", 1, "from 0 to 31"),
        ("key-file", 1, "write key-file=FILE"),
        ("key-slot=32", 1, "from 0 to 31"),
        ("allow-discards=perhaps", 1, "allow-discards: "),
        ("key-file=/key,key-command=true", 1, "both give the key"),
        ('key-command="a,b', 1, "quote that is not closed"),
        ("name=a/b", 1, "cannot be the name"),
        ('key-command="printf wrong,key",READONLY=Yes', 32, "key"),
    ],
)
def test_bad_options(place, blank, options, code, message):
    assert message in mount(blank.path, options, status=code).err
    assert not mounts_under(place)


def test_what_mounts_nothing(place):
    assert mount("absent.img", "nofail").err == ""
    assert "absent.img" in mount("absent.img", "rw", status=32).err
    mount("absent.img", "rw", "-f")
    assert "mount -t nbdcrypt" in run("./mount.nbdcrypt", status=1).err
    assert "mnt" in umount(status=32).err
