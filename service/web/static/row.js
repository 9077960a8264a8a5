// One patient on the worklist. Its controls are built once, so that a renewal cannot disturb them.

import { may } from "./access.js";
import { call } from "./api.js";
import { briefly, when } from "./clock.js";
import { fine, html, notice, redraw, show, table } from "./dom.js";
import { trendPlot } from "./plots.js";
import { linkTo } from "./record.js";
import { takeOffButton } from "./removal.js";
import { ago, calledBy, isWorse, percent, placeOf } from "./words.js";

const STATUSES = { seen: "Seen", acted: "Acted on", dismissed: "Dismissed" };
const RISKS_IN_SIGHT = 8;
const LONGEST_NOTE = 2000;
const COLUMNS = ["risk", "trend", "leading", "age", "review"];

let made = 0;

export class Row {
  #cells = Object.fromEntries(COLUMNS.map((name) => [name, html("td", { class: name })]));
  #evidence = html("div", { class: "evidence" });
  #link = html("a", {}, "Open this prediction's record");
  #said = html("div", { role: "status" });
  #isSaving = false;
  #opener;
  #detail;
  #label;
  #note;
  #form;
  #seen; // The patient as they were when the row was opened, which is what a review is of.
  #place = html("p", { class: "fine" });
  #removal = html("p", { class: "actions" });
  #mark = html("span", { class: "pill new" }, "New");
  patient;
  isNews = false;
  #reviewed;

