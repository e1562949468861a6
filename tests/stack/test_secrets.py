"""What a running server holds, and what others can see of it."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from stack.helpers import child_of
from support import PASSPHRASE, Volume, connect, run, tool

pytestmark = pytest.mark.unsanitized

GCRYPT = ("--cipher", "aes-xts", "--key-size", 384)  # libgcrypt's handles hold this key as it is


def mappings(pid):
    """The flags and content of each writable mapping."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) rw.*?^VmFlags: (.*?)$"
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, flags in re.findall(pattern, smaps, re.M | re.S):
            with contextlib.suppress(OSError):
                size = int(end, 16) - int(start, 16)
                yield flags.split(), os.pread(memory.fileno(), size, int(start, 16))


@pytest.mark.parametrize(
    "kind", [(), ("--authenticated",), ("--pbkdf", "argon2id"), GCRYPT], ids=str
)
def test_keys_are_only_in_locked_pages(tmp, kind):
    if os.geteuid() != 0:
        pytest.skip("only root can look into a process that holds keys")
    cost = ("--pbkdf-memory", 64, "--pbkdf-force-iterations", 4) if "--pbkdf" in kind else ()
    volume = Volume.format(tmp / "a", *kind, *cost)
    dump = ("luksDump", "-q", "--dump-volume-key", "--volume-key-file", tmp / "key")
    run(tool("cryptsetup"), *dump, "--key-file", volume.key_file, volume.path)
    key = (tmp / "key").read_bytes()
    needles = (key[:16], key[16:32], key[-16:])

    found = 0
    with volume.serve() as server, connect(server.uri) as client:
        client.pwrite(bytes(100000), 1)
        for pid in (server.pid, child_of(server.pid)):
            for flags, content in mappings(pid):
                assert PASSPHRASE[-16:] not in content
                if any(needle in content for needle in needles):
                    assert "lo" in flags and "dd" in flags
                    found += 1
            assert re.search(r"core file size +0 +0", Path(f"/proc/{pid}/limits").read_text())
            for name in ("cmdline", "environ"):
                seen = Path(f"/proc/{pid}/{name}").read_bytes()
                assert all(word not in seen for word in (PASSPHRASE, *needles, key.hex().encode()))
    assert found > 0 and server.err == ""
