"""Disks with something around or inside a volume, and following the hints about them."""

import re

from stack.helpers import sparse
from support import BUILD, MIB, run, tool

# A user would be asked for the passphrases.
SHELL = """
sudo() { "$@"; }
nbdcrypt() {
    case $1 in open | mount) set -- "$@" --key-file "$key" ;; esac
    command nbdcrypt "$@"
}
"""

PACKERS = {
    **{program: f"compressed with {program}" for program in ("gzip", "xz", "zstd", "bzip2")},
    "zip": "a zip archive",
}


def packed(program, path):
    if program != "zip":
        return run(tool(program), "-1c", path).stdout
    run(tool("zip"), "-1j", path.with_suffix(".zip"), path)
    return path.with_suffix(".zip").read_bytes()


def script_from(said, key_file, then=""):
    """The commands of a hint, and afterwards `then`, in which {} is what the hint says to name."""
    found = re.search(r"hint: .*?run: (.*?)(?:; then \w+ ([^\s,]*[^\s,.]).*)?$", said, re.M)
    assert found, said
    after = f" && {then.replace('{}', found[2] or '')}" if then else ""
    return f"key={key_file} PATH={BUILD}:$PATH:/usr/sbin{SHELL}{found[1]}{after}"


def follow(said, key_file, then=""):
    return run("sh", "-c", script_from(said, key_file, then), cwd=key_file.parent)


def partitioned(path, table, sector_bytes, *parts, size=24 * MIB):
    """parts are (start, bytes, content), with sizes in bytes."""
    script = {"gpt": "g\n", "dos": "o\n"}[table]
    for number, (start, length, _) in enumerate(parts, 1):
        first, last = start // sector_bytes, (start + length) // sector_bytes - 1
        script += f"n\n{'p' + chr(10) if table == 'dos' else ''}{number}\n{first}\n{last}\n"
    sizing = ("--sector-size", sector_bytes)
    run(tool("fdisk"), *sizing, sparse(path, size), input=f"{script}w\n".encode())
    with path.open("r+b") as file:
        for start, _, content in parts:
            file.seek(start)
            file.write(content)
    return path


def filesystem(directory):
    """The bytes of an ext2 filesystem of 1 MiB, whose file "hello" says "there"."""
    (directory / "tree").mkdir(exist_ok=True)
    (directory / "tree/hello").write_text("there")
    image = sparse(directory / "fs.raw", MIB)
    run(tool("mkfs.ext2"), "-qF", "-b4096", "-d", directory / "tree", image)
    return image.read_bytes()
