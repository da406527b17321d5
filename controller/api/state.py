"""The controller's state as API messages."""

from collections.abc import Iterable
from dataclasses import dataclass

from hocket.controller.api.profile_messages import profile_message
from hocket.controller.forwarding.interface import connections_on
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.network.outcome import Outcome
from hocket.controller.status.jobs import JobStatuses
from hocket.controller.status.network import NetworkStatus
from hocket.controller.status.observer import Observer
from hocket.controller.tasks import gently
from hocket.controller.workers import WorkerPool
from hocket.diagnosis.advice import action_on, advice_on, severity_of
from hocket.diagnosis.costs import all_costs, describe
from hocket.diagnosis.incidents import Cost, Incident
from hocket.proto.v1 import agent_pb2, profile_pb2
from hocket.proto.v1 import controller_pb2 as pb
from hocket.routing.plan import Route, Slot
from hocket.topology.fabric import Fabric, Path
from hocket.traffic.profile import Block, Collective, Exchange, Phase, Profile

_LIGHT_ENTRIES = 2000


def receipt(pending: str | None) -> pb.Receipt:
    return pb.Receipt(installed=pending is None, pending=pending)


def slot_message(slot: Slot | None) -> agent_pb2.Slot | None:
    if slot is None:
        return None
    return agent_pb2.Slot(period_seconds=slot.period_s, offset_seconds=slot.offset_s)


def incident_message(incident: Incident) -> pb.Incident:
    link = incident.link
    return pb.Incident(
        id=incident.id,
        kind=incident.kind,
        component=incident.component,
        summary=incident.summary,
        link=(link.a, link.b) if link else (),
        ports=(link.a_port, link.b_port) if link else (),
        switches=incident.switches,
        hosts=incident.hosts,
        ranks=incident.ranks,
        jobs=incident.jobs,
        stack=incident.stack,
        action=action_on(incident),
        advice=advice_on(incident),
        severity=severity_of(incident),
        costs=(_cost_message(each, bool(incident.ended_unix_s)) for each in all_costs(incident)),
        began_unix_seconds=incident.began_unix_s,
        ended_unix_seconds=incident.ended_unix_s,
    )


def _cost_message(cost: Cost, has_ended: bool) -> pb.Incident.Cost:
    return pb.Incident.Cost(
        job=cost.job,
        basis=cost.basis,
        summary=describe(cost, has_ended),
        usual_seconds=cost.usual_s,
        delay_seconds=None if has_ended else cost.delay_s,
        stopped_seconds=cost.stopped_s,
        lost_gpu_hours=None if cost.basis == "unknown" else cost.lost_gpu_s / 3600,
        shared=cost.is_shared,
    )


