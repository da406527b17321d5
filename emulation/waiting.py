"""Waiting for something that sends no signal."""

import time
from collections.abc import Callable
from typing import TypeVar

from hocket.emulation.errors import LabError

T = TypeVar("T")


def wait_for(probe: Callable[[], T | None], what: str, timeout_s: float = 30) -> T:
    """Call `probe` until it gives a true value, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout_s:.0f} s in vain for {what}")
        time.sleep(0.1)
    return found
