"""A scenario in the lab: scaled, calibrated, and measured under a policy."""

import math
import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import HOST_WAYS, Daemon
from hocket.emulation.network.emulated import Network
from hocket.emulation.network.nodes import node_flags, running_nodes
from hocket.emulation.trials.calibration import REQUIRED_SHARE, Calibration, calibrate
from hocket.emulation.trials.limits import check_scenario
from hocket.emulation.trials.measurement import JobMeasurement, Measurement, RaisedIncident
from hocket.emulation.trials.queueing import (
    with_sample_hosts,
    without_sample_hosts,
    write_cluster_file,
)
from hocket.emulation.trials.scaling import Fit, busy_hosts, first_rate_bps, fit, host_rate_bps
from hocket.emulation.trials.trial import Trial
from hocket.emulation.trials.ways import switching_for
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate
from hocket.routing.options import RoutingOptions, Way
from hocket.routing.predict import ideal_seconds
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import simulate
from hocket.traffic.job import Job

Say = Callable[[str], None]

ITERATIONS = 24

# The first rate gets a second try, since one stall of the machine is enough to fail.
_RATE_STEPS = (1, 1, 0.7, 0.5, 0.35, 0.25, 0.125)
_ITERATIONS_A_RUN = 4
# Each run is one draw of the switches' hash, and draws differ far more than iterations do.
_ITERATIONS_A_HASHED_RUN = 2
_MOST_RUNS = 16
# No whole multiple of it is near a whole number, so no two jobs start together in every run.
_GOLDEN_CUT = 0.382
_MERGING_TOLERANCE = 0.07
# The lab's own runs differ by far more, so a finer prediction would only take longer.
_PREDICTION_MARGIN = 0.015


def _silent(_: str) -> None:
    pass


@contextmanager
def open_lab(
    scenario: Scenario,
    say: Say = _silent,
    folder: Path = Path(),
    terminal: bool = False,
    forwarding: str = "openflow",
    nodes: bool | None = None,
    heal: bool = True,
) -> Iterator["Lab"]:
    """Build a scenario's fabric, at the highest rate that passes calibration.

    `say` is told of progress, commands run in `folder`, and `Lab.shell` needs `terminal`.
    By default, the hosts run `nodes` only if the scenario has faults for them to find.
    """
    scenario = with_sample_hosts(scenario)
    check_scenario(scenario, forwarding)
    switching = switching_for(forwarding)
    if switching.routes:
        scenario = replace(scenario, fabric=with_routed_addresses(scenario.fabric))
    if forwarding in HOST_WAYS:
        scenario = _with_chosen_ports(scenario)
    for note in (note for entry in scenario.entries for note in entry.notes):
        say(note)
    fabric = scenario.fabric
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    first = fit(scenario, first_rate_bps(scenario, switching.speed)).scenario
    with switching.open(first.fabric, terminal) as network:
        say(f"Built {len(fabric.hosts)} hosts and {len(fabric.switches)} {network.description}")
        lab = _calibrated(network, scenario, say, folder, forwarding)
        yield replace(lab, nodes=bool(scenario.faults) if nodes is None else nodes, heal=heal)


def _calibrated(
    network: Network, scenario: Scenario, say: Say, folder: Path, forwarding: str
) -> "Lab":
    busy = busy_hosts(scenario)
    for step in _RATE_STEPS:
        rate_bps = first_rate_bps(scenario, switching_for(forwarding).speed) * step
        fitted = fit(scenario, rate_bps)
        small = fitted.scenario
        network.set_rates({index: link.rate_bps for index, link in enumerate(small.fabric.links)})
        found = calibrate(network, small.fabric, busy)
        say(f"Calibration at {format_rate(rate_bps)}: {found}")
        if found.passed:
            if fitted.merged:
                say(f"Merged the repeated phases of {', '.join(fitted.merged)} into longer ones")
            return Lab(network, scenario, fitted, found, say, folder, forwarding)
    raise LabError(
        f"this machine cannot measure the scenario: even at {format_rate(rate_bps)}, flows fall "
        f"short of the {REQUIRED_SHARE:.0%} of their rate that calibration asks for. "
        "Stop other work, or use a smaller fabric or `hocket simulate`."
    )


