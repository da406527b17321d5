"""Seeded incidents, played one after another in one lab, and what the controller makes of each.

A PyTorch job has a rank under each leaf, and a stand-in job beside it shares its uplinks.
Nothing is healed, so that an incident ends with its fault.
"""

import asyncio
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from hocket.diagnosis.incidents import GREY_KINDS, RANK_KINDS
from hocket.emulation.errors import LabError
from hocket.emulation.trials.lab import first_jobs, open_lab
from hocket.emulation.trials.trial import Trial
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.faults import LinkFault, RankFault, Tenant
from hocket.topology.paths import Paths

WAYS = ("observe", "hosts", "openflow")
DUE_KIND = {
    "loss": "lossy_link",
    "black_hole": "black_hole",
    "slow_uplink": "slow_link",
    "slow_nic": "slow_link",
    "flap": "flapping_link",
    "cut": "link_down",
    "tenant": "congestion",
    "slow_rank": "late_rank",
    "pauses": "host_pauses",
    "hang": "hang",
    "freeze": "hang",
    "mismatch": "mismatch",
    "crash": "crash",
}
"""Each kind of fault that is played, and the kind of incident that it should raise."""

JOB, RANK_HOSTS, IDLE_HOSTS = "ddp", ("h0", "h2", "h4", "h6"), ("h5", "h7")
NAMING_S, CLEARING_S, STARTING_S = 45, 45, 120
_POLL_S = 0.25


def rate_and_width(way):
    """The jobs send for about a third of an iteration, at the rate that the way's switches bear."""
    return (20e6, 256) if way in ("openflow", "hybrid") else (100e6, 576)


def scenario_for(way):
    rate_bps, width = rate_and_width(way)
    script = Path(__file__).with_name("incident_job.py")
    sizes = {"leaves": 4, "spines": 3, "hosts_per_leaf": 2}
    phases = [{"compute": 0.4}, {"collective": "all_reduce", "size": rate_bps / 8 * 0.2}]
    jobs = [
        {"name": JOB, "hosts": list(RANK_HOSTS), "command": ["python", str(script), str(width)]},
        {"name": "neighbour", "hosts": ["h1", "h3"], "phases": phases},
    ]
    fabric = {"kind": "leaf-spine", "link_rate": rate_bps} | sizes
    scenario = scenario_from_document({"fabric": fabric, "jobs": jobs})

    def named(node, port):
        return f"swp{port}" if node in scenario.fabric.switches else None

    links = tuple(
        replace(
            link, a_port_name=named(link.a, link.a_port), b_port_name=named(link.b, link.b_port)
        )
        for link in scenario.fabric.links
    )
    return replace(scenario, fabric=replace(scenario.fabric, links=links))


def draw(kind, fabric, random, avoided=()):
    """A fault of this kind, at none of the `avoided` pairs of ends if another will do."""

    def link_among(is_fit):
        fit = [k for k, link in enumerate(fabric.links) if is_fit(link)]
        free = [k for k in fit if {fabric.links[k].a, fabric.links[k].b} not in avoided]
        return random.choice(free or fit)

    def is_uplink(link):
        return link.a in fabric.switches and link.b in fabric.switches

    rank = random.randrange(len(RANK_HOSTS))
    match kind:
        case "loss":
            return LinkFault(0, (link_among(lambda _: True),), loss=random.randint(1, 5) / 100)
        case "black_hole":
            return LinkFault(0, (link_among(is_uplink),), loss=1)
        case "slow_uplink" | "slow_nic":
            link = link_among(lambda each: is_uplink(each) == (kind == "slow_uplink"))
            share = random.choice((0.1, 0.25, 0.4, 0.5))
            return LinkFault(0, (link,), rate_bps=share * fabric.links[link].rate_bps)
        case "flap":
            return LinkFault(0, (link_among(is_uplink),), flap_s=random.choice((2, 4, 6)))
        case "cut":
            return LinkFault(0, (link_among(is_uplink),))
        case "tenant":
            src = random.choice(IDLE_HOSTS)
            dst = random.choice([h for h in RANK_HOSTS if fabric.edge_of(h) != fabric.edge_of(src)])
            return Tenant(0, src, dst, fabric.rate_of(src))
        case "slow_rank":
            return RankFault(0, JOB, rank, slow_s=random.choice((0.15, 0.3, 0.6)))
        case "pauses":
            every = random.randint(4, 6)
            return RankFault(0, JOB, rank, slow_s=random.choice((0.8, 1.5)), every=every)
    return RankFault(0, JOB, rank, kind)


def blames(incident):
    """Whether it names a culprit. The others tell of symptoms, such as a stalled job."""
    names_a_host = incident.hosts and not incident.kind.startswith("job_")
    names_some = incident.kind in (*RANK_KINDS, *GREY_KINDS)
    return bool(incident.link or incident.switches or names_a_host or names_some)


def is_about(incident, fault, fabric):
    """Whether it names the fault's component, and nothing else."""
    ends, hosts = set(incident.link), set(incident.hosts)
    if isinstance(fault, RankFault):
        return (list(incident.ranks), list(incident.jobs), ends) == ([fault.rank], [JOB], set())
    if isinstance(fault, Tenant):
        paths = Paths(fabric).between(fault.src, fault.dst)
        crossed = [{fabric.channels[c].src, fabric.channels[c].dst} for p in paths for c in p]
        names_sender = fault.src in hosts and hosts <= {fault.src} | ends
        return names_sender and not incident.ranks and (not ends or ends in crossed)
    link = fabric.links[fault.links[0]]
    return ends == {link.a, link.b} and hosts <= ends and not incident.ranks


