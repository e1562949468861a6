"""Whatever has been released keeps working. Additions pass; surface.py lists the rest."""

import json
import os
import shlex
import signal
from collections import defaultdict
from pathlib import Path

import pytest
from attach.driving import children, eventually, status, volumes
from luks import header
from stack import surface
from stack.helpers import FILTER, PLUGIN, sparse
from support import MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run

pytestmark = pytest.mark.unsanitized  # hundreds of short runs, each slow to start under them

FORMAT = f"format -d key {shlex.join(QUICK_KDF)}"
VALUES = dict(pair.split("=") for pair in surface.VALUES.split())


@pytest.fixture(autouse=True)
def private(tmp, monkeypatch):
    """A working directory with a key, a configuration and a registry of its own."""
    monkeypatch.chdir(tmp)
    monkeypatch.setenv("NBDCRYPT_CONFIG_DIR", str(tmp))
    monkeypatch.setenv("NBDCRYPT_RUNTIME_DIR", str(tmp / "run"))
    (tmp / "key").touch(0o600)
    (tmp / "key").write_bytes(PASSPHRASE)


def say(line, **options):
    return nbdcrypt(*shlex.split(line), **options)


def ask(line, **options):
    return json.loads(say(f"{line} --json", **options).out)


def accepted(line):
    """Wrong usage gives 1. A line that passes goes on to find its image missing, or to work."""
    done = say(line, status=None, input=PASSPHRASE)
    assert done.returncode in (0, 1, 2, 4), done.err
    return done.returncode != 1


def usage(verb):
    return f"{verb} {surface.VERBS[verb][0]}".replace("[", "").replace("]", "")


def assert_fields(expected, *documents):
    """Between them, the documents show each field with all of its types and no other."""
    seen = defaultdict(set)

    def walk(path, value):
        if isinstance(value, dict):
            for name, member in value.items():
                walk(f"{path}.{name}".lstrip("."), member)
        elif isinstance(value, list):
            for member in value:
                walk(f"{path}[]", member)
        else:
            seen[path].add("null" if value is None else type(value).__name__)

    for document in documents:
        walk("", document)
    wanted = {path: set(kinds.split()) for kinds in expected for path in expected[kinds].split()}
    assert {path: seen[path] for path in wanted} == wanted


@pytest.mark.parametrize("verb", [verb for verb in surface.VERBS if verb != "benchmark"])
def test_a_verb_takes_its_operands_and_flags(verb):
    operands, flags = (text.split() for text in surface.VERBS[verb])
    needed = [word for word in operands if word[0] not in "[-"]
    given = " ".join(word for word in operands if word[0] == "-")
    assert accepted(f"{verb} {given} {' '.join(needed)}")
    assert not needed or not accepted(f"{verb} {given} {' '.join(needed[:-1])}")
    assert not accepted(f"{usage(verb)} surplus")
    assert not accepted(f"{usage(verb)} --no-such-flag")
    together = [flag for flag in flags if flag not in surface.ALONE]
    for group in (together, *([flag] for flag in flags if flag in surface.ALONE)):
        for between in "= ":
            words = (f"--{f}{between}{VALUES[f]}" if f in VALUES else f"--{f}" for f in group)
            assert accepted(f"{usage(verb)} {' '.join(words)}")


def test_a_flag_takes_a_value_or_does_not():
    verbs = {flag: verb for verb, row in surface.VERBS.items() for flag in row[1].split()}
    del verbs["label"]  # which may be empty
    for flag, verb in verbs.items():
        assert not accepted(f"{usage(verb)} --{flag}{'' if flag in VALUES else '=yes'}")
    assert not accepted("info no/image --header=")
    assert not accepted("info no/image --run=true")  # another verb's


@pytest.mark.parametrize("case", surface.CHOICES)
def test_the_values_of_a_flag(case):
    verb, flag = case.split(" ", 1)
    good, bad = (text.split() for text in surface.CHOICES[case])
    assert [value for value in good + bad if accepted(f"{usage(verb)} {flag} {value}")] == good


def test_size_units():
    for number, (text, size) in enumerate(surface.SIZES.items()):
        say(f"{FORMAT} {number} --size '{text}' --sector-size 512")
        assert ask(f"info {number}")["size"] == size


