"""The demos, and the one way in which they are run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

from hocket.emulation.network.machine import check_frr, check_machine
from hocket.emulation.trials.lab import Lab, Say, open_lab
from hocket.emulation.trials.ways import switching_for
from hocket.emulation.workloads.ddp import check_torch
from hocket.experiments.demos import hosts, policies, training
from hocket.experiments.demos.results import DemoResults
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate
from hocket.planning.placement import place_scenario
from hocket.simulation.document import load_scenario
from hocket.simulation.scenario import Scenario


@dataclass(frozen=True)
class Demo:
    """A scenario, and how it is measured. `measure` is told whether to be quick."""

    name: str
    title: str
    scenario: Callable[[], Scenario]
    measure: Callable[[Lab, bool], DemoResults]
    forwarding: str = "openflow"
    needs_torch: bool = False


def _file(name: str) -> Callable[[], Scenario]:
    return lambda: load_scenario(Path(__file__).with_name(name))


DEMOS = (
    Demo("policies", "Three routing policies", _file("policies.yaml"), policies.measure),
    Demo("hosts", "Steering from the hosts", _file("hosts.yaml"), hosts.measure, "hosts"),
    Demo("bgp", "Steering by host routes", _file("hosts.yaml"), hosts.measure, "bgp"),
    Demo(
        "torch",
        "Two DDP jobs, learned and moved",
        training.scenario,
        training.measure_moved,
        needs_torch=True,
    ),
    Demo(
        "hosts-torch",
        "Two DDP jobs, steered from the hosts",
        training.scenario,
        training.measure_steered,
        forwarding="hosts",
        needs_torch=True,
    ),
    Demo(
        "bgp-torch",
        "Two DDP jobs, learned and moved by host routes",
        training.scenario,
        training.measure_moved,
        forwarding="bgp",
        needs_torch=True,
    ),
)


def demo_for(forwarding: str, torch: bool) -> Demo:
    for demo in DEMOS:
        if (demo.forwarding, demo.needs_torch) == (forwarding, torch):
            return demo
    raise InputError(
        f"the demo's --forwarding is openflow, hosts or bgp, not {forwarding!r}; "
        "`hocket emulate` runs a scenario in the other ways"
    )


def placed_scenario(demo: Demo, say: Say) -> tuple[Scenario, dict[str, tuple[str, ...]]]:
    """A demo's scenario, and the hosts that the planner chose in it."""
    say("Loading the router. The first run compiles it, which takes up to a minute.")
    asked = demo.scenario()
    scenario = place_scenario(asked)
    pairs = zip(asked.jobs, scenario.jobs, strict=True)
    placed = {job.name: job.hosts for request, job in pairs if not request.hosts}
    for name, chosen in placed.items():
        say(f"The planner placed {name} on {', '.join(chosen)}")
    return scenario, placed


def run_demo(demo: Demo, say: Say, folder: Path, quick: bool = False) -> DemoResults:
    """Measure a demo in the lab, and draw its chart in `folder`."""
    from hocket.experiments.demos.chart import draw

    check_machine()
    if switching_for(demo.forwarding).routes:
        check_frr()
    if demo.needs_torch:
        check_torch()
    _check_writable(folder)
    scenario, placed = placed_scenario(demo, say)
    with open_lab(scenario, say, forwarding=demo.forwarding) as lab:
        results = demo.measure(lab, quick)
    fabric = f"a k=4 fat-tree of {lab.network.description}, {format_rate(lab.rate_bps)}"
    chart = folder / f"{demo.name}.png"
    draw(results, f"{demo.title}\nmeasured on {fabric}", chart)
    say(f"Chart: {chart}")
    return replace(results, details={**results.details, **lab.to_document(), "placed": placed})


def _check_writable(folder: Path) -> None:
    """This is found out before the minutes of measuring."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; choose another with --out") from None
