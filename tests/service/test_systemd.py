"""The package on a Debian system with real systemd, udev and kernel."""

import json
import re

import pytest
from service.guests import INSTALL, Session, clean_copy, stored
from support import MIB, PASSPHRASE, QUICK_KDF, ROOT, run, tool

pytestmark = [pytest.mark.full, pytest.mark.vm, pytest.mark.unsanitized]

FORMAT = f"nbdcrypt format --key-file /root/key --filesystem ext4 {' '.join(QUICK_KDF)}"

# An ordinary service that knows nothing of the volume, keeps it busy, and is slow to stop.
LOAD = """
    rm -f /mnt/usb/load /mnt/usb/goodbye
    systemd-run --unit load --collect -p WorkingDirectory=/mnt/usb \
        -p 'ExecStop=sh -c "sleep 3; echo last words > goodbye"' \
        sh -c 'while dd if=/dev/zero of=load bs=64k count=200 conv=notrunc,fsync status=none; \
            do :; done'
    until [ -s /mnt/usb/load ]; do sleep 0.2; done
"""


def power_off_under_load(machine, drive):
    earlier = len(machine.console)
    machine.run(LOAD)
    machine.power_off()
    for trouble in ("Failed unmounting", "ordering cycle", "I/O error", "FAILED"):
        assert trouble not in machine.console[earlier:], machine.console[-6000:]
    assert stored(clean_copy(drive), "goodbye") == b"last words\n"


def await_mount(machine):
    machine.wait_until("systemctl -q is-active nbdcrypt-open@usb.target && mountpoint -q /mnt/usb")
    assert machine.run("cat /mnt/usb/hello").out == "hello\n"


def await_closing(machine):
    machine.wait_until("! pgrep -x 'nbdcrypt|nbdkit' && ! grep -q /mnt/usb /proc/mounts")
    assert machine.run("ls /dev/nbdcrypt || true").out == ""


