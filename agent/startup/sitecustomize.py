"""Run by every Python under `hocket run` or the webhook. It hooks PyTorch, if that is imported."""

# A container may also hold a Python that is too old for the agent.
from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

_ROOT = Path(__file__).parents[3]
_RELAY_LIBRARIES = _ROOT / "relay-libraries"
"""This exists only in the copy of the agent that the webhook puts into a pod."""


class _BeforeRelay:
    """An import finder that gives the relay its own gRPC. Training keeps what its image has."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name == "hocket.agent.relay.server":
            sys.path.insert(0, str(_RELAY_LIBRARIES / "{}.{}".format(*sys.version_info)))
            sys.modules.pop("google", None)  # An old protobuf's .pth file has put it there.


class _AfterTorch:
    """An import finder that finds nothing itself, and adds a step to the loading of `torch`."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader and spec.origin:
            load = spec.loader.exec_module

            def load_and_hook(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:
                    _hook()

            spec.loader.exec_module = load_and_hook  # type: ignore[method-assign]
        return spec


def _hook() -> None:
    try:
        from hocket.agent.pytorch.patches import install

        install()
    except Exception as error:
        print(f"hocket: cannot watch {sys.executable}, which runs on: {error!r}", file=sys.stderr)


def _run_the_shadowed_sitecustomize() -> None:
    here = Path(__file__).parent
    sys.path[:] = [folder for folder in sys.path if Path(folder) != here]
    ours = sys.modules.pop(__name__)
    spec = find_spec(__name__)
    sys.modules[__name__] = module_from_spec(spec) if spec else ours
    if spec and spec.loader:
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    if _RELAY_LIBRARIES.is_dir():
        sys.path.append(str(_ROOT))
        sys.meta_path.insert(0, _BeforeRelay())
    sys.meta_path.insert(0, _AfterTorch())
    _run_the_shadowed_sitecustomize()
