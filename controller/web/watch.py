"""Reading the live controller for many viewers, without holding up its event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from secrets import token_hex

from hocket.controller.core import Core
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.tasks import gently
from hocket.controller.telemetry.load import LoadWatch


@dataclass(frozen=True)
class JobStatus:
    name: str
    ranks: int
    agents: int
    profile: str
    installed: bool
    paced: bool
    measured_s: float | None
    ideal_s: float | None


class Watch:
    """One term's core, and the answers lately made from it."""

    def __init__(self, core: Core, load: LoadWatch) -> None:
        self.core = core
        self.load = load
        self.term = token_hex(4)
        """Tells the page that the fabric, and so the numbers of its links, may have changed."""
        self.explaining = asyncio.Lock()
        self._answers: dict[Hashable, asyncio.Future[bytes]] = {}

    async def shared(
        self, key: Hashable, fresh_s: float, make: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """Make an answer once for all who ask meanwhile, or in the `fresh_s` after."""
        if key not in self._answers:
            answer = self._answers[key] = asyncio.ensure_future(make())
            later = asyncio.get_running_loop().call_later
            answer.add_done_callback(lambda _: later(fresh_s, self._answers.pop, key))
        return await asyncio.shield(self._answers[key])

    def pending(self) -> str | None:
        return self.core.forwarding.pending(self.core.replanner.requested)

    async def jobs(self, all_installed: bool) -> list[JobStatus]:
        records = list(self.core.registry.records.values())
        return [self.job(record, all_installed) async for record in gently(records)]

    def job(self, record: JobRecord, all_installed: bool) -> JobStatus:
        """`all_installed` spares a look at each of the job's rules."""
        core, name = self.core, record.job.name
        roll, orders = core.attendance.rolls.get(name), core.orders.get(name)
        ideal_s = core.replanner.outcome.ideal_s.get(name)
        return JobStatus(
            name=name,
            ranks=record.job.profile.ranks,
            agents=len(roll.present) if roll else 0,
            profile=record.source,
            installed=ideal_s is not None and (all_installed or core.is_installed(record)),
            paced=bool(orders and orders.slot),
            measured_s=core.period_s(name),
            ideal_s=ideal_s,
        )


def fault_kind(why: str) -> str:
    """One of a few words, for the reason that a link is out of use."""
    word = why.partition(":")[0]
    return word if word in ("down", "drained", "flapping", "miswired") else "waiting"
