"""Unmodified DDP and FSDP2 in the lab: alone, under hashing, and steered. Needs root.

Each job has two servers of two NICs, and two spines give the jobs just enough links. They do little
but send, so a job that computes for longer would gain less.
"""

import importlib.util
import sys
from pathlib import Path
from statistics import median

from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.network.machine import check_machine

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.steered_training import FABRIC, HOSTS, await_steered, losses, next_steps, training

STEPS = 12
# Each run opens new connections, and so is another draw of the switches' hash.
RUNS = 3


def step_s(jobs):
    steps = next_steps(jobs, STEPS)
    return {name: median(step.seconds for step in steps[name]) for name in jobs}


def main():
    with open_network(FABRIC) as network:
        alone_s, alone_losses = {}, {}
        with Daemon(network, "--policy", "ecmp", name="hashing"):
            for name in HOSTS:
                with training(network, [name]) as jobs:
                    alone_s |= step_s(jobs)
                    alone_losses[name] = losses(jobs[name])[:STEPS]
                print(f"{name} alone: {alone_s[name]:.3f} s a step", flush=True)

            def show(label, jobs):
                for name, seconds in step_s(jobs).items():
                    assert losses(jobs[name])[:STEPS] == alone_losses[name]
                    print(f"{name} {label}: {seconds / alone_s[name]:.2f} times that", flush=True)

            for _ in range(RUNS):
                with training(network, HOSTS) as jobs:
                    show("hashed", jobs)
        for run in range(RUNS):
            daemon = Daemon(network, name=f"steering{run}")
            with daemon, training(network, HOSTS, daemon.address) as jobs:
                await_steered(daemon, jobs)
                show("steered", jobs)
    print("The losses were equal in every run.")


if __name__ == "__main__":
    try:
        check_machine()
    except LabError as error:
        print(f"bench_steering: skipped: {error}")
    else:
        if importlib.util.find_spec("torch"):
            main()
        else:
            print("bench_steering: skipped, since it needs PyTorch")
