"""Keeping the links' states across a restart, and the timer for links that flap."""

import asyncio
import json
import time

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.network.links import LinkHealth
from hocket.controller.store.records import StoredRecords
from hocket.controller.tasks import wait_for_event

_KEY = "links"
_TICK_S = 0.5


class LinkUpkeep:
    """Restores the links' states, stores each change, and ends the holds on flapping links."""

    def __init__(self, links: LinkHealth, stored: StoredRecords, errors: BackgroundErrors) -> None:
        self._links = links
        self._stored = stored
        self._errors = errors
        self._changed = asyncio.Event()

    def restore(self) -> None:
        self._stored.read(_KEY, lambda text: self._links.restore(json.loads(text)))

    def wake(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        # The switches report their ports again, so a damaged record is simply replaced.
        saved = None if _KEY in self._stored.damaged else self._links.to_document()
        while True:
            await wait_for_event(self._changed, _TICK_S)
            self._links.release_holds(time.monotonic())
            if (document := self._links.to_document()) != saved:
                with self._errors.survive("store the links' states"):
                    await self._stored.write({_KEY: json.dumps(document)})
                    saved = document
