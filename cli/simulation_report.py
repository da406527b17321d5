"""A simulation's results as tables and sentences."""

import sys
from statistics import fmean

from hocket.cli.output import print_table
from hocket.formats.units import format_seconds
from hocket.simulation.comparison import Comparison, Saving
from hocket.simulation.margins import Effort
from hocket.simulation.result import JobResult, Result

_WORTH_SAYING = 0.01
_NEGLIGIBLE = 0.0005
_HOUR_S = 3600


def warn(names: list[str], found: Comparison, chosen: str, effort: Effort) -> None:
    """Say on stderr what the figures leave out, and which are less sure than was asked."""
    result, lines = found.results[chosen], []
    simulated = {job.name: job for job in result.jobs}
    for name in names:
        if name not in simulated:
            lines.append(f"job {name!r} is left out: it has no phases to run")
        elif reason := simulated[name].cut_off_reason:
            lines.append(f"job {name!r} is not in the mean: {reason}")
        if name in result.notes:
            lines.append(f"job {name!r}: {result.notes[name]}")
    for label, each in found.results.items():
        if not effort.runs and (margin := each.mean_slowdown_margin or 0) > effort.margin:
            lines.append(
                f"{label} reached the work limit after {each.runs:,} runs, with a margin of "
                f"{margin:.4f} and not {effort.margin:g}; --runs makes more"
            )
    for line in lines:
        print(f"hocket: {line}", file=sys.stderr)


def print_jobs(label: str, result: Result) -> None:
    timed = any(job.started_s is not None for job in result.jobs)
    queues = any(job.submitted_s is not None for job in result.jobs)
    admitted = [job for job in result.jobs if job.admission]
    rows = [
        (
            job.name,
            format_seconds(job.ideal_s),
            ("cut off" if job.started_s is not None or not queues else "never starts")
            if job.cut_off
            else format_seconds(job.iteration_s),
            "" if job.cut_off else _with_margin(job.slowdown, job.slowdown_margin),
            "yes" if job.paced else "no",
            *(_moment(time_s) for time_s in (job.submitted_s, job.queued_s) if queues),
            *(_moment(time_s) for time_s in (job.started_s, job.finished_s) if timed),
            *([_deadline(job)] if admitted else ()),
        )
        for job in result.jobs
    ]
    times = ("submitted", "queued") * queues + ("started", "finished") * timed
    times += ("deadline",) * bool(admitted)
    print_table(("job", "ideal", "iteration", "slowdown", "paced", *times), rows)
    if waits := [job.queued_s for job in result.jobs if job.queued_s is not None]:
        restarts = sum(job.restarts for job in result.jobs)
        print(
            f"\nTime in the queue: {_moment(fmean(waits))} on average, and {_moment(max(waits))} "
            f"at most. Restarts: {restarts:,}."
        )
    if admitted:
        promised = [job for job in admitted if job.admission and job.admission.promised]
        print(
            f"Deadlines met: {sum(job.met_deadline for job in admitted):,} of {len(admitted):,}. "
            f"Promises kept: {sum(job.met_deadline for job in promised):,} of {len(promised):,}."
        )
    if result.worst_job is None:
        print("\nThere is no mean slowdown: every job is cut off.")
        return
    runs = "one simulated run" if result.runs == 1 else f"{result.runs:,} simulated runs"
    mean = _with_margin(result.mean_slowdown, result.mean_slowdown_margin)
    sure = " (95%)" * (result.mean_slowdown_margin is not None)
    print(f"\nMean slowdown under {label}: {mean}{sure}, over {runs}.")
    if result.simplified:
        print(f"Simplified, beyond the margin: {result.simplified}.")


def print_comparison(found: Comparison, chosen: str) -> None:
    rows = [_row(label, result, found.saving(label)) for label, result in found.results.items()]
    if found.bound is not None and found.results[chosen].worst_job:
        rows.append(("lower bound", f"{found.bound:.3f}"))
    print()
    headings = ("policy", "mean", "worst job", "saves", "on", "paths a pair", "paced", "moved")
    print_table(headings, rows)
    for reason in dict.fromkeys(found.skipped.values()):
        labels = (label for label, each in found.skipped.items() if each == reason)
        print(f"Left out: {', '.join(labels)} ({reason}).")
    if sentences := _verdict(found, chosen):
        print("", *sentences, sep="\n")


def _row(label: str, result: Result, saving: Saving | None) -> tuple[object, ...]:
    worst = result.worst_job
    if worst is None:
        return label, "all cut off"
    return (
        label,
        _with_margin(result.mean_slowdown, result.mean_slowdown_margin),
        f"{_with_margin(worst.slowdown, worst.slowdown_margin)} {worst.name}",
        *((_percent(saving.part), saving.baseline) if saving else ("", "")),
        f"{result.paths_per_pair:.2f}" if result.paths_per_pair else "",
        sum(job.paced for job in result.jobs) or "",
        result.moved_flows or "",
    )


def _verdict(found: Comparison, chosen: str) -> list[str]:
    """The chosen row, and the best of `temporal`, each against ECMP with as many connections."""
    savings = {label: saving for label in found.results if (saving := found.saving(label))}
    ours = [label for label in savings if label.startswith("temporal")]
    if not ours:
        return []
    if all(savings[label].part < _NEGLIGIBLE for label in ours):
        return ["Hocket would gain nothing here: ECMP does as well."]
    means = {label: result.mean_slowdown for label, result in found.results.items()}
    least = min(means[label] for label in ours)
    best = next(label for label in ours if means[label] < least + _WORTH_SAYING)
    labels = [chosen] * (chosen in savings)
    labels += [best] * (not labels or means[best] < means[chosen] - _WORTH_SAYING)
    sentences = [_claim(label, savings[label]) for label in labels]
    rival = min((label for label in means if label.startswith("ecmp")), key=means.__getitem__)
    if means[rival] < means[chosen] - _WORTH_SAYING:
        sentences.append(f"{rival}, which needs no controller, does better than {chosen}.")
    return sentences


def _claim(label: str, saving: Saving) -> str:
    margin = "" if saving.margin is None else f" ± {saving.margin:.1%}"
    amount = _percent(abs(saving.part)) + margin
    if not saving.is_clear:
        return f"{label} differs from {saving.baseline} by {amount}, which is within the margin."
    if saving.part < 0:
        return f"{label} takes {amount} longer than {saving.baseline}."
    return f"{label} saves {amount} of the time that {saving.baseline} takes."


def _with_margin(value: float, margin: float | None) -> str:
    return f"{value:.3f}" if margin is None else f"{value:.3f} ± {margin:.3f}"


def _percent(part: float) -> str:
    """Adding 0 turns a rounded -0.0 into 0.0."""
    return f"{round(part, 3) + 0:.1%}"


def _deadline(job: JobResult) -> str:
    if not job.admission:
        return ""
    due_s, promised, offer_s = job.admission
    offered = "refused" if offer_s is None else f"offered {_moment(offer_s)}"
    outcome = "met" if job.met_deadline else "missed"
    return f"{_moment(due_s)}: {'promised' if promised else offered}, {outcome}"


def _moment(time_s: float | None) -> str:
    if time_s is None:
        return ""
    return format_seconds(time_s) if time_s < _HOUR_S else f"{time_s / _HOUR_S:,.2f} h"
