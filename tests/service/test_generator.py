"""What systemd is told about each volume."""

import re
import shutil

import pytest
from support import BUILD, ROOT, run

UUID = "0b5ad1a4-6f3c-4a52-9d0e-7c1b2e8f4a61"


def generate(site):
    """Each generated file's lines, by its path; the volume's name is shortened to V."""
    output = site.tmp / "units"
    output.mkdir()
    err = site.nbdcrypt("service", "--generate", output).err
    return err, {
        str(path.relative_to(output)).replace(site.name, "V"): (
            [] if path.is_symlink() else path.read_text().replace(site.name, "V").splitlines()
        )
        for path in output.glob("*/*")
    }


def drop_in(units, unit="nbdcrypt@V.service"):
    return units[f"{unit}.d/50-nbdcrypt.conf"]


def wanted_by(units):
    return [path.split(".wants/")[0] for path in units if path.endswith("/nbdcrypt@V.service")]


# The names on the right are what systemd-escape and udev make of those on the left.
@pytest.mark.parametrize(
    ("image", "device"),
    [
        (f"UUID={UUID}", r"dev-disk-by\x2duuid-" + UUID.replace("-", r"\x2d")),
        ("LABEL=my é/x", r"dev-disk-by\x2dlabel-my\x5cx20\xc3\xa9\x5cx2fx"),
        ("PARTUUID=0B5AD1A4-01", r"dev-disk-by\x2dpartuuid-0b5ad1a4\x2d01"),
        ("PARTLABEL=My part", r"dev-disk-by\x2dpartlabel-My\x5cx20part"),
        ("/dev//disk/./by-id/usb-A_1.0:0", r"dev-disk-by\x2did-usb\x2dA_1.0:0"),
    ],
)
def test_only_its_drive_starts_a_service(site, image, device):
    site.configure(image=image)
    _, units = generate(site)
    assert wanted_by(units) == [f"{device}.device"]
    assert {f"BindsTo={device}.device", f"After={device}.device"} <= set(drop_in(units))


def test_an_image_waits_for_the_filesystems_that_it_needs(site):
    site.configure(image='/srv/100% "a"\\b', key_file="/keys/k", header="/h", mount="/mnt/a-b/")
    _, units = generate(site)
    assert wanted_by(units) == ["multi-user.target"]
    assert drop_in(units)[2:] == [
        r'RequiresMountsFor="/srv/100%% \"a\"\\b"',
        'RequiresMountsFor="/h"',
        'RequiresMountsFor="/keys/k"',
        'RequiresMountsFor="/mnt"',
        r"Before=mnt-a\x2db.mount",
    ]
    assert "Before=local-fs.target" in drop_in(units, "nbdcrypt-open@V.target")


@pytest.mark.parametrize(
    ("keys", "waits", "may_connect"),
    [
        ({}, False, False),
        ({"key_command": "clevis decrypt"}, False, True),
        ({"network": "yes"}, True, False),
        ({"image": "nbds://nas.example/disk"}, True, True),
        ({"image": "/srv/odd://name"}, False, False),
    ],
)
def test_the_network_is_only_for_those_that_need_it(site, keys, waits, may_connect):
    site.configure(**{"image": "/a"} | keys)
    _, units = generate(site)
    assert ("Wants=network-online.target" in drop_in(units)) == waits
    assert ("IPAddressAllow=any" in drop_in(units)) == may_connect
    assert ("Before=local-fs.target" in drop_in(units, "nbdcrypt-open@V.target")) != waits


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("image", ["/srv/disk.img", "nbd://nas.example/disk"])
def test_a_mounted_volume_makes_no_ordering_cycle(site, image):
    site.configure(image=image, mount="/mnt/usb")
    generate(site)
    units = site.tmp / "units"
    shutil.copy(ROOT / "systemd/nbdcrypt-open@.target", units)
    service = (BUILD / "systemd/nbdcrypt@.service").read_text()
    (units / "nbdcrypt@.service").write_text(re.sub(r"=/\S+/nbdcrypt ", "=/bin/true ", service))
    # A running system: the mount as systemd sees it, and an ordinary service for the network.
    (units / "mnt-usb.mount").write_text("[Mount]\nWhat=/dev/nbd0\nWhere=/mnt/usb\nType=ext4\n")
    (units / "wires.service").write_text(
        "[Unit]\nWants=network.target\nBefore=network.target\n[Service]\nExecStart=/bin/true\n"
    )
    (units / "running.target").write_text(
        f"[Unit]\nWants=nbdcrypt-open@{site.name}.target mnt-usb.mount wires.service\n"
        "Wants=local-fs.target remote-fs.target\n"
    )
    environment = site.environment | {"SYSTEMD_UNIT_PATH": f"{units}:"}
    verdict = run("systemd-analyze", "verify", "--man=no", "running.target", env=environment)
    assert "cycle" not in verdict.err and "nbdcrypt" not in verdict.err, verdict.err


