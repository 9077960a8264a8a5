// The record of a prediction: one list of sections, for the copy, the print and the link.
//
// Beside what verdict.js asks of a `prediction`, it has { origin, caller, asOf, isSilent, link },
// and may have `notes` on how it was read from the log.

import { withOffset } from "./clock.js";
import { html } from "./dom.js";
import { MAY_MATTER, complaintsAmong, groundless, isWithheld } from "./verdict.js";
import { amongKnown, resultLine, rulesNothingOut } from "./verdict.js";
import { count, counted, folded, percent, plain } from "./words.js";

const MOST_EVENTS = 200; // A whole chart may have 100,000.
const BIRTH = "MEDS_BIRTH";
const DEMO = "A demonstration model. Not for clinical use.";
const SILENT =
  "This model is in a silent trial. Its risks are for evaluation, and must not guide care.";
const ORIGINS = {
  page: "as a trial, on the page or in the API reference",
  api: "through the API",
  fhir: "from a FHIR record",
  cds: "for a CDS Hooks card",
  run: "by a run over the hospital's records",
  replay: "as a replay of a past record",
};

const vocabularies = new Map(); // By "model@version".
const stampOf = ({ model, version }) => `${model}@${version}`;

/** Lets that version's records give a number its unit, and an event's code its name. */
export function learnVocabulary(vocabulary) {
  const [units, names] = [new Map(), new Map()];
  for (const { name, unit, codes = [], summary } of vocabulary.findings) {
    units.set(folded(name), unit);
    const concept = summary ? name.replace(/, [^,]*$/, "") : name;
    // A code that feeds several concepts keeps its own name: the wrong one would misreport it.
    const nameFor = (code) => ((names.get(code) ?? concept) === concept ? concept : code);
    for (const code of codes) names.set(code, nameFor(code));
    // A count or a rate has another unit than the results that it comes from.
    if (summary === "last") for (const each of [concept, ...codes]) units.set(folded(each), unit);
  }
  vocabularies.set(stampOf(vocabulary), { units, names });
}

/** A time that was sent without a zone stays as it was sent. */
const zoned = (time) =>
  /[T ].*(Z|[+-]\d\d:?\d\d)$/.test(time) && Date.parse(time) ? withOffset(time) : time;

export const daysInWords = (days) =>
  days % 1 ? counted(plain(24 * days), "hour") : counted(days, "day");

/** Sections of { title, lines }. The first has no title, and holds the cautions above all else. */
function sectionsOf(prediction) {
  const { answer, sent, origin, gaps, isSilent, notes = [] } = prediction;
  const isDemo = ({ code }) => code === "demo_model";
  const { units, names } = vocabularies.get(stampOf(answer)) ?? {};
  const stated = (name, value, unit) => `${name}: ${inWords(value, unit ?? units?.get(folded(name)))}`;
  const scored = ({ name, state, value }) => stated(name, value ?? state);
  // A system's codes and a history's events are not the findings that were scored.
  const isDerived = sent.events || origin !== "page";
  const sections = [
    ["", [answer.warnings.some(isDemo) && DEMO, isSilent && SILENT]],
    ["Result", isWithheld(prediction) ? noVerdict(prediction) : result(prediction)],
    ["Not weighed", gaps.map(({ name, why }) => `${name} ${why}.`)],
    ["Warnings", answer.warnings.filter((each) => !isDemo(each)).map(({ message }) => message)],
    ["Findings", findings(prediction, stated)],
    ["Results and events, newest first", events(sent.events ?? [], stated, names)],
    ["As the model read them", isDerived ? answer.findings.map(scored).sort() : []],
    ["This prediction", [...provenance(prediction), ...notes]],
  ];
  return sections
    .map(([title, lines]) => ({ title, lines: lines.filter(Boolean) }))
    .filter(({ lines }) => lines.length);
}

function inWords(value, unit) {
  if (typeof value === "boolean") return value ? "present" : "absent";
  if (value === null || value === "") return "not given";
  const isNumber = !Array.isArray(value) && Number.isFinite(Number(value));
  return isNumber && unit ? `${plain(value)} ${unit}` : [plain(value)].flat().join(", ");
}

const noVerdict = ({ answer, gaps }) => [
  `No verdict. ${groundless(answer) || "The model has not weighed all that was given."}`,
  complaintsAmong(gaps).length > 0 && MAY_MATTER,
];

