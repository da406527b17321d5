"""Reading the stored records one at a time, so that a damaged one stops nothing else."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from hashlib import sha256
from typing import TypeVar

from hocket.controller.store.base import LaterVersionError, Store, StoreError
from hocket.diagnosis.incidents import Incident

SET_ASIDE_PREFIX = "damaged/"
_LONGEST_CAUSE = 200
_INSPECT_S = 2.0

T = TypeVar("T")

log = logging.getLogger(__name__)


class StoredRecords:
    """The store as a term found it, and the way to write to it.

    A record that cannot be read stays in the store as it is, and is an incident. A write
    that replaces or deletes it also keeps its text under `damaged/`, so nothing is ever lost.
    """

    def __init__(self, store: Store, found: Mapping[str, str]) -> None:
        self.found = dict(found)
        self.damaged: dict[str, str] = {}
        """The key of each record that could not be read, with the cause."""
        self._store = store
        self._unwritten: dict[str, str | None] = {}
        # A second write must not carry a migration again, and so undo part of the first.
        self._migrating = asyncio.Lock()
        self._write_error: StoreError | None = None
        self._threats: list[Incident] = []

    def read(self, key: str, decode: Callable[[str], T]) -> T | None:
        """The decoded record, or None if it is absent or damaged."""
        if key not in self.found:
            return None
        try:
            return decode(self.found[key])
        except LaterVersionError:
            raise
        except Exception as error:  # Damage can make a decoder fail in any way.
            self.damaged[key] = f"{type(error).__name__}: {error}"[:_LONGEST_CAUSE]
            log.warning("the stored record %r is damaged (%s)", key, self.damaged[key])
            return None

    def read_all(self, prefix: str, decode: Callable[[str, str], T]) -> dict[str, T]:
        """The readable records under a prefix. `decode` takes the rest of a key, and its text."""

        def read(name: str) -> T | None:
            return self.read(prefix + name, lambda text: decode(name, text))

        names = (key.removeprefix(prefix) for key in self.found if key.startswith(prefix))
        return {name: value for name in names if (value := read(name)) is not None}

    def damaged_under(self, prefix: str) -> list[str]:
        """The rest of each damaged record's key, for those that begin with `prefix`."""
        return [key.removeprefix(prefix) for key in self.damaged if key.startswith(prefix)]

    def add_to_next_write(self, changes: Mapping[str, str | None]) -> None:
        """Migrate records at start-up. They are read in their new form even before it is stored."""
        self._unwritten |= changes
        for key, text in changes.items():
            if key in self.damaged:
                continue
            if text is None:
                self.found.pop(key, None)
            else:
                self.found[key] = text

    async def write(self, changes: Mapping[str, str | None]) -> None:
        """Store all of the changes or none, as `Store.write` does."""
        if not changes:
            return
        async with self._migrating if self._unwritten else nullcontext():
            changes = {**self._unwritten, **changes}
            replaced = self.damaged.keys() & changes.keys()
            kept = {self._aside(key): self.found[key] for key in replaced}
            try:
                await self._store.write(changes | kept)
            except StoreError as error:
                if not self._write_error:
                    log.warning("the store takes no writes, so changes are refused: %s", error)
                self._write_error = error
                raise
            self._unwritten, self._write_error = {}, None
        for key in replaced:
            self.damaged.pop(key, None)
            log.warning("the damaged record %r is now kept as %r", key, self._aside(key))

    async def inspect_forever(self) -> None:
        """A store can be lost or fill up while nothing is being written to it."""
        while True:
            try:
                self._threats = await self._store.inspect()
            except StoreError as error:
                self._threats = [Incident("store_failed", "store", str(error))]
            await asyncio.sleep(_INSPECT_S)

    def incidents(self) -> Iterator[Incident]:
        yield from self._threats
        for key, cause in sorted(self.damaged.items()):
            summary = f"the stored record {key!r} is damaged, so it is kept as it is and not used"
            yield Incident("record_damaged", key, f"{summary}: {cause}")
        if self._write_error:
            summary = f"the store refused the last write: {self._write_error}"
            yield Incident("store_failed", "store", summary)

    def _aside(self, key: str) -> str:
        """The digest keeps a second damage of one key from replacing the first."""
        return f"{SET_ASIDE_PREFIX}{key}@{sha256(self.found[key].encode()).hexdigest()[:8]}"
