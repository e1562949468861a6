"""ls and extract, on filesystems that are damaged or made to do harm."""

import json
import os
import random
import re
import stat

import pytest
from files.trees import describe, encrypted, extract, ls, make_plain
from support import KIB, run, tool

UNCHECKED = ("-O", "^metadata_csum,^has_journal,^resize_inode")


@pytest.fixture
def tree(tmp):
    (tmp / "tree/dir").mkdir(parents=True)
    (tmp / "outside").mkdir()
    for name in ("bad", "good", "dir/file"):
        (tmp / "tree" / name).write_text(name * 2000)
    return tmp / "tree"


def forge(tree, *commands, options=UNCHECKED, names=None):
    """names maps what is in the tree to what no tool would write."""
    plain = make_plain(tree.with_name("plain"), tree, *options, size="2M", commands=commands)
    data = plain.read_bytes()
    for old, new in (names or {}).items():
        entry = re.compile(re.escape(bytes([len(old)])) + b"[\1\2\7]" + old)
        (found,) = entry.finditer(data)
        data = data[: found.start() + 2] + new + data[found.end() :]
    plain.write_bytes(data)
    return encrypted(plain)


def skipped(done):
    return dict(re.findall(r"warning: skipped (.*?): (.*)", done.err))


def test_no_name_leads_outside(tree, tmp):
    names = {b"A" * 12: b"../outside/x", b"B" * 5: b"/tmp/", b"C" * 6: b"..\0abc"}
    names |= {b"Qz": b"..", b"Z": b"."}
    for name in names:
        (tree / name.decode()).write_text("escaped")
    volume = forge(tree, names=names)
    done = extract(volume, "/", tmp / "out", "--force", status=4)
    assert set(skipped(done)) == {"../outside/x", "/tmp/", "..", "."} and "5 files" in done.err
    assert set(describe(tmp / "out")) == {".", "bad", "good", "dir", "dir/file"}
    assert not os.listdir(tmp / "outside")


@pytest.mark.parametrize("order", [(b"twinA", b"twinB"), (b"twinB", b"twinA")])
def test_no_link_leads_outside(tree, tmp, order):
    """A link and a directory have one name, and other links were in the place before."""
    link, directory = (tree / name.decode() for name in order)
    link.symlink_to(tmp / "outside")
    directory.mkdir(0o700)
    (directory / "file").write_text("escaped")
    os.link(directory / "file", tree / "zlink")
    (tmp / "outside/file").write_text("mine")
    (tmp / "out").mkdir()
    (tmp / "out/dir").symlink_to(tmp / "outside")
    (tmp / "out/good").symlink_to(tmp / "outside/file")
    os.link(tmp / "outside/file", tmp / "out/bad")
    before = describe(tmp / "outside")
    volume = forge(tree, names={b"twinB": b"twinA"})
    extract(volume, "/", tmp / "out", "--force", status=None)
    assert describe(tmp / "outside") == before
    assert (tmp / "out/zlink").read_text() == "escaped"
    for name in ("bad", "good", "dir/file"):
        assert (tmp / "out" / name).read_text() == name * 2000


def test_links_in_a_path_stay_in_the_volume(tree):
    for name, target in (("dir/root", "/"), ("up", "../../../dir"), ("circle", "circle")):
        (tree / name).symlink_to(target)
    volume = forge(tree)
    assert extract(volume, "up/root/dir/root/good", "-").out == "good" * 2000
    assert "in a circle" in extract(volume, "circle", "-", status=4).err


def test_loops_and_absurd_depth_are_refused(tree, tmp):
    (tree / ("d/" * 260)).mkdir(parents=True)
    volume = forge(tree, "ln / dir/loop", "ln dir twice", options=(*UNCHECKED, "-N400"))
    for done in (ls(volume, "-R", status=4), extract(volume, "/", tmp / "out", status=4)):
        reasons = skipped(done)
        assert "loop" in reasons.pop("dir/loop") and "loop" in reasons.pop("twice")
        assert reasons == {"/".join("d" * 257): "it is more than 256 directories deep"}
    assert os.listdir(tmp / "out/dir") == ["file"] and (tmp / "out/good").exists()


