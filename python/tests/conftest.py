import subprocess
import sys
import textwrap

import pytest

import upfuse


@pytest.fixture
def db(tmp_path):
    with upfuse.connect(tmp_path / "db") as connection:
        yield connection


@pytest.fixture
def rows(db):
    """The rows of a table, in the order of its first column."""
    return lambda table="t": db.sql(f"SELECT * FROM {table} ORDER BY 1").fetchall()


@pytest.fixture
def types(db):
    """The types of a table's columns, by name."""
    return lambda table="t": {it[0]: it[1] for it in db.sql(f"SELECT * FROM {table}").description}


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, which must end well. Returns the lines that it printed."""

    def run(code):
        file = tmp_path / "script.py"
        file.write_text(textwrap.dedent(code))
        command = [sys.executable, file, tmp_path / "db"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout.splitlines()

    return run
