// The map's elements, each made from a box that the layout gave it.

import { svg } from "./dom.js";
import { CHARACTER_PX, SMALL_CHARACTER_PX } from "./layout.js";
import { hrefOf, linkId } from "./selection.js";

const CALLOUT_PX = 20;
const RING_PX = 2.5;

const rectOf = ({ x, y, width, height }) =>
  ({ x: x - width / 2, y: y - height / 2, width, height, rx: Math.min(5, width / 5, height / 4) });

// Names in a fabric mostly differ at the end.
function shortened(name, roomPx) {
  const [letters, room] = [[...name], Math.floor(roomPx / SMALL_CHARACTER_PX)];
  return letters.length > room ? `…${letters.slice(letters.length - room + 1).join("")}` : name;
}

function label(name, { x, y, width, height, labelled, upright }) {
  if (upright) return svg("text", { x, y, class: "small", transform: `rotate(-90 ${x} ${y})` }, shortened(name, height));
  const isSmall = height < 20 || CHARACTER_PX * name.length > width - 4;
  return labelled && svg("text", { x, y, class: isSmall && "small" }, shortened(name, width));
}

// A switch, a host with a line, or the cell of a host's port.
export const nodeShape = (node, box) =>
  svg("g", { "data-href": hrefOf("node", node.name) },
    svg("title", null, node.server ? `${node.name} of ${node.server.name}` : node.name),
    svg("rect", rectOf(box)),
    label(node.name, box));

// The head of a server's row: its name, and a chip for the colour of its job.
export function serverShape(server, { x, y, width, height, gutter, labelled }) {
  const [left, chipPx] = [x - width / 2, Math.min(8, 0.7 * gutter)];
  const chip = { x: left + gutter - 0.7 * chipPx - 0.5, y, width: chipPx, height: Math.min(8, height) };
  return svg("g", { "data-href": hrefOf("server", server.name) },
    svg("title", null, server.name),
    svg("rect", rectOf(chip)),
    labelled && svg("text", { x: left + gutter - 13, y, class: "small" }, shortened(server.name, gutter - 13)));
}

// The `nth` of several parallel links is drawn beside the others. `isThick` makes it easier to hit.
export function linkShape(link, a, b, nth, isThick) {
  const shift = Math.ceil(nth / 2) * (nth % 2 ? 1 : -1) * Math.min(12, a.width / 5);
  const reach = Math.sign(b.y - a.y) / 2;
  const ends = { x1: a.x + shift, y1: a.y + reach * a.height, x2: b.x + shift, y2: b.y - reach * b.height };
  return svg("g", { "data-href": hrefOf("link", linkId(link)) },
    svg("title", null, `${link.a} – ${link.b}`),
    isThick && svg("line", { ...ends, class: "reach" }),
    svg("line", ends));
}

export const railShape = ({ x, y, text }) => svg("text", { x, y, class: "rail small" }, text);

// A ring round the selection. Where the box does not show its whole name, a callout does.
export function markShape(name, box, mapWidth) {
  const ring = { ...box, width: box.width + 2 * RING_PX, height: box.height + 2 * RING_PX };
  const width = CHARACTER_PX * (name.length + 2);
  const x = Math.max(width / 2, Math.min(mapWidth - width / 2, box.x));
  const y = box.y - ring.height / 2 - CALLOUT_PX / 2 - 2;
  const isNamed = box.labelled && !box.upright && shortened(name, box.gutter ?? box.width) === name;
  return svg("g", { class: "mark" },
    svg("rect", { ...rectOf(ring), class: "ring" }),
    !isNamed && [svg("rect", rectOf({ x, y, width, height: CALLOUT_PX })), svg("text", { x, y }, name)]);
}
