"""Moving one thread into a Linux namespace. Python has `os.setns` only from 3.12."""

import ctypes
import os
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)


def enter_namespace(path: str) -> None:
    """Move this thread. Other threads, and sockets made earlier, stay where they are."""
    with Path(path).open("rb") as namespace:
        if _LIBC.setns(namespace.fileno(), 0):
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), path)
