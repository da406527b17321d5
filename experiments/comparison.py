"""One scenario under every policy, to show beforehand what each would gain."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from hocket.experiments.contenders import SPRAY, Contender
from hocket.experiments.levers import Lever, changes, first_step, measured_alike
from hocket.experiments.paired import LEAST_SAVING, Estimate, Slowdowns
from hocket.formats.errors import InputError
from hocket.routing.granularity import shim_note
from hocket.routing.options import RoutingOptions
from hocket.simulation.export import result_to_document
from hocket.simulation.margins import Effort, Progress
from hocket.simulation.result import JobResult, Result
from hocket.simulation.scenario import Placement, Scenario
from hocket.simulation.simulator import simulation_of
from hocket.traffic.job import Job

_SPLIT_PATHS = 4
_WORTH_SAYING = 0.01


@dataclass(frozen=True)
class Comparison:
    """Results by label, of which `chosen` was asked for, and why each of `skipped` is missing.

    `baselines` names for each row the ECMP row that opens as many connections, and `assumed` says
    what a row takes for granted. `bound` is None for a scenario with arrivals, endings or faults.
    """

    chosen: str
    results: dict[str, Result] = field(default_factory=dict)
    baselines: dict[str, str] = field(default_factory=dict)
    assumed: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    bound: float | None = None
    levers: list[Lever] = field(default_factory=list)
    stuck: JobResult | None = None
    """A job that cannot finish in the scenario as it is."""

    def saving(self, label: str) -> Estimate | None:
        """None for a baseline, and where every job is cut off."""
        if (baseline := self.baselines.get(label, label)) == label:
            return None
        return _slowdowns(self.results[label]).saving_on(_slowdowns(self.results[baseline]))

    def verdict(self) -> list[str]:
        """The chosen row, and the best of `temporal`, each against its baseline."""
        savings = {label: saving for label in self.results if (saving := self.saving(label))}
        ours = [label for label in savings if label.startswith("temporal")]
        if not ours:
            return []
        if all(savings[label].mean < LEAST_SAVING for label in ours):
            return ["Hocket's routing would gain nothing here: ECMP does as well."]
        means = {label: result.mean_slowdown for label, result in self.results.items()}
        least, to_beat = min(means[label] for label in ours), means[self.chosen] - _WORTH_SAYING
        best = next(label for label in ours if means[label] < least + _WORTH_SAYING)
        labels = [self.chosen] * (self.chosen in savings)
        labels += [best] * (not labels or means[best] < to_beat)
        sentences = [self._claim(label, savings[label]) for label in labels]
        rival = min(set(self.baselines.values()), key=means.__getitem__)
        if means[rival] < to_beat:
            sentences.append(f"{rival}, which needs no controller, does better than {self.chosen}.")
        return sentences

    def first_step(self) -> str | None:
        """A job that cannot run comes before any saving, since the means leave it out."""
        if self.stuck:
            return f"First, see to job {self.stuck.name!r}, since {self.stuck.cut_off_reason}."
        return first_step(self.levers) if self.levers else None

    def _claim(self, label: str, saving: Estimate) -> str:
        baseline, amount = self.baselines[label], f"{saving._replace(mean=abs(saving.mean)):.1%}"
        if not saving.is_clear:
            return f"{label} differs from {baseline} by {amount}, which is within the margin."
        if saving.mean < 0:
            return f"{label} takes {amount} longer than {baseline}."
        shim = ", given the shim" * (label in self.assumed)
        return f"{label} saves {amount} of the time that {baseline} takes{shim}."

    def warnings(self, scenario: Scenario, effort: Effort) -> Iterator[str]:
        """What the figures leave out, and which are less sure than was asked."""
        result = self.results[self.chosen]
        simulated = {job.name: job for job in result.jobs}
        for name in (job.name for job in scenario.jobs):
            if name not in simulated:
                yield f"job {name!r} is left out: it has no phases to run"
            elif reason := simulated[name].cut_off_reason:
                yield f"job {name!r} is not in the mean: {reason}"
            if name in result.notes:
                yield f"job {name!r}: {result.notes[name]}"
        for label, each in self.results.items():
            if not effort.runs and (margin := each.mean_slowdown_margin or 0) > effort.margin:
                yield (
                    f"{label} reached the work limit after {each.runs:,} runs, with a margin of "
                    f"{margin:.4f} and not {effort.margin:g}; --runs makes more"
                )

    def to_document(self) -> dict[str, Any]:
        documents = {
            label: result_to_document(result) | {"assumes": self.assumed.get(label)}
            for label, result in self.results.items()
        }
        document = {"policy": self.chosen} | documents[self.chosen]
        if len(documents) == 1:
            return document
        return document | {
            "policies": documents,
            "lower_bound": self.bound,
            "levers": [each.to_document() for each in self.levers],
            "first_step": self.first_step(),
        }


def _slowdowns(result: Result) -> Slowdowns:
    overall = Estimate(result.mean_slowdown, result.mean_slowdown_margin)
    return Slowdowns(overall if result.worst_job else None, dict(enumerate(result.run_slowdowns)))


def compare(
    scenario: Scenario,
    chosen: Contender,
    options: RoutingOptions,
    effort: Effort,
    progress: Progress = lambda doing, part: None,
    with_rivals: bool = True,
    every_row: bool = True,
) -> Comparison:
    """Simulate `chosen`, and `with_rivals` the baselines and `temporal`, as `options` set them.

    Without `every_row`, a large scenario leaves out the rows that take longest and say least.
    """
    simulation, found = simulation_of(scenario, effort, options.seed), Comparison(chosen.label)

    def run(row: Contender, variant: Scenario | None = None) -> Result:
        own = simulation_of(variant, effort, options.seed) if variant else simulation
        return own.under(
            row.options, lambda doing, part: progress(f"{row.label}: {doing}", part), row.pinned
        )

    if options.forwarding == "observe":  # The other rows then show what steering would gain.
        options = replace(options, forwarding="openflow")
    today, rows = _baseline(scenario, options), [chosen]
    if with_rivals:
        usual, slow = _rivals(scenario, options)
        if simulation.is_large and not every_row:
            reason = "slow at this size; --compare runs it"
            found.skipped.update({each.label: reason for each in slow if each != chosen})
            slow = []
        rows = [*usual, *slow, chosen, SPRAY]
        for label, variant in _references(scenario).items():
            found.results[label] = run(today._replace(label=label), variant)
    for label, row in {each.label: each for each in rows}.items():
        try:
            found.results[label] = run(row)
        except InputError as error:
            if row.options or row == chosen:
                raise
            found.skipped[label] = str(error)
        like = row.options or _split(scenario, options)
        is_baseline = like.policy == "ecmp" and not row.pinned
        found.baselines[label] = label if is_baseline else _baseline(scenario, like).label
        if row.options and like.splits and (assumed := shim_note(scenario.jobs, like.max_paths)):
            found.assumed[label] = assumed
    if not with_rivals:
        return found
    _add_levers(found, scenario, today, options, run)
    found = replace(
        found, stuck=next((j for j in found.results[today.label].jobs if j.cut_off), None)
    )
    if not scenario.is_steady:
        return found
    from hocket.routing.baselines.bound import lower_bound  # SciPy's solvers are slow to load.

    return replace(found, bound=lower_bound(scenario.fabric, scenario.jobs))


def _add_levers(
    found: Comparison,
    scenario: Scenario,
    today: Contender,
    options: RoutingOptions,
    run: Callable[[Contender, Scenario], Result],
) -> None:
    """Each lever alone, against ECMP on the scenario as it is."""
    assert today.options
    before, own = found.results[today.label], {job.name: job.hosts for job in scenario.jobs}

    def add(name: str, advice: str, result: Result, jobs: Iterable[Job]) -> None:
        after = measured_alike(before, result)
        moved = {job.name: job.hosts for job in jobs if job.hosts not in ((), own[job.name])}
        if saving := _slowdowns(after).saving_on(_slowdowns(before)):
            found.levers.append(Lever(name, advice, after, saving, moved))

    for name, advice, apply in changes(scenario, today.options):
        try:
            variant = apply()
            add(name, advice, run(today._replace(label=name), variant), variant.jobs)
        except InputError as error:
            found.skipped[name] = str(error)
    routed, paths = found.chosen, today.options.max_paths
    default = replace(options, policy="temporal", pace=False)
    usual = Contender.of(replace(default, max_paths=None if paths == 1 else paths)).label
    if usual in found.results and not routed.startswith("temporal"):
        routed = usual
    shim = ", with the shim" * (routed in found.assumed)
    try:
        add("routing", f"have Hocket route the jobs ({routed}{shim})", found.results[routed], ())
    except InputError as error:
        found.skipped["routing"] = str(error)


def _references(scenario: Scenario) -> dict[str, Scenario]:
    """Variants that show under ECMP what the scenario's connections and placement already gain."""
    found = {}
    if any((job.connections or 1) > 1 for job in scenario.jobs):
        found["ecmp, 1 connection"] = scenario.with_jobs(lambda job: replace(job, connections=1))
    baselines: tuple[Placement, ...] = ("first-fit", "random")
    for placement in baselines if scenario.takes_turns else ():
        if placement != scenario.placement:
            found[f"ecmp, {placement} placement"] = replace(scenario, placement=placement)
    return found


