"""The causes that the live detectors give for three slow jobs, beside those that were published.

    python benchmarks/bench_stragglers.py FOLDER

FOLDER holds the traces of github.com/ByteDance-Seed/StragglerAnalysis (Apache-2.0), and pyarrow
reads them. Each step becomes the report that an agent would have sent, so the stages are found from
the traffic. The traces have one rank of each tensor-parallel group, and no sizes.
"""

import importlib.util
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

from hocket.agent.rank.batches import batch_of
from hocket.diagnosis.step_table import StepTable
from hocket.diagnosis.stragglers import find_stragglers
from hocket.traffic.learning import WARM_UP_STEPS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

SHARED = Path(os.environ.get("HOCKET_SHARED", Path(__file__).parents[2] / "shared"))
PUBLISHED = {
    "AR": {"rank 0"},
    "ST": {"the last stage"},
    "SE": {"the last stage", "uneven_batches"},
}
COMPUTE = ("forward-compute", "backward-compute", "optimizer", "gc")
OF_A_STAGE = {"grads-reduce-scatter": "reduce_scatter", "params-all-gather": "all_gather"}
# The stages of a transfer's sender and receiver, from that of the rank which recorded it.
TRANSFERS = {
    "forward-send": (0, 1),
    "forward-recv": (-1, 0),
    "backward-send": (0, -1),
    "backward-recv": (1, 0),
}
ANY_BYTES = 1e6


def work_of(rows, place):
    """One rank's step. `place` gives the number of the rank at each stage and replica."""
    last_stage = max(place)[0]
    for row in sorted(rows, key=lambda row: row["start_ts"]):
        kind, stage, replica = row["optype"], row["stage"], row["dp_rank"]
        if kind in COMPUTE:
            yield row["duration"]
        elif kind in TRANSFERS:
            yield "send", ANY_BYTES, [place[stage + by, replica] for by in TRANSFERS[kind]]
        elif kind in OF_A_STAGE:
            yield OF_A_STAGE[kind], ANY_BYTES, [n for at, n in place.items() if at[0] == stage]
        elif kind == "embedding-grads-all-reduce" and stage in (0, last_stage):
            yield "all_reduce", ANY_BYTES, [place[0, replica], place[last_stage, replica]]


def replay(rows, place):
    """What the detectors say after each step."""
    from support.steps import records_of, step

    steps = defaultdict(lambda: defaultdict(list))
    for row in rows:
        steps[row["step"]][place[row["stage"], row["dp_rank"]]].append(row)
    table, late = StepTable(len(place)), []
    for number, (_, by_rank) in enumerate(sorted(steps.items()), WARM_UP_STEPS + 1):
        seconds = max(row["start_ts"] + row["duration"] for own in by_rank.values() for row in own)
        for rank, own in by_rank.items():
            work = list(work_of(own, place))
            waited_s = seconds - sum(each for each in work if isinstance(each, float))
            batch = batch_of([step(number, work, waited_s=waited_s)], 1)
            table.add(rank, records_of(batch, len(place)))
        found = find_stragglers(table.window(), table.stages(), late)
        late = [r for each in found.incidents if each.kind == "late_rank" for r in each.ranks]
        yield found


def judge(name, rows):
    """Print the verdict, and say whether it is the published one."""
    ranks = {(row["stage"], row["dp_rank"]): row["rank"] for row in rows}
    places = sorted(ranks, key=ranks.get)
    last_stage = tuple(n for n, at in enumerate(places) if at[0] == max(places)[0])

    def cause(incident):
        if incident.kind == "late_rank":
            return "rank " + ", ".join(str(ranks[places[n]]) for n in incident.ranks)
        is_last = (incident.kind, incident.ranks) == ("slow_stage", last_stage)
        return "the last stage" if is_last else incident.kind

    verdicts = list(replay(rows, {at: n for n, at in enumerate(places)}))
    causes = [set(map(cause, each.incidents)) for each in verdicts]
    others = Counter(each for found in causes for each in found - PUBLISHED[name])
    right = [n for n, found in enumerate(causes, 1) if found == PUBLISHED[name]]
    print(f"{name}: published {sorted(PUBLISHED[name])}, found {sorted(causes[-1])}")
    print(f"  right after {len(right)} of {len(causes)} steps, from step {min(right, default='-')}")
    print(f"  other causes, with the steps after which they were given: {dict(others) or 'none'}")
    for incident in verdicts[-1].incidents:
        print(f"  {incident.kind}: {incident.summary}")
    return causes[-1] == PUBLISHED[name]


def main(folder):
    from pyarrow import parquet

    traces = (
        (name, parquet.read_table(folder / f"trace-{name}.parquet").to_pylist())
        for name in PUBLISHED
    )
    if wrong := [name for name, rows in traces if not judge(name, rows)]:
        sys.exit(f"not the published causes: {', '.join(wrong)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(Path(sys.argv[1]))
    elif (SHARED / "data/stragglers").is_dir() and importlib.util.find_spec("pyarrow"):
        main(SHARED / "data/stragglers")
    else:
        print("stragglers: skipped, since it needs pyarrow and the traces' folder")
