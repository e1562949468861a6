"""A Tang server on loopback, and volumes that are bound to it."""

import contextlib
import json
import socket
import subprocess
import threading

from luks.oracle import cryptsetup, key_add
from support import run

TANGD = "/usr/libexec/tangd"


class Tang:
    """While .refusals is above 0 it hangs up, and counts that down. .requests counts the others."""

    def __init__(self, directory):
        self.directory, self.refusals, self.requests = directory, 0, 0
        for name, algorithm in (("sign", "ES512"), ("exchange", "ECMR")):
            template = json.dumps({"alg": algorithm})
            run("jose", "jwk", "gen", "-i", template, "-o", directory / f"{name}.jwk")
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.thread = threading.Thread(target=self._serve)
        self.thread.start()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self.listener.accept()[0] as client:
                    if self.refusals > 0:
                        self.refusals -= 1
                        continue
                    self.requests += 1
                    streams = {"stdin": client, "stdout": client, "stderr": subprocess.DEVNULL}
                    subprocess.run([TANGD, self.directory], **streams)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()

    def seal(self, secret):
        """The JWE, as a token holds it."""
        pin = ("tang", json.dumps({"url": self.url}), "-y")
        compact = run("clevis", "encrypt", *pin, input=secret).stdout
        return json.loads(run("jose", "jwe", "fmt", "-i-", input=compact).stdout)


def add_token(volume, keyslots, kind="clevis", **members):
    token = {"type": kind, "keyslots": [str(number) for number in keyslots]} | members
    cryptsetup("token", "import", volume.path, input=json.dumps(token).encode())


def bind(volume, jwe):
    """Give keyslot 1 the key "bound", which jwe holds."""
    key_add(volume, "bound")
    add_token(volume, [1], jwe=jwe)
    return volume
