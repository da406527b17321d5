"""`observe`, `hosts` and `bgp` on FRR routers, over repeated runs. Needs root and FRR.

Name `hosts` or `bgp`, and `stand-ins` or `torch`, to run only those.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from hocket.cli.lab import say
from hocket.cli.output import print_table
from hocket.emulation.errors import LabError
from hocket.experiments.demos.runner import demo_for, run_demo

# The demo of stand-ins repeats its runs by itself.
REPEATS = {"stand-ins": 1, "torch": 3}


def named(choices):
    return [each for each in choices if each in sys.argv] or choices


if __name__ == "__main__":
    for steering, jobs in product(named(("hosts", "bgp")), named(REPEATS)):
        for _ in range(REPEATS[jobs]):
            try:
                with TemporaryDirectory() as folder:
                    results = run_demo(demo_for(steering, jobs == "torch"), say, Path(folder))
            except LabError as error:
                print(f"skipped: {error}")
                break
            print_table(*results.table())
            for way in results.treatments:
                print(f"{way}, each run:", *(f"{each:.2f}" for each in results.run_slowdowns(way)))
            print(*results.sentences(), sep="\n")
