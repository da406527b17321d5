// Why the selected job is slow. That can take seconds to work out, so the panel does not wait for it.

import { get } from "./daemon.js";
import { html, note } from "./dom.js";
import { clock, seconds } from "./format.js";

const ASK_EVERY_MS = 10_000;

let kept = {};

// Once a job is no longer selected its answer only ages, so it is not kept for a return.
export function forgetExplanation() {
  kept = {};
}

async function ask(entry, revision) {
  entry.asking = true;
  const answer = await get("explanation", { name: entry.job }).catch((error) => ({ error: error.message }));
  Object.assign(entry, { answer, revision, arrivedAt: Date.now(), asking: false });
}

export function findings(answer) {
  const row = (finding) => html("li", null, html("b", null, seconds(finding.cost_seconds || null)), finding.summary);
  return answer.findings
    ? html("ul", { class: "findings" }, answer.findings.map(row))
    : html("p", null, "Nothing was found to hold it up.");
}

// An answer is outdated if a job, a link or the plan has changed since it was asked for.
export function explanationOf(job, revision, onArrival) {
  if (kept.job !== job) kept = { job };
  const { answer } = kept;
  const isOutdated = kept.revision !== revision;
  if (!kept.asking && (isOutdated || Date.now() - kept.arrivedAt > ASK_EVERY_MS)) {
    ask(kept, revision).then(onArrival);
  }
  if (!answer) return note("Working it out…");
  if (answer.error) return note(answer.error);
  const asOf = `As of ${clock(answer.at_unix_s)}`;
  return [
    html("div", { class: isOutdated && "outdated" }, findings(answer)),
    isOutdated
      ? note(`${asOf}, before the latest change. Working it out again…`)
      : note(asOf, answer.predicted_seconds !== null &&
        `, the model predicts ${seconds(answer.predicted_seconds)} an iteration`, "."),
  ];
}
