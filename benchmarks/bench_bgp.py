"""`observe` and `hosts` on FRR routers, as medians of repeated runs. Needs root and FRR.

Name `stand-ins` or `torch` to run only that.
"""

import sys

from hocket.cli.demo import print_hosts, print_hosts_training
from hocket.cli.lab import say
from hocket.emulation.errors import LabError
from hocket.emulation.experiments.hosts_demo import RUNS, run_hosts_demo
from hocket.emulation.experiments.hosts_torch_demo import run_hosts_torch_demo
from hocket.emulation.experiments.torch_demo import check_torch
from hocket.emulation.network.machine import check_frr, check_machine

if __name__ == "__main__":
    chosen = sys.argv[1:] or ["stand-ins", "torch"]
    try:
        check_machine()
        check_frr()
        if "torch" in chosen:
            check_torch()
    except LabError as error:
        print(f"skipped: {error}")
    else:
        if "stand-ins" in chosen:
            print_hosts(run_hosts_demo(say, RUNS))
        if "torch" in chosen:
            print_hosts_training(run_hosts_torch_demo(say, RUNS))
