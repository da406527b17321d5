"""Makes a rank of any PyTorch program slow, hung or out of step, with no change to its script.

Python loads this as `sitecustomize`. After each step of an optimizer, the rank then acts out the
faults in the file that the lab has named.
"""

import json
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

_POLL_S = 0.05

_steps = Counter[int]()


def _faults() -> list[dict[str, Any]]:
    try:
        return list(json.loads(Path(os.environ["LAB_RANK_FAULTS"]).read_text()))
    except FileNotFoundError:
        return []


def _act_out(optimizer: object, *_: object) -> None:
    # Of a script's optimizers, the first to step marks the iterations.
    _steps[id(optimizer)] += 1
    if id(optimizer) != next(iter(_steps)):
        return
    for fault in _faults():
        if fault["slow_s"] and not _steps[id(optimizer)] % fault["every"]:
            time.sleep(fault["slow_s"])
        elif fault["failure"] == "mismatch":
            torch = import_module("torch")
            torch.distributed.broadcast(torch.zeros(8), 0)
    while any(fault["failure"] == "hang" for fault in _faults()):
        time.sleep(_POLL_S)


class _AtFirstOptimizer:
    """An import finder that finds nothing. An optimizer imports `torch._dynamo` when it is made.

    PyTorch has been loaded by then, so the agent's hook comes before this one.
    """

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "torch._dynamo" and not hasattr(self, "_handle"):
            optimizers = import_module("torch.optim.optimizer")
            self._handle = optimizers.register_optimizer_step_post_hook(_act_out)


def _run_the_shadowed_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    ours = sys.modules.pop(__name__)
    with suppress(ModuleNotFoundError):
        import_module(__name__)
    sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AtFirstOptimizer())
    _run_the_shadowed_sitecustomize()