  /** `reviewed` is called once a review has been saved. */
  constructor(reviewed) {
    const id = `row-${++made}`;
    const mark = ([status, words]) =>
      html("button", { click: ({ detail }) => detail < 2 && this.#save(status) }, words);
    this.#reviewed = reviewed;
    this.#opener = html("button", {
      "aria-expanded": false,
      "aria-controls": id,
      click: () => this.#toggle(),
    });
    this.#label = html("label", { for: `${id}-note` });
    this.#note = html("textarea", { id: `${id}-note`, rows: 2, maxlength: LONGEST_NOTE });
    const marks = html("p", { class: "actions" }, Object.entries(STATUSES).map(mark));
    this.#form = html("div", {}, this.#label, this.#note, marks);
    const form = html("div", {}, this.#form, this.#said, this.#removal, this.#link);
    this.#detail = html(
      "tr",
      { id, class: "detail", hidden: "" },
      html("td", { colspan: COLUMNS.length + 1 }, html("div", {}, form, this.#evidence)),
    );
    const heading = html("th", { scope: "row", class: "whose" }, this.#opener, this.#place);
    const summary = html("tr", { class: "summary" }, heading, Object.values(this.#cells));
    this.node = html("tbody", {}, summary, this.#detail);
  }

  get hasDraft() {
    return this.#note.value.trim() !== "";
  }

  get isInUse() {
    return !this.#detail.hidden || this.hasDraft || this.node.contains(document.activeElement);
  }

  /** `now` is the service's time, in milliseconds. A first list has no news. */
  update(patient, model, now, mayBeNews) {
    const { patient_id: id, probability, flagged, stale, needs_review: isWaiting } = patient;
    const before = this.patient;
    const hasChanged = before ? !before.needs_review || isWorse(patient, this.#seen) : mayBeNews;
    this.isNews = isWaiting && Boolean(this.isNews || hasChanged);
    this.patient = patient;
    if (!before || (this.#detail.hidden && !isWaiting)) this.#seen = patient;
    this.node.className = [flagged && "flagged", stale && "stale"].filter(Boolean).join(" ");
    show(this.#opener, calledBy(patient));
    show(this.#place, [placeOf(patient), patient.name && id].filter(Boolean).join(" · "));
    this.#link.href = linkTo(model.name, patient.id);
    this.#link.hidden = !may("read");
    this.#form.hidden = !may("worklist");
    redraw(this.#removal, takeOffButton(patient, model, this.#reviewed));
    show(this.#label, `Note on ${calledBy(patient)} (optional)`);
    const marks = [flagged && pill("bad", "Flagged"), " ", this.isNews && this.#mark];
    show(this.#cells.risk, html("b", {}, percent(probability)), " ", marks);
    show(this.#cells.trend, trend(patient, model.threshold));
    show(this.#cells.leading, reasons(patient, now));
    const time = patient.observed_at ?? patient.as_of;
    const scored = fine(`Risk from ${briefly(patient.as_of, now)}`);
    show(this.#cells.age, ago(time, now), " ", stale && pill("doubt", "Stale"), scored);
    show(this.#cells.review, reviews(patient, now));
    this.#drawEvidence();
    return this;
  }

  /** No number is left standing for a patient who is no longer listed. */
  markLeft() {
    this.node.className = "left";
    this.isNews = false;
    this.#link.hidden = true;
    for (const part of [...Object.values(this.#cells), this.#evidence]) show(part);
    show(this.#cells.leading, pill("doubt", "No longer in this list"));
    return this;
  }

  #toggle() {
    this.#detail.hidden = !this.#detail.hidden;
    this.#seen = this.patient;
    this.#opener.setAttribute("aria-expanded", !this.#detail.hidden);
    this.#drawEvidence();
  }

  #drawEvidence() {
    if (this.#detail.hidden || this.node.className === "left") return;
    const rows = this.patient.trend.map((point) => [when(point.as_of), percent(point.probability)]);
    show(
      this.#evidence,
      table("", ["Time", "Risk"], rows.reverse().slice(0, RISKS_IN_SIGHT)),
      fine("The reasons are what raised the risk in the model. They do not say what would help."),
    );
  }

  async #save(status) {
    if (this.#isSaving) return;
    this.#isSaving = true;
    // The risk may have jumped just as the button was pressed.
    const [latest, hasJumped] = [this.patient, isWorse(this.patient, this.#seen)];
    const { id, probability } = hasJumped ? this.#seen : latest;
    const typed = this.#note.value;
    show(this.#said, fine("Saving…"));
    try {
      const body = { status, ...(typed.trim() && { note: typed.trim() }) };
      await call(`predictions/${encodeURIComponent(id)}/review`, body, "PUT");
      if (this.#note.value === typed) this.#note.value = "";
      const saved = `Saved for ${calledBy(latest)}: ${STATUSES[status].toLowerCase()}`;
      const again = `, at ${percent(probability)}. The risk is now ${percent(latest.probability)}, so review them again.`;
      show(this.#said, hasJumped ? notice("error", saved, again) : fine(saved, "."));
      this.#seen = latest;
      this.#reviewed();
    } catch (error) {
      show(this.#said, notice("error", html("strong", {}, "Not saved. "), error.message));
    } finally {
      this.#isSaving = false;
    }
  }
}

const pill = (tone, words) => html("span", { class: `pill ${tone}` }, words);

function trend({ trend: points, probability, as_of: time }, threshold) {
  if (points.length < 2) return fine("No earlier prediction");
  const [first] = points;
  // The two ends alone would hide a peak between them.
  const peak = Math.max(...points.map((point) => point.probability));
  const isPast = ![first.probability, probability].map(percent).includes(percent(peak));
  return [
    trendPlot(points, threshold),
    fine(`${percent(first.probability)}, ${ago(first.as_of, Date.parse(time), "before")}`),
    isPast && fine(`Peak ${percent(peak)}`),
  ];
}

function reasons({ reasons: raising, warnings }, now) {
  const item = ({ text, observed_at: time }) =>
    html("li", {}, text, time && [" ", html("small", {}, `(${briefly(time, now)})`)]);
  return [
    raising.length ? html("ul", {}, raising.map(item)) : fine("Nothing raises the risk"),
    warnings.map(({ message }) => html("p", { class: "caveat" }, message)),
  ];
}

/** The review that stands or, failing that, the last one, and every note of the stay. */
function reviews({ review: standing, reviews: all, needs_review: isWaiting }, now) {
  const item = ({ status, by, at, probability, note }) =>
    html(
      "li",
      {},
      fine(`${STATUSES[status]} at ${percent(probability)}. `, by && `${by}, `, briefly(at, now)),
      note && html("p", { class: "note" }, note),
    );
  const told = all.filter((review, index) => review.note || index === all.length - 1);
  return [
    isWaiting && html("b", {}, "Needs review"),
    standing && pill("", STATUSES[standing.status]),
    html("ul", {}, told.reverse().map(item)),
  ];
}
