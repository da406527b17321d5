"""Failures of background work that the controller outlives, kept as incidents while they last."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hocket.diagnosis.incidents import Incident

log = logging.getLogger(__name__)


class BackgroundErrors:
    """The latest error of each kind of work, until that work next succeeds."""

    def __init__(self) -> None:
        self.current: dict[str, str] = {}

    @contextmanager
    def survive(self, work: str) -> Iterator[None]:
        """Swallow an error in the block. `work` continues the words "could not"."""
        try:
            yield
        except Exception as error:
            if work not in self.current:
                log.exception("could not %s", work)
            self.current[work] = f"could not {work}: {error}"
        else:
            self.current.pop(work, None)

    def incidents(self) -> Iterator[Incident]:
        for work, error in self.current.items():
            yield Incident("work_failed", work, error)
