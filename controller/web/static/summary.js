// The state at a glance: the tiles and the incidents.

import { html } from "./dom.js";
import { count, percent, times, whole } from "./format.js";
import { toneOf } from "./jobs.js";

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
  const broken = live.faults.some(([, fault]) => fault !== "drained");
  const unknown = fabric.links.filter((link) => link.unknown).length;
  const inUse = unknown ? `in use, ${whole(unknown)} unknown` : "in use";
  const seen = live.observation;
  const stalled = live.stalled_count;
  const slowdown = live.mean_slowdown;
  return [
    live.observation
      ? tile("Switches", whole(fabric.switches.length), `untouched, under ${live.forwarding}`)
      : tile("Switches", ...share(fabric.switches.length, live.away.length, "connected",
        fabric.lost.length ? "bad" : "warn")),
    live.observation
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
    tile("Busiest link", ...(peak < 0 ? ["unknown", seen ? "as no switch is read" : "so far"] : [percent(peak), "of its rate"])),
  ];
}

export function incidents(live) {
  const more = live.incident_count - live.incidents.length;
  const row = ({ kind, summary, began }) => html("li", { "data-kind": kind },
    html("time", null, new Date(1000 * began).toLocaleTimeString()), " ", html("span", null, summary));
  return live.incident_count > 0 && [
    html("h2", null, "Incidents"),
    html("ul", { tabindex: 0 },
      live.incidents.map(row),
      more > 0 && html("li", null, `and ${whole(more)} more, which hocket status lists`)),
  ];
}
