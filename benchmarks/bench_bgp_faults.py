"""What faults of links, speaker and controller lose under `bgp`. Needs root, FRR, gobgpd and etcd.

A stream of numbered datagrams crosses three tiers of FRR routers. The baseline is the same cuts
with no Hocket, where the other faults lose nothing.
"""

import argparse
import sys
from itertools import chain
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.emulation.errors import LabError
from hocket.emulation.network.peered import open_peered_network
from hocket.formats.errors import InputError
from support.bgp_faults import (
    TWO_PODS,
    admit_second_controller,
    seconds_lost,
    with_hocket,
    without_hocket,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    count = parser.parse_args().runs
    with open_peered_network(TWO_PODS) as network:
        admit_second_controller(network)
        stages = (chain(without_hocket(network), with_hocket(network)) for _ in range(count))
        runs = [seconds_lost(network, each) for each in stages]
    print(f"Seconds of traffic lost: median (most) of {count} runs")
    for stage in runs[0]:
        lost_s = [run[stage] for run in runs]
        print(f"  {stage:45}{median(lost_s):.3f} ({max(lost_s):.3f})")


if __name__ == "__main__":
    try:
        main()
    except (LabError, InputError) as error:
        sys.exit(f"not measured: {error}")
