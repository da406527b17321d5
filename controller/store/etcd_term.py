"""Leading by a lease in etcd: winning it, keeping it, and writing only while it lasts."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from threading import Event, Lock, Thread

from aetcd import rpc

from hocket.controller.store.base import (
    SCHEMA_VERSION,
    InUseError,
    StoreError,
    Term,
    check_version,
)
from hocket.controller.store.etcd_cluster import USUAL, Attempts, Cluster, Operation, RefusedError
from hocket.formats.errors import InputError

STUCK_S = 30.0
"""A leader whose event loop has not turned for this long lets its lease run out."""
_TRUSTED_SHARE = 0.95  # Of a lease: etcd's clock may run faster than ours.
_RENEWALS_PER_LEASE = 12
_WATCH_S = 0.05
_RESIGNING = Attempts(patience_s=1.0, first_s=0.4)
_GENERATIONS = 2**64

log = logging.getLogger(__name__)


def check_schema(cluster: Cluster, found: Sequence[rpc.KeyValue]) -> None:
    for entry in found:
        if not entry.value.isdigit():
            raise InputError(f"{cluster.location}: this prefix is not a Hocket store")
        check_version(cluster.location, int(entry.value))


def campaign(cluster: Cluster) -> "EtcdTerm":
    """Try once to become the leader, and raise InUseError if another is. It blocks."""
    leader, last, schema = cluster.read(*map(cluster.get, ("leader", "generation", "schema")))
    check_schema(cluster, schema)
    if leader:
        raise InUseError(cluster.location)
    generation = (int(last[0].value) + 1) % _GENERATIONS if last else 1
    asked_at = time.monotonic()
    lease, lease_s = cluster.grant()
    term = EtcdTerm(cluster, lease, lease_s, asked_at, generation)
    # Every winner writes the generation, so of two that read the same one, only one wins.
    unchanged = rpc.Compare(
        key=cluster.key("generation"),
        target=rpc.Compare.MOD,
        mod_revision=last[0].mod_revision if last else 0,
    )
    vacant = rpc.Compare(key=cluster.key("leader"), target=rpc.Compare.CREATE, create_revision=0)
    claim = [
        cluster.put("leader", term.seal(0), lease=lease),
        cluster.put("generation", b"%d" % generation),
        cluster.put("schema", b"%d" % SCHEMA_VERSION),
    ]
    answer = cluster.transact([vacant, unchanged], claim, [cluster.get("leader")])
    if not answer.succeeded and _value(answer.responses[0].response_range.kvs) != term.seal(0):
        raise InUseError(cluster.location)
    return term


def _value(found: Sequence[rpc.KeyValue]) -> bytes:
    return bytes(found[0].value) if found else b""


class EtcdTerm(Term):
    """The key `leader` names this term and counts its transactions.

    Each transaction requires the count that the last one left. So none applies after the term,
    none applies twice or out of turn when it is sent again, and the key tells whether it applied.
    """

    generation: int

    def __init__(
        self, cluster: Cluster, lease: int, lease_s: int, granted_after: float, generation: int
    ) -> None:
        super().__init__()
        self.generation = generation
        self._cluster = cluster
        self._lease = lease
        self._trusted_s = _TRUSTED_SHARE * lease_s
        self._held_until = granted_after + self._trusted_s
        self._loop_turned_at = granted_after
        self._name = f"{socket.gethostname()} pid {os.getpid()} lease {lease:x} write ".encode()
        self._transactions = 0
        self._in_turn = Lock()
        self._outranking = asyncio.Lock()
        self._ended = Event()

    def seal(self, transactions: int) -> bytes:
        return b"%s%d" % (self._name, transactions)

    def is_held(self) -> bool:
        if time.monotonic() >= self._held_until:
            self._end("its lease may have run out")
        return not self._ended.is_set()

    def keep(self) -> "asyncio.Task[None]":
        """Renew from a thread, so that a busy event loop does not cost the lease."""
        Thread(target=self._renew_forever, name="lease", daemon=True).start()
        watching = asyncio.create_task(self._watch())
        watching.add_done_callback(lambda _: self.lost.set())
        return watching

    async def _watch(self) -> None:
        while self.is_held():
            self._loop_turned_at = time.monotonic()
            await asyncio.sleep(_WATCH_S)

    def resign(self) -> None:
        """Spare the next leader the wait for the lease. It blocks."""
        self._ended.set()
        with suppress(StoreError):
            self._cluster.revoke(self._lease, _RESIGNING)

    async def outrank(self, generation: int) -> None:
        async with self._outranking:
            if (generation - self.generation) % _GENERATIONS >= _GENERATIONS // 2:
                return  # Switches compare generations around a circle, and ours is ahead.
            later = (generation + 1) % _GENERATIONS
            # Stored first: only a leader can do that, and the next one then starts above it.
            await asyncio.to_thread(self.apply, [self._cluster.put("generation", b"%d" % later)])
            log.warning("a switch remembers generation %d; this term takes %d", generation, later)
            self.generation = later

    def apply(self, operations: Sequence[Operation]) -> int:
        """Apply one transaction if this term still leads, and give etcd's revision. It blocks."""
        cluster = self._cluster
        with self._in_turn:
            if not self.is_held():
                raise StoreError(f"{cluster.location}: this replica no longer leads")
            try:
                revision = self._apply(operations)
            except RefusedError:
                raise
            except StoreError as error:
                self._end(f"a write may or may not have been stored: {error}")
                raise
            self._transactions += 1
            return revision

    def _apply(self, operations: Sequence[Operation]) -> int:
        cluster = self._cluster
        before, after = self.seal(self._transactions), self.seal(self._transactions + 1)
        ours = rpc.Compare(key=cluster.key("leader"), target=rpc.Compare.VALUE, value=before)
        counted = [cluster.put("leader", after, ignore_lease=True), *operations]
        try:
            answer = cluster.transact([ours], counted, [cluster.get("leader")])
        except RefusedError:
            # etcd can apply the write that fills its quota, and still answer with an error.
            found = self._read_leader()
            if _value(found) == before:
                raise
        else:
            if answer.succeeded:
                return int(answer.header.revision)
            found = answer.responses[0].response_range.kvs
        if _value(found) != after:
            raise StoreError(f"{cluster.location}: this replica no longer leads")
        return int(found[0].mod_revision)

    def _read_leader(self, attempts: Attempts = USUAL) -> Sequence[rpc.KeyValue]:
        try:
            return list(self._cluster.read(self._cluster.get("leader"), attempts=attempts)[0])
        except RefusedError as error:  # A refused read says nothing of the write before it.
            raise StoreError(str(error)) from None

    def _renew_forever(self) -> None:
        """Renewals overlap and take the members in turn: a slow one counts, and none waits."""
        for member in count():
            if self._ended.wait(self._trusted_s / _RENEWALS_PER_LEASE):
                return
            if time.monotonic() - self._loop_turned_at > STUCK_S:
                self._end("its event loop is stuck")
            else:
                Thread(target=self._renew, args=[member], name="renewal", daemon=True).start()

    def _renew(self, member: int) -> None:
        asked_at, attempts = time.monotonic(), Attempts(self._trusted_s, self._trusted_s, member)
        with suppress(StoreError):
            renewed = self._cluster.renew(self._lease, attempts)
            # etcd renews a lease without asking a quorum, but a read does ask one.
            if not renewed or not _value(self._read_leader(attempts)).startswith(self._name):
                self._end("its lease is gone")
            elif self.is_held():
                self._held_until = max(self._held_until, asked_at + self._trusted_s)

    def _end(self, why: str) -> None:
        if not self._ended.is_set():
            self._ended.set()
            log.warning("this replica steps down: %s", why)
