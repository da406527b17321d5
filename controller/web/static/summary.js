// The state at a glance, as tiles.

import { html } from "./dom.js";
import { isOutByChoice } from "./fabric.js";
import { count, percent, times, whole } from "./format.js";
import { toneOf } from "./jobs.js";
import { speaksOpenFlow } from "./ways.js";

const tile = (term, value, rest, tone) =>
  html("div", { class: "card" },
    html("dt", null, term),
    html("dd", null, html("b", { class: tone }, value), " ", rest));

function size(fabric) {
  const gpus = [...fabric.servers.values()].reduce((sum, server) => sum + server.gpus, 0);
  return gpus ? count(gpus, "GPU") : count(fabric.hosts.length, "host");
}

export function tiles(fabric, live) {
  const share = (all, missing, word, tone = "bad") =>
    [whole(all - missing), `of ${whole(all)} ${word}`, missing ? tone : null];
  const peak = fabric.links.reduce((most, link) => Math.max(most, link.percent ?? -1), -1);
  const broken = live.faults.some(([, fault]) => !isOutByChoice(fault));
  const unknown = fabric.links.filter((link) => link.unknown).length;
  const inUse = !speaksOpenFlow(live) ? "not out of use" : unknown ? `in use, ${whole(unknown)} unknown` : "in use";
  const seen = live.observation;
  const stalled = live.stalled_count;
  const slowdown = live.mean_slowdown;
  return [
    seen
      ? tile("Switches", whole(fabric.switches.length), `untouched, under ${live.forwarding}`)
      : tile("Switches", ...share(fabric.switches.length, live.away.length, "connected",
        fabric.lost.length ? "bad" : "warn")),
    seen
      ? tile("Paths", ...share(seen.flows_known + seen.flows_unknown, seen.flows_unknown, "flows known", "warn"))
      : unknown === fabric.links.length
        ? tile("Links", "unknown", "so far")
        : tile("Links", ...share(fabric.links.length, live.faults.length + unknown, inUse,
          broken ? "bad" : unknown ? "warn" : null)),
    stalled
      ? tile("Jobs", whole(stalled), `of ${whole(live.job_count)} stalled`, "bad")
      : tile("Jobs", whole(live.job_count), `in a fabric of ${size(fabric)}`),
    tile("Mean slowdown", slowdown ? times(slowdown) : "–", "against ideal",
      toneOf(slowdown) !== "good" && toneOf(slowdown)),
    tile("Busiest link", ...(peak < 0 ? ["unknown", speaksOpenFlow(live) && "so far"] : [percent(peak), "of its rate"])),
  ];
}
