// What may be said of a prediction. The card, the glance bar, the copy and the print all ask here.
//
// A `prediction` is { answer, sent, version, gaps, isRevealed }: the response, its request, the
// description of the version that answered, what was not weighed, and whether the user has asked
// for the result without it. A gap is { name, why, holds }, and one that `holds` may be a complaint.

import { count, folded, percent } from "./words.js";

const MOST_NAMED = 2;
const LONGEST_NAME = 40;
const REASONS = {
  unknown_name: "is not a name that this model knows",
  unknown_state: "was never present in this model's training",
  unknown_category: "has a value that this model has not seen",
  needs_value: "needs a value",
  not_used: "is not used by this model",
};

export const MAY_MATTER = "What is not weighed may be what matters most.";
export const OTHERS_ALONE = "For the other findings alone";

/**
 * Of the answer's `unknown`. Only a name that was sent as absent, and in no other way, is safe.
 * Even that is not, if it resembles a finding and the service had to be told to ignore it.
 */
export function unknownGaps(unknown, sent = {}) {
  const stated = [
    ...(sent.symptoms ?? []).map((name) => [name, true]),
    ...(sent.absent ?? []).map((name) => [name, false]),
    ...Object.entries(sent.values ?? {}),
    ...(sent.events ?? []).map(({ code, value }) => [code, value]),
  ];
  const isDenied = new Map();
  for (const [name, value] of stated) {
    isDenied.set(folded(name), value === false && isDenied.get(folded(name)) !== false);
  }
  return unknown.map((entry) => ({
    name: entry.name,
    why: `${REASONS[entry.reason]}, and was not scored`,
    holds:
      !isDenied.get(folded(entry.name)) ||
      (sent.unknown === "ignore" && entry.suggestions.length > 0),
    entry,
  }));
}

/** Of the text that was typed or pasted, and never sent. */
export function textGaps(texts, setAside) {
  const gap = (why, holds) => (text) => ({ name: `“${text}”`, why, holds });
  return [
    ...texts.map(gap("is not added, so it is not scored", true)),
    ...setAside.map(gap("was set aside, and is not weighed", false)),
  ];
}

export const complaintsAmong = (gaps) => gaps.filter(({ holds }) => holds);

/** Short enough for a phone's glance bar, however long the note is. */
export function notWeighed(gaps) {
  const cut = ([...letters]) =>
    letters.length > LONGEST_NAME ? `${letters.slice(0, LONGEST_NAME).join("")}…` : letters.join("");
  const names = gaps.slice(0, MOST_NAMED).map(({ name }) => cut(name));
  const more = gaps.length > MOST_NAMED ? ` and ${count(gaps.length - MOST_NAMED)} more` : "";
  return gaps.length > 0 && `Not weighed: ${names.join(", ")}${more}`;
}

/** Why the answer rests on nothing, if it does. Denials alone point to no diagnosis. */
export function groundless({ findings, probabilities }) {
  if (!findings.length) return "No finding was scored.";
  const isAllDenied = findings.every(({ state }) => state === "absent");
  return Boolean(probabilities) && isAllDenied && "Only denials were scored, and no complaint.";
}

export const isWithheld = ({ answer, gaps, isRevealed }) =>
  Boolean(groundless(answer)) || (complaintsAmong(gaps).length > 0 && !isRevealed);

export const titleOf = ({ classes, title, within }) =>
  classes.length
    ? `Likeliest of this model's ${classes.length} diagnoses ${within}`.trim()
    : `Risk of ${title}`;

export const amongKnown = ({ probabilities }) =>
  `if it is one of these ${Object.keys(probabilities).length}`;

export const rulesNothingOut = ({ probabilities }) =>
  `This rules nothing out. The model shares 100% among its ${Object.keys(probabilities).length} ` +
  "diagnoses, even when the patient has something else, so a high share is not certainty.";

export const isDoubt = ({ code }) => code === "value_out_of_range";

/**
 * A value out of range was scored as a milder one. So a flag stands, but this takes the place of
 * any other verdict.
 */
export function checkFirst({ warnings, flagged }) {
  const names = warnings.filter(isDoubt).map(({ finding }) => finding);
  return !flagged && names.length > 0 && `Check ${names.join(", ")} first`;
}

export const thresholdVerdict = (answer) =>
  answer.flagged != null &&
  !checkFirst(answer) &&
  (answer.flagged ? "Flagged: at or above the threshold" : "Below the threshold");

/** The result in one line. Its caveat comes first, so that no excerpt has the number without it. */
export function resultLine({ answer, version, gaps }) {
  const { target, probability, probabilities, interval } = answer;
  const caveat = complaintsAmong(gaps).length ? `${OTHERS_ALONE}. ` : "";
  const range = interval ? ` (95% interval ${interval.map(percent).join(" to ")})` : "";
  const figure = `${percent(probability)}${range}`;
  const result = probabilities ? `${target}, ${figure} ${amongKnown(answer)}` : figure;
  const parts = [checkFirst(answer), `${titleOf(version)}: ${result}`, thresholdVerdict(answer)];
  return caveat + parts.filter(Boolean).join(". ");
}
