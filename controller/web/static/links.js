// Tables of links: the busiest of the fabric, and those of one switch or host.

import { facts, html, note, svg, table } from "./dom.js";
import { levelOf, stateOf } from "./fabric.js";
import { percent, rate } from "./format.js";
import { name, toLink } from "./selection.js";

const LISTED = 40;
const FAULT_RANK = 1000;

function load(link) {
  if (link.fault) return html("span", { class: `tag ${stateOf(link)}` }, link.fault);
  if (link.percent === null) return html("span", { class: "tag" }, "unknown");
  return [
    link.usableBps && html("span", { class: "tag slow" }, "slow"),
    svg("svg", { class: `bar ${levelOf(link.percent)}`, "aria-hidden": true },
      svg("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
      svg("rect", { y: 3, width: `${Math.min(100, link.percent)}%`, height: 6, rx: 3 })),
    html("span", { class: "percent" }, percent(link.percent)),
  ];
}

const concern = (link) => (link.fault || link.usableBps ? FAULT_RANK : link.percent ?? 0);

let listed = [];

// While `held`, the rows keep their places: someone is about to choose one.
export function busiestLinks(fabric, held) {
  // Hosts' own links would fill the list, and no route can relieve them.
  const joinsSwitches = (link) => fabric.nodes.get(link.a).height && fabric.nodes.get(link.b).height;
  const worthListing = (link) => concern(link) >= (joinsSwitches(link) ? 1 : FAULT_RANK);
  if (!held || fabric.links[listed[0]?.index] !== listed[0] || !listed.length) {
    listed = fabric.links.filter(worthListing).sort((a, b) => concern(b) - concern(a)).slice(0, LISTED);
  }
  return [
    html("h2", null, "Faults and busiest uplinks"),
    listed.length
      ? html("div", { class: "scroll" },
        table(["Link", "Load"], listed.map((link) => [toLink(link), load(link)])))
      : note(fabric.links.some((link) => link.unknown || link.percent === null)
        ? "No fault is known, but some links have not been read."
        : "No fault, and no traffic between switches."),
  ];
}

export function nodeDetail(fabric, node) {
  const port = (link) => (link.a === node.name ? link.aPort : link.bPort);
  const absence = fabric.unseen.has(node.name) ? "never connected" : "away; it forwards as it was left";
  const connection = fabric.away.has(node.name) ? absence : fabric.unseen.has(node.name) ? "not read" : "connected";
  const service = fabric.drainedHosts.has(node.name) ? "drained, so it takes no new job" : "in service";
  return [
    html("h2", null, node.height ? "Switch " : "Host ", name(node.name)),
    facts(node.height ? [["OpenFlow", connection]] : [["Address", node.address], ["State", service]]),
    html("div", { class: "scroll" }, table(["Port", "Rate", "Load"], node.links.map((link) => [
      toLink(link, `${port(link)} to `, name(fabric.farEnd(link, node).name)),
      rate(link.rateBps),
      load(link),
    ]))),
  ];
}
