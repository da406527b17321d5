// The picture of the fabric. It is built once for a size; a refresh changes only classes.

import { svg } from "./dom.js";
import { stateOf } from "./fabric.js";
import { CHARACTER_PX, layOut } from "./layout.js";
import { hrefOf, linkId } from "./selection.js";

const LAYERS = [
  "unknown", "level-0", "level-1", "level-2", "level-3", "level-4", "lit", "slow", "drained", "down",
];
const FAULTS = new Set(["slow", "drained", "down"]);
const FEW_LINKS = 200;
const MOST_ZOOM = 8;

export class FabricMap {
  constructor(frame) {
    this.frame = frame;
    this.zoom = 1;
    frame.addEventListener("click", (event) => {
      const target = event.target.closest("[data-href]");
      location.hash = target ? target.dataset.href : "";
    });
    new ResizeObserver(() => this.fabric && this.draw(this.fabric, this.lit)).observe(frame);
  }

  zoomBy(factor) {
    const { frame } = this;
    const middle = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    this.zoom = Math.min(MOST_ZOOM, Math.max(1, this.zoom * factor));
    this.draw(this.fabric, this.lit);
    frame.scrollLeft = middle * frame.scrollWidth - frame.clientWidth / 2;
    this.reveal();
  }

  // Scrolls a zoomed map to the selection, unless some of that is in view already.
  reveal() {
    const view = this.frame.getBoundingClientRect();
    const boxes = [...this.frame.querySelectorAll(".node.lit")].map((n) => n.getBoundingClientRect());
    if (boxes.length && !boxes.some((box) => box.left >= view.left && box.right <= view.right)) {
      this.frame.scrollLeft += boxes[0].left - view.left - view.width / 2;
    }
  }

  // `lit` is the set of the selection's link numbers, or null. Faults show whatever is lit.
  draw(fabric, lit) {
    const width = this.frame.clientWidth * this.zoom;
    if (fabric !== this.fabric || width !== this.width) this.build(fabric, width);
    this.lit = lit;
    const litNodes = new Set([...(lit ?? [])].flatMap((i) => [fabric.links[i].a, fabric.links[i].b]));
    for (const link of fabric.links) {
      const shape = this.shapes[link.index];
      const state = stateOf(link);
      const emphasis = lit?.has(link.index) ? "lit" : lit && !FAULTS.has(state) ? "dim" : "";
      const isLine = shape.nodeName === "g";
      if (setClass(shape, `${isLine ? "link" : "cell"} ${state} ${emphasis}`) && isLine) {
        this.layers.get(emphasis === "lit" && !FAULTS.has(state) ? "lit" : state).append(shape);
      }
    }
    for (const [name, shape] of this.nodeShapes) {
      const kind = fabric.nodes.get(name).height ? "switch" : "host";
      const emphasis = litNodes.has(name) ? "lit" : lit ? "dim" : "";
      setClass(shape, `node ${kind} ${emphasis} ${fabric.away.has(name) ? "away" : ""}`);
    }
  }

  build(fabric, width) {
    Object.assign(this, { fabric, width });
    const { boxes, height } = layOut(fabric, width);
    const few = fabric.links.length <= FEW_LINKS;
    const parallels = new Map();
    this.shapes = fabric.links.map((link) => {
      const [a, b] = [boxes.get(link.a), boxes.get(link.b)];
      const target = { "data-href": hrefOf("link", linkId(link)) };
      const title = svg("title", null, `${link.a} – ${link.b}`);
      if (a.packed || b.packed) return svg("rect", { ...target, ...rectOf(a.packed ? a : b) }, title);
      const pair = JSON.stringify([link.a, link.b].sort());
      const nth = parallels.get(pair) ?? 0;
      parallels.set(pair, nth + 1);
      const shift = Math.ceil(nth / 2) * (nth % 2 ? 1 : -1) * Math.min(12, a.width / 5);
      const reach = Math.sign(b.y - a.y) / 2;
      const ends = {
        x1: a.x + shift, y1: a.y + reach * a.height, x2: b.x + shift, y2: b.y - reach * b.height,
      };
      return svg("g", target, title, few && svg("line", { ...ends, class: "reach" }), svg("line", ends));
    });
    this.nodeShapes = new Map(
      [...boxes].filter(([, box]) => !box.packed).map(([name, box]) => [name, nodeShape(name, box)]));
    this.layers = new Map(LAYERS.map((layer) => [layer, svg("g")]));
    this.frame.replaceChildren(svg("svg", { width, height, class: few ? "few" : "many" },
      [...this.layers.values()], this.shapes, [...this.nodeShapes.values()]));
  }
}

function setClass(shape, names) {
  const changed = shape.getAttribute("class") !== names;
  if (changed) shape.setAttribute("class", names);
  return changed;
}

const rectOf = ({ x, y, width, height }) =>
  ({ x: x - width / 2, y: y - height / 2, width, height, rx: Math.min(5, width / 5, height / 4) });

function nodeShape(name, box) {
  const room = Math.floor((box.width - 2) / CHARACTER_PX);
  const letters = [...name];
  // Names in a fabric mostly differ at the end.
  const label = letters.length > room ? `…${letters.slice(1 - room).join("")}` : name;
  return svg("g", { "data-href": hrefOf("node", name) },
    svg("title", null, name),
    svg("rect", rectOf(box)),
    box.labelled && svg("text", { x: box.x, y: box.y }, label));
}
