// A prediction, or why there is none. No earlier number is ever left standing as the current one.

import { currentCaller } from "./access.js";
import { bar, byId, card, empty, failure, fine, html, measure } from "./dom.js";
import { notice, show, table, track } from "./dom.js";
import { handover } from "./handover.js";
import { riskPlot } from "./plots.js";
import { linkTo, recordSheet } from "./record.js";
import { MAY_MATTER, OTHERS_ALONE, amongKnown, checkFirst, complaintsAmong } from "./verdict.js";
import { groundless, isDoubt, isWithheld, notWeighed, resultLine } from "./verdict.js";
import { rulesNothingOut, textGaps, thresholdVerdict, titleOf, unknownGaps } from "./verdict.js";
import { percent, share, signed } from "./words.js";

const MOST_CLASSES = 6;

let left = { texts: [], setAside: [] };
let passedOver = new Set(); // The complaints without which the user has asked for the result.
let draw = () => {}; // Draws the present state again, when `left` changes.

const leftGaps = () => textGaps(left.texts, left.setAside);
const sentences = (...parts) => parts.filter(Boolean).map((part) => `${part}.`).join(" ");

function drawWith(drawing) {
  draw = drawing;
  draw();
}

/** `sheet` is all that the browser prints of this view. */
function settle(summary, sheet, ...children) {
  show(byId("result"), children).setAttribute("aria-busy", false);
  byId("result").inert = false;
  byId("stale").hidden = true;
  if (byId("announcement").textContent !== summary) show(byId("announcement"), summary);
  show(byId("glance"), summary).hidden = !summary;
  show(byId("record-sheet"), sheet);
}

/** Where each question would lead is a result too. record.css hides or qualifies it. */
function markView({ withheld = false, partial = false }) {
  byId("patient-view").classList.toggle("withheld", withheld);
  byId("patient-view").classList.toggle("partial", partial && !withheld);
}

/** The old result is blurred past reading, and keeps its place so that the page holds still. */
export function showPending() {
  byId("result").setAttribute("aria-busy", true);
  byId("result").inert = true;
  byId("stale").hidden = false;
  show(byId("announcement"));
  show(byId("glance"), "Scoring…").hidden = false;
  show(byId("record-sheet"), "No record: a change was still being scored. Print again.");
  drawWith(() => left.texts.length && markView({ withheld: true }));
}

/** `texts` may be complaints, so they hold the verdict back. `setAside` are only listed. */
export function showUnscored(texts, setAside = []) {
  if (JSON.stringify({ texts, setAside }) === JSON.stringify(left)) return;
  left = { texts: [...texts], setAside: [...setAside] };
  draw();
}

export function showEmpty(model) {
  passedOver = new Set();
  drawWith(() => {
    const gaps = leftGaps();
    const hint = empty("Add a finding, or load an example.");
    markView({});
    if (complaintsAmong(gaps).length) return showNoPrediction(gaps);
    settle("", "No record: no finding is entered.", card(titleOf(model), gapNotices(gaps), hint));
  });
}

export function showRefusal(error, correction, retry) {
  const mayPass = ![403, 422].includes(error.problem?.status);
  drawWith(() => {
    const gaps = [...leftGaps(), ...unknownGaps(error.problem?.unknown ?? [])];
    const why = mayPass ? failure(error, retry) : notice("error", error.message);
    showNoPrediction(gaps, correction, why);
  });
}

/** `names` came from text that has been replaced, so they may be another patient's. */
export function showOrphans(names) {
  const message = `Still entered, but not in the note: ${[...new Set(names)].join(", ")}.`;
  const why = () => notice("warning", message, " Under the note, take each out or keep it.");
  drawWith(() => showNoPrediction(leftGaps(), null, why()));
}

function showNoPrediction(gaps, correction, why) {
  const complaints = complaintsAmong(gaps);
  const message = why?.firstChild.textContent.replace(/\.$/, "");
  const summary = sentences("No prediction", message, notWeighed(complaints));
  const body = complaints.length ? cannotWeigh(gaps, correction) : gapNotices(gaps, correction);
  settle(summary, summary, card("No prediction", why, body));
}

