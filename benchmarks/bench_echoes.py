"""Naming faulty links among 16,384 NICs, on a model of the nodes and the fabric.

The survey is the controller's own. Each link has a background loss of its own, some reports never
arrive, and one to five faults begin at once. A fault counts as found if it alone is named within
60 s, and any other link that is named in that time or while the faults clear is a false alarm.

The baseline votes on the same reports: each path that lost anything gives its links equal shares
of a vote, the best link is taken and its paths set aside, and so on. It is judged once, at 60 s,
with the threshold that proves best, and it has the extra echoes that the survey asked for.
"""

import argparse
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.topology.document import fabric_from_document
from support.echo_model import EchoModel

FABRIC = {"kind": "fat-tree", "k": 32, "hosts_per_edge": 32, "rails": 8, "link_rate": "400Gbps"}
SHARES = 0.001, 0.003, 0.01, 0.05, 1.0
REPORT_S, WITHIN_S, MISSING = 5.0, 60.0, 0.02
BACKGROUND_MEAN, BACKGROUND_MOST = 1e-5, 1e-4
VOTED = 12


def votes(model, is_lossy):
    """The links with the most votes, and their votes."""
    mesh, ranking = model.survey.mesh, []
    links = mesh.hops[is_lossy & mesh.is_known] // 2
    nowhere = len(model.fabric.links)
    for _ in range(VOTED):
        shares = np.repeat(1 / (links < nowhere).sum(axis=1), links.shape[1])
        tally = np.bincount(links.ravel(), shares, nowhere + 1)[:nowhere]
        ranking.append((best := int(tally.argmax()), tally[best]))
        links = links[(links != best).all(axis=1)]
    return ranking


def play(model, background, count):
    """Returns each fault's share and the time to name it, the false alarms, and the votes."""
    links = model.random.choice(len(model.fabric.links), count, replace=False).tolist()
    faults = {link: float(model.random.choice(SHARES)) for link in links}
    for link, share in faults.items():
        model.set(model.loss, link, share)
    began_s, named_s, is_lossy = model.now_s, {}, np.zeros(model.survey.mesh.size, bool)

    def step():
        for fault in model.step().faults:
            named_s.setdefault(fault.links, model.now_s - began_s)
        for link in model.findings.avoided:
            named_s.setdefault((link,), model.now_s - began_s)

    while model.now_s - began_s < WITHIN_S:
        step()
        records = model.records
        is_lossy[records["leg"][(records["lost"] > 0) | (records["received"] == 0)]] = True
    found = [(share, named_s.get((link,))) for link, share in faults.items()]
    ranking = [(link in faults, tally) for link, tally in votes(model, is_lossy)]
    model.loss[:-1] = background
    while model.findings.faults:
        step()
    return found, sum(faults.keys().isdisjoint(links) for links in named_s), ranking


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--incidents", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    fabric = fabric_from_document(FABRIC)
    model = EchoModel(fabric, options.seed, report_s=REPORT_S, missing=MISSING)
    drawn = model.random.exponential(BACKGROUND_MEAN, len(fabric.channels))
    model.loss[:-1] = background = np.minimum(drawn, BACKGROUND_MOST)
    began_s, began_cpu_s = model.now_s, time.process_time()
    while model.step().uncovered != frozenset():
        pass
    print(f"{len(fabric.links):,} links covered after {model.now_s - began_s:.0f} s", flush=True)
    model.run(120)
    times_s, false_alarms, rankings, played = defaultdict(list), 0, [], 0
    while played < options.incidents:
        count = min(int(model.random.integers(1, 6)), options.incidents - played)
        found, wrong, ranking = play(model, background, count)
        played, false_alarms, rankings = played + count, false_alarms + wrong, rankings + ranking
        for share, seconds in found:
            times_s[share].append(seconds)
    print("| loss | faults | named within 60 s | median | worst |\n|---|---|---|---|---|")
    right = 0
    for share, all_s in sorted(times_s.items()):
        found_s = [seconds for seconds in all_s if seconds] or [np.nan]
        right += (count := len(all_s) - all_s.count(None))
        times = f"{median(found_s):.0f} s | {max(found_s):.0f} s"
        print(f"| {share:.1%} | {len(all_s)} | {count} | {times} |")
    print(f"Hocket: precision {right / (right + false_alarms):.1%}, recall {right / played:.1%}")
    hits = np.cumsum([is_right for is_right, _ in sorted(rankings, key=lambda each: -each[1])])
    precision, recall = hits / np.arange(1, len(hits) + 1), hits / played
    best = np.argmax(precision * recall / (precision + recall + 1e-9))
    print(f"voting: precision {precision[best]:.1%}, recall {recall[best]:.1%}")
    share = (time.process_time() - began_cpu_s) / (model.now_s - began_s)
    print(f"{model.now_s - began_s:,.0f} s were modelled, at {share:.1%} of a core with the model")


if __name__ == "__main__":
    main()
