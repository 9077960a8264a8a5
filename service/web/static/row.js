// One patient on the worklist. Its controls are built once, so that a renewal cannot disturb them.

import { currentCaller } from "./access.js";
import { call } from "./api.js";
import { when } from "./clock.js";
import { fine, html, notice, show, table } from "./dom.js";
import { trendPlot } from "./plots.js";
import { linkTo } from "./record.js";
import { weights } from "./result.js";
import { ago, percent, plain } from "./words.js";

const STATUSES = { seen: "Seen", acted: "Acted on", dismissed: "Dismissed" };
const FINDINGS_IN_SIGHT = 3;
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
  #patient;
  #model;
  #reviewed;

  /** `reviewed` is called once a review has been saved. */
  constructor(reviewed) {
    const id = `row-${++made}`;
    const mark = ([status, words]) => html("button", { click: () => this.#save(status) }, words);
    this.#reviewed = reviewed;
    this.#opener = html("button", {
      "aria-expanded": false,
      "aria-controls": id,
      click: () => this.#toggle(),
    });
    this.#label = html("label", { for: `${id}-note` });
    this.#note = html("textarea", { id: `${id}-note`, rows: 2, maxlength: LONGEST_NOTE });
    const marks = html("p", { class: "actions" }, Object.entries(STATUSES).map(mark));
    const form = html("div", {}, this.#label, this.#note, marks, this.#said, this.#link);
    this.#detail = html(
      "tr",
      { id, class: "detail", hidden: "" },
      html("td", { colspan: COLUMNS.length + 1 }, html("div", {}, form, this.#evidence)),
    );
    const heading = html("th", { scope: "row" }, this.#opener);
    const summary = html("tr", { class: "summary" }, heading, Object.values(this.#cells));
    this.node = html("tbody", {}, summary, this.#detail);
  }

  get hasDraft() {
    return this.#note.value.trim() !== "";
  }

  get isInUse() {
    return !this.#detail.hidden || this.hasDraft || this.node.contains(document.activeElement);
  }

  /** `now` is the service's time, in milliseconds. */
  update(patient, model, now) {
    const { patient_id: id, probability, flagged, stale, as_of: time } = patient;
    [this.#patient, this.#model] = [patient, model];
    this.node.className = [flagged && "flagged", stale && "stale"].filter(Boolean).join(" ");
    show(this.#opener, id);
    this.#link.href = linkTo(model.name, patient.id);
    this.#link.hidden = !currentCaller()?.scopes.includes("read");
    show(this.#label, `Note on ${id} (optional)`);
    show(this.#cells.risk, html("b", {}, percent(probability)), " ", flagged && pill("bad", "Flagged"));
    show(this.#cells.trend, trend(patient, model.threshold));
    show(this.#cells.leading, leading(patient.findings));
    show(this.#cells.age, ago(time, now), " ", stale && pill("doubt", "Stale"), fine(when(time)));
    show(this.#cells.review, review(patient));
    this.#drawEvidence();
    return this;
  }

  /** No number is left standing for a patient who is no longer listed. */
  markLeft() {
    this.node.className = "left";
    this.#link.hidden = true;
    for (const part of [...Object.values(this.#cells), this.#evidence]) show(part);
    show(this.#cells.leading, pill("doubt", "No longer in this list"));
    return this;
  }

  #toggle() {
    this.#detail.hidden = !this.#detail.hidden;
    this.#opener.setAttribute("aria-expanded", !this.#detail.hidden);
    this.#drawEvidence();
  }

  #drawEvidence() {
    if (this.#detail.hidden || this.node.className === "left") return;
    const { trend: points, findings } = this.#patient;
    const rows = points.map(({ as_of: time, probability }) => [when(time), percent(probability)]);
    show(
      this.#evidence,
      html(
        "div",
        {},
        weights(findings),
        fine(
          `A contribution raises or lowers the log-odds of ${this.#model.target}. `,
          "It describes the model, not what a treatment would do.",
        ),
      ),
      table("", ["Predicted", "Risk"], rows.reverse().slice(0, RISKS_IN_SIGHT)),
    );
  }

  async #save(status) {
    if (this.#isSaving) return;
    this.#isSaving = true;
    const { id, patient_id: patient } = this.#patient;
    const typed = this.#note.value;
    show(this.#said, fine("Saving…"));
    try {
      const body = { status, ...(typed.trim() && { note: typed.trim() }) };
      await call(`predictions/${encodeURIComponent(id)}/review`, body, "PUT");
      if (this.#note.value === typed) this.#note.value = "";
      show(this.#said, fine(`Saved for ${patient}: ${STATUSES[status].toLowerCase()}.`));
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

function leading(findings) {
  const item = ({ name, state, value, contribution }) =>
    html(
      "li",
      {},
      `${name}: `,
      html("b", {}, plain(value) ?? state),
      contribution < 0 && html("small", {}, " (lowers risk)"),
    );
  return html("ul", {}, findings.slice(0, FINDINGS_IN_SIGHT).map(item));
}

function review({ review: given, flagged, as_of: time }) {
  if (!given) return flagged ? html("b", {}, "Not reviewed") : fine("Not reviewed");
  return [
    pill("", STATUSES[given.status]),
    fine(given.by && `${given.by}, `, when(given.at)),
    // A review stands through the snooze, while the risk may rise.
    Date.parse(given.at) < Date.parse(time) && fine("Before this prediction"),
    given.note && html("p", { class: "note" }, given.note),
  ];
}
