"""The first demo: one scenario, measured under each policy."""

from hocket.emulation.trials.lab import Lab
from hocket.experiments.demos.results import DemoResults, Treatment
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import ideal_seconds

_POLICIES = ("ecmp", "least-loaded", "temporal")

# The length is a time and not a count, so that the demo takes no longer where calibration has
# stretched the iterations.
_TIMED_S = 9.3
_CAVEAT = "The scenario is made to show why time matters; `hocket simulate` tells you about yours."


def measure(lab: Lab, quick: bool) -> DemoResults:
    ideal_s = {job.name: ideal_seconds(lab.scenario.fabric, job) for job in lab.scenario.jobs}
    iterations = 1 if quick else round(_TIMED_S / max(ideal_s.values()))
    treatments, doubts = {}, list[str]()
    for policy in _POLICIES:
        measured = lab.measure(RoutingOptions(policy), iterations)
        runs = [
            {name: run.mean_s or 0.0 for name, run in zip(ideal_s, jobs, strict=True)}
            for jobs in zip(*(job.runs for job in measured.jobs), strict=True)
        ]
        treatments[policy] = Treatment(runs, measured.predicted_slowdown)
        doubts += (f"under {policy}, {doubt}" for doubt in measured.doubts)
    return DemoResults(treatments, "ideal", ideal_s, [_CAVEAT], doubts=doubts)
