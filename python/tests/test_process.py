"""Threads, Ctrl-C, fork, the interpreter's start and end, and the command."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa
import pytest

import upfuse

ENDLESS = "SELECT count(*) FROM numbers(1000000000000000) WHERE number % 7 = 9"
COMMAND = [sys.executable, "-m", "upfuse"]


def test_threads_share_a_connection(db):
    db.upsert("t", [{"id": -1, "v": 0}], on="id")

    def work(number):
        db.upsert("t", [{"id": number, "v": number}])
        with db.transaction():
            (total,) = db.sql("SELECT v FROM t WHERE id = -1").fetchone()
            db.upsert("t", [{"id": -1, "v": total + 1}])
        return db.sql("SELECT v FROM t WHERE id = ?", [number]).fetchone()[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == list(range(16))
    assert db.sql("SELECT v FROM t WHERE id = -1").fetchone() == (16,)


def test_another_thread_runs_meanwhile_and_can_interrupt(db):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(db.sql, ENDLESS)
        while not db._waits._rows:
            time.sleep(0.01)
        assert db.sql("SELECT 1").fetchone() == (1,)
        db.interrupt()
    with pytest.raises(upfuse.OperationalError, match="cancelled"):
        running.result()

    def records():
        yield {"id": 1}
        db.interrupt()

    with pytest.raises(upfuse.OperationalError, match="cancelled"):
        db.upsert("t", records(), on="id")
    assert db.sql("SHOW TABLES").fetchall() == []


@contextmanager
def ctrl_c_in(function):
    """Presses Ctrl-C once the main thread is in `function`, and expects the exception."""

    def press(main=threading.get_ident()):  # noqa: B008
        seen = 0
        while seen < 5:
            seen = seen + 1 if sys._current_frames()[main].f_code.co_name == function else 0
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=press, daemon=True)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        yield
    thread.join()
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_cancels_and_the_connection_goes_on(db):
    def stream(result):
        pa.table(result)

    with ctrl_c_in("_run"):
        db.sql(ENDLESS)
    with ctrl_c_in("_run"):
        db.sql(f"CREATE TABLE t AS {ENDLESS}")
    late = f"SELECT 1 UNION ALL {ENDLESS}"
    with ctrl_c_in("_collect"):
        db.sql(late).arrow()
    with ctrl_c_in("stream"):
        try:
            stream(db.sql(late))
        finally:
            time.sleep(0)
    with ctrl_c_in("_frame"):
        db.upsert("t", db.sql(late), on="1")
    assert db.sql("SHOW TABLES").fetchall() == []


def test_a_forked_child_connects_anew_while_its_parent_is_busy(script):
    assert script(f"""
        import gc, multiprocessing, os, sys, threading, warnings
        import upfuse

        warnings.simplefilter("ignore", DeprecationWarning)

        def write(db, start):
            keys = db.sql("SELECT number + ? AS id FROM numbers(70000)", [start])
            db.upsert("t", keys, on="id")

        def child(start):
            global db, result
            for call in (lambda: db.sql("SELECT 1"), result.fetchall):
                try:
                    call()
                except upfuse.InterfaceError as error:
                    assert "forked" in str(error)
                else:
                    raise AssertionError
            db.close()
            del db, result, call
            gc.collect()
            with upfuse.connect(sys.argv[1]) as own:
                write(own, start)
                if (grandchild := os.fork()) == 0:
                    os._exit(upfuse.connect(sys.argv[1]).sql("SELECT 7").fetchone()[0])
                return os.waitstatus_to_exitcode(os.waitpid(grandchild, 0)[1])

        db = upfuse.connect(sys.argv[1])
        write(db, 0)
        result = db.sql("SELECT * FROM t")
        busy = threading.Thread(target=db.sql, args=["CREATE TABLE u AS {ENDLESS}"], daemon=True)
        reader = db.duplicate()
        busy.start()
        while db._lock.acquire(blocking=False):
            db._lock.release()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(child, [70000]))
        print(reader.sql("SELECT count(*) FROM t").fetchone(), len(result.fetchall()))
        threading.excepthook = lambda _: None
    """) == ["[7]", "(140000,) 70000"]


def test_the_interpreter_ends_with_work_under_way(script, tmp_path):
    script(f"""
        import sys, threading
        import numpy, pyarrow, upfuse

        db = upfuse.connect(sys.argv[1])
        db.upsert("t", [{{"id": 1}}], on="id")
        db.register("f", pyarrow.table({{"n": numpy.arange(200_000)}}))
        unread = db.sql("SELECT * FROM f a, f b")
        reader = pyarrow.RecordBatchReader.from_stream(db.sql("SELECT * FROM f a, f b"))
        reader.read_next_batch()
        threading.excepthook = lambda _: None
        threading.Thread(target=db.duplicate().sql, args=["{ENDLESS}"], daemon=True).start()
        db.begin()
        db.sql("DELETE FROM t")
    """)
    assert upfuse.connect(tmp_path / "db").sql("SELECT * FROM t").fetchall() == [(1,)]


def test_no_library_is_needed_and_connecting_starts_no_thread(script):
    assert script("""
        import os, sys
        sys.modules.update(dict.fromkeys(["numpy", "pandas", "polars", "pyarrow"]))
        import upfuse

        db = upfuse.connect(sys.argv[1])
        print(len(os.listdir("/proc/self/task")))
        db.upsert("t", [{"id": 1, "tags": ["a"]}], on="id")
        print(db.sql("SELECT * FROM t").fetchall())
        try:
            db.sql("SELECT 1").df()
        except ImportError as error:
            print(error)
    """) == ["1", "[(1, ['a'])]", "df() needs pandas: pip install pandas"]


def test_pandas_works_without_pyarrow(script):
    assert script("""
        import sys
        sys.modules["pyarrow"] = None
        import pandas, upfuse

        db = upfuse.connect(sys.argv[1])
        frame = pandas.DataFrame({"id": [1, 2], "s": ["a", None], "n": pandas.array([None, 1])})
        db.upsert("t", frame, on="id")
        print(db.sql("SELECT * FROM t ORDER BY id").df().equals(frame))
    """) == ["True"]


def test_a_database_in_a_bucket(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["UPFUSE_TEST_S3_ENDPOINT"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    location = f"s3://{os.environ['UPFUSE_TEST_S3_BUCKET']}/python-{os.urandom(8).hex()}"
    with upfuse.connect(location) as db:
        db.upsert("t", [{"id": 1}], on="id")
    assert upfuse.connect(location).sql("SELECT * FROM t").fetchall() == [(1,)]


def command(*words, **options):
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr


def test_the_command_has_its_streams_and_statuses(tmp_path):
    status, _, said = command("replace", tmp_path, "t", "-", "--on", "id", input="id,v\n1,a\n")
    assert status == 0 and "t: 1 row added" in said
    assert command("sql", tmp_path, "--format", "csv", input="SELECT * FROM t")[1] == "id,v\n1,a\n"
    assert command("sql", tmp_path, "-c", "SELECT nope")[0] == 1
    assert command("--version")[:2] == (0, f"upfuse {upfuse.__version__}\n")
    status, _, said = command("nope", "mysql://user:secret@host/db")
    assert status == 2 and "Usage: upfuse " in said
    assert "secret" not in command("mysql://user:secret@host/db")[2]


@pytest.mark.parametrize("ending", ["Ctrl-C", "closed pipe"])
def test_the_command_ends_when_it_is_told_to(tmp_path, ending):
    words = ["sql", tmp_path, "--format", "csv", "-c", "SELECT * FROM numbers(1000000000000000)"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *words], **pipes) as running:
        assert running.stdout.readline() == "number\n"
        if ending == "Ctrl-C":
            running.send_signal(signal.SIGINT)
            said = running.communicate()[1]
            assert running.returncode == 1 and "cancelled" in said and "Traceback" not in said
        else:
            running.stdout.close()
            assert (running.stderr.read(), running.wait()) == ("", 0)