def _split(scenario: Scenario, options: RoutingOptions) -> RoutingOptions:
    """`temporal`, with several connections for any job that does not say how many it has."""
    all_say = all(job.connections for job in scenario.jobs)
    max_paths = options.max_paths if (options.max_paths or 1) > 1 else None
    max_paths = max_paths or (None if all_say else _SPLIT_PATHS)
    return replace(options, policy="temporal", max_paths=max_paths, pace=False)


def _baseline(scenario: Scenario, like: RoutingOptions) -> Contender:
    opened = None if all(job.connections for job in scenario.jobs) else like.max_paths
    return Contender.of(RoutingOptions("ecmp", opened, seed=like.seed))


def _rivals(scenario: Scenario, options: RoutingOptions) -> tuple[list[Contender], list[Contender]]:
    """The usual rows, and those that are slow on a large scenario."""
    split = _split(scenario, options)
    plain = replace(split, max_paths=None)
    usual = [_baseline(scenario, each) for each in (plain, split, options)]
    usual += (Contender.of(replace(each, policy="least-loaded")) for each in (plain, split))
    if scenario.is_steady and plain.splits and shim_note(scenario.jobs, None):
        usual.append(Contender.of(replace(plain, max_paths=1)))
    usual += map(Contender.of, (plain, split))
    slow = [replace(plain, policy="crux"), replace(plain, policy="cassini")]
    return usual, [*map(Contender.of, slow), Contender.of(replace(split, pace=True))]