function result(prediction) {
  const { answer, version, gaps } = prediction;
  const { probabilities, differential, threshold, risks, horizon_days: days } = answer;
  const withShare = (name) => `${name} ${percent(probabilities[name])}`;
  const atSpan = ({ probability }, i) => `${percent(probability)} within ${version.risk_spans[i]}`;
  return [
    `${resultLine(prediction)}.`,
    complaintsAmong(gaps).length > 0 && `${MAY_MATTER} It is listed below.`,
    differential && `Differential, ${amongKnown(answer)}: ${differential.map(withShare).join(", ")}.`,
    probabilities && rulesNothingOut(answer),
    probabilities && `Its diagnoses: ${Object.keys(probabilities).join(", ")}.`,
    threshold != null && `Threshold: ${percent(threshold)}. A lower risk does not rule it out.`,
    days && `Horizon: ${version.within} of the as-of time.`,
    risks?.length > 1 && `Over time: ${risks.map(atSpan).join(", ")}.`,
  ];
}

function findings({ answer, sent }, stated) {
  const unknown = new Set(answer.unknown.map(({ name }) => folded(name)));
  const line = (name, value) =>
    stated(name, value) + (unknown.has(folded(name)) ? " (not scored)" : "");
  return [
    ...(sent.symptoms ?? []).map((name) => line(name, true)),
    ...(sent.absent ?? []).map((name) => line(name, false)),
    ...Object.entries(sent.values ?? {}).map(([name, value]) => line(name, value)),
    ...(sent.skip ?? []).map((name) => `${name}: not known`),
  ];
}

function events(sent, stated, names) {
  // One with no time is always true, so it comes first.
  const moment = ({ time }) => Date.parse(time) || Number.MAX_SAFE_INTEGER;
  const newest = [...sent].sort((a, b) => moment(b) - moment(a)).slice(0, MOST_EVENTS);
  const line = ({ code, value, unit, time }) => {
    if (code === BIRTH) return `Born: ${time}`;
    const name = names?.get(code) ?? code;
    return stated(name, value ?? "recorded", unit) + (time ? `, ${zoned(time)}` : "");
  };
  const more = sent.length - newest.length;
  return [...newest.map(line), more > 0 && `${count(more)} earlier ones are in the log only.`];
}

function provenance({ answer, sent, version, origin, caller, asOf, link }) {
  const lookBack = version.history?.look_back_days;
  return [
    sent.encounter_id && `Encounter: ${sent.encounter_id}`,
    `Model: ${answer.model}, version ${answer.version}`,
    `As of: ${zoned(asOf)}`,
    lookBack && `Look-back: ${daysInWords(lookBack)} before the as-of time`,
    `Predicted: ${zoned(answer.created_at)}, ${ORIGINS[origin] ?? origin}`,
    caller && `Made by: ${caller}`,
    `Prediction id: ${answer.id}`,
    `Link: ${link}`,
  ];
}

const patientOf = ({ sent }) => `Patient: ${sent.patient_id ?? "not named"}`;
const headingOf = ({ answer }) => `Prediction by the aminet model ${answer.model}`;

export function recordText(prediction) {
  // A line break in a user's text must not pass for a line of the record.
  const oneLine = (line) => line.replace(/\s+/g, " ");
  const block = ({ title, lines }) =>
    (title ? [title.toUpperCase(), ...lines.map((line) => `- ${line}`)] : lines).map(oneLine);
  const head = [headingOf(prediction), patientOf(prediction)].map(oneLine);
  const blocks = [head, ...sectionsOf(prediction).map(block)];
  return `${blocks.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

export function recordSheet(prediction) {
  const section = ({ title, lines }) =>
    html(
      "section",
      { "data-part": title },
      title && html("h3", {}, title),
      html("ul", {}, lines.map((line) => html("li", {}, line))),
    );
  const { answer } = prediction;
  const head = [html("h2", {}, headingOf(prediction)), html("p", {}, patientOf(prediction))];
  const stamp = `${patientOf(prediction)}. Prediction ${answer.id}, by ${stampOf(answer)}`;
  return html(
    "article",
    { class: "record" },
    html("div", {}, head, sectionsOf(prediction).map(section)),
    html("div", { class: "stamp" }, stamp),
  );
}

/**
 * The address of a logged prediction. All is in the query, as signing in drops a fragment.
 * The log never holds the text that was left on the page, so `left` gives how much there was:
 * { unscored, aside }.
 */
export function linkTo(model, id, left = {}) {
  const query = new URLSearchParams({ model, prediction: id, ...left });
  return `${location.origin}${location.pathname}?${query}`;
}
