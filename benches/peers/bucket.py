"""A private MinIO behind a delay, and tables that are put into it."""

import http.client
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote
from xml.etree import ElementTree

from harness.disk import IMMUTABLE_SUFFIXES
from harness.failure import Failure
from mirror.servers import free_port
from soak.places import BUCKET, clean_environment, minio_server, running

ROUND_TRIP_S = 0.02


@dataclass(frozen=True)
class Bucket:
    port: int
    """MinIO's own, without the delay."""
    tally: Path
    """The proxy adds a byte to it for each request."""

    def requests(self) -> int:
        return self.tally.stat().st_size

    def restore(self, folder: Path) -> str:
        """Makes a prefix hold the files of `folder` and no others, and gives its URL."""
        prefix = f"{folder.parent.name}-{folder.name}"
        files = filter(Path.is_file, folder.rglob("*"))
        wanted = {f"{prefix}/{path.relative_to(folder)}": path for path in files}
        stored = set(self._keys(f"{prefix}/"))
        for key in stored - wanted.keys():
            self._call("DELETE", f"/{quote(key)}")
        for key, path in wanted.items():
            if key not in stored or not key.endswith(IMMUTABLE_SUFFIXES):
                self._call("PUT", f"/{quote(key)}", path.read_bytes())
        return f"s3://{BUCKET}/{prefix}"

    def _keys(self, prefix: str, after: str = "") -> list[str]:
        query = f"?list-type=2&prefix={quote(prefix)}&start-after={quote(after)}"
        page = ElementTree.fromstring(self._call("GET", query))
        keys = [key.text or "" for key in page.iterfind("{*}Contents/{*}Key")]
        return keys and keys + self._keys(prefix, keys[-1])

    def _call(self, method: str, path: str, body: bytes | None = None) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, f"/{BUCKET}{path}", body)
            response = connection.getresponse()
            answer = response.read()
        if response.status >= 300:
            raise Failure(f"MinIO answers {method} {path} with {response.status}: {answer[:200]!r}")
        return answer


@contextmanager
def delayed_bucket(scratch: Path) -> Iterator[Bucket]:
    """Meanwhile, the environment leads every engine to the proxy and to nothing else."""
    proxy_port, tally = free_port(), scratch / "requests"
    tally.touch()
    with minio_server(scratch) as server:
        script = Path(__file__).parents[1] / "reads/proxy.py"
        proxy = [sys.executable, script, proxy_port, server.port, ROUND_TRIP_S / 2, tally]
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy_port}",
            "AWS_ACCESS_KEY_ID": server.user,
            "AWS_SECRET_ACCESS_KEY": server.secret,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }
        with (
            running(list(map(str, proxy)), scratch / "proxy.log", {}),
            patch.dict(os.environ, clean_environment() | settings, clear=True),
        ):
            yield Bucket(server.port, tally)
