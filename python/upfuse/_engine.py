"""The native module that this process may use.

A fork keeps only the thread that calls it. The engine's pools would wait for the others for ever,
and any lock that those held stays held. So once a parent has used the engine, a child leaves that
copy alone, and loads another.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from upfuse import _native
from upfuse._errors import InterfaceError

_module: Any = _native
_is_used = False
_is_inherited = False
_loading = threading.Lock()


def native() -> Any:  # noqa: ANN401
    """The module `_native`, or a copy of it."""
    global _module, _is_used, _is_inherited
    if _is_inherited:
        with _loading:
            if _is_inherited:
                _module, _is_inherited = _load_copy(), False
    _is_used = True
    return _module


def refuse_if_inherited(noun: str, process: int) -> None:
    """Fails unless this is the `process` that made an object."""
    if process != os.getpid():
        raise InterfaceError(
            f"the {noun} belongs to the process that this one was forked from; call "
            "upfuse.connect again here"
        )


def _load_copy() -> object:
    from importlib.machinery import ExtensionFileLoader, ModuleSpec
    from importlib.util import module_from_spec

    try:
        # The system loads each file and name only once. This one stays open, to keep its name.
        copy = os.memfd_create("upfuse")
        with open(_native.__file__, "rb") as original:  # noqa: PTH123
            while os.sendfile(copy, original.fileno(), None, 1 << 30):
                pass
        loader = ExtensionFileLoader(_native.__name__, f"/proc/self/fd/{copy}")
        module = module_from_spec(ModuleSpec(loader.name, loader, origin=loader.path))
        loader.exec_module(module)
    except (AttributeError, ImportError, OSError) as error:
        raise InterfaceError(
            "this process was forked from one that had used upfuse, and cannot load an engine of "
            f"its own ({error}); start it with multiprocessing's 'spawn' or 'forkserver' method"
        ) from error
    return module


def _after_fork() -> None:
    global _is_inherited, _loading
    _is_inherited, _loading = _is_used, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
