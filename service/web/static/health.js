// How a model is doing now. It is renewed for as long as its view is open.

import { call, modelPath, turns } from "./api.js";
import { when } from "./clock.js";
import { bar, byId, card, empty, failure, fine, html, measure } from "./dom.js";
import { notice, show, table } from "./dom.js";
import { calibrationPlot, sharesCeiling, sharesPlot } from "./plots.js";
import { count, share, tenths } from "./words.js";

const MOST_FINDINGS = 10;
const ALARMS_IN_SIGHT = 3;
const RENEW_MS = 30_000;
const STATES = {
  ok: ["No alarm", "good"],
  stable: ["Stable", "good"],
  better: ["Better", "good"],
  degraded: ["Degraded", "bad"],
  drift: ["Drift", "bad"],
  worse: ["Worse", "bad"],
  faulty: ["Faulty", "bad"],
  no_clear_difference: ["No clear difference", ""],
  refusing: ["Refused", "bad"],
  down: ["Nobody is scored", "bad"],
  incomplete: ["Some not scored", "bad"],
  silent: ["Silent", "bad"],
  no_traffic: ["None yet", ""],
  too_little_data: ["Too little data", ""],
};
const FIGURES = {
  auc: "AUC",
  accuracy: "Accuracy",
  sensitivity: "Sensitivity",
  specificity: "Specificity",
  precision: "Precision",
  brier: "Brier score",
  calibration_slope: "Calibration slope",
  mean_probability: "Mean probability",
  observed_rate: "Observed rate",
};
const ALERT_FIGURES = {
  alert_rate: ["Alerts for each 100 patient-days", tenths],
  events_caught: ["Events with an alert before them", share],
  lead_hours: ["Median warning, in hours", tenths],
  alerts_per_true: ["Alerts for each true one", tenths],
  alerts_reviewed: ["Alerts reviewed", share],
};
const THRESHOLD_FIGURES = {
  flagged: ["Flagged", share],
  sensitivity: ["Sensitivity", share],
  false_per_true: ["False flags for each true one", tenths],
};
const SUBGROUP_FIGURES = ["auc", "accuracy", "sensitivity", "specificity", "mean_probability", "observed_rate"];
const takeTurn = turns();
let renewal;

export function stopHealth() {
  clearTimeout(renewal);
  takeTurn();
}

/** `onVersion` is told of the active version at each renewal. */
export function watchHealth(name, onVersion) {
  show(byId("health"), empty("Loading…"));
  return renew(name, onVersion);
}

/** A failure replaces the figures, which would otherwise stay green through an outage. */
async function renew(name, onVersion) {
  clearTimeout(renewal);
  const isCurrent = takeTurn();
  const again = () => renew(name, onVersion);
  let version;
  const drawn = await call(modelPath(name, "/monitoring"))
    .then((report) => {
      ({ version } = report);
      return health(report);
    })
    .catch((error) => failure(error, again));
  // Someone who may not see the figures may still see the report.
  version ??= (await call(modelPath(name)).catch(() => ({}))).version;
  if (!isCurrent()) return;
  if (version) onVersion(version);
  const opened = [...byId("health").querySelectorAll("details")].map(({ open }) => open);
  const details = show(byId("health"), drawn).querySelectorAll("details");
  details.forEach((each, index) => (each.open = opened[index]));
  renewal = setTimeout(again, RENEW_MS);
}

const decimal = (number) => number?.toFixed(2) ?? "–";

function tile(title, [words, tone], detail) {
  return card(title, html("p", { class: `state ${tone}` }, words), fine(detail));
}

