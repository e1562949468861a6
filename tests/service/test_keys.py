"""The service's sources of keys, and its readiness."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

import pytest
from luks.oracle import key_file
from luks.tang import Tang, bind
from support import PASSPHRASE

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/dev/fuse"), reason="a service needs root and FUSE"
)


def test_ready_means_usable_and_stopping_keeps_the_data(site, volume):
    site.configure(image=volume.path, key_file=volume.key_file)
    device = Path("/dev/nbdcrypt") / site.name
    with site.service() as service:
        service.wait_for("READY=1")
        with device.open("r+b") as disk:
            disk.write(b"written by a service")
    assert "warning: every user" not in service.err and not device.is_symlink()
    assert volume.read().startswith(b"written by a service")


def test_a_public_key_file_draws_a_warning(site, volume):
    volume.key_file.chmod(0o644)
    site.configure(image=volume.path, key_file=volume.key_file)
    assert f"chmod 600 {volume.key_file}" in site.start_and_stop()


def test_a_credential(site, volume):
    site.configure(image=volume.path, key_credential=volume.key_file.name)
    assert "/etc/credstore" in site.fail(4)
    site.environment["CREDENTIALS_DIRECTORY"] = str(site.tmp)
    assert "open as" in site.start_and_stop()


def test_a_part_of_a_key_file(site, volume):
    stick = key_file(site.tmp / "stick", b"123" + PASSPHRASE + b"456")
    part = {"keyfile_offset": 3, "keyfile_size": len(PASSPHRASE)}
    site.configure(image=volume.path, **part)
    assert ":2: a key's offset and size need a key file" in site.check(status=1).err
    site.file.unlink()
    options = ("-d", stick, "--keyfile-offset", 3, "-l", len(PASSPHRASE))
    site.nbdcrypt("enable", volume.path, site.name, *options)
    assert site.check().settings["keyfile-offset"] == "3"
    assert "open as" in site.start_and_stop()


@pytest.mark.full
def test_enable_lets_clevis_out_and_the_service_waits_for_tang(site, volume):
    site.environment["no_proxy"] = "127.0.0.1"
    (site.tmp / "tang").mkdir()
    with contextlib.closing(Tang(site.tmp / "tang")) as tang:
        bind(volume, tang.seal(b"bound"))
        site.nbdcrypt("enable", volume.path, site.name)
        assert site.check().settings["clevis"] == "yes"
        site.nbdcrypt("service", "--generate", site.programs)
        (drop_in,) = site.programs.glob(f"nbdcrypt@{site.name}.service.d/*")
        assert {"IPAddressAllow=any", "DeviceAllow=char-* rw"} < set(
            drop_in.read_text().split("\n")
        )
        tang.refusals = 1
        assert site.start_and_stop().count("trying token 0") == 2


@pytest.mark.parametrize(
    "keys, runs",
    [({}, 1), ({"clevis": "no"}, 0), ({"clevis": "yes", "key_timeout": 1}, 1)],
    ids=str,
)
def test_the_agent_is_asked_when_no_token_opens(keys, runs, site, volume):
    bind(volume, dict.fromkeys(("protected", "iv", "ciphertext", "tag"), "AA"))
    site.configure(image=volume.path, **keys)
    site.program("clevis", "exit 1")
    site.program("systemd-ask-password", "printf wrong")
    log = site.fail(2)
    assert log.count("trying token 0") == runs and ("clevis=yes" in log) == (not keys)


def test_a_command_is_tried_until_it_works(site, volume):
    flag = site.tmp / "network-is-up"
    command = f"if [ -e {flag} ]; then cat < {volume.key_file}; else touch {flag}; exit 3; fi"
    site.configure(image=volume.path, key_command=command)
    log = site.start_and_stop()
    assert "try 1" in log and "failed with status 3" in log and "try 2" in log
    assert "try 3" not in log and PASSPHRASE.decode() not in log


@pytest.mark.parametrize("hang", ["wait", "exec >&-; wait"])
def test_a_command_that_hangs_is_killed_with_its_children(site, volume, hang):
    pid = site.tmp / "pid"
    command = f"sleep 600 >&- & echo $! > {pid}; {hang}"
    site.configure(image=volume.path, key_command=command, key_timeout="1s")
    log = site.fail(4)
    assert "gave no key in time" in log and "key-timeout" in log
    command_line = Path(f"/proc/{pid.read_text().strip()}/cmdline")
    for _ in range(200):
        if not command_line.exists() or not command_line.read_bytes():
            return
        time.sleep(0.05)
    pytest.fail("the command's child lives on")


@pytest.mark.parametrize(
    ("command", "status", "complaint"),
    [
        (f"echo {PASSPHRASE.decode()}", 2, "ends in a newline"),
        ("yes", 4, "too much for a key"),
        ("true", 4, "empty key"),
    ],
)
def test_a_command_with_bad_output(site, volume, command, status, complaint):
    site.configure(image=volume.path, key_command=command, key_timeout=1)
    log = site.fail(status)
    assert complaint in log and "try 2" not in log


def test_the_agent_asks_three_times(site, volume):
    prompts = site.tmp / "prompts"
    site.configure(image=volume.path)
    site.program("systemd-ask-password", f'echo "$*" >> {prompts}; printf wrong')
    site.fail(2)
    assert [("try again" in line) for line in prompts.read_text().splitlines()] == [0, 1, 1]
    assert site.name in prompts.read_text()

    answer = f'case "$*" in *again*) cat {volume.key_file};; *) printf wrong;; esac'
    site.program("systemd-ask-password", answer)
    assert "open as" in site.start_and_stop()


def test_volumes_take_turns_to_unlock_but_not_to_ask(site, volume):
    asked = site.tmp / "asked"
    site.configure(image=volume.path, key_command=f"touch {asked}; cat {volume.key_file}")
    turn = os.open(site.turn, os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with site.service() as service:
            service.wait_for("another volume unlocks")
            assert asked.exists() and not Path("/dev/nbdcrypt", site.name).is_symlink()
            fcntl.flock(turn, fcntl.LOCK_UN)
            service.wait_for("READY=1")
            fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(turn)