/** `version` describes the one that answered, which may have replaced `model` meanwhile. */
export function showAnswer(answer, version, model, correction, sent) {
  const { origin, as_of: asOf = answer.created_at } = sent;
  const made = { answer, sent, version, origin, asOf, isSilent: model.silent };
  const caller = currentCaller()?.name;
  drawWith(() => {
    const gaps = [...leftGaps(), ...unknownGaps(answer.unknown, sent)];
    const complaints = complaintsAmong(gaps).map(({ name }) => `${model.name}: ${name}`);
    // The choice was about those complaints. A new one withholds the verdict again.
    passedOver = new Set(complaints.filter((name) => passedOver.has(name)));
    const isRevealed = complaints.every((name) => passedOver.has(name));
    const counts = { unscored: left.texts.length, aside: left.setAside.length };
    const link = linkTo(answer.model, answer.id, counts);
    const toggle = () => {
      passedOver = new Set(isRevealed ? [] : complaints);
      draw();
      byId("result").querySelector(".reveal").focus();
    };
    const reveal = complaints.length > 0 && !groundless(answer) && revealButton(isRevealed, toggle);
    const prediction = { ...made, caller, gaps, isRevealed, link };
    markView({ withheld: isWithheld(prediction), partial: complaints.length > 0 });
    // The banner says so, unless the version has changed since the page was opened.
    const warnings = answer.warnings.filter(({ code }) => code !== "demo_model" || !model.demo);
    (isWithheld(prediction) ? showNoVerdict : showVerdict)(prediction, warnings, correction, reveal);
  });
}

export const revealButton = (isRevealed, click) =>
  html(
    "button",
    { class: "reveal", click },
    isRevealed ? "Hide this partial result" : "Show the result for the other findings alone",
  );

function showNoVerdict(prediction, warnings, correction, reveal) {
  const { answer, gaps } = prediction;
  const complaints = complaintsAmong(gaps);
  const why = groundless(answer);
  settle(
    sentences("No verdict", notWeighed(complaints)) + ` ${complaints.length ? MAY_MATTER : why}`,
    recordSheet(prediction),
    card(
      "No verdict",
      why && html("p", {}, why),
      complaints.length ? cannotWeigh(gaps, correction) : gapNotices(gaps, correction),
      reveal,
      cautionList(warnings),
      handover(prediction),
    ),
  );
}

function showVerdict(prediction, warnings, correction, reveal) {
  const { answer, version, gaps } = prediction;
  const { probabilities, interval } = answer;
  settle(
    sentences(
      resultLine(prediction),
      probabilities && "It rules nothing out",
      notWeighed([...complaintsAmong(gaps), ...gaps.filter(({ holds }) => !holds)]),
      warnings.length && `Warnings: ${warnings.length}`,
    ),
    recordSheet(prediction),
    card(
      titleOf(version),
      reveal && html("p", { class: "caveat" }, `${OTHERS_ALONE}. ${MAY_MATTER}`),
      headline(answer),
      probabilities && html("p", { id: "not-ruled-out" }, rulesNothingOut(answer)),
      gapNotices(gaps, correction),
      reveal,
      cautionList(warnings),
      probabilities ? classes(answer) : gauge(answer),
      interval && howSure(interval),
      handover(prediction),
    ),
    explanation(answer, version, gaps),
  );
}

/** Of several diagnoses the name leads, since a large 99% would read as certainty. */
function headline(answer) {
  const { target, probability, probabilities, flagged } = answer;
  const [check, verdict] = [checkFirst(answer), thresholdVerdict(answer)];
  return html(
    "p",
    { class: probabilities ? "headline likeliest" : "headline" },
    probabilities && html("b", {}, target),
    html("strong", { id: "probability" }, percent(probability)),
    probabilities && html("span", {}, amongKnown(answer)),
    check && html("span", { class: "pill doubt" }, check),
    verdict && html("span", { class: `pill ${flagged ? "bad" : ""}` }, verdict),
  );
}

/** The cards below a result. */
export function explanation(answer, version, gaps) {
  const caveat = () =>
    complaintsAmong(gaps).length > 0 && html("p", { class: "caveat" }, `${OTHERS_ALONE}.`);
  return [
    answer.risks?.length > 1 &&
      card("Risk over time", caveat(), curve(answer.risks, version.risk_spans)),
    card(
      "What leads to it",
      caveat(),
      weights(answer.findings),
      fine(
        answer.attention_kind === "gated"
          ? "Attention is the weight that the model's gate gives a finding. "
          : "In this older version, attention is only each contribution's share of them all. ",
        `A contribution raises or lowers the log-odds of ${answer.target}. `,
        "Both describe the model, not what a treatment would do.",
      ),
      fine(`${answer.model}@${answer.version}`),
    ),
  ];
}

function cautionList(warnings) {
  const doubtsFirst = new Set([...warnings.filter(isDoubt), ...warnings]);
  const items = [...doubtsFirst].map(({ message }) => html("li", {}, message));
  return items.length > 0 && html("div", { class: "notice warning" }, html("ul", {}, items));
}

