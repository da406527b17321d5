"""Running `train_ddp.py` as a job, and reading the steps that it prints."""

import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hocket.emulation.errors import LabError
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.command import CommandJob

SCRIPT = (sys.executable, str(Path(__file__).with_name("train_ddp.py")), "--width", "448")
TIMEOUT_S = 600


class PrintedStep(NamedTuple):
    loss: str
    seconds: float


def check_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise LabError(f"this demo needs PyTorch: {sys.executable} -m pip install torch")


def steps_of(ranks: CommandJob) -> list[PrintedStep]:
    lines = re.findall(r"^step \d+ loss (\S+) seconds (\S+)\n", ranks.output(), re.MULTILINE)
    return [PrintedStep(loss, float(seconds)) for loss, seconds in lines]


def line_up(jobs: Sequence[CommandJob]) -> None:
    """Hold each job after its first step, since loading PyTorch can leave them many steps apart."""

    def all_held() -> bool:
        stepped = [ranks for ranks in jobs if not ranks.is_running() or steps_of(ranks)]
        for ranks in stepped:
            ranks.pause()
        return len(stepped) == len(jobs)

    wait_for(all_held, "each job's first step", TIMEOUT_S)
    for ranks in jobs:
        ranks.resume()