def test_setuid_bits_and_devices_are_not_recreated(tree, tmp):
    volume = forge(tree, "sif bad mode 0106755", "mknod node c 1 3", "mknod disk b 7 0")
    assert re.search(r"^-rwsr-sr-x .* bad\n.*\nbr?-", ls(volume, "-l").out, re.M)
    assert set(skipped(extract(volume, "/", tmp / "out"))) == {"node", "disk"}
    assert sorted(os.listdir(tmp / "out")) == ["bad", "dir", "good"]
    assert stat.S_IMODE((tmp / "out/bad").stat().st_mode) == 0o755
    assert "not recreated" in extract(volume, "node", tmp / "node", status=4).err


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("sif bad block[5] 99999999", "it is damaged"),  # where its first extent lies
        ("sif bad block[0] 0", "it is damaged"),
        ("sif bad size 0x7fffffffffffffff", "it is damaged"),
        ("sif bad mode 0120777", "it is damaged"),  # a link that is too long
        ("clri bad", "it is damaged"),
        ("sif bad flags 0x80800", "it has a key of its own (fscrypt)"),
    ],
)
def test_a_damaged_file_is_named_and_skipped(tree, tmp, command, reason):
    done = extract(forge(tree, command, options=()), "/", tmp / "out", status=4)
    assert skipped(done) == {"bad": reason} and "1 file was skipped" in done.err
    assert sorted(os.listdir(tmp / "out")) == ["dir", "good"]
    assert (tmp / "out/good").read_text() == "good" * 2000


def test_a_damaged_directory_is_named(tree, tmp):
    volume = forge(tree, "zap_block -f dir -o 40 -l 1 -p 1 0", options=())
    assert skipped(extract(volume, "/", tmp / "out", status=4)) == {"dir": "it is damaged"}
    assert (tmp / "out/good").exists() and "dir in " in ls(volume, "dir", status=4).err


@pytest.mark.parametrize(
    "command", ["punch dir 0", "zap_block -f dir 0", "zap_block -f dir -l 4 0"]
)
def test_a_directory_that_lost_its_start_is_not_empty(tree, tmp, command):
    volume = forge(tree, command)
    assert "it is damaged" in skipped(extract(volume, "/", tmp / "out", status=4))["dir"]


@pytest.mark.parametrize(
    ("command", "options"),
    [("zap_block -f dir 1", ()), ("punch dir 1 1", UNCHECKED), ("punch dir 3", UNCHECKED)],
)
def test_a_bad_block_costs_only_its_own_names(tree, tmp, command, options):
    (tree / "dir/file").unlink()
    for number in range(16):  # four to a block
        (tree / f"dir/{number:0230}").write_text("x")
    volume = forge(tree, command, "sif dir size 4096", options=(*options, "-b1024"))
    done = extract(volume, "/", tmp / "out", status=4)
    assert skipped(done) == {"dir": "it is damaged, and was only partly read"}
    found = sorted(os.listdir(tmp / "out/dir"))
    lost = min(set(os.listdir(tree / "dir")) - set(found))
    assert len(found) == 12 and extract(volume, f"dir/{found[-1]}", "-").out == "x"
    assert "it is damaged" in extract(volume, f"dir/{lost}", "-", status=4).err


def test_directories_cannot_share_blocks(tree):
    """Or each level of a deep tree could hold the same long list of names in memory."""
    (tree / "twin").mkdir()
    done = ls(forge(tree, "copy_inode dir twin"), "-R", status=4)
    assert skipped(done) == {"twin": "it is damaged"} and done.out.count("/file") == 1


def test_a_wrong_pointer_does_not_take_a_sound_directorys_block(tree):
    (tree / "aaa").mkdir()
    plain = make_plain(tree.with_name("trial"), tree, size="2M")
    block = run(tool("debugfs"), "-R", "bmap dir 0", plain).out.strip()
    done = ls(forge(tree, f"sif aaa block[5] {block}", options=()), "-R", status=4)
    assert skipped(done) == {"aaa": "it is damaged"} and "dir/file" in done.out


def test_large_dir_allows_holes_without_an_index(tree):
    for number in range(16):
        (tree / f"dir/{number:0230}").touch()
    options = ("-b1024", "-Olarge_dir,^extent,^64bit,^metadata_csum")
    assert len(ls(forge(tree, "punch dir 1 1", options=options), "dir").out.split()) == 13
    tree.with_name("plain.img").unlink()
    indexed = forge(tree, "punch dir 1 1", "sif dir flags 0x1000", options=options)
    assert "only partly read" in ls(indexed, "dir", status=4).err


