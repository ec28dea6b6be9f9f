"""Where a database lies, and the clock that upfuse sees there."""

import json
import os
import platform
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.failure import Failure
from mirror.servers import START_TIMEOUT_S, free_port

BUCKET = "soak"


def tool(name: str) -> Path:
    return Path(os.environ["UPFUSE_TEST_TOOLS"]) / name


def clean_environment() -> dict[str, str]:
    """The caller's own settings must not lead to a real account."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "MINIO_"))}


@contextmanager
def running(
    command: Sequence[str | Path], log: Path, variables: Mapping[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    environment = clean_environment() | dict(variables)
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
        ) as child,
    ):
        try:
            yield child
        finally:
            child.kill()


@dataclass(frozen=True)
class Place:
    location: str
    files: Path
    """The folder that holds the database's bytes."""
    clock: Path
    settings: Mapping[str, str]

    def set_clock(self, seconds_ahead: float) -> None:
        """A running process sees it within a second."""
        staged = self.clock.with_suffix(".new")
        staged.write_text(f"+{seconds_ahead:.0f}\n")
        staged.replace(self.clock)

    def variables(self) -> dict[str, str]:
        library = f"root/usr/lib/{platform.machine()}-linux-gnu/faketime/libfaketimeMT.so.1"
        return {
            "LD_PRELOAD": str(tool("faketime") / library),
            "FAKETIME_TIMESTAMP_FILE": str(self.clock),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            **self.settings,
        }

    def size(self) -> tuple[int, int]:
        """Files and bytes, while they come and go."""
        files = size = 0
        for folder, _, names in os.walk(self.files):
            for name in names:
                with suppress(FileNotFoundError):
                    size += (Path(folder) / name).stat().st_size
                    files += 1
        return files, size


@contextmanager
def in_folder(scratch: Path) -> Iterator[Place]:
    place = Place(str(scratch / "db"), scratch / "db", scratch / "clock", {})
    place.set_clock(0)
    yield place


@dataclass(frozen=True)
class Minio:
    port: int
    user: str
    secret: str


@contextmanager
def minio_server(scratch: Path) -> Iterator[Minio]:
    """A private MinIO with one bucket, which also takes unsigned requests."""
    server = Minio(free_port(), "soak", secrets.token_hex(12))
    address = f"127.0.0.1:{server.port}"
    command: list[str | Path] = [tool("minio") / "bin/minio", "server", "--quiet"]
    command += ["--address", address, "--certs-dir", scratch / "certs", scratch / "s3"]
    variables = {"MINIO_ROOT_USER": server.user, "MINIO_ROOT_PASSWORD": server.secret}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with running(command, scratch / "minio.log", variables):
        make_open_bucket(f"http://{address}/{BUCKET}", f"{server.user}:{server.secret}")
        yield server


@contextmanager
def on_minio(scratch: Path) -> Iterator[Place]:
    proxy_port, script = free_port(), Path(__file__).with_name("unsigned.py")
    with (
        minio_server(scratch) as server,
        running(
            [sys.executable, script, str(proxy_port), str(server.port)], scratch / "proxy.log", {}
        ),
    ):
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy_port}",
            "AWS_ACCESS_KEY_ID": "unused",
            "AWS_SECRET_ACCESS_KEY": "unused",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        place = Place(f"s3://{BUCKET}/db", scratch / "s3" / BUCKET, scratch / "clock", settings)
        place.set_clock(0)
        yield place


def make_open_bucket(url: str, keys: str) -> None:
    def put(query: str, body: str) -> bool:
        command = ["curl", "-fsS", "-X", "PUT", "--noproxy", "*", "--user", keys, "--data", body]
        command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "Content-Type: application/json"]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", url + query]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    deadline = time.monotonic() + START_TIMEOUT_S
    while not put("", ""):
        if time.monotonic() > deadline:
            raise Failure("MinIO does not start")
        time.sleep(0.3)
    resources = [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    if not put("?policy=", json.dumps({"Version": "2012-10-17", "Statement": [rule]})):
        raise Failure("MinIO refused the bucket's policy")
