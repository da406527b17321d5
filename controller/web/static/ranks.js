// A job's ranks by server, drawn so that the one which holds up the others stands out.

import { html, note, svg } from "./dom.js";
import { count, seconds, whole } from "./format.js";
import { name, toNode, toServer } from "./selection.js";

// A job of so few ranks gets a row for each. A larger one gets a column for each.
const FEW = 16;
const COLUMN_PX = 16;
const TONES = {
  hangs: "bad", mismatched: "bad", crashed: "bad", late: "warn", pauses: "warn", "slow stage": "warn",
  exited: "drained", "no agent": "drained",
};

function toMachine(fabric, server) {
  if (fabric.servers.has(server)) return toServer(server);
  return fabric.nodes.has(server) ? toNode(server) : name(server || "unknown");
}

function row(fabric, server, [rank, computeS, state], topS, isNamed = true) {
  return html("li", { class: TONES[state] ?? "usual" },
    html("span", null, isNamed && toMachine(fabric, server)),
    html("span", null, `rank ${rank}`),
    svg("svg", { class: "bar", "aria-hidden": true },
      computeS !== null && svg("rect", { y: 2, width: `${(100 * computeS) / topS}%`, height: 8, rx: 2 })),
    html("span", null, computeS !== null && seconds(computeS)),
    html("span", null, state && html("span", { class: "tag" }, state)));
}

// A rank at fault fills its column, whatever its compute.
function tile(fabric, [server, ranks], topS) {
  const column = ([rank, computeS, state], index) => {
    const height = state in TONES ? COLUMN_PX : Math.max(2, (COLUMN_PX * (computeS ?? 0)) / topS);
    return svg("rect", { class: TONES[state] ?? "usual", x: index, y: COLUMN_PX - height, width: 0.8, height },
      svg("title", null, [`rank ${rank}`, computeS !== null && seconds(computeS), state].filter(Boolean).join(", ")));
  };
  const tone = ranks.map(([, , state]) => TONES[state]).find(Boolean);
  return html("li", { class: tone && `odd ${tone}` },
    toMachine(fabric, server),
    svg("svg", { viewBox: `0 0 ${Math.max(4, ranks.length)} ${COLUMN_PX}`, preserveAspectRatio: "none", "aria-hidden": true },
      ranks.map(column)));
}

export function rankView(fabric, view) {
  const { servers, singled_out: odd, usual_s: usualS } = view;
  if (servers.every(([server]) => !server)) return note("Not known yet: its agents have not said where they are.");
  const listed = servers.flatMap(([, ranks]) => ranks);
  const topS = listed.reduce((top, [, computeS]) => Math.max(top, computeS), 1e-9);
  const legend = usualS === null
    ? "Its agents have reported no compute times."
    : `Bars are compute in an iteration, without waits. The usual rank takes ${seconds(usualS)}.`;
  if (view.rank_count <= FEW) {
    const rows = servers.map(([server, ranks]) => ranks.map((rank, index) => row(fabric, server, rank, topS, !index)));
    return [html("ul", { class: "ranks" }, rows), note(legend)];
  }
  return [
    html("ul", { class: "ranks" }, odd.map(([server, rank]) => row(fabric, server, rank, topS))),
    html("div", null, view.singled_out_count > odd.length && note(`And ${count(view.singled_out_count - odd.length, "more rank")} marked below.`)),
    html("ul", { class: "rank-grid scroll" }, servers.map((server) => tile(fabric, server, topS))),
    note(listed.length < view.rank_count ? `${whole(listed.length)} of ` : "",
      `${count(view.rank_count, "rank")} on ${count(view.server_count, "server")}, with any in trouble first. `, legend),
  ];
}
