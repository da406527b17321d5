"""Silent faults, played in turn on the links of a running job, and how soon the job gets over each.

The job has a rank under each of four leaves, and a neighbour shares two of them. With any two links
gone, each flow can still have a path to itself. So the best time is that before the faults.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from hocket.emulation.errors import LabError
from hocket.emulation.trials.lab import first_jobs, open_lab
from hocket.emulation.trials.trial import Trial
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.faults import LinkFault
from support.incidents import JOB, RANK_HOSTS, STARTING_S, rate_and_width

WAYS = ("bgp", "openflow", "hybrid", "hosts")
FAULTS = ("black_hole", "lossy_link", "slow_link")
DUE_S, TOLERANCE = 20.0, 1.1
STEPS_JUDGED = 6
_JUDGED_S = 10.0
"""A job that does not recover is timed over this last part of its fault."""
_SCRIPT = str(Path(__file__).with_name("healing_job.py"))
_COMPUTE_S, _POLL_S = 0.3, 0.25


def scenario_for(way, is_alone):
    """Under `hosts` the job is a stand-in, since Gloo cannot change a connection's port.

    A job that `is_alone` holds every NIC, so host routes leave no echo on a link that it avoids.
    """
    rate_bps, width = rate_and_width(way)

    def phases(compute_s, size):
        return [{"compute": compute_s}, {"collective": "all_reduce", "size": size}]

    job = {"command": ["python", _SCRIPT, str(width), "100000", str(_COMPUTE_S)]}
    if way == "hosts":
        job = {"phases": phases(_COMPUTE_S, 4 * width * width)}
    jobs = [
        {"name": JOB, "hosts": list(RANK_HOSTS)} | job,
        {"name": "neighbour", "hosts": ["h1", "h3"], "phases": phases(0.4, rate_bps / 8 * 0.2)},
    ]
    sizes = {"leaves": 4, "spines": 4, "hosts_per_leaf": 2}
    if is_alone:
        jobs, sizes["hosts_per_leaf"] = [jobs[0] | {"hosts": ["h0", "h1", "h2", "h3"]}], 1
    fabric = {"kind": "leaf-spine", "link_rate": rate_bps} | sizes
    return scenario_from_document({"fabric": fabric, "jobs": jobs})


def losses_with_no_fabric(way, steps):
    """Rank 0's losses, when the same ranks train over loopback."""
    command = [sys.executable, _SCRIPT, str(rate_and_width(way)[1]), str(steps), "0"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with TemporaryDirectory() as folder, ExitStack() as stack:
        ranks = []
        for rank in range(len(RANK_HOSTS)):
            output = subprocess.DEVNULL if rank else subprocess.PIPE
            meeting = f"file://{folder}/store?rank={rank}&world_size={len(RANK_HOSTS)}"
            ranks.append(subprocess.Popen([*command, meeting], env=env, stdout=output, text=True))
            stack.enter_context(ranks[-1])
            stack.callback(ranks[-1].kill)
        return [loss for _, loss in _steps_in(ranks[0].communicate(timeout=STARTING_S)[0])]


def _steps_in(log):
    lines = (line.split() for line in log.splitlines(keepends=True) if line.endswith("\n"))
    return [(float(words[1]), words[2]) for words in lines if words[:1] == ["step"]]


@dataclass
class Recovery:
    kind: str
    link: int
    label: str
    slowdown: float
    """Over the best time, once it has recovered or is overdue. It is inf if it stands still."""
    seconds: float | None
    """From the fault until the first of `STEPS_JUDGED` steps that average within the tolerance."""
    action: str

    def __str__(self):
        took = "not recovered" if self.seconds is None else f"recovered in {self.seconds:.1f} s"
        return f"{self.kind} on {self.label}: {took}, at {self.slowdown:.2f}. {self.action}"


@dataclass
class Run:
    best_s: float = 0.0
    ideal_s: float = 0.0
    """The controller's figure for the job on a fabric that never congests."""
    recoveries: list = field(default_factory=list)
    losses: list = field(default_factory=list)
    still_out: list = field(default_factory=list)
    """The links that had not come back when the run ended."""


class _Drill:
    def __init__(self, lab, daemon, trial, say):
        self.run = Run()
        self._fabric, self._daemon = lab.scenario.fabric, daemon
        self._trial, self._say, self._heals = trial, say, lab.heal
        self._log = lab.network.sandbox.log_path("job0-rank0")
        self._is_stand_in = not lab.scenario.entries[0].command

    async def play(self, faults, kinds, returning_s):
        await asyncio.to_thread(self._daemon.await_echoes)
        await self._until(self._uplinks_in_use, STARTING_S)
        await self._await_steps(STEPS_JUDGED)
        ends = await self._await_steps(2 * STEPS_JUDGED)
        self.run.best_s = median(b - a for a, b in pairwise(ends))
        self.run.ideal_s = (await asyncio.to_thread(self._daemon.job, JOB)).ideal_seconds
        self._say(f"A step takes {self.run.best_s:.3f} s; the ideal is {self.run.ideal_s:.3f} s")
        for kind in kinds:
            await self._until(lambda: len(self._out_of_use()) < 2, STARTING_S)
            await self._await_steps(3)
            self.run.recoveries.append(await self._suffer(faults, kind))
            self._say(str(self.run.recoveries[-1]))
        began = time.time()
        await self._until(
            lambda: not self._out_of_use() or time.time() > began + returning_s, 2 * STARTING_S
        )
        self.run.still_out = self._out_of_use()
        if not self._is_stand_in:
            self.run.losses = [loss for _, loss in _steps_in(self._log.read_text())]

    async def _suffer(self, faults, kind):
        """It is played on a link that the job uses, at the leaf that has had the fewest faults."""
        fabric, before = self._fabric, [each.link for each in self.run.recoveries]
        leaves = [fabric.links[link].a for link in before]
        link = min(
            await self._until(self._uplinks_in_use, STARTING_S),
            key=lambda k: (before.count(k), leaves.count(fabric.links[k].a), k),
        )
        effect = {
            "black_hole": {"loss": 1},
            "lossy_link": {"loss": 0.02},
            "slow_link": {"rate_bps": fabric.links[link].rate_bps / 4},
        }[kind]
        await faults.change(lambda _: False, [LinkFault(0, (link,), **effect)])
        began, seconds, moved = time.time(), None, None
        while seconds is None and time.time() < began + DUE_S + _JUDGED_S * self._heals:
            await asyncio.sleep(_POLL_S)
            incident = await asyncio.to_thread(self._incident, kind, link)
            # Lucky steps under loss are no recovery, so those before the healing do not count.
            if incident and "keeps traffic off" in incident.action:
                moved = moved or time.time()
            ends = [end for end in self._ends() if moved and end >= moved]
            for first, last in zip(ends, ends[STEPS_JUDGED:], strict=False):
                if (slowdown := (last - first) / STEPS_JUDGED / self.run.best_s) <= TOLERANCE:
                    seconds = first - began
                    break
        if seconds is None:
            ends = [end for end in self._ends() if end >= time.time() - _JUDGED_S]
            step_s = (ends[-1] - ends[0]) / (len(ends) - 1) if ends[1:] else float("inf")
            slowdown = step_s / self.run.best_s
        await faults.change(lambda _: True)
        action = incident.action if incident else "It was not named"
        return Recovery(kind, link, fabric.link_label(link), slowdown, seconds, action)

    def _state(self):
        with self._daemon.client() as stub:
            return stub.GetState(GetStateRequest(with_paths=True), timeout=30)

    def _incident(self, kind, link):
        ends = {self._fabric.links[link].a, self._fabric.links[link].b}
        named = (each for each in self._state().incidents if set(each.link) == ends)
        return next((each for each in named if each.kind == kind), None)

    def _out_of_use(self):
        return [each.summary for each in self._state().incidents if "keeps traffic" in each.action]

    def _uplinks_in_use(self):
        jobs = (job for job in self._state().jobs if job.name == JOB)
        paths = (path.nodes for job in jobs for flow in job.flows for path in flow.paths)
        return {k for nodes in paths if nodes[3:] for k in self._fabric.links_between(*nodes[1:3])}

    def _ends(self):
        """When each step ended, in Unix time."""
        if self._is_stand_in:
            offset_s = time.time() - time.monotonic()
            return [mark + offset_s for mark in self._trial.marks(JOB)]
        return [end for end, _ in _steps_in(self._log.read_text())] if self._log.exists() else []

    async def _await_steps(self, count):
        before = len(self._ends())
        await self._until(lambda: len(self._ends()) >= before + count, STARTING_S)
        return self._ends()[before:]

    async def _until(self, condition, patience_s):
        deadline = time.monotonic() + patience_s
        while not (found := await asyncio.to_thread(condition)):
            if time.monotonic() > deadline:
                open_now = [f"{each.summary}. {each.action}" for each in self._state().incidents]
                raise LabError(f"the drill is stuck, with these incidents: {open_now}")
            await asyncio.sleep(_POLL_S)
        return found


def run_drill(way, kinds, heal=True, returning_s=0.0, say=lambda _: None, is_alone=False):
    """Afterwards, it waits up to `returning_s` for the links to come back."""
    with (
        open_lab(scenario_for(way, is_alone), say, forwarding=way, nodes=True, heal=heal) as lab,
        lab.daemon(RoutingOptions(), first_jobs(lab.scenario)) as daemon,
    ):
        trial = Trial(lab.network, daemon, lab.scenario, say, Path(), seed=0)
        drill = _Drill(lab, daemon, trial, say)
        try:
            trial.keep_running(lambda faults: drill.play(faults, kinds, returning_s), {})
        finally:
            for each in daemon.incidents():
                say(f"  {each.kind}: {each.summary}. {each.action}")
    return drill.run
