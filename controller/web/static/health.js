// What is wrong now, worst first. The header and the tab's title both say it.

import { html } from "./dom.js";
import { isOutByChoice } from "./fabric.js";
import { count } from "./format.js";
import { toneOf } from "./jobs.js";
import { wayOf } from "./ways.js";

export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

function troubles(fabric, live) {
  const down = live.faults.filter(([, fault]) => !isOutByChoice(fault)).length;
  const { critical, notice } = live.severities;
  return [
    [live.stalled_count, "bad", "job", "stalled"],
    [fabric.lost.length, "bad", "switch", "away"],
    [down, "bad", "link", "down"],
    [live.slow_count, toneOf(live.worst_slowdown), "job", "slow"],
    [live.slow.length, "warn", "link", "slow"],
    [fabric.awaited.length, "warn", "switch", "awaited"],
    [live.incident_count - (notice ?? 0), critical ? "bad" : "warn", "incident", ""],
  ]
    .filter(([number]) => number > 0)
    .map(([number, tone, noun, state]) => ({ tone, text: `${count(number, noun)} ${state}`.trim() }));
}

function drains(fabric, live) {
  const isOwn = (link) => link.fault === "drained" &&
    !live.drained_switches.includes(link.a) && !live.drained_switches.includes(link.b);
  const counts = [
    [live.drained_switches.length, "switch"],
    [fabric.links.filter(isOwn).length, "link"],
    [live.drained_hosts.length, "host"],
  ].filter(([number]) => number > 0);
  return counts.length > 0 && pill("drained", `${counts.map((each) => count(...each)).join(", ")} drained`);
}

export function title(fabric, live) {
  const texts = troubles(fabric, live).map((trouble) => trouble.text);
  return texts.length ? `${texts.join(", ")} – Hocket` : "Hocket";
}

// Nothing is green while anything is wrong, although the plan may well be installed.
export function status(fabric, live) {
  const wrong = troubles(fabric, live);
  const isWaiting = fabric.awaited.length === fabric.switches.length;
  const isObserving = live.paths === "observed";
  const healed = live.faults.filter(([, fault]) => fault === "healed").length;
  return [
    wrong.map(({ tone, text }) => pill(tone, text)),
    drains(fabric, live),
    healed > 0 && pill("healed", `${count(healed, "link")} healed`),
    live.paths === "shadow" && pill("warn", "shadow: paths are planned, not installed"),
    live.pending
      ? !isWaiting && pill(isObserving ? "plain" : "warn", live.pending)
      : pill(wrong.length ? "plain" : "good", wayOf(live).done),
    !isObserving && pill("plain", `${live.policy} routing, by ${live.forwarding}`),
  ];
}
