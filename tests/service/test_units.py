"""What the command does for systemd, as far as that shows without it."""

import os

import pytest
from support import NBDCRYPT, run

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/dev/fuse"), reason="a service needs root and FUSE"
)


def test_a_volume_without_a_unit_opens_with_a_warning(site, volume):
    script = f"""
        mount -t tmpfs none /run; mkdir -p "$1"; shift
        "$0" open "$@" {site.name}; "$0" close {site.name}
    """
    environment = site.environment | {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={site.tmp}/no-bus"}
    for directory, warns in (("/run/systemd/system", True), ("/run/other", False)):
        command = ("unshare", "--mount", "sh", "-ec", script, NBDCRYPT, directory)
        said = run(*command, *volume.arguments, env=environment).err
        assert (f"systemd gave {site.name} no unit of its own" in said) == warns
        assert f"opened {site.name}" in said
