"""Putting questions to the history, away from the event loop."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from hocket.controller.status.history.database import NotRecordedError
from hocket.controller.workers import WorkerPool

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Archive:
    path: Path | None
    workers: WorkerPool

    async def ask(self, question: Callable[..., Answer], *arguments: object) -> Answer:
        """Have a worker call a function with the file's path and these arguments."""
        if self.path is None:
            raise NotRecordedError("this controller keeps no history: it runs with --history off")
        return await self.workers.call(question, self.path, *arguments)
