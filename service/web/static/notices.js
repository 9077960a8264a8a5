// What makes a worklist incomplete or old, in a nurse's words. The causes are in the health view.

import { briefly, when } from "./clock.js";
import { html, notice } from "./dom.js";
import { takeOffButton } from "./removal.js";
import { ago, calledBy, counted, placeOf } from "./words.js";

const MISSING = "New patients may be missing, and risks may have changed. ";
const ADVICE = "Assess patients at the bedside, and tell whoever runs this service.";

export const gap = (kind, title, ...rest) => notice(kind, html("strong", {}, title), " ", rest);

export function gaps(list, now) {
  const { patients, total, refusals, last_run_at: last, records_failing: isFailing } = list;
  const stale = patients.filter((patient) => patient.stale).length;
  const [oldest] = Object.values(list.records_until).sort((a, b) => Date.parse(a) - Date.parse(b));
  const isOverdue = last && now - Date.parse(last) > 1000 * list.run_overdue_seconds;
  return [
    isFailing &&
      gap(
        "error",
        "The hospital's records are not coming through as usual.",
        oldest && `Some stop at ${briefly(oldest, now)}. `,
        MISSING,
        ADVICE,
      ),
    isOverdue &&
      !isFailing &&
      gap("error", `This list has not been updated since ${when(last)}.`, MISSING, ADVICE),
    refusals.length > 0 && gap("error", "Some patients could not be given a risk.", MISSING, ADVICE),
    list.alerts_failing &&
      gap("error", "Alerts are not being sent.", "Keep this list open, and tell whoever runs this service."),
    !last &&
      !isFailing &&
      gap(
        "warning",
        "This list is not checked against the hospital's admissions.",
        "It has only the patients whom another system has sent.",
      ),
    stale > 0 &&
      gap(
        "warning",
        `${counted(stale, "patient")} with a stale risk.`,
        "It rests on old results, so it may be higher now.",
      ),
    !total &&
      gap("warning", "No patient has a current risk.", "That does not mean that all are well."),
  ];
}

const whose = (patient) => [html("b", {}, calledBy(patient)), placeOf(patient, " (", ")")];

export function unscored(patients, model, onChange) {
  const item = (patient) =>
    html("li", {}, whose(patient), `: ${patient.reason}`, takeOffButton(patient, model, onChange));
  return html(
    "div",
    { class: "notice warning" },
    html("strong", {}, `${counted(patients.length, "patient")} not scored.`),
    " Their risk is unknown.",
    html("ul", {}, patients.map(item)),
  );
}

export function left(patients, now) {
  const item = (patient) =>
    html("li", {}, whose(patient), `: ${patient.reason} (${ago(patient.at, now)})`);
  return [html("h3", {}, "Left in the last 12 hours"), html("ul", {}, patients.map(item))];
}
