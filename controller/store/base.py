"""What the daemon needs of a store: text by key, atomic writes, and one writer at a time."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from hocket.diagnosis.incidents import Incident
from hocket.formats.errors import InputError

SCHEMA_VERSION = 1


class StoreError(Exception):
    """A write may not have been stored, so it must not be acknowledged."""


class LaterVersionError(InputError):
    """A later release wrote this, so it is not damage, and this release must leave it alone."""


class InUseError(InputError):
    def __init__(self, location: object) -> None:
        super().__init__(f"{location}: another Hocket is using this store")


class Term:
    """The time for which one daemon leads. This base class serves a daemon with no replicas."""

    def __init__(self) -> None:
        self.generation: int | None = None
        """The leader claims switches with this. Among replicas it rises from term to term."""
        self.lost = asyncio.Event()

    def is_held(self) -> bool:
        """It is False as soon as another may lead, which can be before `lost` is set."""
        return not self.lost.is_set()

    async def outrank(self, generation: int) -> None:
        """Raise our generation past one that a switch remembers from some other store."""


class Store(Protocol):
    def lead(self, wait: bool = True) -> AbstractAsyncContextManager[Term]:
        """Become the only writer, or raise InUseError. A store with replicas can wait instead."""

    async def load(self) -> dict[str, str]:
        """Read the whole state as of one moment. This needs no term."""

    async def write(self, changes: Mapping[str, str | None]) -> None:
        """Store all of the changes or none, durably and only in a term. None deletes a key.

        Where it cannot tell which of the two happened, the term ends, so that the next one loads.
        """

    async def inspect(self) -> list[Incident]:
        """Find what threatens the stored state, and mend what can be. It is called in a term."""

    async def close(self) -> None: ...


def check_version(location: object, version: int, latest: int = SCHEMA_VERSION) -> None:
    if version > latest:
        raise LaterVersionError(
            f"{location}: written by a later Hocket (version {version}; this one reads up to "
            f"{latest})"
        )
