// What a model is for, in a clinician's words.

import { byId, html, show } from "./dom.js";
import { count, percent, plain, share } from "./words.js";

const MOST_NAMED = 15;
const NOTES = { intended_use: "Intended use", setting: "Setting", limits: "Limits" };

/** The banners that stand above every view. */
export function showCautions(model) {
  byId("demo").hidden = !model?.demo;
  byId("silent").hidden = !model?.silent;
}

export function showAbout(model) {
  const notes = Object.entries(NOTES).filter(([key]) => model.about[key]);
  const isLong = model.classes.length > MOST_NAMED;
  const [lead, ...rest] = model.classes.length ? diagnoses(model, isLong) : risk(model);
  show(
    byId("purpose"),
    html("p", {}, html("strong", {}, lead), " ", rest.filter(Boolean).join(" ")),
    html(
      "details",
      {},
      html("summary", {}, "More about this model"),
      html("p", {}, `It learned from ${count(model.patients)} patients.`, " ", tested(model)),
      isLong && html("p", {}, `It weighs: ${model.classes.join(", ")}.`),
      notes.map(([key, label]) => html("p", {}, `${label}: ${model.about[key]}`)),
      model.source && html("p", {}, `Source: ${model.source}`),
    ),
  );
  show(byId("look-back"), model.history && lookBack(model.history)).hidden = !model.history;
}

function lookBack({ look_back_days: days }) {
  const [number, unit] = days % 1 ? [plain(24 * days), "hour"] : [days, "day"];
  const span = number === 1 ? unit : `${number} ${unit}s`;
  const period = days === null ? "at any time" : `in the last ${span}`;
  return (
    `This model reads what was recorded ${period}, up to the as-of time. Enter each result. ` +
    "Those with no time count as just taken, and the one entered last as the latest."
  );
}

const risk = ({ title, threshold, about }) => [
  `This model estimates the risk of ${title}.`,
  about.outcome && `What counts: ${about.outcome}`,
  threshold !== null &&
    `A risk of ${percent(threshold)} or more is flagged. A flag is a reason to look closer, ` +
      "not a diagnosis. A lower risk does not rule it out.",
];

const diagnoses = ({ classes }, isLong) => [
  `This model weighs ${classes.length} diagnoses against each other, and no others.`,
  !isLong && `They are: ${classes.join(", ")}.`,
  "A patient who has something else, or is well, still gets one of these.",
];

const tested = ({ threshold, performance: { sensitivity, specificity } }) =>
  threshold !== null &&
  sensitivity + specificity >= 0 &&
  `In testing it flagged ${share(sensitivity)} of those who had the outcome, and ` +
    `${share(1 - specificity)} of those who did not.`;
