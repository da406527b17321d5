// Polls the daemon, and hands each part of the page its share.

import { get } from "./daemon.js";
import { decisionList } from "./decisions.js";
import { detailOf } from "./detail.js";
import { html, note, show } from "./dom.js";
import { Fabric } from "./fabric.js";
import { clock } from "./format.js";
import { pill, status, title } from "./health.js";
import { HistoryCard } from "./history.js";
import { incidentBoard } from "./incidents.js";
import { rememberPace } from "./job.js";
import { assignColours, jobTable } from "./jobs.js";
import { busiestLinks } from "./links.js";
import { FabricMap } from "./map.js";
import { observation } from "./observation.js";
import { connectSearch } from "./search.js";
import { hrefOf, selected } from "./selection.js";
import { tiles } from "./summary.js";
import { waiting } from "./waiting.js";

const POLL_MS = 1000;
// A tab in the background still polls, since its title is all that shows of it.
const HIDDEN_POLLS = 5;
// With the wait between polls, a daemon that freezes is marked within four seconds.
const STALE_AFTER_MS = 2500;
// Agents say where they are without changing the revision.
const PLACEMENT_EVERY_MS = 10_000;

const part = (id) => document.getElementById(id);
const main = document.querySelector("main");
const map = new FabricMap(part("map"));
const historyCard = new HistoryCard(part("history"));
let fabric, live, readAt, shownSubject;
let placed = {};
let latestDetail = 0;
let detailsPending = 0;

const subject = () => JSON.stringify([selected().kind, selected().id]);

async function read() {
  const reading = await get("live");
  const drawn = reading.term === fabric?.term ? fabric : new Fabric(await get("fabric"));
  if (drawn.term !== reading.term) return false;
  if (placed.revision !== reading.revision || Date.now() - placed.at > PLACEMENT_EVERY_MS) {
    drawn.place((await get("placement")).jobs);
    placed = { revision: reading.revision, at: Date.now() };
  }
  [fabric, live, readAt] = [drawn, reading, Date.now() / 1000];
  fabric.read(live);
  return true;
}

function draw() {
  assignColours([...fabric.hostsOf.keys()]);
  rememberPace(live.jobs);
  main.hidden = false;
  main.classList.remove("stale");
  document.title = title(fabric, live);
  show(part("status"), status(fabric, live));
  show(part("tiles"), tiles(fabric, live));
  show(part("waiting"), waiting(fabric, live));
  drawIncidents();
  show(part("jobs"), jobTable(live));
  show(part("links"), busiestLinks(fabric, live, part("links").matches(":hover, :focus-within")));
  show(part("collisions"), live.observation && observation(fabric, live));
  show(part("decisions"), decisionList(fabric, live));
  map.draw(fabric);
  // A slow panel holds up neither the next poll nor the rest of the page.
  if (!detailsPending && !document.hidden) showSelection();
}

function drawIncidents() {
  show(part("incidents"), incidentBoard(fabric, live, main.classList.contains("selected")));
}

async function showSelection() {
  const [turn, drawn, wanted] = [++latestDetail, fabric, subject()];
  historyCard.draw(fabric, live.now);
  detailsPending += 1;
  const { content, lit, marked, past } = await detailOf(fabric, live, showSelection).catch((error) =>
    ({ content: [html("h2", null, "Nothing to show"), note(error.message)] }));
  detailsPending -= 1;
  if (turn !== latestDetail || drawn !== fabric) return;
  const hasSelection = Boolean(selected().kind);
  main.classList.toggle("selected", hasSelection);
  drawIncidents();
  historyCard.turnTo(past);
  show(part("detail"), content, hasSelection && html("a", { class: "close", href: hrefOf(), "aria-label": "Close" }, "×"));
  map.select(lit, marked);
  if (wanted !== shownSubject && selected().at) historyCard.reveal();
  else if (wanted !== shownSubject && hasSelection) bringIntoView();
  shownSubject = wanted;
}

// In one column the panel comes first. In two, it stands beside the map.
function bringIntoView() {
  const isOneColumn = part("detail").offsetLeft === part("fabric").offsetLeft;
  part("detail").focus();
  map.reveal();
  if (isOneColumn) scrollTo(0, 0);
  else map.scrollPageToMark();
}

function showStale(reason) {
  main.classList.add("stale");
  document.title = "Stale – Hocket";
  show(part("status"), pill("bad", readAt ? `Stale. ${reason} This is the state at ${clock(readAt)}.` : reason));
}

async function poll(turn) {
  if (!document.hidden || turn % HIDDEN_POLLS === 0) {
    const watchdog = setTimeout(showStale, STALE_AFTER_MS, "The controller does not answer.");
    await read().then((isWhole) => isWhole && draw()).catch((error) => showStale(error.message));
    clearTimeout(watchdog);
  }
  setTimeout(poll, POLL_MS, turn + 1);
}

// Searching for what is selected already still brings it into view.
function go(href) {
  shownSubject = undefined;
  if (href !== location.hash) location.hash = href;
  else if (fabric) showSelection();
}

addEventListener("hashchange", () => fabric && showSelection());
addEventListener("keydown", (event) => {
  if (event.key === "Escape") location.hash = hrefOf();
});
part("zoom-in").addEventListener("click", () => map.zoomBy(2));
part("zoom-out").addEventListener("click", () => map.zoomBy(1 / 2));
connectSearch(part("find"), () => fabric, go);
poll(0);
