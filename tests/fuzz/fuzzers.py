"""Building the libFuzzer targets with clang, beside whichever build is under test."""

import fcntl
import json
import shlex
from pathlib import Path

from support import BUILD, ROOT, run

FOLDER = BUILD / "fuzz"
HEADER_RIG = ["tests/fuzz/header_rig.c", "tests/fuzz/conversion_rig.c"]
# Each target's sources beyond tests/fuzz/NAME.c.
TARGETS = {
    "luks1": HEADER_RIG,
    "luks2": HEADER_RIG,
    "journal": [f"tests/auth/{name}.c" for name in ("journal_fuzz", "rig", "sim_store")],
    "cipher_name": [],
    "size": [],
    "config": [],
}
LIBRARIES = ("libargon2", "json-c", "libcrypto", "libgcrypt", "nettle", "libsodium", "inih")
RULES = """
sanitize = -g -fsanitize=address,undefined -fno-sanitize-recover=all
rule compile
  command = clang-19 -O1 $sanitize $coverage $flags -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
rule archive
  command = rm -f $out && ar crs $out $in
rule link
  command = clang-19 $sanitize -fsanitize=fuzzer $in $libraries -o $out
"""


def product_sources():
    """The parsers and what they call, each with the flags that Meson gives it.

    The ciphers parse nothing, and come from the plain build, where they are fast.
    """
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if entry["output"].startswith(("base/", "volume/", "config/")):
            flags = [w for w in shlex.split(entry["command"]) if w.startswith(("-D", "-I/"))]
            yield (BUILD / entry["file"]).resolve().relative_to(ROOT), flags


def escape(path):
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def build_file():
    libraries = run("pkg-config", "--libs", *LIBRARIES).out.strip()
    lines = [RULES, f"libraries = {libraries}"]
    objects = {}

    def compiled(source, flags=("-D_GNU_SOURCE",)):
        if source not in objects:
            objects[source] = "-".join(Path(source).with_suffix(".o").parts)
            lines.append(f"build {objects[source]}: compile {escape(ROOT / source)}")
            lines.append("  flags = " + shlex.join([f"-I{ROOT}", *flags]).replace("$", "$$"))
            if Path(source).parts[0] != "tests":
                lines.append("  coverage = -fsanitize=fuzzer-no-link")
        return objects[source]

    product = " ".join([compiled(source, flags) for source, flags in product_sources()])
    lines.append(f"build product.a: archive {product}")
    crypto = escape(BUILD / "crypto/libnbdcrypt-crypto.a")
    for name, sources in TARGETS.items():
        own = " ".join([compiled(source) for source in (f"tests/fuzz/{name}.c", *sources)])
        lines.append(f"build {name}: link {own} product.a {crypto}")
    return "\n".join(lines) + "\n"


def fuzzer(name):
    """The path of a target, brought up to date."""
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (FOLDER / "build.ninja").write_text(build_file())
        done = run("ninja", "-C", FOLDER, name, status=None, timeout=900)
        assert done.returncode == 0, done.out
    return FOLDER / name
