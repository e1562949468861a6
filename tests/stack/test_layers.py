"""The code is arranged as docs/architecture.md says."""

import graphlib
import json
import re
from collections import Counter

import pytest
from support import BUILD, ROOT, run

pytestmark = pytest.mark.unsanitized

PAGE = (ROOT / "docs/architecture.md").read_text()
FOLDERS = {
    folder: re.findall(r"`(\S+)`", uses)
    for folder, uses in re.findall(r"^\| `(\S+/)` \|.*\|(.*)\|$", PAGE, re.M)
}
LAYERS = re.findall(r"^\| `(daemon/\w+/)` \|", PAGE, re.M)
SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.[chS]")
}


def folder_of(name):
    return max((f for f in (*FOLDERS, *LAYERS) if name.startswith(f)), key=len)


def includes(name):
    return re.findall(r'^#include "(.*)"', SOURCES[name], re.M)


def may_include(folder):
    if not folder.startswith("daemon/"):
        return [folder, *FOLDERS[folder]]
    rows = [*LAYERS, "daemon/"]
    return [*rows[: rows.index(folder) + 1], *FOLDERS["daemon/"], "daemon/attach/record.h"]


def test_every_folder_has_its_row():
    found = {name.rpartition("/")[0] + "/" for name in SOURCES}
    assert found - {"volume/luks/", "volume/auth/", "volume/convert/"} == {*FOLDERS, *LAYERS}
    tops = {f"{path.parent.name}/" for path in ROOT.glob("*/*.c")}
    assert "base/" in tops and tops <= {*FOLDERS}


def test_includes_follow_the_tables():
    for name in SOURCES:
        allowed = may_include(folder_of(name))
        for header in includes(name):
            assert header in allowed or folder_of(header) in allowed, f"{name} includes {header}"


def test_no_circle_of_includes():
    graphlib.TopologicalSorter({name: includes(name) for name in SOURCES}).prepare()


def test_no_circle_of_calls():
    homes, needs = {}, {}
    sources = {
        entry["output"]: str((BUILD / entry["file"]).resolve().relative_to(ROOT))
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if entry["output"].startswith((*FOLDERS, "nbdcrypt.p/"))
    }
    listed = run("nm", "-gPA", *sources, cwd=BUILD).out
    for output, symbol, kind in re.findall(r"^(\S+): (\S+) (\w)", listed, re.M):
        if kind == "U":
            needs.setdefault(sources[output], set()).add(symbol)
        else:
            homes[symbol] = sources[output]
    # A SIMD kernel is compiled for several widths, and calls its narrower self.
    calls = {name: {homes[s] for s in used if s in homes} - {name} for name, used in needs.items()}
    assert "volume/luks/copies.c" in calls["volume/luks/luks.c"]
    assert "daemon/attach/loop.c" in calls["daemon/attach/supervisor.c"]
    graphlib.TopologicalSorter(calls).prepare()


def test_a_name_means_one_structure():
    """The SIMD kernels are the same code for different CPUs, so they may share names."""
    texts = [text for name, text in SOURCES.items() if not name.startswith("crypto/")]
    names = Counter(re.findall(r"^(?:static const )?struct (\w+) \{", "".join(texts), re.M))
    assert names["record"] == 1 and [name for name in names if names[name] > 1] == []


def test_the_shared_code_names_no_flag_of_the_command():
    """The filter has none. A whole command line is good advice for its users, too."""
    for name, text in SOURCES.items():
        if name.startswith(("volume/", "io/")):
            texts = re.findall(r'"((?:\\.|[^"\\\n])*)"', re.sub(r'"\s+"', "", text))
            for words in texts:
                bare = re.sub(r"(nbdcrypt|cryptsetup|wipefs) [^;,]*", "", words)
                assert not re.search(r"--[a-z]", bare), f"{name}: {words}"


def test_the_reading_path_is_short():
    names = re.findall(r"^\d+\. `(\S+\.[ch])`:", PAGE, re.M)
    assert len(names) > 10
    assert sum(SOURCES[name].count("\n") for name in names) <= 2500
