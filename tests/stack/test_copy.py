"""import and export."""

import gzip
import lzma
import os
import random
import re
import socket
import subprocess

import pytest
from stack.helpers import converse, loop_device, sparse, untouched
from support import MIB, NBDCRYPT, PASSPHRASE, Volume, nbdcrypt, run, tool

DATA = random.Random(1).randbytes(8 * MIB)


@pytest.mark.parametrize("size", [0, 1, 4097, MIB + 5, 8 * MIB])
def test_import_leaves_the_rest_as_it_is(volume, tmp, size):
    volume.write(bytes(8 * MIB))
    (tmp / "in").write_bytes(DATA[:size])
    nbdcrypt("import", *volume.arguments, "--from", tmp / "in", "--force")
    nbdcrypt("export", *volume.arguments, "--to", tmp / "out", umask=0)
    assert (tmp / "out").read_bytes() == DATA[:size].ljust(8 * MIB, b"\0")
    assert (tmp / "out").stat().st_mode & 0o777 == 0o600


def test_import_refuses_before_the_first_write(volume, tmp):
    big, small = sparse(tmp / "big", 8 * MIB + 1), sparse(tmp / "small", 1)
    command = ("import", *volume.arguments, "--from")
    with untouched(volume.path):
        assert "nbdcrypt grow" in nbdcrypt(*command, big, "--force", status=4).err
        redirected = ("sh", "-c", '"$@" <"$0"', big, NBDCRYPT, *command, "-", "--force")
        assert "does not fit" in run(*redirected, status=4).err
        assert "--force" in nbdcrypt(*command, small, status=1).err
        assert "itself" in nbdcrypt(*command, volume.path, "--force", status=1).err
        assert "directory" in nbdcrypt(*command, tmp, "--force", status=4).err
        both = ("import", volume.path, "--from", "-", "--force")
        assert "both" in nbdcrypt(*both, input=PASSPHRASE, start_new_session=True, status=1).err


def test_a_pipe_that_does_not_fit_is_an_error(volume):
    command = ("import", *volume.arguments, "--from", "-", "--force")
    assert "does not fit" in nbdcrypt(*command, input=DATA + b"!", status=4).err


def test_a_terminal_is_asked_and_shown_progress(volume, tmp):
    (tmp / "in").write_bytes(DATA)
    status, screen = converse(("import", *volume.arguments, "--from", tmp / "in"), ("yes", "yes\n"))
    assert status == 0 and "/s [" in screen and "left" in screen
    assert volume.read() == DATA
    assert converse(("export", *volume.arguments, "--to", "-"))[0] == 1


def warnings_about(volume, image):
    """What import says before it asks, which is the same of a file and of a pipe."""
    command = ("import", *volume.arguments, "--from")
    said = nbdcrypt(*command, image, status=1).err.replace(str(image), "standard input")
    piped = nbdcrypt(*command, "-", input=image.read_bytes(), start_new_session=True, status=1).err
    assert piped.replace("probably ", "") == said.replace("probably ", "")
    return said.partition("nbdcrypt: error: importing would overwrite")[0]


def test_import_warns_of_blocks_smaller_than_the_sector(volume, tmp):
    image = sparse(tmp / "in", 8 * MIB)
    run(tool("mkfs.ext4"), "-b1024", image)
    said = warnings_about(volume, image)
    assert "ext4 filesystem with 1024-byte blocks" in said and "--sector-size 1024" in said
    assert not warnings_about(Volume.format(tmp / "small", "--sector-size", 1024), image)
    volume.write(image.read_bytes())
    assert volume.read() == image.read_bytes()
    run(tool("mkfs.ext4"), "-F", "-b4096", image)
    assert not warnings_about(volume, image)


@pytest.mark.parametrize("table", ["gpt", "dos"])
@pytest.mark.parametrize(("made_for", "other"), [(512, 4096), (4096, 512)])
def test_import_warns_of_a_table_for_another_sector_size(tmp, table, made_for, other):
    image = sparse(tmp / "in", 4 * MIB)
    script = {"gpt": "g\nn\n\n\n\nw\n", "dos": f"o\nn\n\n\n{MIB // made_for}\n\nw\n"}[table]
    run(tool("fdisk"), "--sector-size", made_for, image, input=script.encode())
    run(tool("mkfs.ext2"), "-F", "-b4096", f"-Eoffset={MIB}", image, "1M")
    said = warnings_about(Volume.format(tmp / "a", "--sector-size", other), image)
    assert f"was made for {made_for}-byte sectors" in said and f"--sector-size {made_for}" in said
    assert not warnings_about(Volume.format(tmp / "b", "--sector-size", made_for), image)


