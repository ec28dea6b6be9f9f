"""A mirror in the same process, of a MariaDB server that `scripts/test` installs."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

import upfuse


@pytest.fixture
def source(tmp_path):
    """The URL of a server of its own, and a function that runs SQL there."""
    home = Path(os.environ["UPFUSE_TEST_TOOLS"], "mariadb")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    common = ["--no-defaults", f"--basedir={home}/root/usr", f"--datadir={tmp_path}/data"]
    common += ["--innodb-log-file-size=16M", "--innodb-use-native-aio=OFF", f"--tmpdir={tmp_path}"]
    common += ["--user=root"] * (os.geteuid() == 0)
    install = [home / "bin/mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
    subprocess.run(install, check=True, capture_output=True)
    options = ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1", "--socket=socket"]
    options += ["--bind-address=127.0.0.1", f"--port={port}"]

    def run(sql, check=True):
        client = [home / "bin/mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-uroot"]
        return subprocess.run([*client, "-e", sql], check=check, capture_output=True).returncode

    with subprocess.Popen([home / "bin/mysqld", *common, *options]) as server:
        try:
            while run("CREATE DATABASE shop", check=False) != 0:
                assert server.poll() is None
                time.sleep(0.1)
            yield f"mysql://root@127.0.0.1:{port}/shop", run
        finally:
            server.kill()


def test_a_mirror_copies_follows_stops_and_detaches(db, rows, source):
    url, run = source
    run("CREATE TABLE shop.t (id INT PRIMARY KEY, secret INT); INSERT INTO shop.t VALUES (1, 2)")
    with pytest.raises(upfuse.ProgrammingError, match="workers must be from 1"):
        db.mirror(url, workers=0)
    with pytest.raises(upfuse.DatabaseError, match="nope"):
        db.mirror(url.replace("shop", "nope"))
    done = db.mirror(url, exclude=["t.secret"], until_caught_up=True)
    assert (done.name, done.status["rows_copied"]) == ("shop", 1)
    assert any("Copied table t" in note for note in done.notes)

    with db.mirror(url) as mirror:
        run("INSERT INTO shop.t VALUES (3, 4)")
        # A read waits for what the source had when it began.
        assert rows("shop.t") == [(1,), (3,)]
        assert not mirror.wait(timeout=0)
        with pytest.raises(upfuse.DatabaseError, match="mirror"):
            db.upsert("shop.t", [{"id": 5}])
    assert mirror.status["phase"] == "stopped"

    other = db.duplicate()
    left_running = other.mirror(url)
    other.close()
    assert left_running.wait()
    db.detach_mirror(url)
    assert db.upsert("shop.t", [{"id": 5}]).added == 1
