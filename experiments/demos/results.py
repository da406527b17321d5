"""What a demo measured, in the one form that is compared, printed and drawn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from hocket.experiments.paired import Estimate, Slowdowns
from hocket.formats.units import format_seconds

JobTimes = Mapping[str, float]
"""Each job's seconds an iteration."""


@dataclass(frozen=True)
class Treatment:
    """One row of a demo: its runs, and the mean slowdown that was predicted for it, if any."""

    runs: Sequence[JobTimes]
    predicted_slowdown: float | None = None

    def seconds(self, job: str) -> float:
        return fmean(run[job] for run in self.runs)


@dataclass(frozen=True)
class DemoResults:
    """The last treatment is Hocket's, and those before it are its baselines.

    Slowdowns are over `reference_s`, which `reference` names. `remarks` and `details` give what
    else the demo checked, as sentences and as keys of its document.
    """

    treatments: Mapping[str, Treatment]
    reference: str
    reference_s: JobTimes
    remarks: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    doubts: Sequence[str] = ()

    def run_slowdowns(self, label: str) -> list[float]:
        runs = self.treatments[label].runs
        return [fmean(run[job] / self.reference_s[job] for job in run) for run in runs]

    def slowdown(self, label: str) -> float:
        return fmean(self.run_slowdowns(label))

    def savings(self) -> dict[str, Estimate]:
        """The part of each baseline's time that Hocket saves."""
        *baselines, ours = self.treatments
        runs = {each: dict(enumerate(self.run_slowdowns(each))) for each in self.treatments}
        found = {b: Slowdowns.of(runs[ours]).saving_on(Slowdowns.of(runs[b])) for b in baselines}
        return {baseline: saving for baseline, saving in found.items() if saving}

    def table(self) -> tuple[Sequence[str], list[Sequence[str]]]:
        jobs = self.reference_s
        rows: list[Sequence[str]] = [
            (
                label,
                *(format_seconds(each.seconds(job)) for job in jobs),
                f"{self.slowdown(label):.2f}",
                f"{each.predicted_slowdown:.2f}" if each.predicted_slowdown else "-",
            )
            for label, each in self.treatments.items()
        ]
        rows.append((f"({self.reference})", *map(format_seconds, jobs.values()), "1.00", ""))
        return ("", *jobs, "slowdown", "predicted"), rows

    def sentences(self) -> Iterator[str]:
        ours = list(self.treatments)[-1]
        for baseline, saving in self.savings().items():
            amount = saving._replace(mean=abs(saving.mean))
            change = f"{amount:.0%} {'less' if saving.mean >= 0 else 'more'}"
            yield f"{ours} takes {change} time than {baseline}."
        yield from self.remarks
        yield from (f"Do not trust this result: {doubt}." for doubt in self.doubts)

    def to_document(self) -> dict[str, Any]:
        treatments = {
            label: {
                "mean_slowdown": self.slowdown(label),
                "predicted_slowdown": each.predicted_slowdown,
                "run_slowdowns": self.run_slowdowns(label),
                "runs": each.runs,
            }
            for label, each in self.treatments.items()
        }
        return {
            "policies": treatments,
            f"{self.reference}_seconds": self.reference_s,
            "saving": {label: each.mean for label, each in self.savings().items()},
            "saving_margin": {label: each.margin for label, each in self.savings().items()},
            "doubts": self.doubts,
            **self.details,
        }