@dataclass(frozen=True)
class StateMessages:
    """Paths are added a few at a time and long profiles by a worker, so both end with the call."""

    network: NetworkStatus
    jobs: JobStatuses
    workers: WorkerPool

    async def profile(self, profile: Profile) -> profile_pb2.Profile:
        if _listed(profile.phases) > _LIGHT_ENTRIES:
            return await self.workers.call(profile_message, profile)
        return profile_message(profile)

    async def job(self, record: JobRecord) -> pb.JobState:
        state = self._summary(record)
        await self._add_paths(state, record, self.jobs.outcome())
        return state

    async def whole(self, with_paths: bool, with_ended_incidents: bool = False) -> pb.State:
        network, fabric, records = self.network, self.network.fabric, self.jobs.records()
        outcome, incidents = self.jobs.outcome(), network.incidents.open()
        ended = network.incidents.ended() if with_ended_incidents else []
        state = pb.State(
            policy=network.settings.policy,
            shadow=network.settings.shadow,
            receipt=receipt(network.rollout.pending()),
            alarms=[incident.summary for incident in incidents],
            incidents=map(incident_message, incidents),
            ended_incidents=map(incident_message, ended),
            drained=[" ".join(target) for target in sorted(network.drains.targets)],
            links_unknown=len(network.links.unknown()),
            forwarding=network.settings.forwarding,
            echoes=network.nodes.coverage,
            observation=observation_message(fabric, network.observer) if network.observer else None,
        )
        for name, switch in network.forwarding.switches().items():
            state.switches.add(
                name=name,
                dpid=fabric.switches[name].dpid,
                connected=switch.connected,
                in_sync=switch.in_sync,
                rules=switch.rules,
                rules_written=switch.writes,
            )
        for index, reason in sorted(network.links.down.items()):
            link = fabric.links[index]
            state.links_down.add(
                a=link.a, a_port=link.a_port, b=link.b, b_port=link.b_port, reason=reason
            )
        async for record in gently(records):
            state.jobs.append(self._summary(record))
        async for job, record in gently(
            zip(state.jobs, records, strict=True) if with_paths else ()
        ):
            await self._add_paths(job, record, outcome)
        return state

    def _summary(self, record: JobRecord) -> pb.JobState:
        status = self.jobs.of(record)
        source = "unspecified" if status.profile == "none" else status.profile
        return pb.JobState(
            name=status.name,
            hosts=self.jobs.hosts(record),
            agents_connected=status.agents,
            profile_source=f"PROFILE_SOURCE_{source.upper()}",
            installed=status.installed,
            measured_seconds=status.measured_s,
            ideal_seconds=status.ideal_s,
            stalled_seconds=status.stalled_s,
            note=status.note,
            slot=slot_message(self.jobs.outcome().slots.get(status.name)),
        )

    async def _add_paths(self, state: pb.JobState, record: JobRecord, outcome: Outcome) -> None:
        if record.job.profile.phases:
            state.profile.CopyFrom(await self.profile(record.job.profile))
        async for (_, src, dst), route in gently(outcome.routes_of(record.job.name).items()):
            flow = state.flows.add(src=src, dst=dst)
            flow.paths.extend(route_messages(self.network.fabric, route))


def _listed(phases: Iterable[Phase]) -> int:
    """How many phases, flows and groups a profile spells out."""
    count = 0
    for phase in phases:
        count += _listed(phase.phases) if isinstance(phase, Block) else 1
        count += len(phase.flows) if isinstance(phase, Exchange) else 0
        count += len(phase.groups or ()) if isinstance(phase, Collective) else 0
    return count


def observation_message(fabric: Fabric, observer: Observer) -> pb.Observation:
    steering, assessment = observer.forwarding.steering, observer.assessment
    message = pb.Observation(
        probes=observer.forwarding.probes,
        flows_known=observer.latest.flows_known,
        flows_unknown=observer.latest.flows_unknown,
        probes_sent=steering.tracer.sent,
        probes_unanswered=steering.tracer.unanswered,
        path_changes=steering.following.path_changes,
        queue_pairs_movable=steering.queue_pairs.movable,
        queue_pairs_fixed=steering.queue_pairs.fixed if steering.steers else 0,
        queue_pair_moves=steering.mover.queue_pairs.made,
        queue_pair_moves_failed=steering.mover.queue_pairs.failed,
        assessing=assessment is None,
    )
    if assessment:
        for channel, jobs, flows in assessment.collisions:
            src, src_port, dst, *_ = fabric.channels[channel]
            message.collisions.add(src=src, src_port=src_port, dst=dst, jobs=jobs, flows=flows)
        for job, (current_s, steered_s) in assessment.gains.items():
            message.gains.add(
                job=job,
                current_seconds=current_s,
                steered_seconds=steered_s,
                modelled=assessment.modelled,
            )
    return message


def route_messages(fabric: Fabric, route: Route) -> list[pb.FlowState.Path]:
    messages = [path_message(fabric, *part) for part in route]
    for message, (_, connections) in zip(messages, connections_on(route), strict=False):
        for each in connections:
            message.connections.add(**each.to_message())
    return messages


def path_message(fabric: Fabric, path: Path, share: float = 1.0) -> pb.FlowState.Path:
    ports = [fabric.channels[channel].src_port for channel in path]
    return pb.FlowState.Path(nodes=fabric.nodes_of(path), ports=ports, share=share)
