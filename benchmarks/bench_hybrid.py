"""What a rollout of hybrid forwarding, its faults and its undoing lose. Needs root.

Three leaves and two spines, each Open vSwitch in front of FRR. A job trains throughout, beside
three streams of numbered datagrams. The baseline is the same faults with no Hocket.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.emulation.errors import LabError
from hocket.emulation.network.hybrid import open_hybrid_network
from hocket.emulation.network.machine import check_frr, check_machine
from support.lab import leaf_spine, link_between
from support.rollout import OTHER_SPINE, PATTERN, STREAMS, roll_out, set_session, with_hocket


def without_hocket(network, *_):
    """Each spine fails in turn, so that every hashed stream meets one fault of each kind."""
    yield "cut, with no Hocket"
    for spine in OTHER_SPINE:
        for change in (network.cut, network.restore):
            change(link_between(network, "l0", spine))
            network.await_routes()
    yield "session shut, with no Hocket"
    for spine in OTHER_SPINE:
        set_session(network, spine, "l1", up=False)
        time.sleep(1)
        set_session(network, spine, "l1", up=True)
        network.await_routes()


def all_stages(*arguments):
    yield from with_hocket(*arguments)
    yield from without_hocket(*arguments)


def spread(values):
    return f"{median(values):g} ({max(values)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    count = parser.parse_args().runs
    with open_hybrid_network(leaf_spine(leaves=3)) as network:
        runs, tallies = zip(*(roll_out(network, all_stages) for _ in range(count)), strict=True)
    row = "  {:30}" + "{:>14}" * (len(STREAMS) + 1)
    print(f"Datagrams lost, at {1 / PATTERN.period_s:g} a second: median (most) of {count} runs")
    print(row.format("stage", *STREAMS, "BGP sessions"))
    for stage in runs[0]:
        lost = (spread([run[stage].lost[stream] for run in runs]) for stream in STREAMS)
        print(row.format(stage, *lost, spread([run[stage].sessions_dropped for run in runs])))
    for figure in ("sent", "reordered"):
        totals = (sum(getattr(run[stream], figure) for run in tallies) for stream in STREAMS)
        print(row.format(f"{figure}, in all", *totals, ""))


if __name__ == "__main__":
    try:
        check_machine()
        check_frr()
    except LabError as error:
        print(f"skipped: {error}")
    else:
        main()
