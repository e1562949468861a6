"""Bash completion, called as readline calls it."""

import re

import pytest
from support import NBDCRYPT, ROOT, nbdcrypt, run

SCRIPT = """
    source "$1"; shift
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _nbdcrypt "$1"
    for reply in "${COMPREPLY[@]}"; do echo "$reply"; done
"""


def complete(site, *words):
    script = ROOT / "daemon/completion.bash"
    done = run(
        "bash", "-c", SCRIPT, "-", script, NBDCRYPT, *words, env=site.environment, cwd=site.tmp
    )
    assert done.err == ""
    return sorted(done.out.splitlines())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("e", ["enable", "encrypt", "export", "extract"]),
        ("k", ["key"]),
        ("--v", ["--version"]),
        ("key ", ["add", "change", "erase", "list", "remove", "test"]),
        ("key add --new-key-", ["--new-key-file"]),
        ("nonsense ", []),
        ("enable --route ", ["fuse", "kernel", "loop"]),
        ("serve --engine = i", ["io_uring"]),
        ("format --sector-size =", ["1024", "2048", "4096", "512"]),
        ("format --size ", []),
        ("info --json my", ["my disk.img", "my folder"]),
        ("mount --key-file k disk.img my", ["my folder"]),
        ("mount UUID = 1234 my", ["my folder"]),
        ("header backup disk.img fs", ["fstab"]),
        ("enable disk.img ", []),
        ("disable ", ["usb"]),
    ],
)
def test_completion(site, line, expected):
    (site.tmp / "my disk.img").touch()
    (site.tmp / "my folder").mkdir()
    (site.directory / "usb.conf").touch()
    (site.directory / "old.conf.disabled").touch()
    assert complete(site, *line.split(" ")) == expected


def test_every_option_of_a_command_is_offered(site):
    listed = re.findall(r"^  (--[a-z-]+)", nbdcrypt("enable", "--help").out, re.MULTILINE)
    assert len(listed) > 15 and complete(site, "enable", "--") == sorted([*listed, "--help"])
