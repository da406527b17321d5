"""Finding the shim's libraries, and building them on first use."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

PRELOADED = "libhocket-shim.so"
"""The shim. It needs only libc, so it loads into any program, on a server with or without RDMA."""
VERBS = "libibverbs.so"
"""An empty library for NCCL to open. It depends on the shim, and then on the real libibverbs."""
VERBS_HEADER = Path("/usr/include/infiniband/verbs.h")
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Wconversion", "-Werror")

_SOURCES = Path(__file__).parent
_COMPILE_WITHIN_S = 60


class ShimError(Exception):
    """There is no shim to load. `remedy` says how to get one."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


def shim_folder(environ: Mapping[str, str]) -> Path:
    """The folder that HOCKET_SHIM_DIR names, or else the one in the user's cache."""
    if sys.platform != "linux":
        raise ShimError("the shim needs Linux", "use port-ranges steering")
    if prebuilt := environ.get("HOCKET_SHIM_DIR"):
        folder = Path(prebuilt).absolute()
        if not os.access(folder / PRELOADED, os.R_OK):
            remedy = "copy in the folder that `hocket doctor steering` names where it can build"
            raise ShimError(f"HOCKET_SHIM_DIR: cannot read {folder / PRELOADED}", remedy)
    else:
        cache = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME", "/"), ".cache")
        folder = Path(cache, "hocket", f"shim-{_fingerprint()}").absolute()
        if not os.access(folder / PRELOADED, os.R_OK):
            _install(folder, environ)
    if any(separator in str(folder) for separator in " :"):
        cause = f"LD_PRELOAD cannot name {folder}, which has a space or a colon"
        raise ShimError(cause, "copy it elsewhere, and set HOCKET_SHIM_DIR")
    return folder


def _fingerprint() -> str:
    """Servers of different kinds may share a home, so this covers all that a build depends on."""
    system = (platform.machine(), platform.libc_ver(), VERBS_HEADER.exists(), FLAGS)
    digest = hashlib.sha256(repr(system).encode())
    for source in sorted([*_SOURCES.glob("*.[ch]"), *_SOURCES.glob("*.map")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _install(folder: Path, environ: Mapping[str, str]) -> None:
    """Ranks that start together each build, and the first to rename wins, which needs no lock."""
    compiler = shlex.split(environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        remedy = "apt-get install gcc libc6-dev, or set HOCKET_SHIM_DIR to a shim built elsewhere"
        raise ShimError(f"no C compiler named {compiler[0]}", remedy)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            built = Path(scratch, "built")
            build(built, compiler)
            built.rename(folder)
    except OSError as error:
        if not os.access(folder / PRELOADED, os.R_OK):
            remedy = "set XDG_CACHE_HOME to a folder that you can write"
            raise ShimError(f"cannot write {folder}: {error.strerror}", remedy) from None


def build(folder: Path, compiler: Sequence[str]) -> None:
    """Makes `folder`, with both libraries. Without the verbs header, the shim has only TCP."""
    folder.mkdir()
    shared = [*compiler, *FLAGS, "-shared", "-fPIC"]
    sources = [_SOURCES / "relay.c", _SOURCES / "tcp.c"]
    preloaded: list[str | Path]
    preloaded = [*shared, "-o", PRELOADED, f"-Wl,-soname,{PRELOADED}", *sources]
    if not VERBS_HEADER.exists():
        _compile([*preloaded, "-ldl"], folder)
        return
    versions = ("-Xlinker", f"--version-script={_SOURCES / 'versions.map'}")
    sources = [_SOURCES / name for name in ("verbs.c", "provider.c", "mover.c")]
    # The mover's thread runs this library's code for as long as the process lasts.
    _compile([*preloaded, *sources, *versions, "-Wl,-z,nodelete", "-pthread", "-ldl"], folder)
    needed = ("-Wl,--no-as-needed,-rpath,$ORIGIN", PRELOADED, "-libverbs")
    _compile([*shared, "-o", VERBS, *needed], folder)


def _compile(command: Sequence[str | Path], folder: Path) -> None:
    remedy = "set CC to gcc or clang, or HOCKET_SHIM_DIR to a shim built elsewhere"
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, errors="replace", timeout=_COMPILE_WITHIN_S
        )
    except subprocess.TimeoutExpired:
        raise ShimError(f"{command[0]} did not end in {_COMPILE_WITHIN_S} s", remedy) from None
    if done.returncode:
        errors = (line for line in done.stderr.splitlines() if "error" in line)
        raise ShimError(f"{command[0]} failed: {next(errors, 'it gave no reason')}", remedy)
