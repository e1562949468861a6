"""Volumes without a header, inside a partition, and on another machine."""

import json
import os
import random
import socket
import ssl
import sys
import urllib.parse

import pytest
from stack.helpers import PLAIN_CIPHERS, background, nbdkit, sparse
from stack.web import web_server
from support import MIB, ROOT, Volume, nbdcrypt, run, tool

DATA = random.Random(1).randbytes(MIB)


def round_trip(volume):
    volume.write(DATA)
    with volume.connect() as client:
        assert client.pread(MIB, 0) == DATA
        client.pwrite(b"changed", 4093)
    assert volume.read()[:MIB] == DATA[:4093] + b"changed" + DATA[4100:]


@pytest.fixture
def raw_key(tmp):
    (tmp / "raw").touch(0o600)
    (tmp / "raw").write_bytes(bytes(range(64)))
    return tmp / "raw"


@pytest.mark.parametrize("cipher", PLAIN_CIPHERS)
def test_plain_mode(tmp, raw_key, cipher):
    options = ("--type", "plain", "--cipher", cipher, "--offset", 8, "--skip", 16)
    volume = Volume(sparse(tmp / "a", MIB + 4096), raw_key, options)
    round_trip(volume)
    assert volume.path.read_bytes()[:4096] == bytes(4096)


def test_plain_mode_refusals(volume, tmp, raw_key):
    plain = ("serve", sparse(tmp / "a", MIB), "--type", "plain")
    assert "--key-file" in nbdcrypt(*plain, status=1).err
    assert "needs 32" in nbdcrypt(*plain, "--key-file", volume.key_file, status=1).err
    assert "tags" in nbdcrypt(*plain, "--key-file", raw_key, "--cipher", "riv", status=1).err
    assert "no room" in nbdcrypt(*plain, "--key-file", raw_key, "--offset", 4096, status=4).err
    assert "--type plain" in nbdcrypt("serve", *volume.arguments, "--skip", 8, status=1).err
    done = nbdcrypt("serve", volume.path, "--type", "plain", "--key-file", raw_key, status=1)
    assert "overwrite its header" in done.err


@pytest.mark.parametrize("table", ["dos", "gpt"])
def test_a_partition(tmp, table):
    image = sparse(tmp / "card.img", 24 * MIB)
    run(tool("sfdisk"), image, input=f"label: {table}\n2048,2048\n4096,36864\n".encode())
    before = image.read_bytes()
    made = Volume.format(image, "--partition", 2, size=None)
    volume = Volume(image, made.key_file, ("--partition", 2))
    round_trip(volume)
    with volume.connect() as client:
        client.zero(client.get_size(), 0)
        assert client.get_size() == 2 * MIB
    after = image.read_bytes()
    assert after[: 2 * MIB] + after[20 * MIB :] == before[: 2 * MIB] + before[20 * MIB :]
    assert "--partition" in nbdcrypt("serve", *made.arguments, status=4).err
    assert "no partition 3" in nbdcrypt("serve", *made.arguments, "--partition", 3, status=4).err
    with nbdkit(tmp, "file", image) as uri:
        assert Volume(uri, made.key_file, volume.options).read() == bytes(2 * MIB)


def test_nbd_unix_address_sees_only_ciphertext(volume, tmp):
    with nbdkit(tmp, "--filter=limit", "file", volume.path, "limit=2") as uri:
        round_trip(Volume(uri, volume.key_file))
    assert volume.read()[8192:MIB] == DATA[8192:]
    with nbdkit(tmp, "-r", "file", volume.path) as uri:
        assert "--readonly" in nbdcrypt("serve", uri, "-d", volume.key_file, status=2).err
    assert "cannot be reached" in nbdcrypt("info", uri, status=4).err


@pytest.fixture
def odd(tmp):
    """A working directory whose name needs escaping in an address."""
    (tmp / "a b&%u").mkdir()
    return tmp / "a b&%u"


