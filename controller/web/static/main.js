// Polls the daemon, and hands each part of the page its share.

import { get } from "./daemon.js";
import { decisionList } from "./decisions.js";
import { detailOf } from "./detail.js";
import { html, note, show } from "./dom.js";
import { Fabric } from "./fabric.js";
import { clock } from "./format.js";
import { rememberPace } from "./job.js";
import { assignColours, jobTable } from "./jobs.js";
import { busiestLinks } from "./links.js";
import { FabricMap } from "./map.js";
import { connectSearch } from "./search.js";
import { observation } from "./observation.js";
import { alarms, pill, status, tiles } from "./summary.js";

const POLL_MS = 1000;

const part = (id) => document.getElementById(id);
const main = document.querySelector("main");
const map = new FabricMap(part("map"));
let fabric, live, readAt;
let latestDetail = 0;

async function refresh() {
  const reading = await get("live");
  const drawn = reading.term === fabric?.term ? fabric : new Fabric(await get("fabric"));
  if (drawn.term !== reading.term) return;
  [fabric, live, readAt] = [drawn, reading, Date.now() / 1000];
  fabric.read(live);
  assignColours(live.jobs);
  rememberPace(live.jobs);
  main.hidden = false;
  main.classList.remove("stale");
  document.title = live.alarm_count ? `(${live.alarm_count}) Hocket` : "Hocket";
  show(part("status"), status(live));
  show(part("tiles"), tiles(fabric, live));
  show(part("alarms"), alarms(live));
  show(part("jobs"), jobTable(live));
  show(part("links"), live.observation
    ? observation(fabric, live.observation)
    : busiestLinks(fabric, part("links").matches(":hover, :focus-within")));
  show(part("decisions"), decisionList(fabric, live));
  await showSelection();
}

async function showSelection() {
  const turn = ++latestDetail;
  const drawn = fabric;
  const [content, lit] = await detailOf(fabric, live, showSelection).catch((error) =>
    [[html("h2", null, "Nothing to show"), note(error.message)], null]);
  if (turn !== latestDetail || drawn !== fabric) return;
  show(part("detail"), content);
  map.draw(fabric, lit);
}

function showTrouble(error) {
  main.classList.add("stale");
  const since = readAt ? ` This is the state at ${clock(readAt)}.` : "";
  show(part("status"), pill("bad", error.message + since));
}

async function poll() {
  if (!document.hidden) await refresh().catch(showTrouble);
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", async () => {
  if (!fabric) return;
  await showSelection();
  map.reveal();
  if (location.hash) part("detail").focus();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") location.hash = "";
});
part("zoom-in").addEventListener("click", () => map.zoomBy(2));
part("zoom-out").addEventListener("click", () => map.zoomBy(1 / 2));
connectSearch(part("find"), () => [
  ...(live?.jobs ?? []).map((job) => ["job", job.name]),
  ...[...(fabric?.nodes.keys() ?? [])].map((name) => ["node", name]),
]);
poll();