@dataclass(frozen=True)
class Lab:
    """A calibrated network, the scenario that was `asked` for, and its fit to that network.

    A copy with another `forwarding` shares the network, if that way has the same switches.
    """

    network: Network
    asked: Scenario
    fit: Fit
    calibration: Calibration
    say: Say
    folder: Path
    forwarding: str
    nodes: bool = False
    heal: bool = True

    @property
    def scenario(self) -> Scenario:
        """The scenario as the lab runs it."""
        return self.fit.scenario

    @property
    def is_steady(self) -> bool:
        """Whether all jobs are stand-ins that run from the start and for ever, with no faults."""
        entries = self.scenario.entries
        return self.scenario.is_steady and not any(entry.command for entry in entries)

    @property
    def rate_bps(self) -> float:
        return host_rate_bps(self.scenario.fabric)

    @contextmanager
    def daemon(
        self, options: RoutingOptions, jobs: Sequence[Job] = (), http: str = "off"
    ) -> Iterator[Daemon]:
        """Start a controller that has planned `jobs` together, as `hocket route` would.

        Planned one by one as they come, they would leave a greedy policy worse off. So they are
        handed in under ECMP, which plans nothing, and found in the store at a restart.
        """
        flags: tuple[object, ...] = ("--policy", options.policy)
        flags += ("--max-paths", options.max_paths) * bool(options.max_paths)
        way: tuple[object, ...] = ("--forwarding", self.forwarding)
        way += ("--probes",) * (self.forwarding == "observe")
        way += ("--no-heal",) * (not self.heal)
        way += node_flags(self.network) * self.nodes
        if any(entry.queues for entry in self.scenario.entries):
            way += (
                "--cluster",
                write_cluster_file(self.scenario, self.network.folder / "gpus.json"),
            )
        flags += (*way, "--http", http) + ("--pace",) * options.pace
        restarts = bool(jobs) and options.policy != "ecmp"
        daemon = Daemon(self.network, fabric=self.scenario.fabric)
        daemon.flags = ("--policy", "ecmp", "--history", "off", *way) if restarts else flags
        daemon.forget()
        with daemon, ExitStack() as nodes:
            for job in jobs:
                daemon.submit(job)
            if restarts:
                daemon.kill()
                daemon.flags = flags
                daemon.start_and_connect()
                # A connection's port is chosen once, so the plan must be there when it opens.
                for job in jobs if self.forwarding in HOST_WAYS else ():
                    daemon.submit(job)
            if self.forwarding == "bgp":
                daemon.await_switches()
            if self.nodes:
                nodes.enter_context(running_nodes(self.network, daemon.address))
            if self.nodes and self.scenario.faults:
                echoes = daemon.await_echoes()
                self.say(f"The nodes' echoes cross {echoes.links_covered} of {echoes.links} links")
            yield daemon

    def measure(
        self,
        options: RoutingOptions,
        iterations: int = ITERATIONS,
        runs: int | None = None,
        together: bool = False,
    ) -> Measurement:
        """Run the scenario under a policy, several times.

        Each run has new connections and, unless jobs start `together`, another alignment. A steady
        scenario shares its iterations among the runs. Any other is replayed in each.
        """
        options = replace(options, forwarding=cast(Way, self.forwarding), heal=self.heal)
        carried_out = options.carried_out
        label = options.policy if self.forwarding == "openflow" else self.forwarding
        if self.is_steady:
            each = _ITERATIONS_A_HASHED_RUN if carried_out.policy == "ecmp" else _ITERATIONS_A_RUN
            runs = runs or min(math.ceil(iterations / each), _MOST_RUNS)
            iterations = math.ceil(iterations / runs)
        runs = runs or 1
        self.say(f"{label}: planning, and starting the controller")
        predicted = _predict(self.asked, carried_out)
        doubts = list(self._doubts(carried_out, predicted))
        scenario = with_hashed_connections(self.scenario, options)
        outcomes, incidents = [], dict[tuple[str, float], RaisedIncident]()
        first = first_jobs(scenario)
        with ExitStack() as controller:
            for run in range(runs):
                if not run or not self.is_steady:
                    controller.close()
                    daemon = controller.enter_context(self.daemon(options, first))
                self.say(f"{label}: run {run + 1} of {runs}")
                trial = Trial(self.network, daemon, scenario, self.say, self.folder, run)
                outcomes.append(trial.run(iterations, {} if together else self.delays_s(run, runs)))
                doubts += (f"in run {run + 1}, {doubt}" for doubt in trial.load.doubts())
                # Runs may share a controller, which then lists the earlier runs' incidents again.
                for incident in daemon.incidents():
                    raised_s = (
                        incident.began_unix_seconds - trial.began_unix_s
                    ) / self.fit.scale.time
                    raised = RaisedIncident(incident, run + 1, raised_s)
                    incidents.setdefault((incident.id, incident.began_unix_seconds), raised)
        for doubt in doubts:
            self.say(f"{label}: do not trust this result: {doubt}")
        jobs = (
            JobMeasurement(
                job.name,
                outcomes[-1][job.name].hosts or job.hosts,
                tuple(outcome[job.name] for outcome in outcomes),
                predicted.get(job.name),
            )
            for job in self.scenario.jobs
        )
        seen = trial.observation, tuple(incidents.values())
        return Measurement(options, tuple(jobs), tuple(doubts), *seen)

    def shell(self, options: RoutingOptions) -> None:
        """Open Mininet's prompt, with the jobs' paths installed and no job running."""
        with self.daemon(options, self.scenario.jobs) as daemon:
            for name, there in self.network.names.items():
                if name != there:
                    self.say(f"{name} is {there} here")
            self.say("Try `pingall` or `sh hocket status`. `exit` removes the lab.")
            self.network.sandbox.prompt({"HOCKET_CONTROLLER": daemon.address})

    def delays_s(self, run: int, runs: int) -> dict[str, float]:
        """Over the runs, any two neighbouring jobs go evenly through all their alignments."""
        turn = (run + _GOLDEN_CUT) / runs
        return {
            job.name: number * turn % 1 * ideal_seconds(self.scenario.fabric, job)
            for number, job in enumerate(self.scenario.jobs)
        }

    def to_document(self) -> dict[str, Any]:
        return {
            "forwarding": self.forwarding,
            "host_rate_bps": self.rate_bps,
            "scale": asdict(self.fit.scale),
            "merged": self.fit.merged,
            "calibration": asdict(self.calibration),
        }

    def _doubts(self, options: RoutingOptions, predicted: dict[str, float]) -> Iterator[str]:
        """The ways in which the lab is known, before it runs, to differ from the scenario."""
        yield from self.fit.too_fine
        if self.scenario.fabric.has_two_port_nics and options.policy != "ecmp":
            yield "a two-port NIC hashes connections onto its ports, and the plan chooses them"
        if self.fit.merged and predicted:
            asked = fmean(predicted.values())
            merged = fmean(_predict(self.scenario, options).values())
            if abs(merged - asked) > _MERGING_TOLERANCE * asked:
                yield f"merging phases moves the simulated slowdown, {asked:.2f}, to {merged:.2f}"


