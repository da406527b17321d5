"""What the compiled loops share."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Channels = NDArray[np.int32]
RngState = NDArray[np.uint64]

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels release the GIL, since the daemon answers switches while it plans. They never allocate,
# so they can do without reference counts, which would cost more than their arithmetic.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_NOT_FOR_PYTHON: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}

# Numba compiles a function again for each constant that it is called with. These hide constants.
as_int = cast(Callable[[Any], int], np.int64)
as_bool = cast(Callable[[Any], bool], np.bool_)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    # Numba notices changes to this function's file, but not to the others that it calls into.
    callees = (value for value in function.__globals__.values() if hasattr(value, "py_func"))
    sources = sorted({callee.py_func.__code__.co_filename for callee in callees})
    digest = zlib.crc32(b"".join(Path(source).read_bytes() for source in sources))
    function.__qualname__ += f"_{digest:x}"
    return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """Compile a small function that only kernels call, into each place that calls it."""
    return cast(Function, numba.njit(forceinline=True, **_NOT_FOR_PYTHON)(function))


def bulky(function: Function) -> Function:
    """`inner` for a large function, where a copy for each caller would take long to compile."""
    return cast(Function, numba.njit(**_NOT_FOR_PYTHON)(function))


def section(function: Function) -> Function:
    """`inner` for a part of one kernel, which is then not also compiled by itself."""
    return cast(Function, numba.njit(inline="always", **_NOT_FOR_PYTHON)(function))


def new_rng(seed: int) -> RngState:
    """Return the state of a new random stream for `uniform`."""
    return np.random.SeedSequence(seed % 2**64).generate_state(1, np.uint64).astype(np.uint64)


@inner
def uniform(rng: RngState) -> float:
    """Draw a number in (0, 1) from the high bits of a 64-bit congruential generator."""
    rng[0] = rng[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (float(rng[0] >> np.uint64(24)) + 0.5) / 2.0**40


def reverse_each(channels: Channels) -> Channels:
    """`topology.fabric.reverse` for an array."""
    return channels ^ np.int32(1)


def offsets(counts: Any) -> Ints:
    """Where each of several stretches begins when they are laid end to end, and the total."""
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def joined(parts: Any, dtype: Any = np.int64) -> NDArray[Any]:
    """Concatenate any number of arrays, even none."""
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)


def stretches(begin: Ints, counts: Ints) -> Ints:
    """The indices begin[i] to begin[i] + counts[i], for each i in turn."""
    first = offsets(counts)
    return np.arange(first[-1]) + np.repeat(begin - first[:-1], counts)
