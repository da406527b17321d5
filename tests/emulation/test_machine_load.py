import asyncio
import time

import pytest

from hocket.controller.tasks import running
from hocket.emulation.trials.machine_load import MachineLoad


async def test_a_stall_of_the_workers_and_the_switches_wait_are_measured():
    load = MachineLoad()
    readings = iter([1.0, 1.5])
    async with running(load.watch(lambda: next(readings))):
        await asyncio.sleep(0)
        time.sleep(0.3)  # noqa: ASYNC251
        await asyncio.sleep(0.01)
    assert 0.25 < load.workers_late_s < load.watched_s
    assert load.switches_waiting_s == 0.5


@pytest.mark.parametrize(
    ("load", "doubt"),
    [
        (MachineLoad(10, workers_late_s=3), "stand-ins were held up for 30%"),
        (MachineLoad(10, switches_waiting_s=4), "waited for a processor for 40%"),
    ],
)
def test_each_sign_of_overload_is_named(load, doubt):
    (found,) = load.doubts()
    assert doubt in found


def test_ordinary_load_raises_no_doubt():
    assert MachineLoad(10, 0.2, 0.3).doubts() == []