def test_unmounting_may_take_as_long_as_stopping(site):
    site.configure(image="/a", mount="/mnt/own")
    site.fstab.write_text(
        f"/dev/nbdcrypt/{site.name} /mnt/listed ext4 nofail 0 2\n"
        f"/dev/nbdcrypt/{site.name} /mnt/timed ext4 nofail,x-systemd.mount-timeout=1h 0 2\n"
    )
    _, units = generate(site)
    service = (ROOT / "systemd/nbdcrypt@.service.in").read_text()
    (limit,) = re.findall(r"TimeoutStopSec=(.*)", service)
    for mount in ("mnt-own.mount", "mnt-listed.mount"):
        assert drop_in(units, mount)[-2:] == ["[Mount]", f"TimeoutSec={limit}"]
    assert "[Mount]" not in drop_in(units, "mnt-timed.mount")


def test_a_manual_volume_with_a_credential(site):
    site.configure(image="/a", auto="no", key_credential=site.name)
    _, units = generate(site)
    assert wanted_by(units) == []
    assert drop_in(units)[-2:] == ["[Service]", "LoadCredential=V"]


def test_fstab_lines_follow_the_service(site):
    site.configure(image="/a")
    site.fstab.write_text(
        f"/dev/nbdcrypt/{site.name} /mnt/my\\040disk ext4 defaults 0 2\n"
        f"/dev/nbdcrypt/{site.name} /mnt/later ext4 noauto 0 0\n"
        f"/dev/nbdcrypt/{site.name}2 /mnt/other ext4 nofail 0 2\n"
    )
    _, units = generate(site)
    for mount in (r"mnt-my\x20disk.mount", "mnt-later.mount"):
        assert "BindsTo=nbdcrypt@V.service" in drop_in(units, mount)
    wants = [line for line in drop_in(units, "nbdcrypt-open@V.target") if "Wants" in line]
    assert wants == [r"Wants=mnt-my\x20disk.mount"]
    assert not any("other" in path for path in units)
    warnings = site.check().err
    assert "/mnt/my disk stops the boot" in warnings and "later" not in warnings


def test_a_bad_file_costs_only_its_own_volume(site):
    site.configure(image="/a")
    (site.directory / "bad.conf").write_text("imgae = /b\n")
    (site.directory / "no name.conf").write_text("image = /c\n")
    (site.directory / "old.conf.disabled").write_text("image = /d\n")
    err, units = generate(site)
    assert "bad.conf:1: unknown key" in err and '"no name" cannot be the name' in err
    assert sorted(path for path in units if ".wants/" in path) == [
        "multi-user.target.wants/nbdcrypt@V.service",
        "multi-user.target.wants/nbdcrypt@bad.service",
    ]


def test_a_line_for_the_mount_helper_waits_for_its_key(site):
    site.directory.rmdir()
    site.fstab.write_text(
        f"UUID={UUID} /mnt/a nbdcrypt key-file=/keys/a\\040b,nofail 0 0\n"
        f"/b.img /mnt/b nbdcrypt x-systemd.mount-timeout=5,header=/h\\012Evil=1\n"
        f"/c.img /mnt/c ext4 defaults\n"
    )
    _, units = generate(site)
    assert len(units) == 2 and drop_in(units, "mnt-b.mount")[2:] == []
    assert drop_in(units, "mnt-a.mount")[2:] == [
        'RequiresMountsFor="/keys/a b"',
        "[Mount]",
        "TimeoutSec=15min",
    ]


@pytest.mark.parametrize(
    ("settings", "line", "hidden"),
    [
        (f"image = UUID={UUID.upper()}", "", True),
        ("image = LABEL=a b", "", True),
        ("image = /dev/sdz1", "", True),
        ("image = /dev/sdz", "", False),
        ("image = /dev/sdz1\nauto = no", "", False),
        ("nonsense", f'UUID="{UUID}" /m nbdcrypt nofail', True),
        ("", "/dev/sdz1 /m nbdcrypt noauto,x-systemd.automount", True),
        ("", "/dev/sdz1 /m nbdcrypt noauto", False),
        ("", "/dev/sdz1 /m ext4 defaults", False),
    ],
)
def test_udev_hides_from_the_desktop_only_what_opens_unasked(site, settings, line, hidden):
    site.file.write_text(settings)
    site.fstab.write_text(f"{line}\n")
    site.environment["DEVNAME"] = "/dev/sdz1"
    site.environment["DEVLINKS"] = rf"/dev/disk/by-uuid/{UUID} /dev/disk/by-label/a\x20b"
    done = site.nbdcrypt("service", "--udev", status=0 if hidden else 4)
    assert done.out + done.err == ""
