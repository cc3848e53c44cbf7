"""MiniStack and moto, on loopback. `python -m benchmarks.peers` installs them."""

import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cloud import REGION, botocore_session
from tests.support.installation import run, until

# Each has an environment of its own, without Docker's library, so neither can start a container.
PEERS = Path(sys.prefix) / "peers"
PINS = {
    "ministack": "ministack==1.5.33 hypercorn==0.18.0",
    "moto": "moto==5.2.7 flask==3.1.3 flask-cors==6.1.0",
}
PORTS = {"ministack": 4566, "moto": 5000}
COMMANDS = {"ministack": ["ministack"], "moto": ["moto_server", "--host", "127.0.0.1"]}
SETTINGS = {
    "AUTH": "true",
    "BIND_HOST": "127.0.0.1",
    "LOG_LEVEL": "WARNING",
    "SFTP_ENABLED": "0",
    "IOT_MTLS_ENABLED": "0",
    "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
ROOT_KEYS = {"AccessKeyId": "test", "SecretAccessKey": "test"}


class Peer:
    def __init__(self, port):
        self.port = port

    def client(self, service, keys=ROOT_KEYS):
        return botocore_session().create_client(
            service,
            REGION,
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
        )

    def listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@contextmanager
def running(name):
    program, *arguments = COMMANDS[name]
    with tempfile.TemporaryDirectory() as folder:
        own = {"HOME": folder, "TMPDIR": folder, "DOCKER_HOST": f"unix://{folder}/absent"}
        with subprocess.Popen(
            [PEERS / name / "bin" / program, *arguments],
            env=SETTINGS | own,
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            try:
                peer = Peer(PORTS[name])
                until(peer.listens)
                yield peer
            finally:
                process.kill()


def install():
    for name, pins in PINS.items():
        folder, stamp = PEERS / name, PEERS / name / "stamp"
        if not stamp.exists() or stamp.read_text() != pins:
            print(f"  Installing {pins} ...")
            run(sys.executable, "-m", "venv", "--clear", folder)
            run(folder / "bin/pip", "install", *pins.split(), timeout=1200)
            stamp.write_text(pins)


if __name__ == "__main__":
    install()
