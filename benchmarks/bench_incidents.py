"""Seeded faults in the lab: is the right component named, and how soon? Needs root and PyTorch.

With --healthy it plays no fault, and counts what is blamed all the same.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.cli.output import print_table
from hocket.emulation.errors import LabError
from hocket.emulation.network.machine import check_frr, check_machine
from hocket.emulation.workloads.ddp import check_torch
from support.incidents import DUE_KIND, WAYS, blames, run_drill

BUSY_SHARE = 0.3
SPIN = "import time; end = time.time() + {}\nwhile time.time() < end: pass"


def kinds_for(options, random):
    """Each kind once, in a seeded order, and loss once more, since its share and place vary."""
    kinds = (options.kinds or [*DUE_KIND, "loss"]) * options.rounds
    return random.sample(kinds, len(kinds))


def play(way, options, outcomes):
    async def script(drill):
        for number, kind in enumerate(kinds_for(options, Random(f"{options.seed} {way}"))):
            outcomes.append(await drill.play(kind, Random(f"{options.seed} {way} {kind} {number}")))
            print(time.strftime("%T"), outcomes[-1], flush=True)

    return run_drill(way, script, options.say)


@contextmanager
def busy_machine(seconds):
    """Two spinning processes for each processor, at the priority of the jobs and the nodes."""
    with ExitStack() as stack:
        for _ in range(2 * os.cpu_count()):
            spinner = subprocess.Popen([sys.executable, "-c", SPIN.format(seconds)])
            stack.enter_context(spinner)
            stack.callback(spinner.kill)
        yield


def stay_healthy(way, seconds, tell):
    blamed = []

    async def script(drill):
        began, quiet_s = time.time(), seconds * (1 - BUSY_SHARE) / 2
        await asyncio.sleep(quiet_s)
        with busy_machine(seconds * BUSY_SHARE):
            await asyncio.sleep(seconds * BUSY_SHARE)
        await asyncio.sleep(quiet_s)
        busy = f"busy from {quiet_s:.0f} s to {seconds - quiet_s:.0f} s"
        print(f"{way}: {seconds:.0f} s with no fault, {busy}", flush=True)
        for each in (await drill.incidents()).values():
            if (at_s := each.began_unix_seconds - began) >= 0:
                blamed.extend([each] * blames(each))
                print(f"  {' x'[blames(each)]} {at_s:5.0f} s {each.kind}: {each.summary}")

    return run_drill(way, script, tell) + blamed


def summarise(outcomes):
    print("\nWhat was named, for each kind of fault. A fault with a wrong name counts under that.")
    rows = []
    for kind in (kind for kind in DUE_KIND if any(each.kind == kind for each in outcomes)):
        own = [each for each in outcomes if each.kind == kind]
        named = Counter(
            f"wrong {each.wrong[0].kind}" if each.wrong else each.named_kind or "nothing"
            for each in own
        )
        seconds = [each.seconds for each in own if each.right]
        times = (f"{pick(seconds):.1f}" if seconds else "-" for pick in (median, max))
        listed = ", ".join(f"{name} {count}" for name, count in named.most_common())
        rows.append((kind, len(own), sum(each.is_right for each in own), *times, listed))
    print_table(("fault", "played", "right", "median s", "most s", "named as"), rows)
    right = [each for each in outcomes if each.is_right]
    print(f"\nThe right component and no other: {len(right)} of {len(outcomes)}", end="")
    print(f" ({len(right) / len(outcomes):.0%})")
    if seconds := [each.seconds for each in outcomes if each.right]:
        print(f"Seconds to name it: a median of {median(seconds):.1f}, at most {max(seconds):.1f}")
    crossed = Counter(
        hasattr(each.fault, "rank") for each in outcomes if each.blames_the_other_side
    )
    print(f"Host faults blamed on the network: {crossed[True]}; the reverse: {crossed[False]}")


def say(progress):
    print(time.strftime("%T"), progress, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=(*WAYS, "hybrid"), default=WAYS)
    parser.add_argument("--kinds", nargs="+", choices=DUE_KIND)
    parser.add_argument("--rounds", type=int, default=1, help="times to play each under each way")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--healthy", type=float, nargs="?", const=20, metavar="MINUTES", help="of all the ways"
    )
    parser.add_argument("--verbose", action="store_true", help="show the lab's progress")
    options = parser.parse_args()
    options.say = say if options.verbose else lambda _: None
    outcomes, blamed = [], []
    for way in options.ways:
        if options.healthy:
            blamed += stay_healthy(way, 60 * options.healthy / len(options.ways), options.say)
        else:
            blamed += play(way, options, outcomes)
    if outcomes:
        summarise(outcomes)
    print(f"Blamed while no fault was played: {len(blamed)}")
    for each in blamed:
        print(f"  {each.kind}: {each.summary}")


if __name__ == "__main__":
    try:
        check_machine()
        check_frr()
        check_torch()
    except LabError as error:
        print(f"skipped: {error}")
    else:
        main()
