"""What needs an operator's attention now."""

from hocket.controller.core import Core
from hocket.formats.units import format_rate


def alarms_of(core: Core) -> list[str]:
    alarms = [
        *core.troubles.current.values(),
        *core.forwarding.alarms(),
    ]
    alarms += (
        f"link {core.fabric.links[link]} has only {format_rate(rate_bps)} for jobs: it runs slow, "
        "or carries other traffic"
        for link, rate_bps in sorted(core.links.usable_bps.items())
    )
    for name, record in core.registry.records.items():
        if strangers := sorted(set(record.job.hosts) - core.fabric.hosts.keys()):
            alarms.append(f"job {name!r} is not routed: the fabric has no host {strangers[0]!r}")
    alarms += (
        f"job {name!r} cannot be learned: {roll.learner.obstacle}; declare a coarser profile"
        for name, roll in core.attendance.rolls.items()
        if roll.learner.obstacle and not _is_declared(core, name)
    )
    alarms += (
        f"job {name!r} missed its slots, and now runs unpaced"
        for name in sorted(core.pacing_guard.withdrawn)
    )
    return alarms


def _is_declared(core: Core, job: str) -> bool:
    record = core.registry.records.get(job)
    return record is not None and record.source == "declared"
