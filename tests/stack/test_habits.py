"""Those who know cryptsetup are told our word for theirs."""

import re

import pytest
from support import ROOT, nbdcrypt, run, tool

pytestmark = pytest.mark.unsanitized

HABITS = (ROOT / "daemon/options/habits.c").read_text()
COMMON_FLAGS = """--test-passphrase --batch-mode --header-backup-file --verify-passphrase -y -v -s
    --verbose --debug --new-keyfile --master-key-file --integrity --tries --encrypt --persistent"""


def hint(*words):
    return nbdcrypt(*words, status=1).err.partition("hint: ")[2]


def test_every_verb_of_cryptsetup_is_ours_or_has_a_hint():
    listing = run(tool("cryptsetup"), "--help", env={"LC_ALL": "C"}).out.partition("<action> is")[2]
    verbs = re.findall(r"^\t(\w+) ", listing.partition("Default")[0], re.M)
    verbs += re.findall(r"\w+(?:Open|Close)", listing)
    assert {"luksAddKey", "resize", "luksOpen", "isLuks"} <= set(verbs)
    for verb in {*verbs, "umount", "unmount", "LUKSOPEN", "luksErase"}:
        done = nbdcrypt(verb, "--help", status=None)
        assert done.returncode == 0 or re.search("hint: (?!see:)", done.err), verb


def test_the_common_flags_have_hints():
    for flag in COMMON_FLAGS.split():
        assert not hint("open", "image", flag).startswith("see:"), flag
    assert "key test" in hint("luksOpen", "--test-passphrase", "image")
    assert "--key-size" in hint("format", "-s512", "image")
    assert "--offset" in hint("open", "image", "-o", "2048")
    assert "--new-key-file" in hint("key", "add", "image", "new.key")
    assert "key add" in hint("luksAddKey", "image", "new.key")


def test_the_hints_name_only_what_exists():
    commands = set(re.findall(r"(?:run:|to:) nbdcrypt ([a-z ]+?) [A-Z]+([^\";,]*)", HABITS))
    assert len(commands) > 8
    for verb, rest in commands:
        offered = nbdcrypt(*verb.split(), "--help").out
        assert all(f"  {flag} " in offered for flag in re.findall(r"--[a-z-]+", rest)), verb