def test_help_and_version():
    for first, *others in (
        ("--help", "-h", "help"),
        ("--version", "-V", "info -V"),
        ("key --help", "help key"),
        ("key add --help", "key add -h", "help key add", "-h key add", "key add no/image -h"),
    ):
        assert (text := say(first).out) and all(say(other).out == text for other in others)
    assert say("-V").out.startswith("nbdcrypt ")


@pytest.mark.parametrize("environment", [{}, {"POSIXLY_CORRECT": "1"}], ids=["usual", "posix"])
def test_the_places_of_words(environment):
    options = {"env": os.environ | environment}
    say(f"--size 1M --label -h {FORMAT} -- -a", **options)
    for line in ("--json info ./-a", "info ./-a --json", "info --json -- -a", "--json -- info -a"):
        assert json.loads(say(line, **options).out)["label"] == "-h"
    say("key --key-file=- test ./-a", input=PASSPHRASE, **options)
    say("info -", status=4, **options)
    say("info help", status=4, **options)


@pytest.mark.parametrize(
    ("rest", "label"),
    [("=", ""), (" ''", ""), ("", ""), (" --", "--"), ("=a=b", "a=b"), ("=a --label b", "b")],
)
def test_unusual_values(rest, label):
    say(f"{FORMAT} image --size 1M --label{rest}")
    assert ask("info image")["label"] == label


def test_short_letters():
    say(f"{FORMAT} image --size 1M")
    say(f"{FORMAT} image", status=1)
    say(f"{FORMAT} image -q -c aes-xts -S 7")
    shown = ask("info image")
    assert (shown["cipher"], shown["keyslots"][0]["number"]) == ("aes-xts", 7)
    for name, flag in {"a": "--readonly", "b": "--read-only", "c": "-r"}.items():
        say(f"enable image {name} {flag} -d key --mount m -o noatime")
        lines = set(say(f"service {name} --check").out.splitlines())
        assert {"readonly = yes", f"key-file = {Path.cwd()}/key", "options = noatime"} <= lines


def test_exit_codes(volume, tmp):
    say("key test disk.img -d key", status=0)
    say("no-such-verb", status=1)
    say("key test disk.img", input=b"wrong", status=2)
    say("info key", status=4)
    with volume.serve():
        say("serve disk.img -d key --run true", status=5)
    command = 'test -S "$unixsocket" && nbdinfo --size "$uri" && echo "$unixsocket"; exit 42'
    environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp)}
    done = say(f"serve disk.img -d key --run '{command}'", env=environment, status=42)
    assert done.out.startswith(f"{8 * MIB}\n{tmp}/")
    with header.editing(volume.path) as metadata:
        kdf = {"type": "argon2id", "time": 1, "cpus": 1, "memory": 2**32 - 1}
        metadata["keyslots"]["0"]["kdf"] |= kdf
    say("key test disk.img -d key", status=3)


def test_verify_and_its_exit_code(tmp):
    volume = Volume.format(tmp / "image", "--authenticated", size=MIB)
    volume.write(bytes(MIB))
    sound = ask("verify image -d key")
    header.write_at(volume.path, volume.path.stat().st_size - MIB // 2, bytes(16))
    damaged = ask("verify image -d key", status=6)
    assert_fields(surface.VERIFY, sound, damaged)
    assert (sound["intact"], sound["size"], sound["damaged"]) == (True, MIB, [])
    assert (damaged["intact"], damaged["damaged_bytes"]) == (False, 4096)


def test_info_and_key_list(tmp):
    say(f"{FORMAT} image --size 1M --allow-discards")
    say("key add image -d key --pbkdf-memory 32 --pbkdf-force-iterations 4", input=b"other")
    with header.editing("image") as metadata:
        metadata["tokens"]["0"] = {"type": "other", "keyslots": ["1"]}
    assert_fields(surface.KEY_LIST, ask("key list image"))
    usual = ask("info image")
    meant = {"type": "luks2", "cipher": "adiantum", "key_bits": 256, "data_offset": 16 * MIB}
    assert meant.items() <= usual.items() and usual["keyslots"][1]["pbkdf"] == "argon2id"
    sparse(tmp / "image", 17 * MIB + 512)
    ragged = ask("info image")
    with header.editing("image") as metadata:
        metadata["segments"]["0"]["encryption"] = "no-such-cipher"
        metadata["keyslots"], metadata["tokens"], metadata["digests"]["0"]["keyslots"] = {}, {}, []
    header.write_at("image", header.copy_bytes("image"), bytes(512))
    assert_fields(surface.INFO, usual, ragged, ask("info image", status=4))


@pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK | os.W_OK), reason="needs /dev/fuse")
def test_status(tmp):
    name = "s" + tmp.name.rsplit("-", 1)[1]  # /dev/nbdcrypt is shared by all tests
    say(f"{FORMAT} {name} --size 8M --filesystem ext4")
    try:
        say(f"mount {name} m -d key --route Fuse")
        (working,) = volumes()
        assert (tmp / "run" / name).exists()
        os.kill(children(working["pid"])["nbdcrypt-bridge"], signal.SIGKILL)
        eventually(lambda: status(name)["pid"] is None)
        failed = status(name)
    finally:
        say(f"close --force {name}", status=None)
    assert_fields(surface.STATUS, working, failed)
    assert (working["state"], working["route"], failed["state"]) == ("open", "fuse", "failed")


@pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK | os.W_OK), reason="needs /dev/fuse")
def test_check(tmp):
    say(f"{FORMAT} image --size 8M --filesystem ext4 --authenticated")
    sound = ask("check image -d key")
    Volume(tmp / "image", tmp / "key").write(bytes(8 * MIB))
    header.write_at("image", os.path.getsize("image") - MIB // 2, bytes(16))
    damaged = ask("check image -d key", status=6)
    header.write_at("image", 5000, b"x")
    header.write_at("image", header.copy_bytes("image") + 5000, b"x")
    assert_fields(surface.CHECK, sound, damaged, ask("check image -d key", status=4))


def test_benchmark():
    environment = os.environ | {"NBDCRYPT_KERNEL": "portable"}
    (row,) = ask("benchmark --cipher adiantum8 --sector-size=512", env=environment)["ciphers"]
    assert_fields(surface.BENCHMARK, row)
    assert (row["name"], row["kernel"], row["sector_size"]) == ("adiantum8", "portable", 512)


@pytest.mark.parametrize("source", sorted(surface.KEY_SOURCES))
def test_configuration_keys(tmp, source):
    pairs = (pair.split("=") for pair in surface.CONFIGURATION.split())
    lines = [f"{key} = {text}" for key, text in pairs if key not in surface.KEY_SOURCES - {source}]
    (tmp / "name.conf").write_text("\n".join(reversed(lines)))
    shown = say("service name --check").out.splitlines()
    assert shown[0] == "[volume]" and [line for line in shown if line in lines] == lines


def test_what_systemd_runs(tmp):
    def stop_at_once():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)

    say("service --sleep", preexec_fn=stop_at_once)
    (tmp / "name.conf").write_text("image = /no/image")
    say(f"service --generate {tmp}")
    assert list(tmp.glob("nbdcrypt@name.service*"))


def test_nbdkit_parameters():
    def serve(words, **options):
        modules = (f"--filter={FILTER}", PLUGIN, "header=header")
        return run("nbdkit", "-fU-", *modules, *shlex.split(words), timeout=20, **options).out

    say(f"{FORMAT} image --size 1M --header header --key-slot 2")
    size, trim = (f"--run 'nbdinfo {query} $uri'" for query in ("--size", "--can trim"))
    assert int(serve(f"image passphrase=+key engine=auto supervised=false {size}")) == MIB
    serve(f"file=image key-file=- key-slot=2 engine=io_uring direct=true {size}", input=PASSPHRASE)
    with open("image", "r+b") as image, open("key") as key:
        fds = (image.fileno(), key.fileno())
        words = f"fd={fds[0]} passphrase=-{fds[1]} engine=pread allow-discards=true {trim}"
        serve(words, pass_fds=fds)
    for wrong in ("key-slot=1", "no-such-parameter=1"):
        serve(f"image key-file=key {wrong}", status=1)


@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_certificates_from_the_environment(tmp, variable):
    (tmp / "nbdkit").write_text('#!/bin/sh\necho "$@" > arguments\n')  # so nothing connects
    (tmp / "nbdkit").chmod(0o755)
    say("info https://127.0.0.1/a", env={"PATH": str(tmp), variable: "/bundle"}, status=4)
    assert "cainfo=/bundle" in (tmp / "arguments").read_text().split()
