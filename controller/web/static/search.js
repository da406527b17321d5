// The search box, which is also the keyboard's way to any switch or host, and its results.

import { get } from "./daemon.js";
import { html, note, show } from "./dom.js";
import { find, isExact, meant } from "./find.js";
import { count, whole } from "./format.js";
import { jobList } from "./jobs.js";
import { hrefOf, name } from "./selection.js";
import { dayAndTime } from "./timechart.js";

const SUGGESTIONS = 12;
const RESULTS = 40;
const ENDED_FRESH_MS = 5000;

let asked = {};

// The history's answer has `runs` and their `count`, or says why they are `unknown`.
function endedJobs(text) {
  if (asked.text !== text || Date.now() - asked.at > ENDED_FRESH_MS) {
    const answer = get("history/jobs", { text }).catch((error) => ({ unknown: error.message }));
    asked = { text, at: Date.now(), answer };
  }
  return asked.answer;
}

function suggestions(matches, typed) {
  const more = matches.length - SUGGESTIONS;
  return [
    matches.slice(0, SUGGESTIONS).map((match) =>
      html("option", { value: match.name }, [match.what, match.address].filter(Boolean).join(" "))),
    more > 0 && html("option", { value: typed }, `and ${whole(more)} more`),
  ];
}

// A part of one name may be the whole of an ended job's, so only an exact match goes without asking.
async function destination(fabric, typed) {
  const best = meant(find(fabric, typed));
  if (best && isExact(best)) return best.href;
  return meant(find(fabric, typed, (await endedJobs(typed)).runs))?.href ?? hrefOf("search", typed);
}

// `fabric` returns the fabric, once there is one. `go` selects the fragment that it is given.
export function connectSearch(form, fabric, go) {
  const input = form.querySelector("input");
  let latest;
  input.addEventListener("input", () => {
    const typed = input.value.trim();
    show(input.list, fabric() && typed !== "" && suggestions(find(fabric(), typed), typed));
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const typed = latest = input.value.trim();
    input.value = "";
    const href = typed && (fabric() ? await destination(fabric(), typed) : hrefOf("search", typed));
    if (href && typed === latest) go(href);
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      input.focus();
    }
  });
}

export async function searchResults(fabric, typed) {
  const ended = await endedJobs(typed);
  const matches = find(fabric, typed, ended.runs);
  const total = matches.length + (ended.runs ? ended.count - ended.runs.length : 0);
  const listed = matches.slice(0, RESULTS);
  const row = (match) => html("li", null,
    html("span", null, html("a", { href: match.href }, name(match.name)),
      html("span", { class: "tag" }, match.what), match.address && html("small", null, " ", match.address)),
    match.until && html("small", null, dayAndTime(match.until)),
    match.what !== "job" && !match.until && html("span", null, jobList(fabric.jobsOn(match.hosts))));
  return [
    html("h2", null, total ? "Matches for " : "Nothing matches ", "“", name(typed), "”"),
    total
      ? html("ul", { class: "rows scroll" }, listed.map(row))
      : note("Search takes a running or ended job, a server, a host, a switch, an address, or the two ends of a link."),
    total > listed.length && note(`The closest ${listed.length} of ${count(total, "match")}.`),
    ended.unknown && note(`Ended jobs were not searched: ${ended.unknown}.`),
  ];
}
