"""The controller's state as API messages."""

from hocket.controller.api.messages import profile_message
from hocket.controller.core import Core
from hocket.controller.jobs.registry import JobRecord
from hocket.controller.status.alarms import alarms_of
from hocket.proto.v1 import agent_pb2
from hocket.proto.v1 import controller_pb2 as pb
from hocket.routing.plan import Slot
from hocket.topology.fabric import Fabric, Path


def receipt(pending: str | None) -> pb.Receipt:
    return pb.Receipt(installed=pending is None, pending=pending)


def slot_message(slot: Slot | None) -> agent_pb2.Slot | None:
    if slot is None:
        return None
    return agent_pb2.Slot(period_seconds=slot.period_s, offset_seconds=slot.offset_s)


def state_of(core: Core, with_paths: bool) -> pb.State:
    state = pb.State(
        policy=core.config.settings.policy,
        shadow=core.config.settings.shadow,
        receipt=receipt(core.forwarding.pending(core.replanner.requested)),
        jobs=[job_state(core, record, with_paths) for record in core.registry.records.values()],
        alarms=alarms_of(core),
        drained=[" ".join(target) for target in sorted(core.drains.targets)],
    )
    for name, switch in core.forwarding.switches().items():
        state.switches.add(
            name=name,
            dpid=core.fabric.switches[name].dpid,
            connected=switch.connected,
            in_sync=switch.in_sync,
            rules=switch.rules,
            rules_written=switch.writes,
        )
    for index, reason in sorted(core.links.down.items()):
        link = core.fabric.links[index]
        state.links_down.add(
            a=link.a, a_port=link.a_port, b=link.b, b_port=link.b_port, reason=reason
        )
    return state


def job_state(core: Core, record: JobRecord, with_paths: bool) -> pb.JobState:
    job, outcome = record.job, core.replanner.outcome
    roll = core.attendance.rolls.get(job.name)
    routes, _ = outcome.job_plans.get(job.name, ({}, None))
    seen = roll.hosts if roll else {}
    source = "unspecified" if record.source == "none" else record.source
    state = pb.JobState(
        name=job.name,
        hosts=job.hosts or [seen.get(rank, "") for rank in range(job.profile.ranks)],
        agents_connected=len(roll.present) if roll else 0,
        profile_source=f"PROFILE_SOURCE_{source.upper()}",
        profile=profile_message(job.profile) if with_paths and job.profile.phases else None,
        installed=core.is_installed(record),
        measured_seconds=core.period_s(job.name),
        ideal_seconds=outcome.ideal_s.get(job.name),
        slot=slot_message(outcome.slots.get(job.name)),
    )
    for (_, src, dst), route in routes.items() if with_paths else ():
        flow = state.flows.add(src=src, dst=dst)
        flow.paths.extend(path_message(core.fabric, *part) for part in route)
    return state


def path_message(fabric: Fabric, path: Path, share: float = 1.0) -> pb.FlowState.Path:
    ports = [fabric.channels[channel].src_port for channel in path]
    return pb.FlowState.Path(nodes=fabric.nodes_of(path), ports=ports, share=share)
