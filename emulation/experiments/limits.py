"""The scenarios that the lab can run."""

from hocket.emulation.experiments.scaling import choose_scale, first_rate_bps
from hocket.emulation.experiments.trial import last_moment_s
from hocket.emulation.network.limits import check_fabric
from hocket.emulation.workloads.worker import lanes_of
from hocket.formats.errors import InputError
from hocket.routing.predict import ideal_seconds
from hocket.simulation.scenario import Scenario
from hocket.topology.paths import Paths

MAX_RANKS = 256
MAX_STREAMS = 450
"""Each costs two entries in the kernel's neighbour table, which all namespaces share."""
MAX_SECONDS = 7200

_INSTEAD = "use `hocket simulate` for this one"


def check_scenario(scenario: Scenario) -> None:
    fabric = scenario.fabric
    check_fabric(fabric)
    ranks = sum(len(job.hosts) for job in scenario.jobs)
    if ranks > MAX_RANKS:
        raise InputError(f"{ranks:,} ranks, and the lab runs at most {MAX_RANKS}; {_INSTEAD}")
    paths, streams, ends_s = Paths(fabric), 0, [last_moment_s(scenario)]
    for entry in (entry for entry in scenario.entries if not entry.command):
        job = entry.job
        if not (period_s := ideal_seconds(fabric, job)):
            raise InputError(f"job {job.name!r} takes no time: give it compute, or traffic")
        lanes = {lane for sizes in lanes_of(job).values() for lane in sizes}
        for src, dst, _ in sorted(lanes):
            apart = fabric.hosts[src].server != fabric.hosts[dst].server
            if apart and not paths.connected(src, dst):
                raise InputError(f"job {job.name!r}: no path leads from {src!r} to {dst!r}")
        streams += len(lanes)
        ends_s.append(entry.start_s + (entry.iterations or 0) * period_s)
    if streams > MAX_STREAMS:
        raise InputError(f"{streams:,} flows, and the lab runs at most {MAX_STREAMS}; {_INSTEAD}")
    seconds = max(ends_s) * choose_scale(scenario, first_rate_bps(scenario)).time
    if seconds > MAX_SECONDS:
        raise InputError(
            f"its starts, iterations and faults would take {seconds / 3600:,.1f} hours in the lab, "
            f"and the limit is {MAX_SECONDS / 3600:g}; shorten them, or {_INSTEAD}"
        )
