"""ls and extract, on sound filesystems."""

import json
import os
import re
import stat

import pytest
from files.trees import describe, encrypted, extract, ls, make_plain, plant
from stack.helpers import converse, nbdkit, sparse, untouched
from support import GIB, MIB, NBDCRYPT, QUICK_KDF, Volume, nbdcrypt, run, tool


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("files") / "tree")


@pytest.fixture(scope="module")
def disk(tree):
    return encrypted(make_plain(tree.with_name("disk.plain"), tree, "-b4096"))


def contents(top):
    """mke2fs by itself keeps neither the top's mode nor all of a time."""
    return {name: (row[0], *row[2:]) for name, row in describe(top).items() if name != "."}


@pytest.mark.parametrize(
    "options",
    ["-t ext2 -b 1024 -I 128", "-b 2048 -O ^64bit,meta_bg,^resize_inode", "-O bigalloc -C 16384"],
)
def test_other_layouts(tree, tmp, options):
    extract(encrypted(make_plain(tmp / "plain", tree, *options.split())), "/", tmp / "out")
    assert contents(tmp / "out") == contents(tree)


def test_ls(disk, tree):
    assert ls(disk).out.split() == sorted([*os.listdir(tree), "lost+found"])
    assert ls(disk, "a/b/../4096").out == "a/b/../4096\n"
    assert ls(disk, "/a/b", "--recursive").out.splitlines() == [
        *(r"\x1b[2J", "-dash", "c", "c/second", r"new\x0aline"),
        *("n" * 255, "two words", "é", r"\xff\xfe"),
    ]
    shown = ls(disk, "--long").out
    assert re.search(r"^drwxrwxrwt +\d+ +\d+ +4096 \d{4}-\d\d-\d\d \d\d:\d\d empty$", shown, re.M)
    assert re.search(r"^lrwxrwxrwx .* 6 .* near -> a/4096$", shown, re.M)


def test_ls_in_json(disk, tree):
    entries = {e["path"]: e for e in json.loads(ls(disk, "-R", "--json").out)["entries"]}
    assert len(entries) == len(list(tree.rglob("*"))) + 1
    status = (tree / "a/59").stat()
    assert entries["a/59"] | {"inode": 0, "mtime": entries["a/59"]["mtime"] % 2**32} == {
        **{"path": "a/59", "type": "file", "size": 59, "mode": "0751", "target": None, "inode": 0},
        **{"uid": status.st_uid, "gid": status.st_gid},
        "mtime": status.st_mtime_ns // 10**9 % 2**32,
    }
    assert entries["out"]["target"] == "/no/where" and entries["pipe"]["type"] == "fifo"
    assert entries["third"]["inode"] == entries["shut/first"]["inode"]
    assert "a/b/\ufffd\ufffd" in entries and "a/b/new\nline" in entries
    assert json.loads(ls(disk, "empty", "--json").out) == {"entries": []}


def test_where_things_go(disk, tree, tmp):
    tmp.chmod(0o711)
    extract(disk, "a/4097", tmp / "renamed")
    extract(disk, "/a/4097", tmp)
    extract(disk, "a/b/", tmp)
    extract(disk, "near", f"{tmp}/")
    assert (tmp / "renamed").read_bytes() == (tree / "a/4097").read_bytes()
    assert (tmp / "4097").read_bytes() == (tree / "a/4097").read_bytes()
    assert (tmp / "c/second").read_text() == "linked" and os.readlink(tmp / "near") == "a/4096"
    assert stat.S_IMODE(tmp.stat().st_mode) == 0o711
    assert "No such file" in extract(disk, "a/1", f"{tmp}/missing/", status=4).err
    assert "no such file" in extract(disk, "a/2", tmp, status=4).err
    assert "not a directory" in extract(disk, "a/1/", tmp, status=4).err
    assert "needs --to" in nbdcrypt("extract", *disk.arguments, "a", status=1).err


def test_standard_output(disk, tree):
    for name in ("holes", "near", "a/0", "a/614401"):
        assert extract(disk, name, "-").stdout == (tree / name).read_bytes()
    assert "only a regular file" in extract(disk, "a", "-", status=1).err
    status, screen = converse(("extract", *disk.arguments, "a/1", "--to", "-"))
    assert status == 1 and "is a terminal" in screen