def first_jobs(scenario: Scenario) -> list[Job]:
    """The jobs that the controller holds when a run begins."""
    return [entry.job for entry in scenario.entries if not (entry.start_s or entry.queues)]


def _predict(scenario: Scenario, options: RoutingOptions) -> dict[str, float]:
    if not any(job.profile.phases for job in scenario.jobs):
        return {}
    jobs = simulate(without_sample_hosts(scenario), options, margin=_PREDICTION_MARGIN).jobs
    if stuck := [job for job in jobs if job.submitted_s is not None and job.cut_off]:
        raise InputError(f"job {stuck[0].name!r} would never end: {stuck[0].cut_off_reason}")
    return {job.name: job.slowdown for job in jobs if not job.cut_off}


def _with_chosen_ports(scenario: Scenario) -> Scenario:
    """Only switches can steer by address, so such jobs run as under `--steering ports`."""
    entries = (
        replace(each, job=replace(each.job, steering="ports"))
        if each.job.steering == "address"
        else each
        for each in scenario.entries
    )
    return replace(scenario, entries=tuple(entries))


def with_hashed_connections(scenario: Scenario, options: RoutingOptions) -> Scenario:
    """Under ECMP no directive tells a job to open `max_paths` connections, so it is told here."""
    if options.policy != "ecmp" or (options.max_paths or 1) == 1:
        return scenario
    entries = (
        replace(each, job=replace(each.job, connections=each.job.connections or options.max_paths))
        for each in scenario.entries
    )
    return replace(scenario, entries=tuple(entries))