def test_an_mbr_with_nothing_in_sight_is_taken_for_the_usual_kind(tmp):
    run(tool("sfdisk"), sparse(tmp / "in", 9 * MIB), input=b"2048,8\n")
    volume = Volume.format(tmp / "a", size=9 * MIB)
    assert "probably made for 512-byte sectors" in warnings_about(volume, tmp / "in")


def test_import_warns_of_a_disk_in_a_wrapping(volume, tmp):
    image = tmp / "in"
    for kind, name in {"qcow2": "qcow2", "vmdk": "VMDK", "vdi": "VDI", "vpc": "VHD"}.items():
        run("qemu-img", "create", "-f", kind, image, "1M")
        said = warnings_about(volume, image)
        assert f"is a {name} image" in said and "qemu-img convert -O raw" in said
    for module, program in ((lzma, "xzcat"), (gzip, "zcat")):
        image.write_bytes(module.compress(bytes(4096)))
        assert f" {program} FILE | nbdcrypt import {volume.path} " in warnings_about(volume, image)


def test_import_starts_where_its_input_stands(volume, tmp):
    run(tool("mkfs.ext4"), "-b1024", "-Eoffset=4096", sparse(tmp / "in", 5 * MIB), "4M")
    script = '{ dd bs=4096 count=1 of=/dev/null && "$@"; } <"$0"'
    command = (NBDCRYPT, "import", *volume.arguments, "--from", "-", "--force")
    assert "1024-byte blocks" in run("sh", "-c", script, tmp / "in", *command).err
    assert volume.read().startswith((tmp / "in").read_bytes()[4096:])


def test_import_never_waits_for_the_rest_of_a_pipe_that_it_refuses(volume):
    command = (NBDCRYPT, "import", *volume.arguments, "--from", "-")
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        process.stdin.write(DATA[: 48 * 1024])
        process.stdin.flush()
        assert process.wait(60) == 1


def test_import_looks_into_a_socket_without_taking_from_it(volume):
    image = b"QFI\xfb" + DATA[:MIB]
    command = (NBDCRYPT, "import", *volume.arguments, "--from", "-", "--force")
    ours, theirs = socket.socketpair()
    with ours, subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE) as process:
        theirs.close()
        ours.sendall(image)
        ours.close()
        assert b"qcow2" in process.communicate(timeout=60)[1]
    assert process.returncode == 0 and volume.read().startswith(image)


def test_export_never_overwrites_silently(volume, tmp):
    volume.write(DATA)
    out = sparse(tmp / "out", 9 * MIB)
    out.chmod(0o644)
    os.link(volume.path, tmp / "link")
    command = ("export", *volume.arguments, "--to")
    with untouched(out, volume.path, volume.key_file):
        assert "--force" in nbdcrypt(*command, out, status=1).err
        for own in (volume.path, tmp / "link", volume.key_file):
            assert "destroyed" in nbdcrypt(*command, own, "--force", status=1).err
        redirected = ("sh", "-c", '"$@" --to "$0" <"$0"', volume.key_file, NBDCRYPT)
        run(*redirected, "export", volume.path, "--key-file", "-", "--force", status=1)
        nbdcrypt("export", volume.path, "--to", out, "--force", input=b"wrong", status=2)
    nbdcrypt(*command, out, "--force")
    assert out.read_bytes() == DATA and out.stat().st_mode & 0o777 == 0o600


def test_a_failed_export_leaves_no_half_copy(volume, tmp):
    command = (NBDCRYPT, "export", *volume.arguments, "--to")
    run("prlimit", f"--fsize={MIB}", *command, tmp / "out", status=4)
    assert not (tmp / "out").exists()
    (tmp / "out").write_bytes(b"last week's copy")
    with untouched(tmp / "out"):
        run("prlimit", f"--fsize={MIB}", *command, tmp / "out", "--force", status=4)
    assert len(list(tmp.iterdir())) == 3
    assert "No space" in run(*command, "/dev/full", status=4).err


def test_export_to_a_device(volume, tmp):
    volume.write(DATA)
    with loop_device(sparse(tmp / "small", MIB)) as device, untouched(device):
        nbdcrypt("export", *volume.arguments, "--to", device, "--force", status=4)
    with loop_device(sparse(tmp / "large", 8 * MIB)) as device:
        nbdcrypt("export", *volume.arguments, "--to", device, "--force")
    assert (tmp / "large").read_bytes() == DATA


