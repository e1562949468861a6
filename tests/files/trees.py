"""Trees of files, and volumes that hold them."""

import hashlib
import os
import random
import stat
from pathlib import Path

from support import KIB, MIB, Volume, nbdcrypt, run, tool

ODD_NAMES = (
    b"-dash",
    b"two words",
    b"new\nline",
    b"\x1b[2J",
    b"\xff\xfe",
    "é".encode(),
    b"n" * 255,
)


def plant(top, seed=1):
    """One of everything that is kept."""
    dice = random.Random(seed)
    for directory in ("a/b/c", "empty", "many", "shut"):
        (top / directory).mkdir(parents=True)
    for size in (0, 1, 59, 60, 61, 150, 4095, 4096, 4097, 600 * KIB + 1):
        (top / f"a/{size}").write_bytes(dice.randbytes(size))
    for name in ODD_NAMES:
        (top / "a/b" / os.fsdecode(name)).write_bytes(name)
    for number in range(150):
        (top / f"many/{number:040}").write_text(str(number))
    with (top / "holes").open("wb") as file:
        for place in range(1, 12):
            file.seek(place * 6 * MIB // 8)
            file.write(dice.randbytes(5000))
        file.truncate(12 * MIB)
    (top / "shut/first").write_text("linked")
    for name in ("a/b/c/second", "third"):
        os.link(top / "shut/first", top / name)
    for name, target in (("near", "a/4096"), ("out", "/no/where"), ("long", "x/" * 200 + "y")):
        (top / name).symlink_to(target)
    os.mkfifo(top / "pipe")
    for name, mode in (("a/1", 0o400), ("a/59", 0o751), ("shut", 0o500), ("empty", 0o1777)):
        (top / name).chmod(mode)
    top.chmod(0o750)
    for path in (top, *top.rglob("*")):
        time = dice.randrange(-(10**18), 4 * 10**18)  # from 1938 to 2096
        os.utime(path, ns=(time, time), follow_symlinks=False)
    return top


def stretches(path):
    """A digest of the contents that skips holes, and counts zeroes as holes."""
    digest = hashlib.sha1()
    with open(path, "rb", buffering=0) as file:
        place, size = 0, os.fstat(file.fileno()).st_size
        while place < size:
            try:
                place = file.seek(file.seek(place, os.SEEK_DATA) // 4096 * 4096)
            except OSError:
                break
            if (block := file.read(4096)).strip(b"\0"):
                digest.update(b"%d" % place + block)
            place += 4096
    return size, digest.hexdigest()


def describe(top, owners=True):
    """All that must come out as it went in."""
    found, first_names = {}, {}
    for path in sorted((top, *top.rglob("*"))):
        status, name = path.lstat(), str(path.relative_to(top))
        content = os.readlink(path) if path.is_symlink() else None
        found[name] = (
            stat.filemode(status.st_mode),
            status.st_mtime_ns,
            (status.st_uid, status.st_gid) if owners else None,
            first_names.setdefault(status.st_ino, name),
            stretches(path) if stat.S_ISREG(status.st_mode) else content,
        )
    return found


def make_plain(path, tree, *options, size="8M", commands=()):
    """A filesystem made by mke2fs alone, and then changed by debugfs."""
    kind = () if "-t" in options else ("-t", "ext4")
    run(tool("mke2fs"), "-qF", *kind, *options, "-d", tree, path, size)
    if commands:
        run(tool("debugfs"), "-w", "-f", "-", path, input="\n".join(commands).encode())
    return path


def encrypted(plain: Path, *options):
    volume = Volume.format(plain.with_suffix(".img"), *options, size=plain.stat().st_size)
    nbdcrypt("import", *volume.arguments, "--from", plain, "--force")
    return volume


def extract(volume, path, place, *options, **more):
    return nbdcrypt("extract", *volume.arguments, path, "--to", place, *options, **more)


def ls(volume, *arguments, **more):
    return nbdcrypt("ls", *volume.arguments, *arguments, **more)


def assert_sound(volume):
    plain = volume.path.with_suffix(".plain")
    nbdcrypt("export", *volume.arguments, "--to", plain, "--force")
    run(tool("e2fsck"), "-fn", plain)
    return plain