@dataclass
class Outcome:
    """`seen` has each incident since the fault began, with the seconds until it was first seen."""

    way: str
    kind: str
    fault: object
    fabric: object
    seen: dict = field(default_factory=dict)
    cleared_s: float | None = None

    @property
    def right(self):
        blamed = (each for each in self.seen.values() if blames(each[1]))
        return [each for each in blamed if is_about(each[1], self.fault, self.fabric)]

    @property
    def wrong(self):
        right = [incident for _, incident in self.right]
        return [each for _, each in self.seen.values() if blames(each) and each not in right]

    @property
    def naming(self):
        """The incident that named the component, of the due kind if any was, and its seconds."""
        due = [each for each in self.right if each[1].kind == DUE_KIND[self.kind]]
        return min(due or self.right, key=lambda each: each[0], default=(None, None))

    @property
    def seconds(self):
        return self.naming[0]

    @property
    def named_kind(self):
        return self.naming[1] and self.naming[1].kind

    @property
    def is_right(self):
        return bool(self.right) and not self.wrong

    @property
    def blames_the_other_side(self):
        """Whether a rank's fault was laid on the network, or the network's on a rank."""
        is_of_rank = isinstance(self.fault, RankFault)
        return any((each.kind in RANK_KINDS) != is_of_rank for each in self.wrong)

    def __str__(self):
        verdict = "right" if self.is_right else "WRONG" if self.wrong else "MISSED"
        took = f" in {self.seconds:.1f} s" if self.right else ""
        end = "still open" if self.cleared_s is None else f"clear in {self.cleared_s:.0f} s"
        what = f"{self.fault.subject(self.fabric)} {self.fault.effect}"
        lines = [f"{self.way} {self.kind}: {what}: {verdict}{took}, {end}"]
        for seconds, each in self.seen.values():
            mark = "x" if each in self.wrong else "+" if blames(each) else " "
            lines.append(f"  {mark} {seconds:5.1f} s {each.kind}: {each.summary}")
        return "\n".join(lines)


class Drill:
    """A running lab, whose jobs are iterating."""

    def __init__(self, way, lab, daemon, faults):
        self.way, self.fabric, self.daemon = way, lab.scenario.fabric, daemon
        self._faults, self._log = faults, lab.network.sandbox.log_path("job0-rank0")

    async def incidents(self):
        """All so far, by what tells each from an earlier one of the same component."""
        raised = await asyncio.to_thread(self.daemon.incidents)
        return {(each.id, each.began_unix_seconds): each for each in raised}

    async def await_steps(self, count):
        """Until the PyTorch job has made so many more. Its log starts afresh when it does."""
        before, deadline = self._steps(), time.monotonic() + STARTING_S
        while (steps := self._steps()) < before + count:
            before = min(before, steps)
            if time.monotonic() > deadline:
                raise LabError(f"the PyTorch job does not run:\n{self._log.read_text()[-2000:]}")
            await asyncio.sleep(_POLL_S)

    async def play(self, kind, random, standing_s=3.0, clearing_s=CLEARING_S, steps=8):
        """Undo the fault once its incident has stood a while, and wait for that to clear.

        Whatever is blamed until the job has made `steps` more is counted against it.
        """
        earlier = await self.incidents()
        avoided = [set(each.link) for each in earlier.values() if not each.ended_unix_seconds]
        fault = draw(kind, self.fabric, random, avoided)
        outcome, began = Outcome(self.way, kind, fault, self.fabric), time.monotonic()

        async def look():
            """Returns the new incidents that blame something and are open."""
            await asyncio.sleep(_POLL_S)
            new = {
                key: each for key, each in (await self.incidents()).items() if key not in earlier
            }
            for key, each in new.items():
                # An incident may come to name more or less, and each version is judged.
                version = key, *map(tuple, (each.link, each.hosts, each.ranks))
                outcome.seen.setdefault(version, (time.monotonic() - began, each))
            return [each for each in new.values() if blames(each) and not each.ended_unix_seconds]

        await self._faults.change(lambda _: False, [fault])
        while time.monotonic() - began < (
            outcome.seconds + standing_s if outcome.named_kind == DUE_KIND[kind] else NAMING_S
        ):
            await look()
        await self._faults.change(lambda _: True)
        mended = time.monotonic()
        while (still_open := await look()) and time.monotonic() - mended < clearing_s:
            pass
        outcome.cleared_s = None if still_open else time.monotonic() - mended
        await self.await_steps(steps)
        await look()
        return outcome

    def _steps(self):
        return self._log.read_text().count("step ") if self._log.exists() else 0


def run_drill(way, script, say=lambda _: None):
    """Run the coroutine function `script` on a `Drill`. Returns what was blamed before it began."""
    blamed = []
    with open_lab(scenario_for(way), say, forwarding=way, nodes=True, heal=False) as lab:
        jobs = first_jobs(lab.scenario)
        with lab.daemon(RoutingOptions(), jobs) as daemon:

            async def attend(faults):
                drill = Drill(way, lab, daemon, faults)
                echoes = await asyncio.to_thread(daemon.await_echoes)
                say(f"Echoes cross {echoes.links_covered} of {echoes.links} links")
                await drill.await_steps(16)
                blamed.extend(filter(blames, (await drill.incidents()).values()))
                await script(drill)

            Trial(lab.network, daemon, lab.scenario, say, Path(), seed=0).keep_running(attend, {})
    return blamed
