"""An ordinary user's work on the fuse route, with each Debian's own fuse2fs."""

import contextlib
import re
from typing import NamedTuple

import pytest
from service.guests import Session
from support import QUICK_KDF, ROOT

pytestmark = [pytest.mark.full, pytest.mark.vm, pytest.mark.unsanitized]

MOUNT = "nbdcrypt mount ~/vault.img ~/vault --key-file ~/key --route fuse"
CLOSE = "cd; nbdcrypt close vault"


def fsck(options):
    return f'/sbin/e2fsck {options} "$(nbdcrypt open ~/vault.img --key-file ~/key)"'


@contextlib.contextmanager
def user_of(computer):
    """Yield a function that runs a script as a user who has made vault.img, and never uses sudo."""
    with computer.boot() as machine:
        machine.run("dpkg -i nbdcrypt.deb")
        session = Session(machine)

        def user(script):
            machine.run("cat > ~pat/script; chmod 644 ~pat/script", input=script.encode())
            return session.run("LC_ALL=C sh -e script")

        user(f"""
            (umask 077; echo secret > key)
            nbdcrypt format vault.img --size 32M --filesystem ext4 --key-file key \\
                {" ".join(QUICK_KDF)}
        """)
        yield user


TREE = r"""
    mkdir -p tree/deep/er/still tree/empty tree/private; cd tree
    seq 200000 > deep/numbers; head -c 300000 /dev/urandom > deep/er/noise; : > nothing
    for name in 'a space' -dash 'ü 日本' "$(printf 'new\nline')" "$(printf 'bad\377')" \
        "$(printf %0255d 7)" '*?\"'; do echo "$name" > "./$name"; done
    for mode in 400 640 666 755 4711; do echo $mode > private/$mode; chmod $mode private/$mode; done
    ln -s deep/numbers near; ln -s /nowhere/$(printf %0100d 0) dangling; ln deep/er/noise twin
    touch -d 2001-02-03 nothing; touch -hd 2002-03-04 near
    mkfifo pipe; chmod 700 private; chmod 1777 empty; chmod 555 deep/er/still
"""

# With these dates, the same history has the same hashes wherever it is made.
GIT = """
    export GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z
    git clone -q --no-local ~/origin repository; cd repository
    git switch -qc topic; seq 5 > deep/numbers.new; mv deep/numbers.new deep/numbers
    git mv nothing something; git commit -qam 'Shorten and rename'
    git switch -q main; git rm -qr private; git commit -qm Remove
    git merge -q --no-edit topic; git gc -q --prune=now
"""

# Two writers at once, while a third connection keeps its snapshot; then databases that go again.
SQLITE = """
    sqlite3 data.db 'PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, body)'
    cat > ~/writers <<'END'
    for first in 1 2; do
        { echo .timeout 100000; seq -f "INSERT INTO t SELECT value + %g00, printf('%%.900c', value)
            FROM generate_series(0, 19);" $first 2 30; } | sqlite3 -bail data.db &
    done; wait
END
    sqlite3 -bail data.db 'BEGIN; SELECT count(*) FROM t' '.shell sh ~/writers' \\
        'SELECT count(*) FROM t; COMMIT; SELECT count(*) FROM t' 'DELETE FROM t WHERE id % 3 = 0'
    for number in $(seq 10); do
        sqlite3 gone.db 'PRAGMA journal_mode = WAL; CREATE TABLE t (x)' > /dev/null; rm gone.db
    done
"""

DESCRIBE = r"""
    ls -A | grep -vx lost+found
    sqlite3 data.db 'PRAGMA integrity_check; PRAGMA journal_mode' .sha3sum
    git -C repository fsck --strict --no-progress; git -C repository status --short
    git -C repository for-each-ref; find . -name '.fuse_hidden*'
    cd copy
    find . -printf '%p %y %m %Ts %l\n' -type f -printf '%p has %n names\n' | sort
    find . -type f -exec sha256sum {} + | sort
"""


