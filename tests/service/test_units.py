"""What the command does for systemd, as far as that shows without it."""

import os
import re
import signal

import pytest
from attach.driving import mounts_under, sleeper
from support import BUILD, MIB, NBDCRYPT, Volume, run

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/dev/fuse"), reason="a service needs root and FUSE"
)


def stop_post(site, ending):
    """Run the unit's ExecStopPost= as systemd would."""
    unit = (BUILD / "systemd/nbdcrypt@.service").read_text()
    (words,) = re.findall(r"^ExecStopPost=\S+ (.*)", unit, re.MULTILINE)
    arguments = words.replace("%i", site.name).split()
    return run(NBDCRYPT, *arguments, env=site.environment | {"EXIT_CODE": ending})


def test_the_unit_clears_up_after_a_killed_service(site):
    volume = Volume.format(site.tmp / "disk.img", "--filesystem", "ext4", size=16 * MIB)
    mount = site.tmp / "mnt"
    site.configure(image=volume.path, key_file=volume.key_file, mount=mount)
    try:
        with site.service(status=-signal.SIGKILL) as service:
            service.wait_for("READY=1")
            assert stop_post(site, "killed").err == "" and mount.is_mount(), "it has a supervisor"
            with sleeper(cwd=mount):
                service.kill()
                service.wait()
                assert stop_post(site, "exited").err == "" and mounts_under(site.tmp)
                assert f"{site.name} has failed" in stop_post(site, "killed").err
                assert not mounts_under(site.tmp) and not mount.exists()
        assert not list((site.tmp / "run").iterdir())
        assert stop_post(site, "killed").err == ""
    finally:
        site.nbdcrypt("close", "--force", site.name, status=None)
