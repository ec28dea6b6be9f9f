"""Runs a program and measures it from outside."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.failure import Failure

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    output: str


def run_process(what: str, command: Sequence[str | Path], timeout_s: float) -> Finished:
    """Times `command` from before its start until it has exited."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        watchdog = threading.Timer(timeout_s, child.kill)
        watchdog.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
        finally:
            watchdog.cancel()
            child.kill()

        if child.returncode != 0:
            if seconds >= timeout_s:
                raise Failure(f"{what} was stopped after {timeout_s:g} s; see --timeout")
            errors.seek(0)
            last_words = errors.read().decode(errors="replace").strip()[-1000:]
            raise Failure(f"{what} ended with status {child.returncode}: {last_words}")
        output.seek(0)
        return Finished(seconds, usage.ru_maxrss * MAXRSS_UNIT_BYTES, output.read().decode())