def test_pipes_and_devices_are_written_to(disk, tree, tmp):
    data = (tree / "a/4096").read_bytes()
    os.mkfifo(tmp / "pipe")
    (tmp / "stderr").symlink_to("/proc/self/fd/2")
    with open(os.open(tmp / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        extract(disk, "near", tmp / "pipe", "--force")
        assert reader.read() == data
    assert extract(disk, "a/4096", tmp / "stderr", "--force").stderr == data
    assert "only a regular file" in extract(disk, "a", tmp / "pipe", "--force", status=1).err
    assert "No space left" in extract(disk, "a/1", "/dev/full", status=4).err
    status, screen = converse(("extract", *disk.arguments, "a/1", "--to", tmp / "stderr"))
    assert status == 1 and "is a terminal" in screen
    if os.geteuid() == 0:
        os.chown(tmp / "pipe", 1, 1)
        assert "another user's pipe" in extract(disk, "a/1", tmp / "pipe", status=1).err
    assert (tmp / "pipe").is_fifo() and (tmp / "stderr").is_symlink()


def test_a_link_that_is_named_is_followed(disk, tree, tmp):
    link, file = tmp / "link", tmp / "file"
    link.symlink_to("file")
    assert "link to nothing" in extract(disk, "a/60", link, "--force", status=4).err
    assert "no directory" in extract(disk, "a", f"{link}/", "--force", status=4).err
    file.write_text("old")
    assert "no directory" in extract(disk, "a", f"{link}//", "--force", status=4).err
    assert "file exists" in extract(disk, "a/60", link, status=1).err
    assert "only a regular file" in extract(disk, "a", link, "--force", status=4).err
    extract(disk, "a/60", link, "--force")
    assert os.readlink(link) == "file" and file.read_bytes() == (tree / "a/60").read_bytes()


def traced(disk, path, place, *options, **more):
    command = (NBDCRYPT, "extract", *disk.arguments, path, "--to", place)
    env = os.environ | {"LSAN_OPTIONS": "detect_leaks=0"}
    return run("strace", "-o", "/dev/null", *options, *command, env=env, **more)


def test_a_failed_sync_is_a_failure(disk, tmp):
    done = traced(disk, "shut", tmp, "--inject=syncfs:error=EIO", status=4)
    assert "Input/output error" in done.err and not done.out


def test_the_sync_hears_of_every_failure_since_the_start(disk, tmp):
    """syncfs tells a descriptor nothing that another heard before it was opened."""
    trace = tmp / "trace"
    traced(disk, "a/60", tmp, "-o", trace, "--trace=openat,linkat,syncfs")
    before, after = trace.read_text().split("linkat(", 1)
    fd = re.search(r"syncfs\((\d+)\)", after)[1]
    assert f") = {fd}\n" in before and f") = {fd}\n" not in after


def test_root_needs_no_more_than_to_give_files_away(tmp):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    (tmp / "tree").mkdir()
    (tmp / "tree/file").write_text("theirs")
    volume = encrypted(make_plain(tmp / "plain", tmp / "tree", commands=["sif file uid 5"]))
    weakened = ("setpriv", "--bounding-set", "-fowner,-dac_override", NBDCRYPT)
    run(*weakened, "extract", *volume.arguments, "file", "--to", tmp / "out")
    assert (tmp / "out").read_text() == "theirs" and (tmp / "out").stat().st_uid == 5


def test_a_kill_leaves_no_draft(disk, tmp):
    traced(disk, "a/614401", tmp, "--inject=write:signal=KILL:when=2", status=-9)
    assert not os.listdir(tmp)


def test_nothing_is_overwritten_unasked(disk, tree, tmp):
    for name in ("60", "61", "mine"):
        (tmp / name).write_text("old")
    assert "60 and 1 more exist" in extract(disk, "a", tmp, status=1).err
    assert sorted(os.listdir(tmp)) == ["60", "61", "mine"] and (tmp / "60").read_text() == "old"
    status, screen = converse(("extract", *disk.arguments, "a", "--to", tmp), ("yes", "yes\n"))
    assert status == 0 and "\rextracting " in screen
    assert (tmp / "60").read_bytes() == (tree / "a/60").read_bytes()
    assert (tmp / "mine").read_text() == "old"
    assert extract(disk, "a", tmp, "--force", "--quiet").out == ""


def test_what_is_never_replaced(disk, tmp):
    with untouched(disk.path, disk.key_file):
        for own in (disk.path, disk.key_file):
            assert "never replaced" in extract(disk, "a/1", own, "--force", status=4).err
    (tmp / "1/kept").mkdir(parents=True)
    assert "1 is a directory" in extract(disk, "a", tmp, "--force", status=4).err
    assert (tmp / "1/kept").is_dir() and (tmp / "4096").exists()


def test_a_failed_write_leaves_the_old_file_and_no_draft(disk, tmp):
    (tmp / "file").write_text("old")
    command = (NBDCRYPT, "extract", *disk.arguments, "a/614401", "--to", tmp / "file", "--force")
    assert "File too large" in run("prlimit", "--fsize=100000", *command, status=4).err
    assert os.listdir(tmp) == ["file"] and (tmp / "file").read_text() == "old"


def test_a_partition_with_a_detached_header_at_an_address(disk, tree, tmp):
    drive = sparse(tmp / "drive", 10 * MIB)
    run(tool("sfdisk"), "-q", drive, input=b"2048,16384\n")
    options = ("--partition=1", f"--header={tmp}/header", f"--key-file={disk.key_file}")
    nbdcrypt("format", drive, *options, *QUICK_KDF)
    nbdcrypt("import", drive, *options, "--from", disk.path.with_suffix(".plain"), "--force")
    with nbdkit(tmp, "--readonly", "file", drive) as uri:
        assert nbdcrypt("ls", uri, "shut", *options).out == "first\n"
        nbdcrypt("extract", uri, "/", "--to", tmp / "out", *options)
    assert contents(tmp / "out") == contents(tree)


def test_another_filesystem_is_named(tmp, volume):
    assert "holds no filesystem" in ls(volume, status=4).err
    run(tool("mkfs.vfat"), sparse(tmp / "fat", MIB))
    done = ls(encrypted(tmp / "fat"), status=4)
    assert "vfat filesystem" in done.err and f"nbdcrypt mount {tmp}/fat.img DIRECTORY" in done.err


@pytest.mark.parametrize("size", [64 * MIB, pytest.param(100 * GIB, marks=pytest.mark.full)])
def test_only_what_is_needed_is_fetched(tree, tmp, monkeypatch, size):
    monkeypatch.setenv("NBDCRYPT_RUNTIME_DIR", str(tmp / "run"))
    volume = Volume.format(tmp / "disk.img", "--from", tree, size=size)
    with nbdkit(tmp, "-r", "--filter=log", "file", volume.path, f"logfile={tmp}/log") as uri:
        assert extract(Volume(uri, volume.key_file), "a/b/c/second", "-").out == "linked"
    counts = re.findall(r" Read id=\d+ offset=\w+ count=(\w+)", (tmp / "log").read_text())
    assert 0 < sum(int(count, 16) for count in counts) < MIB
