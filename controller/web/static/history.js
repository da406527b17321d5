// The history's card: choosing a time and a span, and asking the daemon about the selection then.

import { get } from "./daemon.js";
import { html, note, show } from "./dom.js";
import { caveatList, chartOf, eventList, incidentList, jobMoment, linksMoment, runList } from "./past.js";
import { hrefOf, name, selected } from "./selection.js";
import { dayAndTime, localSeconds, timeClicked } from "./timechart.js";

const USUAL_SPAN_S = 3600;
const SHORTEST_REFRESH_MS = 5000;
// A chart has this many points, so asking more often than once a point would show nothing new.
const POINTS = 240;
const PARAMETERS = new Map([["job", "job"], ["link", "link"], ["node", "node"], ["server", "node"]]);

// The latest answer to one question, which is asked again when it changes or has aged.
class Question {
  #entry = {};

  constructor(path, onArrival) {
    Object.assign(this, { path, onArrival });
  }

  answer(query, freshMs) {
    const key = JSON.stringify(query);
    if (this.#entry.key !== key) this.#entry = { key, arrivedAt: -Infinity };
    const entry = this.#entry;
    const ageMs = Date.now() - entry.arrivedAt;
    if (!entry.asking && ageMs > (entry.answer?.unknown ? SHORTEST_REFRESH_MS : freshMs)) {
      entry.asking = true;
      get(this.path, query).catch((error) => ({ unknown: error.message })).then((answer) => {
        Object.assign(entry, { answer, arrivedAt: Date.now(), asking: false });
        this.onArrival();
      });
    }
    return entry.answer;
  }
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`;

function unlessUnknown(answer, draw) {
  if (!answer) return note("Reading the history…");
  return answer.unknown ? note(sentence(answer.unknown)) : draw(answer);
}

export class HistoryCard {
  #span = new Question("history/window", () => this.#draw());
  #moment = new Question("history/moment", () => this.#draw());
  #fabric;
  #now;
  #at;
  #spanS = USUAL_SPAN_S;
  // What the selection's panel has asked for: another subject, or a time to look `around`.
  #asked = {};
  // Where the charts end. They follow the present until a time is chosen.
  #until;
  #shownUntil;
  #window;
  #isWanted = false;

  constructor(card) {
    this.card = card;
    this.controls = card.querySelector("form").elements;
    const choose = (at) => {
      location.hash = hrefOf(selected().kind, selected().id, at);
    };
    card.addEventListener("submit", (event) => {
      event.preventDefault();
      choose(new Date(this.controls.at.value).getTime() / 1000);
    });
    card.addEventListener("click", (event) => timeClicked(event) && choose(timeClicked(event)));
    this.controls.now.addEventListener("click", () => choose(undefined));
    this.controls.span.addEventListener("change", () => {
      const { kind, id, at } = selected();
      location.hash = hrefOf(kind, id, at, this.controls.span.value);
    });
  }

  #followSpan(span) {
    const spanS = [...this.controls.span.options].some((option) => Number(option.value) === span) ? span : USUAL_SPAN_S;
    if (spanS === this.#spanS) return;
    this.#spanS = this.controls.span.value = spanS;
    this.#until = this.#at && this.#at + spanS / 2;
    this.#window = undefined;
  }

  // The charts stay where they are if they already show the time.
  #follow(at) {
    if (at === this.#at) return;
    const isShown = at >= this.#window?.[0] && at <= this.#window?.[1];
    this.#until = at && (isShown ? this.#shownUntil : at + this.#spanS / 2);
    this.#at = at;
    const local = new Date(1000 * localSeconds(at));
    this.controls.at.value = Number.isNaN(local.getTime()) ? "" : local.toISOString().slice(0, 19);
    this.controls.now.disabled = !at;
  }

  // The card is scrolled to once its answers are there, since they make it much taller.
  reveal() {
    this.#isWanted = true;
    this.#draw();
  }

  turnTo(past) {
    this.#asked = { past, by: JSON.stringify([selected().kind, selected().id]) };
    this.#draw();
  }

  draw(fabric, now) {
    [this.#fabric, this.#now] = [fabric, now];
    this.#draw();
  }

  #draw() {
    const [fabric, selection] = [this.#fabric, selected()];
    const past = this.#asked.by === JSON.stringify([selection.kind, selection.id]) && this.#asked.past;
    const { kind, id, at, around } = { ...selection, ...past };
    this.#followSpan(selection.span);
    this.#follow(at);
    const until = this.#shownUntil = this.#until ?? (around && around + this.#spanS / 4);
    const subject = PARAMETERS.has(kind) ? { [PARAMETERS.get(kind)]: id } : {};
    const query = { ...subject, span: this.#spanS, ...(until && { at: until }) };
    const span = this.#span.answer(query, Math.max(SHORTEST_REFRESH_MS, (1000 * this.#shownS) / POINTS));
    this.#window = span?.window ?? this.#window;
    const moment = at && this.#moment.answer({ ...subject, at }, Number.MAX_VALUE);
    const cable = subject.link && fabric.linksById.get(id);
    const title = cable ? [name(cable.a), " – ", name(cable.b)] : PARAMETERS.has(kind) && name(id);
    show(this.card.querySelector("h2"), "History", title && [" of ", title]);
    show(this.card.querySelector(".past"),
      html("div", null, unlessUnknown(span, () => chartOf(span, at, cable))),
      html("div", { class: "moment" }, at && [
        html("h3", null, `At ${dayAndTime(at)}`),
        unlessUnknown(moment, () => (subject.job ? jobMoment(moment) : linksMoment(moment, fabric, at))),
      ]),
      span?.window && [
        html("div", null, incidentList(span, this.#now)),
        html("div", null, span.runs && runList(span.runs)),
        html("div", null, eventList(span, selection)),
        html("div", null, caveatList(span)),
        note(`The history reaches back to ${dayAndTime(span.kept[0])}. Times are this browser's.`),
      ]);
    if (this.#isWanted && span && moment) this.card.scrollIntoView();
    this.#isWanted &&= Boolean(at) && !(span && moment);
  }

  get #shownS() {
    return this.#window ? this.#window[1] - this.#window[0] : 0;
  }
}
