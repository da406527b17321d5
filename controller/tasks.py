"""The asyncio idioms that the daemon and the lab share."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

_SLICE_S = 0.002

Item = TypeVar("Item")


@asynccontextmanager
async def running(*work: Awaitable[Item]) -> AsyncIterator[list[asyncio.Task[Item]]]:
    """A group of tasks for `work`. They, and any added to the list, end when the block does.

    It stands in for `asyncio.TaskGroup`, which needs Python 3.11.
    """
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def run_together(*work: Awaitable[object]) -> None:
    """Run until the first ends or fails, then stop the rest."""
    async with running(*work) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        if task in done:
            task.result()


async def all_of(*work: Awaitable[Item]) -> list[Item]:
    """Like `asyncio.gather`, except that the first failure stops the rest."""
    async with running(*work) as tasks:
        return await asyncio.gather(*tasks)


async def sleep_until(deadline: float) -> None:
    """Sleep until the monotonic clock reads `deadline`."""
    await asyncio.sleep(deadline - time.monotonic())


async def wait_for_event(event: asyncio.Event, timeout_s: float | None = None) -> bool:
    """Wait until the event is set or the time is up, and clear it. Returns whether it was set."""
    if not event.is_set():
        waiter = asyncio.ensure_future(event.wait())
        try:
            await asyncio.wait([waiter], timeout=timeout_s)
        finally:
            waiter.cancel()
    was_set = event.is_set()
    event.clear()
    return was_set


async def gently(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Let other tasks run every few milliseconds. They must not change `items` meanwhile."""
    rested_at = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - rested_at > _SLICE_S:
            await asyncio.sleep(0)
            rested_at = time.monotonic()


async def every(interval_s: float, work: Callable[[float], None]) -> None:
    """Call `work` with the time on the monotonic clock, again and again."""
    while True:
        await asyncio.sleep(interval_s)
        work(time.monotonic())
