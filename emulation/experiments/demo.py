"""The demo: one scenario, measured under each policy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hocket.emulation.experiments.lab import Lab, Say, open_lab
from hocket.emulation.experiments.measurement import Measurement
from hocket.planning.placement import place_scenario
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import load_scenario
from hocket.simulation.scenario import Scenario

SCENARIO = Path(__file__).with_name("demo.yaml")
BASELINES = ("ecmp", "least-loaded")

# The length is a time and not a count, so that the demo takes no longer where calibration has
# stretched the iterations.
_TIMED_S = 9.3
_QUICK_ITERATIONS = 1


@dataclass(frozen=True)
class Demo:
    lab: Lab
    placed: dict[str, tuple[str, ...]]
    by_policy: dict[str, Measurement]

    def saving_over(self, baseline: str) -> float:
        """The part of a baseline's mean slowdown that `temporal` takes off."""
        ours, theirs = (self.by_policy[policy].mean_slowdown for policy in ("temporal", baseline))
        assert ours is not None
        assert theirs is not None
        return 1 - ours / theirs

    def to_document(self) -> dict[str, Any]:
        return self.lab.to_document() | {
            "placed": self.placed,
            "policies": {name: result.to_document() for name, result in self.by_policy.items()},
            "saving": {baseline: self.saving_over(baseline) for baseline in BASELINES},
        }


def placed_scenario(say: Say) -> tuple[Scenario, dict[str, tuple[str, ...]]]:
    """The demo's scenario, and the hosts that the planner chose in it."""
    say("Placing jobs. The first run also compiles the router, which takes up to a minute.")
    asked = load_scenario(SCENARIO)
    scenario = place_scenario(asked)
    pairs = zip(asked.jobs, scenario.jobs, strict=True)
    placed = {job.name: job.hosts for request, job in pairs if not request.hosts}
    for name, hosts in placed.items():
        say(f"The planner placed {name} on {', '.join(hosts)}")
    return scenario, placed


def run_demo(say: Say, quick: bool = False) -> Demo:
    scenario, placed = placed_scenario(say)
    with open_lab(scenario, say) as lab:
        period_s = max(ideal_seconds(lab.scenario.fabric, job) for job in lab.scenario.jobs)
        iterations = _QUICK_ITERATIONS if quick else round(_TIMED_S / period_s)
        policies = (*BASELINES, "temporal")
        return Demo(lab, placed, {p: lab.measure(RoutingOptions(p), iterations) for p in policies})