def test_git_sqlite_and_rsync_come_back_identical(computer):
    with user_of(computer) as user:
        user(f"""
            {TREE}
            git config --global user.name Pat; git config --global user.email pat@example.org
            git init -qb main ~/origin; git --git-dir ~/origin/.git add .
            git --git-dir ~/origin/.git commit -qm Begin
            mkdir ~/plain; {MOUNT}
        """)
        for place in ("plain", "vault"):
            user(f"rsync -aH tree/ {place}/copy; cd {place}; {GIT}")
            assert user(f"cd {place}; {SQLITE}").split() == ["wal", "0", "0", "600"]
        expected = user(f"cd plain; {DESCRIBE}")
        assert expected.startswith("copy\ndata.db\nrepository\nok\nwal\n")
        user(f"{CLOSE}; {fsck('-fn')}; {CLOSE}; {MOUNT}")
        assert user(f"cd vault; {DESCRIBE}") == expected
        assert user("rsync -ai --checksum --delete tree/ vault/copy") == ""
        user(f"{CLOSE}; {fsck('-fn')}; {CLOSE}")


class Probe(NamedTuple):
    """The script prints one of two answers. The way round follows it, and must succeed."""

    script: str
    faulty: str
    sound: str
    way_round: str = ""


# "stored NAME" looks beneath fuse2fs. "fill FILE" writes 1,024 blocks in a scattered order, and
# prints how many bytes come back wrong.
PRELUDE = r"""
    device=$XDG_RUNTIME_DIR/nbdcrypt/vault/fuse/volume
    stored() { /sbin/debugfs -cR "ls -p ${PWD#~/vault}" $device 2>&1 | grep -q "/$1/"; }
    fill() {
        perl -e 'open F, "+<", shift; for (0..1023) {
            sysseek F, $_ * 389 % 1024 * 4096, 0; syswrite F, "x" x 4096 }' $1
        dd if=$1 iflag=nocache count=0 status=none; tr -d x < $1 | wc -c
    }
"""

# By the first words of their rows in the manual.
PROBES = {
    "Hard links to one file": Probe(
        """perl -e 'open A, ">>a"; link "a", "b"; open B, ">>b";
            syswrite A, "1"; syswrite B, "2"'; cat b""",
        "2",
        "12",
    ),
    # Several tries, in case the mount is written out for being idle.
    "`sync` and": Probe(
        "for n in 1 2 3; do mkdir $n; sync; sync -f .; stored $n || { echo lost; break; }; done",
        "lost",
        "",
        "mkdir kept; sync ~/vault/old; stored kept",
    ),
    "The journal": Probe(
        """
        echo data | dd of=a conv=fsync status=none
        /sbin/dumpe2fs -fh $device 2> /dev/null | grep -c '^Journal start: *0$' || :
        """,
        "1",
        "0",
    ),
    "Modes become": Probe(
        """
        mkdir ~/modes; echo a > ~/modes/f; chmod 754 ~/modes; chmod 644 ~/modes/f
        rsync -a ~/modes/ rsync; tar -cC ~ modes | tar -x
        cp -a ~/modes cp; cp -p ~/modes/f p; mv ~/modes mv
        stat -c %a cp cp/f p mv mv/f
        """,
        "700 600 600 700 600",
        "754 644 644 754 644",
        """[ "$(stat -c %a rsync rsync/f modes modes/f | xargs)" = '754 644 754 644' ]""",
    ),
    "`sed -i`": Probe("echo a > a; sed -i s/a/b/ a; stat -c %a a", "600", "644"),
    "Times are": Probe("touch -d @1000.5 a; stat -c %.1Y a", "1000.0", "1000.5"),
    "Inode numbers": Probe("touch a; ln a b; stat -c %i a b | uniq | wc -l", "2", "1"),
    "New directories": Probe(
        "umask 0; mkdir a; stat -c %a a", "755", "777", "chmod 777 a; [ $(stat -c %a a) = 777 ]"
    ),
    "Read-only files": Probe(
        "echo 1 > a; chmod 444 a; echo 2 | tee -a a > /dev/null 2>&1 || :; cat a",
        "1 2",
        "1",
        f"""
        here=$PWD; {CLOSE}; {MOUNT} --options default_permissions
        if echo 3 | tee -a $here/a; then exit 1; fi; {CLOSE}; {MOUNT}
        """,
    ),
    "A deleted file": Probe(
        "mkdir d; echo kept > d/a; { rm d/a; ls -A d | cut -c -12; rmdir d 2>&- || cat; } < d/a",
        ".fuse_hidden kept",
        "",
        "timeout 60 sh -c 'until rmdir d; do sleep 0.1; done'",
    ),
    "Renaming fails": Probe(
        """
        touch a; for size in 1M 4k; do dd if=/dev/zero of=$size bs=$size 2> /dev/null || :; done
        mv a b 2> /dev/null || :; ls a b 2> /dev/null || :
        """,
        "a",
        "b",
        "rm 1M 4k; mv a b",
    ),
}

