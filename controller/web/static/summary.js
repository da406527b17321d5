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

const share = (all, missing, word, tone = "bad") =>
  [whole(all - missing), `of ${whole(all)} ${word}`, missing ? tone : null];

// Only OpenFlow switches say that a link is up. Of other links, only the faults are known.
function links(fabric, live) {
  const [all, out] = [fabric.links.length, live.faults.length];
  const broken = live.faults.some(([, fault]) => !isOutByChoice(fault));
  if (!speaksOpenFlow(live)) return [whole(out), `of ${whole(all)} known to be out`, broken && "bad"];
  const unknown = fabric.links.filter((link) => link.unknown).length;
  if (unknown === all) return ["unknown", "so far"];
  const inUse = unknown ? `in use, ${whole(unknown)} unknown` : "in use";
  return share(all, out + unknown, inUse, broken ? "bad" : unknown ? "warn" : null);
}

function busiest(fabric, live) {
  const read = fabric.links.filter((link) => link.percent !== null);
  if (!read.length) return ["unknown", speaksOpenFlow(live) && "so far"];
  const peak = read.reduce((most, link) => Math.max(most, link.percent), 0);
  return [percent(peak), read.length < fabric.links.length ? `among ${whole(read.length)} that are read` : "of its rate"];
}

export function tiles(fabric, live) {
  const { observation: seen, stalled_count: stalled, mean_slowdown: slowdown } = live;
  return [
    seen
      ? tile("Switches", whole(fabric.switches.length), `untouched, under ${live.forwarding}`)
      : tile("Switches", ...share(fabric.switches.length, live.away.length, "connected",
        fabric.lost.length ? "bad" : "warn")),
    seen
      ? tile("Paths", ...share(seen.flows_known + seen.flows_unknown, seen.flows_unknown, "flows known", "warn"))
      : tile("Links", ...links(fabric, live)),
    stalled
      ? tile("Jobs", whole(stalled), `of ${whole(live.job_count)} stalled`, "bad")
      : tile("Jobs", whole(live.job_count), `in a fabric of ${size(fabric)}`),
    tile("Mean slowdown", slowdown ? times(slowdown) : "–", "against ideal",
      toneOf(slowdown) !== "good" && toneOf(slowdown)),
    tile("Busiest link", ...busiest(fabric, live)),
  ];
}
