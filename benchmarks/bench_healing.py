"""How soon a job gets over a black hole, 2% loss and a quarter-rate link. Needs root and PyTorch.

Each way plays the three in turn in one lab, with healing and then without.
"""

import argparse
import math
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.cli.output import print_table
from hocket.emulation.errors import LabError
from hocket.emulation.network.machine import check_frr, check_machine
from hocket.emulation.workloads.ddp import check_torch
from support.healing import DUE_S, FAULTS, WAYS, losses_with_no_fabric, run_drill


def say(progress):
    print(time.strftime("%T"), progress, file=sys.stderr, flush=True)


def rows_of(way, heal, options):
    kinds, returning_s = FAULTS * options.rounds, options.returning * heal
    run = run_drill(way, kinds, heal, returning_s, say, options.alone)
    losses = "-"
    if run.losses:
        is_equal = run.losses == losses_with_no_fabric(way, len(run.losses))
        losses = f"{'equal' if is_equal else 'DIFFERENT'} in {len(run.losses)} steps"
    if heal and options.returning:
        say(f"Not back in use after {options.returning:.0f} s: {run.still_out or 'none'}")
    for kind in FAULTS:
        own = [each for each in run.recoveries if each.kind == kind]
        seconds = [math.inf if each.seconds is None else each.seconds for each in own]
        slowdown = median(each.slowdown for each in own)
        yield (
            way,
            "on" if heal else "off",
            kind,
            f"{sum(each <= DUE_S for each in seconds)} of {len(own)}" if heal else "-",
            *(f"{pick(seconds):.1f}" if heal else "-" for pick in (median, max)),
            "stands still" if math.isinf(slowdown) else f"{slowdown:.2f}",
            f"{run.best_s:.3f}",
            f"{run.ideal_s:.3f}",
            losses,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--healing", nargs="+", choices=("on", "off"), default=("on", "off"))
    parser.add_argument("--rounds", type=int, default=3, help="times to play each fault")
    parser.add_argument(
        "--returning", type=float, default=60, help="seconds to wait for the last links to return"
    )
    parser.add_argument("--alone", action="store_true", help="give the job every NIC")
    options = parser.parse_args()
    rows = [
        row
        for way in options.ways
        for healing in options.healing
        for row in rows_of(way, healing == "on", options)
    ]
    headings = "way", "healing", "fault", "in time", "median s", "most s", "slowdown"
    print_table((*headings, "sound step s", "ideal s", "losses"), rows)


if __name__ == "__main__":
    try:
        check_machine()
        check_frr()
        check_torch()
    except LabError as error:
        print(f"skipped: {error}")
    else:
        main()
