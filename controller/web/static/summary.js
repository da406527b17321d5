// The state at a glance: the header's status, the tiles and the alarms.

import { html } from "./dom.js";
import { count, percent, times, whole } from "./format.js";

export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

export const status = (live) => [
  pill("plain", `${live.policy} routing`),
  live.shadow && pill("warn", "shadow: paths are planned, not installed"),
  live.pending ? pill("warn", live.pending) : pill("good", "installed"),
  live.stalled_count > 0 && pill("bad", `${count(live.stalled_count, "job")} stalled`),
];

const tile = (term, value, rest, tone) =>
  html("div", { class: "card" },
    html("dt", null, term),
    html("dd", null, html("b", { class: tone }, value), " ", rest));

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
      : tile("Switches", ...share(fabric.switches.length, live.away.length, "connected")),
    live.observation
      ? tile("Paths", ...share(seen.flows_known + seen.flows_unknown, seen.flows_unknown, "flows known", "warn"))
      : tile("Links", ...share(fabric.links.length, live.faults.length + unknown, inUse,
        broken ? "bad" : unknown ? "warn" : null)),
    stalled
      ? tile("Jobs", whole(stalled), `of ${whole(live.job_count)} stalled`, "bad")
      : tile("Jobs", whole(live.job_count), `in a fabric of ${whole(fabric.hosts.length)} hosts`),
    tile("Mean slowdown", slowdown ? times(slowdown) : "–", "against ideal"),
    tile("Busiest link", ...(peak < 0 ? ["unknown", seen ? "as no switch is read" : "until counters are read"] : [percent(peak), "of its rate"])),
  ];
}

export function alarms(live) {
  const more = live.alarm_count - live.alarms.length;
  return live.alarm_count > 0 && [
    html("h2", null, "Alarms"),
    html("ul", { tabindex: 0 },
      live.alarms.map((text) => html("li", null, text)),
      more > 0 && html("li", null, `and ${whole(more)} more, which hocket status lists`)),
  ];
}
