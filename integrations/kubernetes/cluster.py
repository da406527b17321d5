"""Kubernetes as a scheduler that the bridge follows.

Reading costs the API server nothing but its watches. Every write is the difference between what is
wanted and what was watched, so nothing needs to be remembered across a restart.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache
from http import HTTPStatus
from threading import Event
from typing import Any

from hocket.formats.hostlists import fold
from hocket.integrations.health import Cap
from hocket.integrations.kubernetes import events, hypernodes, keys, nodes
from hocket.integrations.kubernetes.api import Api, Object, RefusalError
from hocket.integrations.kubernetes.domains import domains_of
from hocket.integrations.kubernetes.gangs import Workload, gangs_of, pod_from
from hocket.integrations.kubernetes.mirror import Mirror, Write
from hocket.integrations.kubernetes.nodes import Node
from hocket.integrations.scheduler import SchedulerError, View
from hocket.proto.v1.batch_pb2 import SyncJobsRequest
from hocket.topology.fabric import Fabric

WRITING_S = 3.0
"""A round writes for this long at most, so that labelling a new cluster delays no taint."""
_REFUSED_S = 30.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """`label_keys` go from the leaves up. With no `taint_cap`, no node is tainted."""

    label_keys: tuple[str, ...] = ()
    hypernodes: bool = False
    taint_cap: Cap | None = None


class Cluster:
    def __init__(self, api: Api, options: Options) -> None:
        self._api, self._options = api, options
        self._changed = changed = Event()
        self._nodes = Mirror(api, nodes.PATH, nodes.node_from, changed)
        self._pods = Mirror(api, "/api/v1/pods", pod_from, changed, fieldSelector="spec.nodeName!=")
        self._notices = Mirror(
            api, events.PATH, events.notice_from, changed, labelSelector=keys.INCIDENT
        )
        mirrors: list[Mirror[Any]] = [self._nodes, self._pods, self._notices]
        if options.hypernodes:
            parse, selector = hypernodes.hypernode_from, hypernodes.SELECTOR
            self._hypernodes = Mirror(api, hypernodes.PATH, parse, changed, labelSelector=selector)
            mirrors.append(self._hypernodes)
        self._refusals: dict[str, tuple[float, str]] = {}
        self._over_cap: list[str] = []
        for mirror in mirrors:
            mirror.tried.wait()

    def wait(self, timeout_s: float) -> None:
        self._changed.wait(timeout_s)

    def read(self) -> SyncJobsRequest:
        """A pod does not say which of its node's GPUs it has, so its job counts as having all."""
        self._changed.clear()
        gangs = gangs_of(self._pods.items())
        closed = (n.name for n in self._nodes.items() if n.is_tainted or not n.is_schedulable)
        request = SyncJobsRequest(unavailable_servers=closed)
        for gang in gangs:
            servers = [SyncJobsRequest.Server(name=name) for name in gang.nodes]
            request.jobs.add(id=gang.workload.job, series=gang.series, servers=servers)
        return request

    def act(self, view: View | None) -> None:
        if view is None:
            return
        began, troubles = time.monotonic(), list[str]()
        self._refusals = {k: v for k, v in self._refusals.items() if began - v[0] < _REFUSED_S}
        for mirror, writes in self._work(view):
            try:
                for write in writes:
                    if time.monotonic() - began > WRITING_S:
                        self._changed.set()
                        break
                    if write.subject not in self._refusals:
                        self._write(mirror, write)
            except SchedulerError as error:  # A CRD that is missing must not stop the rest.
                troubles.append(str(error))
        if troubles := troubles + [cause for _, cause in self._refusals.values()]:
            raise SchedulerError(min(troubles))

    def _work(self, view: View) -> Iterator[tuple[Mirror[Any], Iterator[Write]]]:
        """The most urgent writes come first."""
        known, now = nodes.by_server(self._nodes.items(), view.fabric), datetime.now(timezone.utc)
        yield self._nodes, self._taint_writes(known, view)
        yield self._nodes, nodes.condition_writes(known, view.health, now)
        yield self._notices, self._event_writes(view, now)
        yield self._nodes, self._label_writes(known, view.fabric)
        if self._options.hypernodes:
            yield self._hypernodes, self._hypernode_writes(known, view.fabric)

    def _write(self, mirror: Mirror[Any], write: Write) -> None:
        try:
            reply = self._api.call(write.method, write.path, write.body, write.kind)
        except RefusalError as error:
            if error.status >= HTTPStatus.TOO_MANY_REQUESTS:
                raise
            is_stale = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            if write.method == "POST" or not is_stale:
                self._refusals[write.subject] = time.monotonic(), str(error)
            return
        mirror.note_write(reply, is_deleted=write.method == "DELETE")
        if write.news:
            log.info("%s", write.news)

    def _taint_writes(self, known: Mapping[str, Node], view: View) -> Iterator[Write]:
        put_back, take_out, over_cap = nodes.removals_of(
            known, view.health, self._options.taint_cap
        )
        if over_cap and over_cap != self._over_cap:
            log.warning("the cap keeps %s in service, though at fault", fold(sorted(over_cap)))
        self._over_cap = over_cap
        for server in put_back:
            yield nodes.taint_write(known[server], None)
        for server in take_out:
            yield nodes.taint_write(known[server], view.health.faults[server].kind)

    def _event_writes(self, view: View, now: datetime) -> Iterator[Write]:
        pods, notices = self._pods.items(), self._notices.items()
        yield from events.event_writes(pods, view, notices, self._reference_to, now)

    def _reference_to(self, workload: Workload) -> Object:
        """A user who made a TrainJob looks there, and not at its JobSet."""
        version, kind, namespace = workload.api_version, workload.kind, workload.namespace
        reference = {
            "apiVersion": version,
            "kind": kind,
            "name": workload.name,
            "uid": workload.uid,
        }
        if kind == "JobSet":
            with suppress(RefusalError):
                path = f"/apis/{version}/namespaces/{namespace}/jobsets/{workload.name}"
                metadata = self._api.call("GET", path)["metadata"]
                owners = (o for o in metadata.get("ownerReferences", ()) if o["kind"] == "TrainJob")
                owner = next(owners, reference | {"uid": metadata["uid"]})
                reference = {key: owner[key] for key in reference}
        return reference | {"namespace": namespace}

    def _label_writes(self, known: Mapping[str, Node], fabric: Fabric) -> Iterator[Write]:
        labels = _labels(fabric, self._options.label_keys)
        for server, node in known.items():
            yield from nodes.label_writes(node, labels.get(server, {}))

    def _hypernode_writes(self, known: Mapping[str, Node], fabric: Fabric) -> Iterator[Write]:
        domains = {known[s].name: own for s, own in _domains(fabric).items() if s in known}
        wanted = hypernodes.hypernodes_for(domains)
        yield from hypernodes.hypernode_writes(wanted, self._hypernodes.items())


_domains = lru_cache(maxsize=1)(domains_of)


@lru_cache(maxsize=1)
def _labels(fabric: Fabric, label_keys: tuple[str, ...]) -> dict[str, dict[str, str]]:
    return {name: nodes.labels_for(own, label_keys) for name, own in _domains(fabric).items()}