function known({ outcomes, predictions, waiting, censored, not_counted: early }) {
  return [
    `${count(outcomes)} of ${count(predictions)} predictions.`,
    waiting && `Waiting for their horizon: ${count(waiting)}.`,
    censored && `Censored, and allowed for: ${count(censored)}.`,
    early && `Dated too early to count: ${count(early)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** Refusals are counted up to now, and the scored only up to when the log was last read. */
function requests({ scored, refused, last_scored_at: last }, readAt) {
  return [
    `${count(refused)} refused in 24 hours.`,
    `${count(scored)} scored in the 24 hours to ${when(readAt)}.`,
    last && `Last: ${when(last)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function ofNoModel({ unassigned }) {
  const refused = Object.values(unassigned).reduce((sum, each) => sum + each, 0);
  return `${count(refused)} refused in 24 hours with their model unknown.`;
}

/** Every cause, also those too rare for an alarm. */
function unscored(causes) {
  const rows = causes.map((each) => [
    [
      each.why,
      " ",
      each.is_alarming && html("span", { class: "pill bad" }, "alarm"),
      !each.is_risk_due && html("span", { class: "pill" }, "out of scope"),
    ],
    each.model ?? "The service: model not known",
    count(each.in_last_hour),
    count(each.count),
    each.action,
  ]);
  const headings = ["Cause", "Whose", "Last hour", "24 hours", "What to do"];
  const region = { class: "causes", role: "region", "aria-label": "Causes", tabindex: 0 };
  return card("Who got no risk", html("div", region, table("figures", headings, rows)));
}

/** One banner for alarms of one kind, with the clearest in sight and the rest behind a click. */
function banner(title, alarms) {
  const list = (some) => html("ul", {}, some.map(({ message }) => html("li", {}, message)));
  const rest = alarms.slice(ALARMS_IN_SIGHT);
  return (
    alarms.length > 0 &&
    html(
      "div",
      { class: "notice error" },
      html("strong", {}, title),
      list(alarms.slice(0, ALARMS_IN_SIGHT)),
      rest.length > 0 && html("details", {}, html("summary", {}, `${rest.length} more`), list(rest)),
    )
  );
}

function nextStep(model, { patients }, { outcomes, waiting }) {
  const code = (text) => html("code", {}, text);
  if (!patients) {
    return notice(
      "info",
      html("strong", {}, "No recent patients. "),
      "Trials on this page do not count. Send real patients to ",
      html("a", { href: "docs" }, code("POST /predict")),
      ", or replay a table to try it: ",
      code(`python -m training.replay ${model} FILE`),
    );
  }
  return (
    !outcomes &&
    !waiting &&
    notice(
      "info",
      html("strong", {}, "No outcomes yet. "),
      "To measure live accuracy, report them: ",
      code(`aminet outcomes import ${model} FILE`),
    )
  );
}

function health(report) {
  const { model, version, computed_at: time, traffic, performance: live, drift, shadow } = report;
  const ofVersion = traffic.alarms.filter(({ check }) => check === "version");
  const ofService = report.service.alarms.filter(({ check }) => check === "unassigned");
  const ofFeed = report.service.alarms.filter(({ check }) => check === "feed");
  const own = traffic.alarms.filter((each) => !ofVersion.includes(each));
  // Drift is judged on those who were scored, so it is no good news while others are not.
  const isPartial = own.length + ofService.length > 0 && drift.status === "stable";
  const state = (status) => (report.is_stale ? ["Out of date", ""] : STATES[status]);
  const top = sharesCeiling([drift.scores, drift.bag_size].filter(Boolean));
  const replayed = Math.max(live.replayed, drift.replayed);
  return [
    html(
      "div",
      { class: "tiles" },
      tile("Requests", STATES[traffic.status], requests(traffic, report.computed_at)),
      tile("The service", STATES[report.service.status], ofNoModel(traffic)),
      tile(
        "Live accuracy",
        state(live.status),
        live.auc === null
          ? "It needs more outcomes."
          : `AUC ${decimal(live.auc)}, on ${live.is_sample ? "a sample of " : ""}${count(live.patients)} patients.`,
      ),
      tile(
        "Outcomes known",
        [live.outcomes_known === null ? "None due" : share(live.outcomes_known), ""],
        known(live),
      ),
      tile(
        "Recent patients",
        isPartial ? ["Not all seen", ""] : state(drift.status),
        `${count(drift.patients)}, compared with training.`,
      ),
      shadow
        ? tile(
            "Shadow version",
            STATES[shadow.status],
            `${shadow.version}: ${FIGURES[shadow.figure]} ${decimal(shadow.shadow)}, against ${decimal(shadow.active)}.`,
          )
        : tile("Shadow version", ["None", ""], "No candidate is being tried."),
    ),
    banner("Patients are not being scored", own),
    banner("The service is refusing requests, which may be for any model", ofService),
    banner("Some of the hospital's messages cannot be read", ofFeed),
    banner("The promoted version is faulty", ofVersion),
    report.is_stale && notice("warning", `The figures could not be renewed since ${when(time)}.`),
    banner("The model does worse than in its report", live.alarms),
    banner("Recent patients differ from those in training", drift.alarms),
    traffic.unscored.length > 0 && unscored(traffic.unscored),
    !own.length && nextStep(model, drift, live),
    replayed > 0 &&
      notice("info", "These figures include replayed records, which are not live patients."),
    html(
      "div",
      { class: "panels" },
      card("Accuracy", live.auc === null ? empty("Too few outcomes so far.") : figures(live)),
      alerts(live),
      card(
        "Calibration",
        live.calibration.length
          ? [
              calibrationPlot(live.calibration),
              fine("The observed rate, with its 95% interval. The dashed line is ideal."),
            ]
          : empty("Too few outcomes so far."),
      ),
      card(
        "Probabilities given",
        drift.scores
          ? [
              sharesPlot("Probability", drift.scores, top),
              fine("Each band held about the same share in training. Equal bars mean no drift."),
            ]
          : empty("No patients so far."),
      ),
      card(
        "Findings per patient",
        drift.bag_size ? sharesPlot("Findings", drift.bag_size, top) : empty("No patients so far."),
      ),
      card(
        "Findings that moved most",
        drift.patients ? moved(drift.findings) : empty("No patients so far."),
      ),
      card(
        "Unknown names",
        drift.unknown_names.length ? unknown(drift.unknown_names) : empty("None so far."),
      ),
    ),
    live.thresholds.length > 0 && thresholds(live.thresholds),
    live.periods.length > 0 && subgroups("By month", live.periods, monthOf, wentLive(live)),
    live.subgroups.length > 0 && subgroups("Subgroups", live.subgroups, (each) => `${each.name}: ${each.level}`),
    fine(`${model}@${version}, as of ${when(time)}. Renewed every ${RENEW_MS / 1000} seconds.`),
  ];
}

const estimate = (figures, key, write = decimal) => [
  write(figures[key]),
  " ",
  html("small", {}, figures.intervals[key]?.map((end) => write(end)).join(" to ")),
];

function figures(live) {
  const rows = Object.entries(FIGURES)
    .filter(([key]) => live[key] !== null)
    .map(([key, label]) => [label, estimate(live, key), decimal(live.training[key])]);
  return table("figures", ["Figure", "Live, 95% interval", "Report"], rows);
}

function alerts(live) {
  const keys = Object.keys(ALERT_FIGURES);
  if (keys.every((key) => live[key] === null && !(key in live.training))) return null;
  const rows = Object.entries(ALERT_FIGURES).map(([key, [label, write]]) => [
    label,
    live[key] === null ? "–" : estimate(live, key, write),
    key in live.training ? write(live.training[key]) : "–",
  ]);
  return card(
    "Alerts",
    table("figures", ["Figure", "Live, 95% interval", "Report"], rows),
    fine("A live figure is left out while it rests on too few patients."),
  );
}

const scrolling = (title, content) =>
  html("div", { class: "wide", role: "region", "aria-label": title, tabindex: 0 }, content);
const monthOf = ({ month, is_live: isLive }) => (isLive ? `${month}, live` : month);
const wentLive = ({ went_live_at: time }) =>
  time && fine(`It went live on ${when(time)}. Since then, care that it prompts may prevent events.`);

function thresholds(rows) {
  const columns = Object.entries({ ...THRESHOLD_FIGURES, ...ALERT_FIGURES }).filter(([key]) =>
    rows.some((row) => (row[key] ?? null) !== null),
  );
  const cells = rows.map((row) => [
    `${tenths(100 * row.threshold)}%${row.is_chosen ? ", in use" : ""}`,
    ...columns.map(([key, [, write]]) => (row[key] === null ? "–" : estimate(row, key, write))),
  ]);
  const headings = ["Risk from", ...columns.map(([, [label]]) => label)];
  return card(
    "At other thresholds",
    scrolling("At other thresholds", table("figures", headings, cells)),
    fine("To change it, have an operator run aminet models threshold."),
  );
}

function subgroups(title, groups, nameOf, note) {
  const keys = SUBGROUP_FIGURES.filter((key) => groups.some((group) => group[key] !== null));
  const rows = groups.map((group) => [
    nameOf(group),
    count(group.patients),
    ...keys.map((key) => estimate(group, key)),
  ]);
  const headings = [title === "Subgroups" ? "Subgroup" : "Month", "Patients", ...keys.map((key) => FIGURES[key])];
  return card(
    title,
    scrolling(title, table("figures", headings, rows)),
    note,
    fine("Live, with 95% intervals. A dash hides a figure that rests on too few patients."),
  );
}

/** All bars share one scale. A value that is always recorded would show two full ones, so its
 * bars are of whichever range or category moved most. */
function moved(findings) {
  const pair = (kind, label, part) => measure("thin", `${share(part)} ${label}`, bar(kind, 0, part));
  const shares = (before, now) => [pair("training", "in training", before), pair("down", "now", now)];
  const rows = findings.slice(0, MOST_FINDINGS).flatMap((each) => {
    const name = (state) => [each.name, " ", html("small", {}, state), " "];
    const flag = each.status === "drift" && html("span", { class: "pill bad" }, "drift");
    if (each.kind !== "symptom" && each.moved_most) {
      const { what, training, live } = each.moved_most;
      return [[[what, " ", flag], shares(training, live)]];
    }
    const state = each.kind === "symptom" ? "present" : "recorded";
    const has = [[name(state), flag], shares(each.training, each.live)];
    if (each.live_denied === null) return [has];
    return [has, [name("denied"), shares(each.training_denied, each.live_denied)]];
  });
  return table("bars", ["Finding", "Share of patients"], rows);
}

function unknown(names) {
  const rows = names
    .slice(0, MOST_FINDINGS)
    .map(({ name, patients, suggestions }) => [name, count(patients), suggestions[0] ?? "–"]);
  return table("figures", ["Name", "Patients", "Spelt like"], rows);
}
