"""What a sweep found, as the sentences and tables of the terminal, the page and the files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from hocket.experiments.grid import Point
from hocket.experiments.paired import Estimate
from hocket.experiments.summaries import Summary, differences, leaders, summarise
from hocket.experiments.sweep import Results
from hocket.experiments.verdict import verdict
from hocket.routing.granularity import shim_note

_MOST_NOTES = 40


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def show(estimate: Estimate | None, form: str = ".3f") -> str:
    return "-" if estimate is None else f"{estimate:{form}}"


class Findings:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.overall = summarise(results)
        points = results.sweep.scenarios
        self.at: Mapping[Point, list[Summary]] = {p: summarise(results, [p]) for p in points if p}

    def verdict(self) -> str:
        return verdict(self.overall, self.at)

    def overview(self) -> Table:
        first = self.overall[0]
        counted = sum(any(each.by_job[job] for each in self.overall) for job in first.by_job)
        jobs = len(first.by_job)
        mean = "mean slowdown" + f" of {counted} of {jobs} jobs" * (counted < jobs)
        rows = [
            (each.policy, show(each.slowdown), _worst_job(each), show(each.saving_on(first), ".1%"))
            for each in self.overall
        ]
        return Table(("policy", mean, "worst job", f"time saved on {first.policy}"), rows)

    def by_point(self) -> Table:
        keys = ", ".join(axis.key for axis in self.results.sweep.axes)
        rows = [
            (", ".join(value for _, value in point), *(show(each.slowdown) for each in summaries))
            for point, summaries in self.at.items()
        ]
        return Table((keys, *self.results.sweep.labels), rows)

    def by_job(self, most: int) -> Table:
        """The jobs that any policy slows the most."""

        def worst(job: str) -> float:
            return max((own.mean for each in self.overall if (own := each.by_job[job])), default=0)

        jobs = sorted(self.overall[0].by_job, key=worst, reverse=True)[:most]
        rows = [(job, *(show(each.by_job[job]) for each in self.overall)) for job in jobs]
        return Table(("job", *self.results.sweep.labels), rows)

    def pairs(self) -> Table:
        rows = [
            (
                each.faster,
                each.slower,
                show(each.saving, ".1%") + ", not clear" * (not each.saving.is_clear),
            )
            for each in differences(self.overall)
        ]
        return Table(("faster", "slower", "time saved"), rows)

    def link_use(self) -> Table:
        rows = [
            (
                each.policy,
                f"{fmean(u.mean for u in use):.1%}",
                f"{fmean(u.busiest for u in use):.1%}",
            )
            for each in self.overall
            if (use := [run.links for run in each.runs if run.links])
        ]
        return Table(("policy", "mean link", "busiest link"), rows)

    def notes(self) -> list[str]:
        """The jobs that the means leave out, the policies in doubt, and the scenario's notes."""
        seen = [(label, job) for _, label, _, run in self.results for job in run.jobs]
        runs = sum(map(len, self.results.runs.values()))
        left_out = Counter((job.job, job.note) for _, job in seen if not job.slowdown)
        doubted = {label: job.note for label, job in seen if job.slowdown and job.note}
        scenarios = self.results.sweep.scenarios.values()
        jobs = [job for each in scenarios for job in each.jobs]
        notes = [
            *(
                f"{label}: {assumed}"
                for label, options, _ in self.results.sweep.contenders
                if options and options.splits and (assumed := shim_note(jobs, options.max_paths))
            ),
            *(f"Do not trust the figures of {label}: {why}." for label, why in doubted.items()),
            *(
                f"Job {job!r} is left out of the means{f' of {n} runs' * (n < runs)}: {reason}."
                for (job, reason), n in left_out.items()
            ),
            *dict.fromkeys(n for each in scenarios for entry in each.entries for n in entry.notes),
        ]
        more = len(notes) - _MOST_NOTES
        return notes[:_MOST_NOTES] + [f"{more:,} more notes are left out."] * (more > 0)

    def result_rows(self) -> Iterator[dict[str, object]]:
        for point, label, seed, run in self.results:
            for job in run.jobs:
                yield dict(point) | {
                    "policy": label,
                    "seed": seed,
                    "job": job.job,
                    "iteration_seconds": job.iteration_s,
                    "ideal_seconds": job.ideal_s,
                    "slowdown": job.slowdown,
                    "note": job.note,
                    "completion_seconds": job.completion_s,
                }

    def to_document(self) -> dict[str, Any]:
        points = [{"values": dict(point)} | _document(each) for point, each in self.at.items()]
        return _document(self.overall) | {
            "points": points,
            "verdict": self.verdict(),
            "notes": self.notes(),
        }


def _document(summaries: Sequence[Summary]) -> dict[str, Any]:
    def plain(estimate: Estimate | None) -> dict[str, float | None] | None:
        return estimate._asdict() if estimate else None

    policies = {
        each.policy: {
            "slowdown": plain(each.slowdown),
            "saving": plain(each.saving_on(summaries[0])),
            "jobs": {job: plain(own) for job, own in each.by_job.items()},
        }
        for each in summaries
    }
    pairs = [
        each._asdict() | {"saving": plain(each.saving), "clear": each.saving.is_clear}
        for each in differences(summaries)
    ]
    return {"policies": policies, "pairs": pairs, "leaders": leaders(summaries)}


def _worst_job(summary: Summary) -> str:
    known = {job: estimate for job, estimate in summary.by_job.items() if estimate}
    worst = max(known, key=lambda job: known[job].mean, default=None)
    return "-" if worst is None else f"{show(known[worst])} ({worst})"
