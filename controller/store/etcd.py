"""The store that replicas share: a prefix in etcd."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace

from hocket.controller.store.base import InUseError, StoreError, Term
from hocket.controller.store.etcd_cluster import Cluster, Operation
from hocket.controller.store.etcd_parts import EVERYTHING, Parts, parts_of, replaced_by
from hocket.controller.store.etcd_quota import Quota
from hocket.controller.store.etcd_term import EtcdTerm, campaign, check_schema
from hocket.controller.store.location import EtcdLocation
from hocket.diagnosis.incidents import Incident
from hocket.formats.errors import InputError

HISTORY_BYTES = 32_000_000
"""etcd keeps every old value until it is told otherwise. We keep one to two times this much."""
_OVERHEAD_BYTES = 1000
# Under etcd's default limits on a request, of 1.5 MiB and 128 operations.
_BATCH_BYTES = 1_000_000
_BATCH_OPERATIONS = 100
_POLL_S = 0.1
_RETRY_S = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Progress:
    """This is stored with each write, so that it outlasts a term."""

    committed: int = 0
    kept_revision: int = 0
    """Where the next compaction will cut etcd's history."""
    bytes_since: int = 0


class EtcdStore:
    def __init__(self, location: EtcdLocation) -> None:
        self._cluster = Cluster(location)
        self._quota = Quota(location)
        self._writer: _Writer | None = None
        # One thread keeps writes in order, also those whose callers have been cancelled.
        self._thread = ThreadPoolExecutor(1, "store")

    @asynccontextmanager
    async def lead(self, wait: bool = True) -> AsyncIterator[Term]:
        term = await (self._await_turn() if wait else asyncio.to_thread(campaign, self._cluster))
        log.info("leading %s, in generation %d", self._cluster.location, term.generation)
        keeping = term.keep()
        self._writer = _Writer(self._cluster, term)
        try:
            yield term
        finally:
            self._writer = None
            keeping.cancel()
            await asyncio.to_thread(term.resign)

    async def _await_turn(self) -> EtcdTerm:
        told: type[Exception] | None = None
        while True:
            try:
                return await asyncio.to_thread(campaign, self._cluster)
            except InUseError:
                if told is not InUseError:
                    log.info("following: another replica leads %s", self._cluster.location)
                told = InUseError
            except StoreError as error:
                if told is not StoreError:
                    log.warning("waiting for the store: %s", error)
                told = StoreError
            await asyncio.sleep(_POLL_S if told is InUseError else _RETRY_S)

    async def load(self) -> dict[str, str]:
        return await asyncio.to_thread(lambda: _read(self._cluster)[0].values())

    async def write(self, changes: Mapping[str, str | None]) -> None:
        if self._writer is None:
            raise StoreError(f"{self._cluster.location}: this replica does not lead")
        await asyncio.wrap_future(self._thread.submit(self._writer.write, changes))

    async def inspect(self) -> list[Incident]:
        return await self._quota.inspect()

    async def close(self) -> None:
        self._cluster.close()
        self._thread.shutdown(wait=False)


def _read(cluster: Cluster, keys_only: bool = False) -> tuple[Parts, _Progress]:
    everything = cluster.get(*EVERYTHING, keys_only=keys_only)
    schema, stored, found = cluster.read(cluster.get("schema"), cluster.get("progress"), everything)
    check_schema(cluster, schema)
    if not schema:
        raise InputError(f"{cluster.location}: there is no store here")
    root = len(cluster.key(""))
    try:
        progress = _Progress(**json.loads(stored[0].value)) if stored else _Progress()
        entries = ((entry.key[root:].decode(), entry.value) for entry in found)
        return Parts(entries, progress.committed), progress
    except (ValueError, TypeError):
        raise InputError(f"{cluster.location}: holds keys that Hocket did not write") from None


class _Writer:
    """One term's writes, one at a time. They block."""

    def __init__(self, cluster: Cluster, term: EtcdTerm) -> None:
        self._cluster = cluster
        self._term = term
        self._progress: _Progress | None = None
        """It is None where a write may have been cut short, by the last leader or by us."""

    def write(self, changes: Mapping[str, str | None]) -> None:
        cluster = self._cluster
        progress, self._progress = self._progress or self._tidy(), None
        number = progress.committed + 1
        puts: list[Operation] = []
        marks: list[Operation] = []  # A write of several steps marks its deletions.
        drops: list[Operation] = []
        for key, value in changes.items():
            parts = [cluster.put(*part) for part in parts_of(key, number, value)]
            (marks if value is None else puts).extend(parts)
            drops.append(cluster.delete(*replaced_by(key, number, value is None)))
        size = sum(operation.ByteSize() + _OVERHEAD_BYTES for operation in (*puts, *drops))
        progress = replace(progress, committed=number, bytes_since=progress.bytes_since + size)
        commit = self._record(progress)
        last, *more = _batches([*puts, commit, *drops])
        if more:
            self._apply_all([*puts, *marks])
            last = [commit]
        revision = self._term.apply(last)
        with suppress(StoreError):  # It is stored, whatever becomes of the tidying.
            if more:
                self._apply_all(drops)
            self._progress = self._trim_history(progress, revision)

    def _tidy(self) -> _Progress:
        parts, progress = _read(self._cluster, keys_only=True)
        self._apply_all(self._cluster.delete(*span) for span in parts.leftovers())
        return progress

    def _apply_all(self, operations: Iterable[Operation]) -> None:
        for batch in _batches(operations):
            self._term.apply(batch)

    def _trim_history(self, progress: _Progress, revision: int) -> _Progress:
        if progress.bytes_since < HISTORY_BYTES:
            return progress
        try:
            if progress.kept_revision and self._may_compact():
                self._cluster.compact(progress.kept_revision)
        except StoreError as error:
            if "has been compacted" not in str(error):
                log.warning("could not compact etcd's history: %s", error)
        progress = _Progress(progress.committed, revision)
        self._term.apply([self._record(progress)])
        return progress

    def _may_compact(self) -> bool:
        """Compaction takes away the old revisions of every prefix, which others may be watching."""
        asked = self._cluster.location.compacts
        return not self._cluster.is_shared() if asked is None else asked

    def _record(self, progress: _Progress) -> Operation:
        return self._cluster.put("progress", json.dumps(asdict(progress)).encode())


def _batches(operations: Iterable[Operation]) -> Iterator[list[Operation]]:
    batch: list[Operation] = []
    size = 0
    for operation in operations:
        size += operation.ByteSize()
        if batch and (size > _BATCH_BYTES or len(batch) == _BATCH_OPERATIONS):
            yield batch
            batch, size = [], operation.ByteSize()
        batch.append(operation)
    if batch:
        yield batch
