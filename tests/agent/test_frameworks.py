"""Unmodified frameworks on Gloo: the bytes that are learned, against those that TCP counted."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from hocket.traffic.observed import pair_bytes, payloads
from support.ranks import run_ranks, watched

pytestmark = [pytest.mark.torch, pytest.mark.frameworks, pytest.mark.slow]

SCRIPT = Path(__file__).parent / "scripts" / "frameworks.py"
# The first step opens the record, two are warm-up, and four are needed to believe a pattern.
STEPS = 7


def train(ranks, job, steps, launcher=()):
    """For each rank, what it printed at each step."""
    command = *launcher, sys.executable, SCRIPT, job, str(steps)
    variables = {"HF_HUB_OFFLINE": "1", "DS_ACCELERATOR": "cpu"}
    outputs = run_ranks(ranks, *command, timeout_s=900, **variables)
    assert not [errors for _, errors in outputs if "hocket: " in errors]
    return [
        [json.loads(line[5:]) for line in output.splitlines() if line.startswith("STEP ")]
        for output, _ in outputs
    ]


def wire_bytes(printed, first=2):
    """What each rank sent each other in a mean step, with Gloo's own headers."""
    owner = {ports: rank for rank, steps in enumerate(printed) for ports in steps[-1]["received"]}
    totals = Counter()
    for rank, steps in enumerate(printed):
        for ports, size_bytes in steps[-1]["received"].items():
            sender = owner.get(" ".join(reversed(ports.split())), rank)
            size_bytes -= steps[first]["received"].get(ports, 0)
            totals[sender, rank] += size_bytes / (len(steps) - 1 - first) * (sender != rank)
    return totals


@pytest.mark.parametrize(
    ("job", "ranks", "plain_steps", "fewest_calls"),
    [("trainer", 2, STEPS, 2), ("zero_3", 2, STEPS, 10), ("three_dimensional", 8, 2, 5000)],
)
def test_the_learned_bytes_are_those_on_the_wire_and_the_losses_are_unchanged(
    listener, job, ranks, plain_steps, fewest_calls
):
    printed = train(ranks, job, STEPS, watched(listener.address))
    last_steps = [records[-1] for records in listener.records.values()]
    calls = [sum(s.folding.calls) if s.folding else len(s.operations) for s in last_steps]
    assert len(calls) == ranks
    assert max(calls) > fewest_calls

    learned, measured = pair_bytes(listener.profile()), wire_bytes(printed)
    errors = [learned.get(pair, 0) / size - 1 for pair, size in payloads(measured).items()]
    print(f"{job}: {max(calls):,} calls; pairs differ by {min(errors):.2%} to {max(errors):.2%}")
    assert learned == pytest.approx({pair: measured[pair] for pair in learned}, rel=0.02)
    assert sum(learned.values()) == pytest.approx(measured.total(), rel=0.02)
    assert max(map(abs, errors)) < 0.02

    losses = [[step["loss"] for step in steps[:plain_steps]] for steps in printed]
    assert len(set(losses[-1])) == plain_steps
    assert losses == [[step["loss"] for step in each] for each in train(ranks, job, plain_steps)]
