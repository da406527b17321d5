// The table of the fabric's faults and busiest links.

import { html, note, svg, table } from "./dom.js";
import { levelOf, stateOf } from "./fabric.js";
import { count, percent, whole } from "./format.js";
import { toLink, toNode } from "./selection.js";
import { speaksOpenFlow } from "./ways.js";

const LISTED = 40;
const GRAVITY = ["down", "faulty", "slow", "healed", "drained"];

const tag = (tone, text) => html("span", { class: `tag ${tone}` }, text);

export function load(link) {
  if (link.fault) return tag(stateOf(link), link.fault);
  if (link.blame) return tag(stateOf(link), link.blame);
  if (link.percent === null) return tag("", "unknown");
  return [
    link.usableBps && tag("slow", "slow"),
    svg("svg", { class: `bar ${levelOf(link.percent)}`, "aria-hidden": true },
      svg("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
      svg("rect", { y: 3, width: `${Math.min(100, link.percent)}%`, height: 6, rx: 3 })),
    html("span", { class: "percent" }, percent(link.percent)),
  ];
}

export const isFaulty = (link) => Boolean(link.fault || link.blame || link.usableBps);
const linkRow = (link) => [toLink(link), load(link)];

// The gravest and newest come first. A drained switch takes one row, lest its links bury the rest.
function faultRows(fabric, drainedSwitches) {
  const isOwn = (link) =>
    link.fault !== "drained" || !(drainedSwitches.includes(link.a) || drainedSwitches.includes(link.b));
  const gravity = (link) => GRAVITY.indexOf(stateOf(link));
  const links = fabric.links.filter((link) => isFaulty(link) && isOwn(link))
    .sort((a, b) => gravity(a) - gravity(b) || b.since - a.since);
  return [
    ...fabric.lost.map((name) => [["Switch ", toNode(name)], tag("down", "away")]),
    ...links.map(linkRow),
    ...drainedSwitches.map((name) => [["Switch ", toNode(name)], tag("drained", "drained")]),
  ];
}

function unreadLinks(live, unread) {
  if (speaksOpenFlow(live)) return note(`The state of ${count(unread, "link")} is unknown, until the switches have been read.`);
  return note(`The load of ${count(unread, "link")} is unknown: `, html("code", null, "--prometheus"), " reads the switches' counters.");
}

let busiest = { links: [] };

// While `held`, busy links keep their order, since someone is about to choose one. Faults never wait.
export function busiestLinks(fabric, live, held) {
  if (!held || busiest.fabric !== fabric || !busiest.links.length) {
    // Hosts' own links would fill the list, and no route can relieve them.
    const links = fabric.links.filter((link) => link.percent > 0 && !fabric.hostOn(link));
    busiest = { fabric, total: links.length, links: links.sort((a, b) => b.percent - a.percent).slice(0, LISTED) };
  }
  const faults = faultRows(fabric, live.drained_switches);
  const rows = [...faults.slice(0, LISTED), ...busiest.links.filter((link) => !isFaulty(link)).map(linkRow)];
  const unread = fabric.links.filter((link) => link.unknown || link.percent === null).length;
  return [
    html("h2", null, "Faults and busiest uplinks"),
    rows.length > 0 && html("div", { class: "scroll" }, table(["Link", "Load"], rows)),
    faults.length > LISTED && note(`And ${whole(faults.length - LISTED)} more faults, which hocket status lists.`),
    busiest.total > LISTED && note(`The busiest ${LISTED} of ${count(busiest.total, "uplink")} that carry traffic.`),
    !rows.length && note(unread ? "No fault is known." : "No fault, and no traffic between switches."),
    unread > 0 && unreadLinks(live, unread),
  ];
}
