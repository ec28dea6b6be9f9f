"""The `upfuse` command, on the package's own copy of the engine."""

import os
import signal
import sys

from upfuse import _native


def main() -> None:
    """Runs the command in a process that is set up as a Rust program's would be."""
    # Python's handler would only raise its exception once the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # If a standard stream is closed, a file of the database would take its number, and its output.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    sys.exit(_native.run_command(["upfuse", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
