"""`enable` and `disable`, as far as they go without systemd."""

import os

import pytest
from support import MIB, Volume


def test_enable_writes_what_it_was_told_and_disable_undoes_it(site, volume):
    site.nbdcrypt(
        *("enable", volume.path.name, site.name, "--key-file", f"./{volume.key_file.name}"),
        *("--mount", "my #1", "--options", "noatime", "--readonly", "--key-slot", "0"),
        cwd=site.tmp,
    )
    assert site.check().settings == {
        "image": str(volume.path),
        "mount": f'"{site.tmp}/my #1"',
        "options": "noatime",
        "key-file": str(volume.key_file),
        "key-slot": "0",
        "readonly": "yes",
    }
    assert list(site.directory.iterdir()) == [site.file]
    assert site.file.stat().st_mode & 0o077 == 0

    written = site.file.read_text()
    again = site.nbdcrypt("enable", volume.path, site.name, status=5)
    assert f"nbdcrypt disable {site.name}" in again.err and site.file.read_text() == written

    site.nbdcrypt("disable", site.name)
    assert not site.file.exists()
    assert site.file.with_suffix(".conf.disabled").read_text() == written
    assert "is not enabled" in site.nbdcrypt("disable", site.name, status=4).err


@pytest.mark.parametrize(
    ("flags", "value"), [((), None), (("--direct",), "yes"), (("--direct", "--no-direct"), "no")]
)
def test_direct_has_three_values(site, volume, flags, value):
    site.nbdcrypt("enable", volume.path, site.name, *flags)
    assert site.check().settings.get("direct") == value


@pytest.mark.parametrize("start", ["", "./", ".//", ".///", "volumes/../"])
def test_a_relative_path_stays_below_the_working_directory(site, volume, start):
    (site.tmp / "volumes").mkdir(exist_ok=True)
    (site.tmp / "mnt").mkdir()
    paths = ("--mount", f"{start}mnt", "--key-file", f"{start}{volume.key_file.name}")
    site.nbdcrypt("enable", volume.path, site.name, *paths, cwd=site.tmp)
    written = site.check().settings
    assert (written["mount"], written["key-file"]) == (f"{site.tmp}/mnt", str(volume.key_file))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root is run by sudo")
def test_the_user_behind_sudo_is_kept_as_the_owner(site, volume):
    site.environment |= {"SUDO_UID": "1234", "SUDO_GID": "567"}
    site.nbdcrypt("enable", volume.path, site.name, "--mount", site.tmp / "mnt")
    assert site.check().settings["owner"] == "1234:567"
    site.nbdcrypt("disable", site.name)
    site.nbdcrypt("enable", volume.path, site.name)
    assert "owner" not in site.check().settings


def test_a_plain_volume_keeps_its_parameters(site):
    image, key = site.tmp / "plain.img", site.tmp / "key"
    image.write_bytes(bytes(MIB))
    key.write_bytes(bytes(range(64)))
    numbers = {"key-size": "512", "sector-size": "1024", "offset": "16", "skip": "8"}
    given = {"type": "plain", "cipher": "aes-xts-plain64", "key-file": str(key)} | numbers
    flags = [f"--{name}={value}" for name, value in given.items()]
    site.nbdcrypt("enable", image, site.name, *flags, "--iv-large-sectors")
    assert site.check().settings == given | {"image": str(image), "iv-large-sectors": "yes"}


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--key-file", "disk.img"], None, "disk.img"),
        (["--key-command", "printf wrong"], 2, "disk.img"),
        (["--key-command", "exit 7"], 4, "failed with status 7"),
        (["--key-file", "-"], 1, "standard input"),
        (["--key-file", "disk.key", "--key-command", "true"], 1, "only one of"),
        (["--mount", "-"], 1, "not an absolute path"),
        (["--options", "ro"], 1, "needs --mount"),
        (["--mount", "/mnt\nkey-command = id"], 1, "on one line"),
        (["--key-credential", "a b"], 1, "name of a credential"),
    ],
)
def test_a_refusal_leaves_nothing_behind(site, volume, arguments, status, complaint):
    done = site.nbdcrypt("enable", volume.path, site.name, *arguments, status=status, cwd=site.tmp)
    assert done.returncode != 0 and complaint in done.err
    assert list(site.directory.iterdir()) == []


def test_only_a_closed_volume_with_a_good_name_is_enabled(site):
    volume = Volume.format(site.tmp / "disk.img")
    site.nbdcrypt("enable", volume.key_file, site.name, status=4)
    site.nbdcrypt("enable", volume.path, "../up", status=1)
    with volume.serve():
        site.nbdcrypt("enable", volume.path, site.name, status=5)
    assert list(site.directory.iterdir()) == []
