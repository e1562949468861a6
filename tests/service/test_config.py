"""The configuration file, read through `nbdcrypt service NAME --check`."""

import os
import random
import re

import pytest
from support import ROOT

PLAIN = "[volume]\nimage = /srv/My Disk.img\nkey-file = /root/key\nreadonly = yes\n"
MEANT = {"image": "/srv/My Disk.img", "key-file": "/root/key", "readonly": "yes"}
UUID = "0b5ad1a4-6f3c-4a52-9d0e-7c1b2e8f4a61"

SPELLINGS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "bom and comment": "\ufeff  # usb\n" + PLAIN,
    "no final newline": PLAIN.strip(),
    "no heading": PLAIN.removeprefix("[volume]"),
    "loose heading": PLAIN.replace("[volume]", "[ Volume ] # the drive"),
    "indented": PLAIN.replace("\n", "\n\t  "),
    "tight": PLAIN.replace(" = ", "="),
    "colons": PLAIN.replace(" = ", ": "),
    "no-break spaces": PLAIN.replace(" = ", "\xa0=\xa0").replace("\n", "\xa0\n"),
    "double quotes": re.sub("= (.*)", r'= "\1"', PLAIN),
    "single quotes": re.sub("= (.*)", r"= '\1' ; why", PLAIN),
    "curled quotes": re.sub("= (.*)", "= \u201c\\1\u201d", PLAIN),
    "comments": PLAIN.replace("\n", "  # why\n; more\n"),
    "case": PLAIN.replace("key-file", "KeyFile").replace("readonly = yes", "READ_ONLY = True"),
    "said twice": PLAIN + "readonly = on\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_is_read_as_meant(site, spelling):
    assert site.check(SPELLINGS[spelling]).settings == MEANT


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("image", f'uuid="{UUID.upper()}"', f"UUID={UUID}"),
        ("image", "label='My Disk'", "LABEL=My Disk"),
        ("image", f'PartUUID="{UUID.upper()}"', f"PARTUUID={UUID}"),
        ("image", "partlabel='My Part'", "PARTLABEL=My Part"),
        ("image", "nbd+unix:///?socket=/run/a#b", "nbd+unix:///?socket=/run/a#b"),
        ("image", '"/srv/disk #2 ; old"', '"/srv/disk #2 ; old"'),
        ("image", "/" + "long/" * 700, "/" + "long/" * 700),
        ("image", '"/a\f"', '"/a\\x0c"'),
        ("key-command", "a ; b # c", "a ; b # c"),
        ("key-command", '"/opt/my key" "x"', '"/opt/my key" "x"'),
        ("key-command", "'cat /key'", "cat /key"),
        ("key-timeout", "2 Min", "120"),
        ("route", "Kernel #fastest", "kernel"),
        ("auto", "OFF", "no"),
        ("cipher", "'X '", '"x "'),
    ],
    ids=lambda value: value[:20],
)
def test_values(site, key, written, meant):
    site.configure(**{"image": "/a", key: written})
    assert site.check().settings[key] == meant


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("keyfiel = /k", 'did you mean "key-file"?'),
        ("discard = yes", 'did you mean "allow-discards"?'),
        ("colour = red", "man nbdcrypt.conf"),
        ("readonly", "a switch needs a value too"),
        ("readonly = maybe", "neither yes nor no"),
        ("key-file =", "the value is missing"),
        ("key-file = # later", "the value is missing"),
        ("key-file = ~/key", "not an absolute path"),
        ('key-file = "/key', "quotes"),
        ("mount = /mnt/disk #2", "put the value in quotes"),
        ("mount = /mnt/../disk", "no unit name"),
        ("image = /b", "another value on line 2"),
        ("key-timeout = 0", "90s, 5min or 1h"),
        ("key-timeout = 99999999999999999999h", "90s, 5min or 1h"),
        ("key-credential = ../shadow", "cannot be the name of a credential"),
        ("key-slot = first", "first"),
        ("type = Plain", "raw key"),
        ("options = noatime", "no mount point"),
        ("owner = 1000:1000", "no mount point"),
        ("owner = pat", "like 1000:1000"),
        ("owner = 1000", "like 1000:1000"),
        ("owner = 1000:4294967295", "like 1000:1000"),
        ("[volume", "key = value"),
        ("#" + "x" * 8192, "over 8192 bytes"),
        ("\x1b[2J = 1", r"\x1b[2J"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_mistake_is_named_with_its_line(site, line, complaint):
    err = site.check(f"# usb\r\nimage = /a\r\n{line}\r\nauto = no\r\n", status=1).err
    assert f"{site.file}:3: " in err and complaint in err


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b"", ":1: the file ends without naming an image"),
        (PLAIN.encode("utf-16"), "save the file as UTF-8"),
        (PLAIN + "key-command = true\n", ":5: key-file and key-command both give the key"),
        (PLAIN + "[other]\nauto = no\n", ':6: "auto" stands in the unknown section [other]'),
        ("oops\nbad-key = 1\n", ":1: this is not"),
        (PLAIN + "\n" * 65536, "over 64 KiB"),
    ],
    ids=range(6),
)
def test_mistakes_of_a_whole_file(site, text, complaint):
    assert complaint in site.check(text, status=1).err


def test_files_that_are_not_files(site):
    assert "nbdcrypt enable IMAGE" in site.check(status=4).err
    site.file.symlink_to("/dev/zero")
    assert "over 64 KiB" in site.check(status=1).err
    site.file.unlink()
    os.mkfifo(site.file)
    assert "without naming an image" in site.check(status=1, timeout=20).err
    assert "cannot be the name" in site.nbdcrypt("service", "../x", "--check", status=1).err


def test_the_example_is_valid_and_the_manual_has_every_key(site):
    assert site.check((ROOT / "config/example.conf").read_text()).settings["mount"] == "/mnt/backup"
    table = (ROOT / "daemon/options/options.c").read_text()
    keys = re.findall(r'\{ "([a-z-]+)",.* \.verbs = ""', table)
    keys += re.findall(r"^  --(?:no-)?([a-z-]+)", site.nbdcrypt("enable", "--help").out, re.M)
    keys.remove("quiet")  # every verb's, and no setting
    manual = (ROOT / "docs/man/nbdcrypt.conf.5.scd").read_text()
    assert len(keys) > 20 and [key for key in keys if f"*{key}*" not in manual] == []


def test_what_is_accepted_prints_as_a_file_that_means_the_same(site, full):
    generator = random.Random(5)
    pieces = [*" #;=:\"'[]\\%a", "\u201c", "\u201d", " # ", "é", "/"]
    accepted = 0
    for _ in range(2000 if full else 60):
        key = generator.choice(["image = /", "image = LABEL=", "image = /a\nkey-command = "])
        first = site.check(key + "".join(generator.choices(pieces, k=5)), status=None)
        assert first.returncode in (0, 1)
        if first.returncode == 0:
            accepted += 1
            assert site.check(first.out).out == first.out
        else:
            assert f"{site.file}:" in first.err
    assert accepted > 20
