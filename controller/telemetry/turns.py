"""Looking closely at a few jobs at a time, those that have waited longest first."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from math import inf
from typing import Any

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.tasks import run_together

_STEP_S = 0.25


async def take_turns(
    records: Mapping[str, JobRecord],
    is_due: Callable[[JobRecord, float], bool],
    look: Callable[[JobRecord], Awaitable[None]],
    findings: dict[str, Any],
    at_once: int,
    errors: BackgroundErrors,
    work: str,
) -> None:
    """`is_due` is given the seconds since a job's last turn. `findings` are pruned by nonce."""
    ended_at: dict[str, float] = {}

    async def look_forever() -> None:
        while True:
            await asyncio.sleep(_STEP_S)
            running, now = {record.nonce: record for record in records.values()}, time.monotonic()
            for kept in (ended_at, findings):
                for nonce in kept.keys() - running.keys():
                    del kept[nonce]
            due = (r for r in running.values() if is_due(r, now - ended_at.get(r.nonce, -inf)))
            if record := min(due, key=lambda r: ended_at.get(r.nonce, -inf), default=None):
                ended_at[record.nonce] = inf
                with errors.survive(work), suppress(ConnectionError):
                    await look(record)
                ended_at[record.nonce] = time.monotonic()

    await run_together(*(look_forever() for _ in range(at_once)))
