"""The Debian package, built on each supported release."""

import re

import pytest
from service import builds, roots
from support import run

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]


@pytest.fixture(params=roots.SUITES)
def suite(request):
    return request.param


def test_lintian_has_no_complaint(suite):
    report = builds.package(suite).with_name("lintian.txt").read_text()
    assert re.findall("^[EW]: .*", report, re.MULTILINE) == []


def test_the_package_is_whole(suite):
    listing = run("dpkg-deb", "--contents", builds.package(suite)).out
    for path in (
        "usr/bin/nbdcrypt",
        "sbin/mount.nbdcrypt",
        "sbin/umount.nbdcrypt",
        "nbdkit/filters/nbdkit-crypt-filter.so",
        "nbdkit/plugins/nbdkit-uring-plugin.so",
        "nbdcrypt/nbdcrypt-bridge",
        "nbdcrypt/nbdcrypt-mend.so",
        "systemd/system/nbdcrypt@.service",
        "systemd/system/sleep.target.wants/nbdcrypt-sleep.service",
        "systemd/system-generators/nbdcrypt-generator",
        "udev/rules.d/90-nbdcrypt.rules",
        "bash-completion/completions/nbdcrypt",
        "usr/share/nbdcrypt/fio/served.fio",
        "man1/nbdcrypt.1.gz",
        "man8/mount.nbdcrypt.8.gz",
        "man5/nbdcrypt.conf.5.gz",
    ):
        assert path in listing


def test_only_the_nbdkit_that_it_was_built_for_will_do(suite):
    version = roots.inside(roots.builder(suite), "nbdkit --version").out.split()[1]
    depends = run("dpkg-deb", "--field", builds.package(suite), "Depends").out
    limits = re.findall(r"nbdkit \((\S+) (\S+)\)", depends)

    def fits(candidate):
        compare = ("dpkg", "--compare-versions", candidate)
        return all(run(*compare, *limit, status=None).returncode == 0 for limit in limits)

    series, patch = version.rsplit(".", 1)
    assert fits(f"{version}-1") and fits(f"{version}-7+deb12u3")
    assert not fits(f"{series}.{int(patch) + 1}-1") and not fits(f"{series}.{int(patch) - 1}-1")