def backing_once_open(address, key_file, cwd):
    """What status says of a volume whose server has left the working directory."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    env = {**os.environ, "NBDCRYPT_RUNTIME_DIR": f"{cwd.parent}/run", "no_proxy": "127.0.0.1"}
    nbdcrypt("open", address, "v", "--route", "fuse", "-d", key_file, cwd=cwd, env=env)
    try:
        return json.loads(nbdcrypt("status", "--json", env=env).out)["volumes"][0]["backing"]
    finally:
        nbdcrypt("close", "v", env=env)


def test_a_relative_socket_is_made_absolute(volume, tmp, odd):
    address = "nbd+unix:///?socket=nbdkit.sock"
    absolute = f"nbd+unix:///?socket={urllib.parse.quote(str(odd))}/nbdkit.sock"
    with nbdkit(odd, "file", volume.path):
        assert backing_once_open(address, volume.key_file, odd) == absolute
        (tmp / "etc").mkdir()
        env = {**os.environ, "NBDCRYPT_CONFIG_DIR": str(tmp / "etc")}
        nbdcrypt("enable", address, "v", "-d", volume.key_file, cwd=odd, env=env)
        assert f"image = {absolute}\n" in (tmp / "etc/v.conf").read_text()

        deep = tmp / ("d" * 100)
        deep.mkdir()
        (deep / "nbdkit.sock").symlink_to(odd / "nbdkit.sock")
        assert "too long" in nbdcrypt("info", address, cwd=deep).err


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("nbds://127.0.0.1/?tls-psk-file=k;tls-certificates=c", "=HERE/k;tls-certificates=HERE/c "),
        ("nbd+unix:///a?x=y&socket=%2Fs&z", "uri=nbd+unix:///a?x=y&socket=%2Fs&z "),
        ("nbd+unix:///?socket=%00abstract", "?socket=%00abstract "),
        ("nbd+ssh://127.0.0.1/?socket=theirs", "?socket=theirs "),
        (
            "ssh://127.0.0.1/a?identity=~/i&known-hosts=%d/h&config=",
            "=~/i known-hosts=%d/h config=\n",
        ),
        ("https://127.0.0.1/a?cainfo=x", "?cainfo=x protocols=https cainfo=HERE/bundle\n"),
    ],
)
def test_only_relative_paths_on_this_machine_are_changed(tmp, address, words):
    (tmp / "nbdkit").write_text('#!/bin/sh\necho "$@" >&2\n')
    (tmp / "nbdkit").chmod(0o755)
    env = {**os.environ, "PATH": str(tmp), "CURL_CA_BUNDLE": "bundle"}
    done = nbdcrypt("info", address, cwd=tmp, env=env, status=4)
    assert words.replace("HERE", str(tmp)) in done.err


def test_an_nbd_server_gets_the_request_sizes_that_it_asks_for(volume, tmp):
    policy = ("blocksize-minimum=4096", "blocksize-maximum=65536", "blocksize-error-policy=error")
    with nbdkit(tmp, "--filter=blocksize-policy", "file", volume.path, *policy) as uri:
        round_trip(Volume(uri, volume.key_file))
        assert nbdcrypt("serve", uri, "-d", volume.key_file, "--run", "true").err == ""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_nbd_address_whose_server_takes_one_client(volume, tmp):
    port, pidfile = free_port(), tmp / "pid"
    command = ("qemu-nbd", "-t", "-f", "raw", "-b", "127.0.0.1", "-p", port, "--pid-file", pidfile)
    with background(*command, volume.path, ready=pidfile.exists):
        round_trip(Volume(f"nbd://127.0.0.1:{port}", volume.key_file))


def test_ssh_address(tmp, odd):
    volume = Volume.format(tmp / "a b.img", size=MIB)
    server = (sys.executable, "-W", "ignore", ROOT / "tests/stack/sftp_server.py", tmp)
    with background(*server, ready=(tmp / "port").exists):
        place = f"ssh://me@127.0.0.1:{(tmp / 'port').read_text()}{tmp}/a%20b.img"
        settings = f"?config=/dev/null&identity={tmp}/id&known-hosts="
        round_trip(Volume(f"{place}{settings}{tmp}/hosts", volume.key_file))
        nbdcrypt("info", f"{place}{settings}/dev/null", status=4)
        (odd / "config").touch()
        for name in ("id", "hosts"):
            (tmp / name).rename(odd / name)
        relative = f"{place}?config=config&identity=id&known-hosts=hosts"
        assert backing_once_open(relative, volume.key_file, odd).count(f"={tmp}/a%20b%26") == 3


def test_https_address_is_checked_and_only_read(tmp):
    volume = Volume.format(tmp / "a", size=MIB)
    volume.write(DATA)
    run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", tmp / "k", "-out", tmp / "c"),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp / "c", tmp / "k")
    direct = {"env": {**os.environ, "no_proxy": "127.0.0.1"}}
    with web_server(volume.path.read_bytes(), context) as url:
        remote = Volume(f"{url}#cainfo={tmp}/c", volume.key_file)
        with remote.connect(**direct) as client:
            assert client.is_read_only() and client.pread(MIB, 0) == DATA
        nbdcrypt("import", *remote.arguments, "--from", "/dev/null", "-q", status=2, **direct)
        assert "certificate" in nbdcrypt("info", url, status=4, **direct).err
        (tmp / "here").mkdir()
        backing = backing_once_open(f"{url}#cainfo=../c", volume.key_file, tmp / "here")
        assert backing == f"{url}#cainfo={tmp}/here/../c"


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("ftp://127.0.0.1/a", 4, "not supported"),
        ("ssh://127.0.0.1", 1, "lacks a host or a path"),
        ("ssh://me:secret@127.0.0.1/a", 1, "password"),
        ("ssh://127.0.0.1/a?verify-remote-host=false", 1, "unknown setting"),
    ],
)
def test_bad_addresses_are_refused_before_any_connection(address, status, message):
    done = nbdcrypt("serve", address, status=status)
    assert message in done.err and "secret" not in done.err
