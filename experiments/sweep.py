"""Every run of a sweep: those in the journal, and the rest from Dask or the lab."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hocket.experiments.contenders import Contender
from hocket.experiments.grid import Axis, Point, name_of
from hocket.experiments.journal import Journal, digest, policy_digest, source_digest
from hocket.experiments.runs import RunResult, emulated
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate
from hocket.simulation.margins import Progress
from hocket.simulation.scenario import Scenario

MAX_OBSERVATIONS = 2_000_000


@dataclass(frozen=True)
class Sweep:
    axes: Sequence[Axis]
    scenarios: Mapping[Point, Scenario]
    contenders: Sequence[Contender]
    seeds: int

    def __post_init__(self) -> None:
        jobs = sum(len(scenario.entries) for scenario in self.scenarios.values())
        if (rows := jobs * len(self.contenders) * self.seeds) > MAX_OBSERVATIONS:
            raise InputError(
                f"the sweep would have {rows:,} rows, one for each job of each run, "
                f"and the limit is {MAX_OBSERVATIONS:,}"
            )

    @property
    def labels(self) -> list[str]:
        return [each.label for each in self.contenders]


@dataclass(frozen=True)
class Results:
    """The runs of each point and policy, by seed. `reused` of them came from the journal."""

    sweep: Sweep
    runs: Mapping[tuple[Point, str], Sequence[RunResult]]
    method: str
    reused: int

    def __iter__(self) -> Iterator[tuple[Point, str, int, RunResult]]:
        for (point, label), runs in self.runs.items():
            yield from ((point, label, seed, run) for seed, run in enumerate(runs))


def _keys(sweep: Sweep, scenarios: Mapping[Point, str]) -> dict[tuple[Point, Contender], str]:
    policies = {each: policy_digest(each.options) for each in sweep.contenders}
    return {
        (point, each): digest(source_digest(), scenario, policy)
        for point, scenario in scenarios.items()
        for each, policy in policies.items()
    }


def simulate_sweep(
    sweep: Sweep, journal: Journal, scheduler: str | None, workers: int, progress: Progress
) -> Results:
    """Each run has a seed of its own and shares no state, so the workers decide no result."""
    from hocket.experiments.cluster import Task, dask_client, finished_runs

    digests = {point: digest(scenario) for point, scenario in sweep.scenarios.items()}
    tasks = {
        (point, each.label): [
            Task(digest(key, seed), _name(point, each), digests[point], each.options, seed)
            for seed in range(sweep.seeds)
        ]
        for (point, each), key in _keys(sweep, digests).items()
    }
    distinct = {task.key: task for listed in tasks.values() for task in listed}
    done = {key: kept[0] for key in distinct if (kept := journal.get(key))}
    reused, missing = len(done), [task for key, task in distinct.items() if key not in done]
    if missing:
        progress("waiting for Dask's workers", 0.0)
        scenarios = {digests[point]: each for point, each in sweep.scenarios.items()}
        with dask_client(scheduler, min(workers, len(missing))) as client:
            client.wait_for_workers(1)
            progress(f"{reused:,} of {len(distinct):,} runs", reused / len(distinct))
            for task, run in finished_runs(client, scenarios, missing):
                journal.put(task.key, [run])
                done[task.key] = run
                progress(f"{len(done):,} of {len(distinct):,} runs", len(done) / len(distinct))
    runs = {cell: [done[task.key] for task in listed] for cell, listed in tasks.items()}
    return Results(sweep, runs, f"Simulated, with {sweep.seeds} seeds.", reused)


def emulate_sweep(
    sweep: Sweep, journal: Journal, iterations: int, folder: Path, say: Callable[[str], None]
) -> Results:
    """One lab at a time, on this machine. A sweep that ends is measured afresh the next time."""
    from hocket.emulation.trials.lab import open_lab

    if any(each.options is None for each in sweep.contenders):
        raise InputError("the lab's switches cannot spray; leave out `spray`, or --lab")
    ways = {(o.forwarding, o.heal) for each in sweep.contenders if (o := each.options)}
    if ways != {("openflow", True)}:
        raise InputError("--lab takes no --forwarding or --no-heal; `hocket emulate` does")
    digests = {
        point: digest(each, "lab", sweep.seeds, iterations)
        for point, each in sweep.scenarios.items()
    }
    keys = _keys(sweep, digests)
    done = {key: kept for key in keys.values() if (kept := journal.get(key))}
    reused, rates_bps = len(done) * sweep.seeds, set()
    for point, scenario in sweep.scenarios.items():
        missing = {
            key: each.options
            for each in sweep.contenders
            if each.options and (key := keys[point, each]) not in done
        }
        if not missing:
            continue
        if point:
            say(f"With {name_of(point)}")
        with open_lab(scenario, say, folder) as lab:
            rates_bps.add(lab.rate_bps)
            for key, options in missing.items():
                done[key] = emulated(lab, options, sweep.seeds, iterations)
                journal.put(key, done[key])
    journal.forget(done)
    rates = " or ".join(map(format_rate, sorted(rates_bps)))
    method = f"Emulated in Mininet{f' at {rates} a host' * (not reused)}, in {sweep.seeds} runs."
    runs = {(point, each.label): done[key] for (point, each), key in keys.items()}
    return Results(sweep, runs, method, reused)


def _name(point: Point, contender: Contender) -> str:
    return contender.label + f" with {name_of(point)}" * bool(point)