def test_a_drive_follows_plugging_and_rebooting(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        enable = "nbdcrypt enable /dev/sda usb --key-file /root/key --mount /mnt/usb"
        assert machine.run(enable).out == "/dev/nbdcrypt/usb\n"
        assert machine.run("cat /mnt/usb/hello").out == "hello\n"
        assert "image = UUID=" in machine.run("cat /etc/nbdcrypt/usb.conf").out
        assert '"kernel"' in json.dumps(json.loads(machine.run("nbdcrypt status --json").out))

        assert machine.run("systemd-analyze verify --man=no nbdcrypt@usb.service").err == ""
        verdict = machine.run("systemd-analyze security nbdcrypt@usb.service").out.splitlines()[-1]
        print(verdict)
        assert float(re.search(r": (\d+\.\d)", verdict)[1]) < 5
        machine.run("""
            pid=$(systemctl show -P MainPID nbdcrypt@usb)
            [ "$(readlink /proc/$pid/ns/mnt)" = "$(readlink /proc/1/ns/mnt)" ]
        """)

        machine.run("systemctl daemon-reload; systemctl restart nbdcrypt@usb")
        await_mount(machine)
        machine.run(LOAD)
        machine.unplug_usb()
        await_closing(machine)
        machine.plug_usb(drive.path)
        await_mount(machine)
        power_off_under_load(machine, drive)

    with computer.boot(usb=drive.path) as machine:
        await_mount(machine)
        machine.power_off()

    with computer.boot() as machine:
        assert machine.run("systemctl is-system-running --wait").out == "running\n"
        assert machine.run("journalctl -qb -u 'nbdcrypt*' -u 'dev-disk*'").out == ""
        machine.plug_usb(drive.path)
        await_mount(machine)

        machine.run(LOAD)
        assert "in use by" in machine.run("nbdcrypt disable usb", status=5).err
        machine.run("systemctl stop load; nbdcrypt disable usb")
        await_closing(machine)
        machine.unplug_usb()
        machine.plug_usb(drive.path)
        assert machine.run("systemctl list-units --no-legend 'nbdcrypt*'").out == ""


def test_an_fstab_line(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        machine.run("""
            echo '/dev/nbdcrypt/usb /mnt/usb ext4 nofail,nosuid,nodev 0 2' >> /etc/fstab
            nbdcrypt enable /dev/sda usb --key-file /root/key
        """)
        await_mount(machine)
        assert "clean" in machine.run("journalctl -qb -u 'systemd-fsck@dev-nbdcrypt*'").out
        machine.run("systemctl stop nbdcrypt@usb")
        await_closing(machine)
        machine.run("systemctl start mnt-usb.mount")
        await_mount(machine)
        machine.power_off()

    with computer.boot(usb=drive.path) as machine:
        await_mount(machine)
        power_off_under_load(machine, drive)

    with computer.boot() as machine:
        machine.wait_until("systemctl -q is-active multi-user.target")
        assert "nbdcrypt@usb" in machine.run("systemctl list-jobs").out, "the boot waited for it"
        machine.plug_usb(drive.path)
        await_mount(machine)
        machine.run(LOAD)
        machine.unplug_usb()
        await_closing(machine)
        machine.plug_usb(drive.path)
        await_mount(machine)


def answer_prompt(machine, passphrase, name="typed"):
    machine.wait_until(f"grep -qs 'volume {name}' /run/systemd/ask-password/ask.*")
    socket = "$(sed -n s/^Socket=//p /run/systemd/ask-password/ask.*)"
    machine.run(f"/lib/systemd/systemd-reply-password 1 {socket}", input=passphrase + b"\n")


def test_every_source_of_keys_at_boot(computer, drive):
    names = ("sealed", "stored", "fetched", "typed")
    with computer.boot() as machine:
        machine.run(f"""
            {INSTALL}
            for name in {" ".join(names)}; do cp --sparse=always drive.img /srv/$name.img; done
            mkdir -p /etc/credstore /etc/credstore.encrypted
            cp /root/key /etc/credstore/stored
            systemd-creds encrypt /root/key /etc/credstore.encrypted/sealed
        """)
        failed = machine.run("nbdcrypt enable /srv/stored.img bad --key-credential none", status=4)
        assert "did not pass the credential" in failed.err and "not enabled" in failed.err
        assert machine.run("ls /etc/nbdcrypt; systemctl --failed --no-legend").out == ""

        machine.run("""
            nbdcrypt enable /srv/sealed.img sealed --key-credential sealed --mount /mnt/sealed
            nbdcrypt enable /srv/stored.img stored --key-credential stored --mount /mnt/stored
            nbdcrypt enable /srv/fetched.img fetched --key-command 'cat < /root/key' \
                --mount /mnt/fetched --route loop
            printf 'image = /srv/typed.img\\nmount = /mnt/typed\\n' > /etc/nbdcrypt/typed.conf
        """)
        machine.power_off()
        assert "FAILED" not in machine.console, machine.console[-6000:]

    with computer.boot() as machine:
        machine.wait_until("systemctl -q is-active multi-user.target")
        for name in names[:-1]:
            machine.wait_until(f"[ -e /mnt/{name}/hello ]")
        answer_prompt(machine, b"wrong")
        machine.wait_until("grep -qs 'try again' /run/systemd/ask-password/ask.*")
        answer_prompt(machine, PASSPHRASE)
        machine.wait_until("systemctl -q is-active nbdcrypt@typed && [ -e /mnt/typed/hello ]")
        assert PASSPHRASE.decode() not in machine.run("journalctl").out

        machine.run("nbdcrypt close stored")
        machine.wait_until("[ $(systemctl is-active nbdcrypt@stored) = inactive ]")
        machine.run("dpkg -i nbdcrypt.deb; cat /mnt/typed/hello; dpkg --remove nbdcrypt")
        await_closing(machine)


def test_sleep_under_load(computer, drive):
    with computer.boot() as machine:
        machine.run(f"""
            {INSTALL}
            {FORMAT} /srv/usb.img --size 64M
            nbdcrypt enable /srv/usb.img usb --key-file /root/key --mount /mnt/usb
            # Freeze every process, and wake a second later without stopping the devices.
            echo freezer > /sys/power/pm_test
            echo 1 > /sys/module/suspend/parameters/pm_test_delay
        """)
        machine.run(LOAD)
        for count in range(1, 6):
            machine.run("systemctl start suspend.target")
            stats = machine.run("cd /sys/power/suspend_stats; cat success fail").out
            assert stats.split() == [str(count), "0"], machine.console[-4000:]
            machine.wait_until("[ $(systemctl is-active nbdcrypt-sleep) = inactive ]")
            machine.run("rm /mnt/usb/load")
            machine.wait_until("[ -s /mnt/usb/load ]")
        log = machine.run("journalctl -qb -o cat -u nbdcrypt-sleep").out
        assert "Started" in log and "warning" not in log


def test_a_network_volume_closes_before_the_network(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        address = machine.serve_as_network("/dev/sda")
        machine.run(f"nbdcrypt enable '{address}' usb --key-file /root/key --mount /mnt/usb")
        await_mount(machine)
        power_off_under_load(machine, drive)


def test_a_killed_service_leaves_nothing(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        machine.run("nbdcrypt enable /dev/sda usb --key-file /root/key --mount /mnt/usb")
        machine.run(LOAD)
        machine.run("kill -KILL $(systemctl show -P MainPID nbdcrypt@usb)")
        machine.wait_until("systemctl -q is-failed nbdcrypt@usb")
        assert machine.run("grep /mnt/usb /proc/mounts || ls /run/nbdcrypt").out == ""
        await_closing(machine)
        assert "usb has failed" in machine.run("journalctl -qb -u nbdcrypt@usb").out
        machine.run("systemctl start nbdcrypt@usb")
        await_mount(machine)


def test_close_sees_a_program_that_has_the_device_open(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        machine.run("""
            nbdcrypt enable /dev/sda usb --key-file /root/key
            systemd-run --unit holder -p Type=exec -p StandardInput=file:/dev/nbdcrypt/usb sleep 1d
        """)
        for verb in ("close", "disable"):
            assert "in use by sleep" in machine.run(f"nbdcrypt {verb} usb", status=5).err
        machine.run("dd if=/dev/nbdcrypt/usb of=/dev/null bs=4k count=1 iflag=direct")
        machine.run("systemctl stop holder; nbdcrypt close usb")
        await_closing(machine)


def test_fat_partitions_belong_to_who_enabled_them(computer, drive):
    uuid = "0b5ad1a4-6f3c-4a52-9d0e-7c1b2e8f4a61"
    images = {"exfat": "PARTLABEL=My part", "vfat": f"PARTUUID={uuid}"}
    disk = drive.path.with_name("parts.img")
    with disk.open("wb") as file:
        file.truncate(100 * MIB)
    table = f'label: gpt\nsize=48M, name="My part"\nsize=48M, uuid={uuid}\n'
    run(tool("sfdisk"), disk, input=table.encode())
    with computer.boot(usb=disk) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda2 ]")
        session = Session(machine)
        for kind, image in images.items():
            arguments = f"'{image}' --key-file /root/key"
            machine.run(f"nbdcrypt format {arguments} --filesystem {kind} {' '.join(QUICK_KDF)}")
            session.run(f"sudo nbdcrypt enable {arguments} {kind} --mount /mnt/{kind}")
            assert f"image = {image}\n" in machine.run(f"cat /etc/nbdcrypt/{kind}.conf").out
            session.run(f"echo mine > /mnt/{kind}/file; sudo nbdcrypt close {kind}")
        machine.unplug_usb()
        machine.plug_usb(disk)
        for kind in images:
            machine.wait_until(f"systemctl -q is-active nbdcrypt@{kind}")
            assert session.run(f"cd /mnt/{kind}; echo too >> file; cat file") == "mine\ntoo\n"


def test_the_manual(computer, drive):
    page = (ROOT / "docs/service.md").read_text().replace("/dev/sda1", "/dev/sda")
    _, enable, credential, _, fstab = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    table = re.findall(r"^\| [^`|]* \| `(sudo [^`]*)`", page, re.MULTILINE)
    close, stop, start, log, check, apply, disable = table
    with computer.boot(usb=drive.path) as machine:

        def type_in(*commands):
            script = "\n".join(('sudo() { "$@"; }', *commands))
            return machine.run(script, input=PASSPHRASE + b"\n", timeout=300).out

        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        assert "active (running)" in type_in(enable)
        print(type_in("systemd-analyze security nbdcrypt@usb").splitlines()[-1])
        assert "key-file = /root/usb.key" in type_in(close, start, stop, start, log, check, apply)
        for other_way in (credential, fstab):
            type_in(disable, other_way)
            await_mount(machine)
        power_off_under_load(machine, drive)
