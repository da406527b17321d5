"""Reading the live controller for many viewers, without holding up its event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from secrets import token_hex

from hocket.controller.network.link_users import LinkUsers
from hocket.controller.network.moves import MoveQueue
from hocket.controller.status.decisions import Decisions
from hocket.controller.status.explainer import Explainer
from hocket.controller.status.history.archive import Archive
from hocket.controller.status.history.recorder import Recorder
from hocket.controller.status.jobs import JobStatuses
from hocket.controller.status.network import NetworkStatus
from hocket.controller.status.outages import Outages
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.telemetry.ports import PortMeter


@dataclass(frozen=True)
class Watch:
    """What the page and the metrics read in one term, and the answers lately made from it."""

    network: NetworkStatus
    jobs: JobStatuses
    decisions: Decisions
    explainer: Explainer
    load: LoadWatch
    meter: PortMeter
    moves: MoveQueue
    outages: Outages
    recorder: Recorder
    archive: Archive
    users: LinkUsers
    term: str = field(default_factory=lambda: token_hex(4))
    """It tells the page that the fabric, and so the numbers of its links, may have changed."""
    explaining: asyncio.Lock = field(default_factory=asyncio.Lock)
    _answers: dict[Hashable, asyncio.Future[bytes]] = field(default_factory=dict)

    @property
    def revision(self) -> str:
        """It changes as soon as a job or a link does, and again with each plan."""
        return f"{self.term}.{self.jobs.replanner.requested}.{self.decisions.replans}"

    async def shared(
        self, key: Hashable, fresh_s: float, make: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """Make an answer once for all who ask meanwhile, or in the `fresh_s` after."""
        if key not in self._answers:
            answer = self._answers[key] = asyncio.ensure_future(make())
            later = asyncio.get_running_loop().call_later
            answer.add_done_callback(lambda _: later(fresh_s, self._answers.pop, key))
        return await asyncio.shield(self._answers[key])