def patchy(path, seed, size):
    """A file of data, written zeroes and holes, in stretches of any length. Returns its bytes."""
    rng = random.Random(seed)
    with sparse(path, size).open("r+b") as file:
        for _ in range(8):
            length = rng.choice([1, 511, 4096, 5000, 300_000])
            file.seek(rng.randrange(size - length) & rng.choice([-1, -4096]))
            file.write(rng.choice([DATA[:length], DATA[:length], bytes(length)]))
    return path.read_bytes()


def taken_bytes(path):
    return path.stat().st_blocks * 512


@pytest.mark.parametrize(
    ("seed", "formatting", "importing"),
    [
        (1, (), ()),
        (2, ("--allow-discards",), ()),
        (3, ("--authenticated",), ()),
        (4, ("--authenticated",), ("--allow-discards",)),
        (5, ("--authenticated", "--allow-discards", "--sector-size", 512), ()),
    ],
)
def test_zeroes_replace_old_data_and_are_holes_only_where_allowed(tmp, seed, formatting, importing):
    volume = Volume.format(tmp / "a", *formatting, size=4 * MIB)
    volume.write(DATA[: 4 * MIB])
    full_bytes = taken_bytes(volume.path)
    data = patchy(tmp / "in", seed, 4 * MIB - 777)
    said = nbdcrypt("import", *volume.arguments, *importing, "--from", tmp / "in", "--force").err
    nbdcrypt("export", *volume.arguments, "--to", tmp / "out")
    assert (tmp / "out").read_bytes() == data + DATA[len(data) : 4 * MIB]
    assert taken_bytes(tmp / "out") <= taken_bytes(tmp / "in") + 16384
    keeps = {"--authenticated", "--allow-discards"} <= {*formatting, *importing}
    assert (taken_bytes(volume.path) < full_bytes - 2 * MIB) == keeps
    assert ("zeroes become holes" in said) == (keeps and not importing)
    assert ("--allow-discards keeps them" in said) == (
        "--authenticated" in formatting and not keeps
    )


def test_zeroes_from_a_pipe_become_holes(volume, tmp):
    checked = Volume.format(tmp / "a", "--authenticated", "--allow-discards")
    before = taken_bytes(checked.path)
    checked.write(bytes(4 * MIB) + b"end")
    assert taken_bytes(checked.path) < before + MIB
    assert checked.read() == (bytes(4 * MIB) + b"end").ljust(8 * MIB, b"\0")
    command = ("import", *volume.arguments, "--from", "/dev/null", "--force", "--allow-discards")
    assert "keeps no holes" in nbdcrypt(*command).err


def test_import_does_not_read_holes(tmp):
    volume = Volume.format(tmp / "a", "--authenticated", "--allow-discards", size=20 * MIB)
    with sparse(tmp / "in", 20 * MIB).open("r+b") as file:
        os.pwrite(file.fileno(), b"middle", 10 * MIB)
    trace = ("strace", "-f", "-P", tmp / "in", "-e", "trace=read", "-o", tmp / "trace")
    command = (NBDCRYPT, "import", *volume.arguments, "--from", tmp / "in", "--force")
    run(*trace, *command, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
    counts = re.findall(r"= (\d+)$", (tmp / "trace").read_text(), re.M)
    assert 0 < sum(map(int, counts)) < 4 * MIB  # libblkid looks at both ends
    assert volume.read() == (tmp / "in").read_bytes()


def test_export_leaves_no_old_data_in_place_of_zeroes(tmp):
    volume = Volume.format(tmp / "a", size=MIB)
    data = bytes(8192) + b"data".ljust(MIB - 8192, b"\0")
    volume.write(data)
    out, old = tmp / "out", DATA[:MIB]
    for redirection, expected in {">": data, "1<>": data, ">>": old + data}.items():
        out.write_bytes(old)
        command = (NBDCRYPT, "export", *volume.arguments, "--to", "-")
        run("sh", "-c", f'"$@" {redirection}"$0"', out, *command)
        assert out.read_bytes() == expected
        assert (taken_bytes(out) < MIB) == (redirection == ">")
    out.write_bytes(old)
    with loop_device(out) as device:
        nbdcrypt("export", *volume.arguments, "--to", device, "--force")
    assert out.read_bytes() == data


def test_copies_exclude_a_server(volume):
    with volume.serve():
        nbdcrypt("export", *volume.arguments, "--to", "-", status=5)
        nbdcrypt("import", *volume.arguments, "--from", "/dev/null", "--force", status=5)


def test_verify_makes_no_claim_about_an_unauthenticated_volume(volume, tmp):
    assert "not authenticated" in nbdcrypt("verify", *volume.arguments, status=4).err
    checked = Volume.format(tmp / "checked", "--authenticated")
    assert "intact" in nbdcrypt("verify", *checked.arguments).out
