// Where everything goes: switches in rows by height, and hosts under their edge switches.
//
// A few hosts get a box and a line each. Otherwise each port of a host is a cell that shows the load
// of its link. A server is a row of cells, so that on a rail-optimised fabric a column is a rail.

export const CHARACTER_PX = 6.6;
export const SMALL_CHARACTER_PX = 6;
const MARGIN_PX = 8;
const CELL_PX = 10;
const NAMED_ROW_PX = 13;
const WIDEST_CELL_PX = 72;
const SHORT_LABEL_PX = 36;
const CHIP_PX = 12;
const FILL = 0.9;
const LONGEST_LABEL = 16;
const MOST_HOST_ROWS = 16;
const MOST_SERVER_ROWS = 32;

const byName = new Intl.Collator("en", { numeric: true }).compare;
const most = (items, measure) => items.reduce((best, item) => Math.max(best, measure(item)), 0);
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const labelPx = (things) =>
  6 + SMALL_CHARACTER_PX * Math.min(LONGEST_LABEL, most(things, (thing) => thing.name.length));

// The width at which every host, server and switch has its name. Zooming further would add nothing.
export function widthForNames(fabric, groups) {
  const [hostPx, serverPx] = [labelPx(fabric.hosts), labelPx([...fabric.servers.values()]) + CHIP_PX];
  const rows = fabric.servers.size ? MOST_SERVER_ROWS : MOST_HOST_ROWS;
  const blockPx = most(groups, (group) => group.columns) * hostPx + (fabric.servers.size ? serverPx : 0);
  const blocks = Math.ceil(most(groups, (group) => group.machines.length) / rows);
  const tiers = [...Map.groupBy(fabric.switches, (node) => node.height).values()];
  const switchesPx = most(tiers, (row) => row.length) * (labelPx(fabric.switches) + CHIP_PX);
  return Math.max(groups.length * blocks * blockPx, switchesPx) / FILL / FILL;
}

// Returns the height, and these boxes:
//   nodes: of each switch, and of each host that has a line, by node;
//   cells: of each host's link that has no line, by link;
//   rows: of each server, by server;
//   rails: of the numbers above the columns.
export function layOut(fabric, groups, width) {
  const inner = width - 2 * MARGIN_PX;
  const hasServers = fabric.servers.size > 0;
  const heights = [...new Set(fabric.switches.map((each) => each.height))].sort((a, b) => a - b);
  const gap = Math.max(44, Math.min(hasServers ? 120 : 190, width / 3, 280 / Math.max(1, heights.length - 1)));
  const edgeY = 34 + gap * (heights.length - 1);
  const plan = { nodes: new Map(), cells: new Map(), rows: new Map(), rails: [], height: edgeY + 24 };

  const slot = inner / groups.length;
  const tallest = most(groups, (group) => group.machines.length);
  const isLined = !hasServers && slot / tallest >= labelPx(fabric.hosts) / 0.8;
  const places = new Map();
  groups.forEach((group, index) => {
    const middle = MARGIN_PX + (index + 0.5) * slot;
    const area = { middle, slot, top: edgeY + 22, tallest };
    const [left, right] = isLined ? lineUp(plan, group, area) : fillGrid(plan, fabric, group, area);
    const room = (right - left) / group.edges.length;
    group.edges.forEach((edge, nth) => places.set(edge, { x: left + (nth + 0.5) * room, room }));
  });

  heights.forEach((height, level) => {
    const row = fabric.switches.filter((each) => each.height === height);
    const pulls = new Map(row.map((node) => [node, places.get(node)?.x ?? pull(fabric, node, plan.nodes)]));
    row.sort((a, b) => pulls.get(a) - pulls.get(b) || byName(a.name, b.name));
    const [step, needPx] = [inner / row.length, labelPx(row)];
    row.forEach((node, index) => {
      const { x, room } = places.get(node) ?? { x: MARGIN_PX + (index + 0.5) * step, room: step };
      plan.nodes.set(node, box(node, x, edgeY - gap * level, room, needPx));
    });
  });
  return plan;
}

// This and `fillGrid` place a group's hosts, and return the span for its edge switches.
function lineUp(plan, { machines }, { middle, slot, top, tallest }) {
  const pitch = slot / tallest;
  machines.forEach(({ ports: [{ nic }] }, index) => {
    const x = middle + (index - (machines.length - 1) / 2) * pitch;
    plan.nodes.set(nic, { ...box(nic, x, top + 52, 0.9 * pitch, 0), height: 20 });
  });
  plan.height = top + 74;
  return [middle - slot / 2, middle + slot / 2];
}

