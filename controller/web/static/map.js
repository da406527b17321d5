// The picture of the fabric. It is built once for a size; a refresh changes only classes.

import { show, svg } from "./dom.js";
import { stateOf } from "./fabric.js";
import { groupsOf } from "./groups.js";
import { colourOf } from "./jobs.js";
import { layOut, widthForNames } from "./layout.js";
import { hrefOf, selected } from "./selection.js";
import { linkShape, markShape, nodeShape, railShape, serverShape } from "./shapes.js";

const LAYERS = [
  "unknown", "level-0", "level-1", "level-2", "level-3", "level-4", "lit", "slow", "drained", "healed", "faulty", "down",
];
const FAULTS = new Set(["slow", "drained", "healed", "faulty", "down"]);
const FEW_LINKS = 200;

export class FabricMap {
  constructor(frame) {
    Object.assign(this, { frame, zoom: 1, lit: null, marked: [] });
    frame.addEventListener("click", (event) => {
      const target = event.target.closest("[data-href]");
      const { kind, id } = selected(target?.dataset.href ?? "");
      location.hash = hrefOf(kind, id);
    });
    // Drawing changes the frame's height, which an observer may not do in its own turn.
    new ResizeObserver(() => requestAnimationFrame(() => this.fabric && this.draw(this.fabric))).observe(frame);
  }

  zoomBy(factor) {
    const { frame } = this;
    const middle = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    if (factor > 1 && this.zoom > 1 && this.width >= widthForNames(this.fabric, this.groups)) return;
    this.zoom = Math.max(1, this.zoom * factor);
    this.draw(this.fabric);
    frame.scrollLeft = middle * frame.scrollWidth - frame.clientWidth / 2;
    this.reveal();
  }

  // `lit` has the numbers of the selection's links, and `marked` its nodes or servers.
  select(lit, marked = []) {
    Object.assign(this, { lit: lit && new Set(lit), marked });
    this.draw(this.fabric);
  }

  // Scrolls a zoomed map to what is marked, or else to what is lit, unless some of that is in view.
  reveal() {
    const view = this.frame.getBoundingClientRect();
    const shapes = this.frame.querySelectorAll(this.marked.length ? ".mark" : ":is(.node, .cell).lit");
    const boxes = [...shapes].map((shape) => shape.getBoundingClientRect());
    if (boxes.length && !boxes.some((box) => box.left >= view.left && box.right <= view.right)) {
      this.frame.scrollLeft += boxes[0].left + boxes[0].width / 2 - view.left - view.width / 2;
    }
  }

  // A tall map may reach below the window.
  scrollPageToMark() {
    const below = (this.marks.firstChild?.getBoundingClientRect().bottom ?? 0) - innerHeight;
    if (below > 0) scrollBy(0, below + 20);
  }

  // Faults show whatever is lit.
  draw(fabric) {
    if (fabric !== this.fabric) Object.assign(this, { groups: groupsOf(fabric), width: null, lit: null, marked: [] });
    const width = this.frame.clientWidth * this.zoom;
    if (width !== this.width) this.build(fabric, width);
    const { lit } = this;
    const litNodes = new Set([...(lit ?? [])].flatMap((i) => [fabric.links[i].a, fabric.links[i].b]));
    const emphasisOf = (isLit) => (isLit ? "lit" : lit ? "dim" : "");
    for (const link of fabric.links) {
      const shape = this.linkShapes[link.index];
      const state = stateOf(link);
      const emphasis = FAULTS.has(state) && !lit?.has(link.index) ? "" : emphasisOf(lit?.has(link.index));
      if (this.plan.cells.has(link)) {
        setClass(shape, `cell ${state} ${emphasis} ${stateOfNode(fabric, fabric.hostOn(link))}`);
      } else if (setClass(shape, `link ${state} ${emphasis}`)) {
        this.layers.get(emphasis === "lit" && !FAULTS.has(state) ? "lit" : state).append(shape);
      }
    }
    for (const [node, shape] of this.nodeShapes) {
      const kind = node.height ? "switch" : `host ${colourOfHosts(fabric, [node])}`;
      setClass(shape, `node ${kind} ${emphasisOf(litNodes.has(node.name))} ${stateOfNode(fabric, node)}`);
    }
    for (const [server, shape] of this.serverShapes) {
      const emphasis = emphasisOf(server.nics.some((nic) => litNodes.has(nic.name)));
      setClass(shape, `server ${colourOfHosts(fabric, server.nics)} ${emphasis}`);
    }
    show(this.marks, this.marked.map((thing) => {
      const box = this.plan.nodes.get(thing) ?? this.plan.rows.get(thing) ??
        this.plan.cells.get((thing.nics?.[0] ?? thing).links[0]);
      return markShape(thing.name, box, width);
    }));
  }

  build(fabric, width) {
    const plan = layOut(fabric, this.groups, width);
    Object.assign(this, { fabric, width, plan });
    const few = fabric.links.length - plan.cells.size <= FEW_LINKS;
    const parallels = new Map();
    this.linkShapes = fabric.links.map((link) => {
      if (plan.cells.has(link)) return nodeShape(fabric.hostOn(link), plan.cells.get(link));
      const pair = JSON.stringify([link.a, link.b].sort());
      const nth = parallels.get(pair) ?? 0;
      parallels.set(pair, nth + 1);
      const [a, b] = [link.a, link.b].map((end) => plan.nodes.get(fabric.nodes.get(end)));
      return linkShape(link, a, b, nth, few);
    });
    this.nodeShapes = new Map([...plan.nodes].map(([node, box]) => [node, nodeShape(node, box)]));
    this.serverShapes = new Map([...plan.rows].map(([server, box]) => [server, serverShape(server, box)]));
    this.layers = new Map(LAYERS.map((layer) => [layer, svg("g")]));
    this.marks = svg("g");
    this.frame.replaceChildren(svg("svg", { width, height: plan.height, class: few ? "few" : "many" },
      [...this.layers.values()], this.linkShapes, [...this.nodeShapes.values()],
      [...this.serverShapes.values()], plan.rails.map(railShape), this.marks));
  }
}

function colourOfHosts(fabric, hosts) {
  const [job] = fabric.jobsOn(hosts);
  return job === undefined ? "" : `busy ${colourOf(job)}`;
}

function stateOfNode(fabric, { name }) {
  if (fabric.blamed.has(name)) return "blamed";
  if (fabric.drained.has(name)) return "held";
  if (!fabric.away.has(name)) return "";
  return fabric.unseen.has(name) ? "awaited" : "away";
}

function setClass(shape, names) {
  const changed = shape.getAttribute("class") !== names;
  if (changed) shape.setAttribute("class", names);
  return changed;
}