MENDED = {
    "Overwriting a file": Probe(
        "echo 12345 > a; echo x > a; cat a; echo y > b; cp b a; cat a", "x 345 y 345", "x y"
    ),
    "`fsync` of a directory": Probe(
        "for n in 1 2 3; do mkdir $n; sync $n ../old; stored $n || { echo lost; break; }; done",
        "lost",
        "",
    ),
    "Changes stay": Probe("mkdir a; sleep 15; stored a || echo lost", "lost", ""),
    # These two damage the filesystem, so they come last.
    "Filling a preallocated file": Probe(
        "fallocate --posix -l 4M a; [ $(fill a) = 0 ] || echo lost", "lost", ""
    ),
    "A name of over 255 bytes": Probe(
        """
        mkdir cut bad; echo kept > bad/a
        touch cut/$(printf %0300d 0) bad/$(printf %0256d 0) 2> /dev/null || :
        ls cut | wc -L; ls bad > /dev/null 2>&1 || echo unreadable
        """,
        "44 unreadable",
        "0",
    ),
}

UNMENDED_MOUNT = rf"""
    mkdir bare; printf '#!/bin/sh\nLD_PRELOAD= exec %s "$@"\n' $(command -v fuse2fs) > bare/fuse2fs
    chmod +x bare/fuse2fs; PATH=~/bare:$PATH {MOUNT}
"""

SOUND = """
    echo old > old; setfattr -n user.note -v kept old; flock old sh -c '! flock -n old true'
    echo end | dd of=large bs=1M seek=5000 status=none
    yes | head -c 20000 > holed; fallocate --punch-hole -o 100 -l 10000 holed
"""
STILL_SOUND = """
    [ $(getfattr --only-values -n user.note old) = kept ]
    [ $(stat -c %s large) = 5242880004 ]; [ $(tail -c 4 large) = end ]
    [ $(tr -d '\\0' < holed | wc -c) = 10000 ]
"""


def documented_faults(version):
    """Whether this version has each probe's fault, by the manual."""
    lines = (ROOT / "docs/fuse2fs.md").read_text().splitlines()
    heading, *rows = (line[2:].split(" | ") for line in lines if line.startswith("| "))
    assert version in heading, f"the manual has no column for fuse2fs {version}"
    faults = {}
    for row in (row for row in rows if row[0] != heading[0]):
        (words,) = (words for words in PROBES | MENDED if row[0].startswith(words))
        faults[words] = {"yes": True, "no": False}[row[heading.index(version)]]
    return faults


def assert_faults(user, probes, faults, directory):
    seen, expected = {}, {}
    for number, (words, probe) in enumerate(probes.items()):
        place = f"vault/{directory}{number}"
        enter = f"{PRELUDE}\numask 022; mkdir -p {place}; cd {place}\n"
        seen[words] = " ".join(user(enter + probe.script).split())
        expected[words] = probe.faulty if faults[words] else probe.sound
        if seen[words] == probe.faulty:
            user(enter + probe.way_round)
    assert seen == expected


def test_the_manual_has_the_faults_of_each_fuse2fs(computer):
    with user_of(computer) as user:
        version = re.search(r"^fuse2fs (\S+)", user("fuse2fs -V"), re.MULTILINE)[1]
        faults = documented_faults(version)
        assert "warning" not in user(MOUNT)
        user(f"cd vault; {SOUND}\n{CLOSE}; {MOUNT}; cd vault; {STILL_SOUND}")
        assert_faults(user, PROBES, faults, "left")
        assert_faults(user, MENDED, dict.fromkeys(MENDED, False), "mended")
        user(f"{CLOSE}; {fsck('-fn')}; {CLOSE}")
        assert "has not loaded the library" in user(UNMENDED_MOUNT)
        assert_faults(user, MENDED, faults, "bare")