// How many machines go one below another. Lone hosts take as few rows as let their names show.
function rowsOf(fabric, columns, { slot, tallest }) {
  if (fabric.servers.size) return Math.ceil(tallest / Math.ceil(tallest / MOST_SERVER_ROWS));
  const rowsFor = (cellPx) => Math.ceil(tallest / Math.floor((FILL * slot) / (columns * cellPx)));
  const named = rowsFor(labelPx(fabric.hosts));
  return named <= MOST_HOST_ROWS ? named : Math.min(rowsFor(CELL_PX), MOST_HOST_ROWS, tallest);
}

function rowHeight(rows, hasText) {
  if (hasText) return rows > 8 ? NAMED_ROW_PX : 18;
  return rows > MOST_HOST_ROWS ? 7 : CELL_PX;
}

function fillGrid(plan, fabric, { machines, columns, rails }, area) {
  const rows = rowsOf(fabric, columns, area);
  const blocks = Math.ceil(machines.length / rows);
  const room = (FILL * area.slot) / Math.ceil(area.tallest / rows);
  const servers = machines.flatMap((machine) => machine.server ?? []);
  const namePx = labelPx([...fabric.servers.values()]) + CHIP_PX;
  const isNamed = servers.length > 0 && room >= namePx + columns * 6;
  const gutter = isNamed ? namePx : servers.length ? Math.min(CHIP_PX, room / 6) : 0;
  const pitch = Math.min(WIDEST_CELL_PX, (room - gutter) / columns);
  const labelled = pitch >= labelPx(fabric.hosts);
  const rowPx = rowHeight(rows, isNamed || labelled);
  const blockPx = gutter + columns * pitch;
  const left = area.middle - (blocks * blockPx) / 2;
  const hasRails = rails.at(-1) > 0 && pitch >= 10;
  const top = area.top + (hasRails ? NAMED_ROW_PX : 0);
  const [width, height] = [Math.max(0.8 * pitch, pitch - 1.5), rowPx - 1.5];
  const cellX = (block, column) => left + block * blockPx + gutter + (column + 0.5) * pitch;

  machines.forEach(({ server, ports }, index) => {
    const [block, y] = [Math.floor(index / rows), top + ((index % rows) + 0.5) * rowPx];
    for (const { link, column } of ports) {
      plan.cells.set(link, { x: cellX(block, column), y, width, height, labelled });
    }
    const x = left + (block + 0.5) * blockPx;
    if (server) plan.rows.set(server, { x, y, width: blockPx, height, gutter, labelled: isNamed });
  });
  for (let block = 0; hasRails && block < blocks; block += 1) {
    const y = top - NAMED_ROW_PX / 2;
    if (isNamed) plan.rails.push({ x: cellX(block, 0) - pitch / 2 - gutter / 2, y, text: "rail" });
    plan.rails.push(...rails.map((rail, column) => ({ x: cellX(block, column), y, text: String(rail) })));
  }
  plan.height = Math.max(plan.height, top + rowPx * Math.min(rows, machines.length) + MARGIN_PX);
  return servers.length
    ? [left + gutter, left + blocks * blockPx]
    : [area.middle - area.slot / 2, area.middle + area.slot / 2];
}

// The middle of the neighbours already placed, rounded so that equals are ordered by name.
function pull(fabric, node, boxes) {
  const xs = node.links.flatMap((link) => boxes.get(fabric.farEnd(link, node))?.x ?? []);
  return Math.round(sum(xs, (x) => x) / (xs.length || 1));
}

// A name that does not fit across its box is set upright, if there is room for one line of text.
function box(node, x, y, room, needPx) {
  if (room < Math.min(needPx, SHORT_LABEL_PX)) {
    const upright = room >= NAMED_ROW_PX;
    const height = upright ? Math.min(needPx, SHORT_LABEL_PX) : 14;
    return { x, y, width: 0.85 * room, height, labelled: upright, upright };
  }
  const widest = Math.max(64, CHARACTER_PX * (node.name.length + 2));
  const width = Math.min(widest, Math.max(0.8 * room, Math.min(needPx, room - 2)));
  return { x, y, width, height: 24, labelled: true };
}