function howSure([low, high]) {
  return html(
    "div",
    { id: "interval" },
    html("p", {}, "95% interval: ", html("b", {}, `${percent(low)} to ${percent(high)}`)),
    fine(
      "The true risk of patients like this one is likely to lie in this range. It allows for ",
      "chance in the training sample and for the model's own misfit. It does not allow for ",
      "another hospital, for findings that were not recorded, or for wrong entries.",
    ),
  );
}

function gauge({ probability, interval, threshold, flagged, base_rate: rate }) {
  const mark = (kind, label, at) =>
    html(
      "span",
      { class: `mark ${kind}`, style: `--at:${100 * at}%` },
      html("span", {}, `${label} ${percent(at)}`),
    );
  return html(
    "div",
    { class: "gauge" },
    mark("above", "Threshold", threshold),
    track(
      bar(flagged ? "up" : "down", 0, probability),
      interval && bar("range", interval[0], interval[1] - interval[0]),
    ),
    mark("below", "Cohort's rate", rate),
  );
}

function curve(risks, spans) {
  const rows = risks.map(({ probability }, i) => [spans[i], percent(probability)]);
  return [
    html("div", { class: "over-time" }, riskPlot(risks, spans), table("", ["Within", "Risk"], rows)),
    fine(`The threshold applies to the risk within ${spans.at(-1)} only.`),
  ];
}

function classes({ probabilities, differential, target, base_rate: rate }) {
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  const shown = Math.max(MOST_CLASSES, differential?.length ?? 0);
  const rest = ranked.slice(shown);
  const others = [`${rest.length} more`, rest.reduce((sum, [, p]) => sum + p, 0)];
  const rows = [...ranked.slice(0, shown), ...(rest.length ? [others] : [])].map(([name, p]) => {
    const isIn = differential?.includes(name);
    const kind = isIn || !differential ? "down" : "training";
    return [isIn ? html("b", {}, name) : name, measure("", percent(p), bar(kind, 0, p))];
  });
  return [
    differential &&
      html(
        "p",
        { id: "differential" },
        "Differential, to keep in mind at least: ",
        html("b", {}, differential.join(", ")),
      ),
    table("bars", ["Diagnosis", `Share among these ${ranked.length}`], rows),
    fine(
      differential &&
        "The differential is meant to hold the true diagnosis for 9 in 10 patients who have one " +
          "that this model weighs. ",
      `In the training cohort, ${percent(rate)} had ${target}.`,
    ),
  ];
}

function weights(findings) {
  // At least 1, so that a slight contribution never fills its bar.
  const widest = 2 * Math.max(1, ...findings.map(({ contribution }) => Math.abs(contribution)));
  const rows = findings.map(({ name, state, value, attention, contribution }) => [
    [name, " ", html("small", {}, value ?? state)],
    measure("", share(attention), bar("plain", 0, attention)),
    measure(
      "",
      signed(contribution),
      bar(
        contribution > 0 ? "up" : "down",
        0.5 + Math.min(contribution, 0) / widest,
        Math.abs(contribution) / widest,
      ),
      html("span", { class: "zero" }),
    ),
  ]);
  return table("bars weights", ["Finding", "Attention", "Contribution"], rows);
}

const cannotWeigh = (gaps, correction) => [
  html("p", { class: "caveat" }, `The model cannot weigh what follows, as it stands. ${MAY_MATTER}`),
  gapNotices(gaps, correction),
  html(
    "p",
    {},
    "Confirm what a note has found, or add the finding under a name that the model knows. ",
    "If it is no complaint, remove it or set it aside. ",
    "Otherwise assess it yourself: this model cannot say that it is harmless.",
  ),
];

function gapNotices(gaps, correction) {
  const unknown = ({ name, why, entry: { reason, suggestions, denies = [] } }) =>
    notice(
      "warning",
      html("strong", {}, name),
      ` ${why}. `,
      reason === "unknown_name" && suggestions.map((each) => correction(name, each)),
      denies.map((each) => correction(name, each, "absent")),
    );
  const texts = gaps.filter(({ entry }) => !entry);
  const items = texts.map(({ name, why }) => html("li", {}, html("b", {}, name), ` ${why}.`));
  // A long note may leave many, so they scroll, and the keyboard must reach that.
  const box = { class: "notice warning gaps", tabindex: 0, role: "group", "aria-label": "Not weighed" };
  return [
    items.length > 0 && html("div", box, html("ul", {}, items)),
    gaps.filter(({ entry }) => entry).map(unknown),
  ];
}

// A field reports what is left in it when it loses the focus, and Ctrl-P does not take that.
addEventListener("beforeprint", () => {
  const field = document.activeElement;
  field.blur();
  addEventListener("afterprint", () => field.focus(), { once: true });
});