def test_a_name_that_comes_twice_does_not_overwrite_the_first(tree, tmp):
    for name in ("twinA", "twinB"):
        (tree / name).write_text(name)
    volume = forge(tree, names={b"twinB": b"twinA"})
    extract(volume, "/", tmp / "out", status=4)
    first = (tmp / "out/twinA").read_text()
    done = extract(volume, "/", tmp / "out", "--force", status=4)
    assert "another file of this extraction" in skipped(done)["twinA"]
    assert (tmp / "out/twinA").read_text() == first


def test_json_has_no_raw_control_characters(tree):
    name = "\x7f\x80\x9b\xa0"
    (tree / "dir" / name).touch()
    shown = ls(forge(tree), "dir", "--json").out
    assert "\\u007f\\u0080\\u009b\xa0" in shown and json.loads(shown)["entries"][1]["path"] == name


def test_recorded_errors_draw_a_warning(tree):
    done = ls(forge(tree, "ssv state 3"), "dir")
    assert done.out == "file\n" and "warning: the filesystem is marked as having errors" in done.err


def test_a_sector_that_fails_its_check_costs_one_file(tree, tmp):
    (tree / "bad").write_bytes(b"x" * 1500 * KIB)
    volume = encrypted(make_plain(tmp / "plain", tree, "-b4096", size="2M"), "--authenticated")
    with volume.path.open("r+b") as file:
        file.seek(-1000 * KIB, os.SEEK_END)
        file.write(b"changed")
    done = extract(volume, "/", tmp / "out", status=6)
    assert skipped(done) == {"bad": "a sector of it fails its check"}
    assert sorted(os.listdir(tmp / "out")) == ["dir", "good"]


def test_unwritten_extents_read_as_zeroes(tree):
    volume = forge(tree, "sif bad block[4] 0x8006", options=("-b1024",))
    assert extract(volume, "bad", "-").stdout == bytes(6000)


def test_a_journal_that_needs_replay_draws_a_warning(tree):
    done = ls(forge(tree, "feature needs_recovery", options=("-b1024",)), "dir")
    assert done.out == "file\n" and "warning: the filesystem's journal needs replay" in done.err


@pytest.mark.parametrize(
    ("command", "message"),
    [("ssv blocks_count 4096", "larger than the volume"), ("feature FEATURE_I31", "newer e2fs")],
)
def test_a_filesystem_that_cannot_be_opened(tree, command, message):
    assert message in ls(forge(tree, command), status=4).err


@pytest.mark.parametrize("options", ["-O inline_data", "-O ^extent,^64bit,^flex_bg"])
def test_mutated_filesystems(tree, tmp, full, options):
    """Each ends by itself, without a crash, and writes only in its place."""
    dice = random.Random(options)
    for number in range(12):
        (tree / f"dir/{number:060}").write_text("x" * 12 * number)
        (tree / f"link{number}").symlink_to("../outside/" + "./" * 5 * number)
    (tree / "tiny/tiny").mkdir(parents=True)
    os.link(tree / "good", tree / "tiny/good")
    with (tree / "holes").open("wb") as file:
        for number in range(8):
            file.seek(number * 50 * KIB)
            file.write(b"x")
    plain = make_plain(tmp / "plain", tree, *UNCHECKED, *options.split(), "-N64", size="256K")
    run(tool("e2fsck"), "-fyD", plain, status=None)
    volume, sound = encrypted(plain), plain.read_bytes()
    # Near the bytes that mean something, in blocks that are not a file's text.
    places = [
        at
        for start in range(KIB, len(sound), KIB)
        if sound[start : start + KIB].count(0) > 99 and sound[start] not in b"xbgd"
        for at in range(start, start + KIB)
        if 0 < sound[at] < 255 and sound[at] not in b"x0./"
    ]
    extract(volume, "/", tmp / "sound")
    statuses, before = set(), set(os.listdir(tmp))
    for number in range(400 if full else 8):
        data = bytearray(sound)
        for at in dice.sample(places, dice.choice((1, 3, 20))):
            data[at + dice.randrange(-2, 3)] = dice.choice((0, 1, 2, 47, 255, dice.randrange(256)))
        volume.write(data)
        listed = ls(volume, "-lR", status=None)
        assert not re.search(rb"[\x00-\x09\x0b-\x1f]", listed.stdout + listed.stderr), number
        copied = extract(volume, "/", tmp / "out", status=None)
        statuses |= {listed.returncode, copied.returncode}
        assert statuses <= {0, 2, 4}, (number, listed.err, copied.err)
        run("sh", "-c", "chmod -fR u+rwx out; rm -rf out", cwd=tmp)
        assert set(os.listdir(tmp)) == before and not os.listdir(tmp / "outside"), number
    assert {0, 4} <= statuses
