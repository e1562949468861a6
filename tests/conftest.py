"""Fixtures and options that the whole suite shares."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import BUILD, NBDCRYPT, SANITIZED, Volume, run, tool

DATA_PATH = ("crypto/", "frozen/", "auth/", "stack/test_model.py", "stack/test_direct.py")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests, at full length")
    parser.addoption("--every", action="store_true", help="also run them, but at the usual length")


def pytest_configure():
    """Under nohup or "&" these are ignored, and the product would inherit that."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(DATA_PATH):
            item.add_marker("data_path")
    if not (config.getoption("--full") or config.getoption("--every")):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [i for i in items if not i.get_closest_marker("full")]


@pytest.fixture(scope="session")
def full(request):
    """Whether seeded tests should run at their full length."""
    return request.config.getoption("--full")


@pytest.fixture
def tmp():
    """A directory whose path is short enough for a Unix socket."""
    path = Path(tempfile.mkdtemp(prefix="nbdcrypt-test-"))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def volume(tmp):
    """A fresh 8 MiB volume with the default cipher."""
    return Volume.format(tmp / "disk.img")


@pytest.fixture(scope="session", autouse=True)
def sanitized_nbdkit(tmp_path_factory):
    """Sanitized modules load only into an nbdkit that has the sanitizer's library."""
    if not SANITIZED:
        return
    libraries = re.findall(r"=> (\S+/lib[at]san\S+)", run("ldd", NBDCRYPT).out)
    preload = libraries[0]
    if "asan" in preload:
        preload += f":{BUILD}/tests/stack/start-early.so"
    wrapper = tmp_path_factory.mktemp("bin") / "nbdkit"
    wrapper.write_text(
        f'#!/bin/sh\nASAN_OPTIONS=detect_leaks=0 LD_PRELOAD={preload} exec {tool("nbdkit")} "$@"\n'
    )
    wrapper.chmod(0o755)
    os.environ["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"
