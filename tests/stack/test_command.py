"""The command line: help, mistakes, benchmark and installation."""

import json
import re

import pytest
from stack.helpers import CIPHERS, untouched
from support import BUILD, NBDCRYPT, ROOT, nbdcrypt, run


def verbs():
    listed = re.findall(r"^  ([a-z]+(?: [a-z]+)?)(?: [A-Z\[]|  )", nbdcrypt("--help").out, re.M)
    assert len(listed) >= 21
    return listed


def test_version():
    assert re.fullmatch(r"nbdcrypt \d+\.\d+\.\d+\n", nbdcrypt("--version").out)


def test_every_verb_and_option_has_help_and_is_in_the_manual():
    manual = (ROOT / "docs/man/nbdcrypt.1.scd").read_text()
    for verb in verbs():
        text = nbdcrypt(*verb.split(), "--help").out
        assert text.startswith(f"Usage: nbdcrypt {verb}")
        assert f"*{verb}*" in manual
        for option in re.findall(r"^  (--[a-z-]+)", text, re.M):
            assert f"*{option}*" in manual


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command"),
        (["fromat", "x"], 'did you mean "format"'),
        (["key"], "nbdcrypt key --help"),
        (["key", "ad", "x"], 'did you mean "key add"'),
        (["serve"], "needs IMAGE"),
        (["serve", ""], "needs IMAGE"),
        (["serve", "a", "b"], 'no use for "b"'),
        (["serve", "a", "--keyfile", "k"], "did you mean --key-file"),
        (["serve", "a", "--size", "1M"], "does not take --size"),
        (["serve", "a", "--socket"], "needs a value"),
        (["serve", "a", "--readonly=no"], "takes no value"),
        (["serve", "a", "--engine", "aio"], "use auto, io_uring or pread"),
        (["serve", "a", "--key-slot", "32"], "from 0 to 31"),
        (["serve", "a", "--type", "tcrypt"], "luks or plain"),
        (["serve", "a", "--read"], "unknown option --read"),
        (["serve", "a", "-rx"], "unknown option -rx"),
        (["serve", "a", "-direct"], "did you mean --direct"),
        (["-d", "ls", "-l", "x", "key", "test", "a"], '--keyfile-size "x"'),
        (["serve", "a", "-d"], "--key-file needs a value"),
        (["enable", "a", "b", "--network"], "unknown option --network"),
        (["import", "a"], "needs --from"),
        (["export", "a"], "needs --to"),
        (["benchmark", "--cipher", "rot13"], "rot13"),
    ],
)
def test_wrong_usage(words, message):
    done = nbdcrypt(*words, status=1)
    assert message in done.err and not done.out


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("export a -x", "see: nbdcrypt export --help"),
        ("-x key add a", "see: nbdcrypt key add --help"),
        ("-x", "see: nbdcrypt --help"),
        ("serve a --sise 1M", "see: nbdcrypt serve --help"),
        ("format a --sise 1M", "did you mean --size?"),
        ("--form b import a", "did you mean --from?"),
        ("export a --form b", "see: nbdcrypt export --help"),
        ("close a -force", "did you mean --force?"),
        ("--verison", "did you mean --version?"),
        ("umount a", 'did you mean "close"?'),
        ("unmount a", 'did you mean "close"?'),
        ("umont a", 'did you mean "close"?'),
        ("luksClose a", 'did you mean "close"?'),
        ("mout a b", 'did you mean "mount"?'),
        ("opne a", 'did you mean "open"?'),
        ("show a", "see: nbdcrypt --help"),
        ("key old a", "see: nbdcrypt key --help"),
    ],
)
def test_only_what_is_near_and_valid_is_suggested(words, hint):
    assert nbdcrypt(*words.split(), status=1).err.endswith(f"hint: {hint}\n")


def test_options_stand_anywhere(volume):
    key = f"--key-file={volume.key_file}"
    assert nbdcrypt(key, "serve", "--run", "echo hi", "--", volume.path).out == "hi\n"


def test_letters_join_each_other_and_their_value(volume):
    ask = ("--run", 'nbdinfo --is read-only "$uri"')
    nbdcrypt("serve", volume.path, f"-rd{volume.key_file}", *ask)
    nbdcrypt("serve", volume.path, f"-d{volume.key_file}", *ask, status=2)


def test_help_groups_the_verbs_and_speaks_with_one_voice():
    groups = re.findall(r"^[A-Z].*:\n((?:  .*\n)+)", nbdcrypt("--help").out, re.M)
    summaries = re.findall(r"^  \S.*  (\S.*)$", "".join(groups), re.M)
    assert len(groups) > 3 and len(summaries) == len(verbs())
    assert [text for text in summaries if not text[0].islower() or text.endswith(".")] == []


def test_a_newline_in_a_name_does_not_begin_the_hint(tmp):
    lines = nbdcrypt("format", tmp / "a\nb", status=1).err.splitlines()
    assert lines[0].endswith("a\\x0ab does not exist, and no size was given")
    assert lines[1].startswith("nbdcrypt: hint: to create it:") and len(lines) == 2


def test_names_cannot_control_the_terminal(tmp):
    done = nbdcrypt("serve", tmp / "a\x1b[2J\nb", status=4)
    assert "a\\x1b[2J\\x0ab" in done.err


def test_messages_never_land_in_a_volume_when_streams_are_closed(volume):
    volume.key_file.write_bytes(b"wrong")
    with untouched(volume.path):
        run("sh", "-c", '"$@" <&- >&- 2>&-', "-", NBDCRYPT, "serve", *volume.arguments, status=2)


def test_a_full_output_is_an_error():
    assert "standard output" in run("sh", "-c", '"$0" -V >/dev/full', NBDCRYPT, status=4).err


@pytest.mark.unsanitized
def test_benchmark_lists_every_cipher():
    rows = json.loads(nbdcrypt("benchmark", "--json").out)["ciphers"]
    assert sorted(row["name"] for row in rows) == sorted(CIPHERS)
    for row in rows:
        assert row["kernel"] and row["sector_size"] == 4096
        assert row["encrypt_mb_s"] > 0 and row["decrypt_mb_s"] > 0


def test_benchmark_compares_one_cipher_with_xts_and_recommends():
    text = nbdcrypt("benchmark", "--cipher", "riv", "--sector-size", 512).out
    assert re.findall(r"^(\S+) +\S+ +\d+ +\d+", text, re.M) == ["riv", "adiantum", "aes-xts"]
    assert "Recommended:" in text


@pytest.mark.unsanitized
def test_an_installed_tree_works_wherever_it_is(volume, tmp):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp / "a tree")
    (command,) = (tmp / "a tree").rglob("bin/nbdcrypt")
    maps = "cat /proc/$(cut -d ' ' -f 1 /proc/$PPID/task/$PPID/children)/cmdline"
    assert f"{tmp}/a tree/" in run(command, "serve", *volume.arguments, "--run", maps).out
    assert list((tmp / "a tree").rglob("man1/nbdcrypt.1"))
