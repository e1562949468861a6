"""What scripts use: mount --run, --name, --quiet, close --all, open NAME, and the counters."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from attach.driving import (
    assert_nothing_left,
    children,
    eventually,
    has_ended,
    sleeper,
    status,
    stored,
    volumes,
)
from luks import header
from support import MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, Volume, connect, nbdcrypt


def test_a_command_gets_the_mount_and_gives_the_status(place, disk, route):
    command = 'cat > "$mountpoint/file"; echo done; exit 42'
    words = (disk.path, place / "a b", "--route", route, "--run", command)
    done = nbdcrypt("mount", *words, input=PASSPHRASE + b"\nthe rest", status=42)
    assert (done.out, done.err) == ("done\n", "")
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == b"the rest"


def test_a_command_may_close_the_volume_itself(place, disk):
    command = f'{NBDCRYPT} close "$mountpoint"'
    assert nbdcrypt("mount", *disk.arguments, place / "m", "--run", command).err == ""


def test_what_a_command_leaves_running_is_cut_off(place, disk):
    command = f'cd "$mountpoint"; echo saved > file; sleep 600 >&- 2>&- & echo $! > {place}/pid'
    try:
        done = nbdcrypt("mount", *disk.arguments, place / "m", "--run", command, status=5)
    finally:
        os.kill(int((place / "pid").read_text()), signal.SIGKILL)
    assert "closed by force" in done.err and "sleep (" in done.err
    assert volumes() == [] and stored(disk, "file") == b"saved\n"


@pytest.mark.parametrize("victim", ["interrupted", "killed", "bridge"])
def test_it_closes_whatever_happens(place, disk, name, victim):
    command = 'echo saved > "$mountpoint/file"; echo; exec cat'
    words = (NBDCRYPT, "mount", *disk.arguments, place / "m", "--route=fuse", "--run", command)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as process:
        process.stdout.readline()
        supervisor = status(name)["pid"]
        if victim == "bridge":
            os.kill(children(supervisor)["nbdcrypt-bridge"], signal.SIGKILL)
        else:
            process.send_signal(signal.SIGINT if victim == "interrupted" else signal.SIGKILL)
        eventually(lambda: has_ended(supervisor))
        said = process.communicate()[1]
    assert process.returncode == {"interrupted": 130, "killed": -9, "bridge": 4}[victim], said
    assert volumes() == []
    assert "failed" in said if victim == "bridge" else stored(disk, "file") == b"saved\n"


def test_quiet_leaves_results_warnings_and_errors(place, name):
    image = place / "disk.img"
    done = nbdcrypt("format", image, "--size=1M", *QUICK_KDF, "--quiet", input=PASSPHRASE)
    assert done.out + done.err == ""
    (place / "key").write_bytes(PASSPHRASE)
    (place / "key").chmod(0o644)
    place.chmod(0o755)
    done = nbdcrypt("open", image, "-d", place / "key", "--name", name, "--quiet")
    assert done.out == status(name)["device"] + "\n"
    assert done.err.count("\n") == 1 and "warning: " in done.err
    assert "error: " in nbdcrypt("open", image, "--quiet", status=5).err
    assert "not both" in nbdcrypt("open", image, "a", "--name", "b", status=1).err


def test_close_all_starts_from_within_and_passes_over_what_is_busy(place, disk, name):
    nbdcrypt("mount", *disk.arguments, place / "outer", "--name", f"a{name}")
    inner = Volume.format(place / "outer/inner.img", "--header", place / "header", size=MIB)
    nbdcrypt("open", *inner.arguments, f"b{name}", "--header", place / "header")
    other = Volume.format(place / "other.img", size=MIB)
    device = nbdcrypt("open", *other.arguments, f"c{name}").out.strip()
    with open(device, "rb") as file, sleeper(stdin=file):
        assert "in use by" in nbdcrypt("close", "--all", status=5).err
    assert [volume["name"] for volume in volumes()] == [f"c{name}"]
    nbdcrypt("close", "--all")
    assert volumes() == []
    nbdcrypt("close", "--all")
    nbdcrypt("close", "--all", name, status=1)


def test_open_takes_the_name_of_a_configured_volume(place, disk, name, monkeypatch):
    monkeypatch.chdir(place)
    monkeypatch.setenv("NBDCRYPT_CONFIG_DIR", str(place))
    Path(f"{name}.conf").write_text(f"image = {disk.path}\nmount = {place}/m\nkey-file = /absent\n")
    assert "/absent" in nbdcrypt("open", name, status=1).err
    device = nbdcrypt("open", name, "--key-file", disk.key_file, "--readonly").out.strip()
    shown = status(name)
    assert (shown["device"], shown["mount_points"]) == (device, [f"{place}/m"])
    assert shown["readonly"]
    assert f"nbdcrypt open {name}" in nbdcrypt("mount", name, "elsewhere", status=4).err
    Path(name).touch()
    nbdcrypt("close", name)
    assert "LUKS" in nbdcrypt("open", name, status=4).err


def test_status_counts_bytes_and_errors(place, name):
    volume = Volume.format(place / "disk.img", "--authenticated", size=MIB)
    volume.write(bytes(MIB))
    header.write_at(volume.path, volume.path.stat().st_size - MIB // 2, bytes(16))
    nbdcrypt("open", *volume.arguments, name, "--route", "fuse")

    def counts():
        shown = status(name)
        return shown["bytes_read"], shown["bytes_written"], shown["errors"]

    read, written, errors = counts()
    with connect(f"nbd+unix:///?socket={place}/run/{name}/nbd") as client:
        client.pwrite(bytes(1000), 0)
        client.zero(24, 1000)
        client.pread(77, 0)
        with pytest.raises(Exception, match="Input/output"):
            client.pread(MIB, 0)
    assert counts() == (read + 77, written + 1024, errors + 1)
    assert (
        f"written:         1 KiB\nerrors:          {errors + 1}\n" in nbdcrypt("status", name).out
    )


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_counts_pass_four_gigabytes(place, blank, name):
    nbdcrypt("open", *blank.arguments, name, "--route", "fuse")
    before = status(name)["bytes_read"]
    with connect(f"nbd+unix:///?socket={place}/run/{name}/nbd") as client:
        for _ in range(257):
            client.pread(16 * MIB, 0)
    assert status(name)["bytes_read"] == before + 257 * 16 * MIB
