"""The variables that load the shim into a program and all that it starts."""

from collections.abc import Mapping
from pathlib import Path

from hocket.agent.shim.library import PRELOADED, VERBS

_LISTS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "NCCL_IBVERBS_LIB")


def with_shim(environ: Mapping[str, str], folder: Path, socket_name: str) -> dict[str, str]:
    """Libraries that the user preloads stay first, and a verbs library of theirs stays NCCL's."""
    loaded = dict(environ, HOCKET_SHIM_SOCKET=socket_name)
    loaded["LD_PRELOAD"] = _joined(environ.get("LD_PRELOAD"), str(folder / PRELOADED))
    if (folder / VERBS).exists():
        loaded["NCCL_IBVERBS_LIB"] = environ.get("NCCL_IBVERBS_LIB") or str(folder / VERBS)
        # An NCCL that does not know that variable opens the library by its name.
        loaded["LD_LIBRARY_PATH"] = _joined(str(folder), environ.get("LD_LIBRARY_PATH"))
    return loaded


def without_shim(environ: Mapping[str, str]) -> dict[str, str]:
    """Undoes `with_shim`, for the relay, which would otherwise wait for its own answers."""
    plain = dict(environ)
    plain.pop("HOCKET_SHIM_SOCKET", None)
    for shim in map(Path, environ.get("LD_PRELOAD", "").split(":")):
        if shim.name == PRELOADED:
            ours = (str(shim), str(shim.parent), str(shim.with_name(VERBS)))
            for name in _LISTS:
                entries = plain.pop(name, "").split(":")
                if kept := ":".join(entry for entry in entries if entry not in ours):
                    plain[name] = kept
    return plain


def _joined(*entries: str | None) -> str:
    return ":".join(filter(None, entries))
