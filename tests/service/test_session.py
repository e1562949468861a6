"""Volumes that are opened by hand, from a login session on a Debian system."""

import json
import random
import re

import pytest
from service.guests import INSTALL, Session, clean_copy, stored
from support import MIB, QUICK_KDF, Volume

pytestmark = [pytest.mark.full, pytest.mark.vm, pytest.mark.unsanitized]

MOUNT = "sudo nbdcrypt mount --key-file /root/key"
OPEN = "sudo nbdcrypt open --key-file /root/key"
FORMAT = f"nbdcrypt format --key-file /root/key --filesystem ext4 {' '.join(QUICK_KDF)}"


def configure(machine, daemon, section, *lines):
    machine.run(
        f"mkdir -p /etc/systemd/{daemon}.conf.d; cat > /etc/systemd/{daemon}.conf.d/test.conf",
        input="\n".join((f"[{section}]", *lines, "")).encode(),
    )


def units_of_servers(machine):
    return set(machine.run("ps -o unit:80= -C nbdcrypt,nbdkit").out.split())


def power_off(machine):
    machine.power_off()
    for trouble in ("Failed unmounting", "ordering cycle", "I/O error"):
        assert trouble not in machine.console, machine.console[-6000:]


def test_logging_out(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        configure(machine, "logind", "Login", "KillUserProcesses=yes")
        machine.run(f"{INSTALL}; systemctl restart systemd-logind; {FORMAT} /srv/b.img --size 16M")
        machine.wait_until("[ -b /dev/sda ]")
        session = Session(machine)
        # A name may be used again at once.
        assert "warning" not in session.run(
            f"{OPEN} /srv/b.img my-b.1; sudo nbdcrypt close my-b.1; {OPEN} /srv/b.img my-b.1; "
            f"{MOUNT} /dev/sda /mnt/usb"
        )
        session.log_out()
        volumes = json.loads(machine.run("nbdcrypt status --json").out)["volumes"]
        assert [volume["state"] for volume in volumes] == ["open", "open"]
        assert machine.run("cat /mnt/usb/hello").out == "hello\n"

        first, second = sorted(units_of_servers(machine))
        assert re.fullmatch(r"nbdcrypt-my-b\.1-\d+\.scope", first)
        assert re.fullmatch(r"nbdcrypt-sda-\d+\.scope", second)
        limits = machine.run(f"systemctl show -P TimeoutStopUSec {second} nbdcrypt@x").out
        assert limits.split() == ["15min", "15min"]
        machine.run(f"nbdcrypt close my-b.1; echo bye > /mnt/usb/bye; systemctl stop {second}")
        machine.wait_until("! systemctl list-units -a --no-legend 'nbdcrypt-*.scope' | grep -q .")
        assert machine.run("grep /mnt/usb /proc/mounts || ls /run/nbdcrypt").out == ""
    assert stored(clean_copy(drive), "bye") == b"bye\n"


def test_suspending(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(f"""
            {INSTALL}
            # Freeze every process, and wake a second later without stopping the devices.
            echo freezer > /sys/power/pm_test
            echo 1 > /sys/module/suspend/parameters/pm_test_delay
        """)
        machine.wait_until("[ -b /dev/sda ]")
        session = Session(machine)
        session.run(f"{MOUNT} /dev/sda /mnt/usb; sudo chown pat /mnt/usb")
        session.run("cd /mnt/usb; while dd if=/dev/zero of=load count=999 conv=fsync; do :; done &")
        for count in (1, 2):
            machine.run("systemctl start suspend.target", timeout=100)
            stats = machine.run("cd /sys/power/suspend_stats; cat success fail").out
            assert stats.split() == [str(count), "0"], machine.console[-4000:]
            machine.wait_until("[ $(systemctl is-active nbdcrypt-sleep) = inactive ]")
            machine.run("rm /mnt/usb/load")
            machine.wait_until("[ -s /mnt/usb/load ]")


@pytest.mark.parametrize(
    "command",
    [
        f"{MOUNT} /dev/sda /mnt/usb",
        f"{MOUNT} /dev/sda /mnt/usb --route fuse --no-direct",
        f"{OPEN} /dev/sda usb; sudo mount --mkdir /dev/nbdcrypt/usb /mnt/usb",
        "sudo nbdcrypt enable /dev/sda usb --key-file /root/key --mount /mnt/usb",
    ],
    ids=["mount", "fuse", "open", "enable"],
)
def test_shutting_down_in_mid_flush(computer, drive, command):
    # fuse2fs writes out every two seconds, and a longer copy would wait for that.
    size, rate = (4 * MIB, MIB // 4) if "fuse" in command else (24 * MIB, MIB // 2)
    data = random.Random(1).randbytes(size)
    drive.path.with_name("data").write_bytes(data)
    with computer.boot() as machine:
        machine.run(INSTALL)
        assert machine.plug(drive.path) == "/dev/sda"
        # systemd's 90 seconds are made 5 here, and the flush takes three times that or more.
        limits = ("DefaultTimeoutStartSec=5", "DefaultTimeoutStopSec=5")
        session = Session(machine)
        configure(machine, "system", "Manager", *limits)
        machine.run("""
            systemctl daemon-reload
            [ $(systemctl show -P TimeoutStopUSec 'session-*.scope' | head -1) = 5s ]
            sysctl vm.dirty_background_ratio=50 vm.dirty_ratio=60 vm.dirty_writeback_centisecs=0
        """)
        session.run(command)
        machine.throttle(drive.path, rate)
        pending = "awk '/^(Dirty|Writeback):/ { kib += $2 } END { print kib }' /proc/meminfo"
        machine.wait_until(
            f"sync; cp data /mnt/usb && [ $({pending}) -ge {size // 1024 * 5 // 6} ]"
        )
        power_off(machine)
    assert stored(clean_copy(drive), "data") == data


@pytest.mark.parametrize("where", ["disk", "network"])
def test_shutting_down_with_one_volume_in_another(computer, drive, where):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        outer = machine.serve_as_network("/dev/sda") if where == "network" else "/dev/sda"
        Session(machine).run(
            f"{MOUNT} '{outer}' /mnt/usb; sudo {FORMAT} /mnt/usb/inner.img --size 16M; "
            f"{MOUNT} /mnt/usb/inner.img /mnt/inner; cd /mnt/inner; "
            "(trap 'sleep 5; echo last words > goodbye; exit' TERM; trap '' HUP; "
            "while :; do sleep 1 || :; done) &"
        )
        power_off(machine)
    inner = Volume(drive.path.with_name("inner.img"), drive.key_file)
    inner.path.write_bytes(stored(clean_copy(drive), "inner.img"))
    assert stored(clean_copy(inner), "goodbye") == b"last words\n"


def test_a_forking_service_keeps_its_volume(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        machine.run(f"systemd-run --unit mine -p Type=forking {MOUNT[5:]} /dev/sda /mnt/usb")
        assert units_of_servers(machine) == {"mine.service"}
        machine.run("cat /mnt/usb/hello; systemctl stop mine; ! grep /mnt/usb /proc/mounts")
