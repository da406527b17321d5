"""`observe` and `hosts` on FRR routers, over repeated runs. Needs root and FRR.

Name `stand-ins` or `torch` to run only that.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hocket.cli.lab import say
from hocket.cli.output import print_table
from hocket.emulation.errors import LabError
from hocket.experiments.demos.runner import demo_for, run_demo

# The demo of stand-ins repeats its runs by itself.
REPEATS = {"stand-ins": 1, "torch": 3}

if __name__ == "__main__":
    for jobs in sys.argv[1:] or REPEATS:
        for _ in range(REPEATS[jobs]):
            try:
                with TemporaryDirectory() as folder:
                    results = run_demo(demo_for("hosts", jobs == "torch"), say, Path(folder))
            except LabError as error:
                print(f"skipped: {error}")
                break
            print_table(*results.table())
            for way in results.treatments:
                print(f"{way}, each run:", *(f"{each:.2f}" for each in results.run_slowdowns(way)))
            print(*results.sentences(), sep="\n")
