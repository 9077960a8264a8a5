// Who is at risk now. Whatever makes the list incomplete or old is said above it.

import { showCautions } from "./about.js";
import { call, modelPath, turns } from "./api.js";
import { when } from "./clock.js";
import { byId, fine, html, notice, redraw, show } from "./dom.js";
import { Row } from "./row.js";
import { ago, count, counted, percent } from "./words.js";

const RENEW_MS = 30_000;
const FIRST_LIMIT = 100;
const MOST_LISTED = 2000;

const takeTurn = turns();
const wards = new Map(); // By model, so that a note outlasts a look at another view or model.
let ward = null;
let renewal;

export function stopWorklist() {
  clearTimeout(renewal);
  takeTurn();
  ward = null;
}

export function watchWorklist(model) {
  if (!wards.has(model.name)) wards.set(model.name, { rows: new Map(), limit: FIRST_LIMIT });
  ward = Object.assign(wards.get(model.name), { model, list: null, error: null });
  draw();
  return renew();
}

async function renew() {
  if (!ward) return;
  clearTimeout(renewal);
  const isCurrent = takeTurn();
  // The model may have been promoted or silenced since the page was opened.
  const [model, list] = await Promise.allSettled([
    call(modelPath(ward.model.name)),
    call(modelPath(ward.model.name, `/worklist?limit=${ward.limit}`)),
  ]);
  if (!isCurrent()) return;
  renewal = setTimeout(renew, RENEW_MS);
  if (model.value) showCautions((ward.model = model.value));
  ward.error = list.reason ?? model.reason;
  if (!ward.error) Object.assign(ward, { list: list.value, receivedAt: Date.now() });
  // An old list is of use through an outage, but not to someone who may no longer see it.
  else if ([401, 403].includes(ward.error.problem?.status)) ward.list = null;
  draw();
}

function draw() {
  const { model, list, error, receivedAt } = ward;
  // By the service's clock, since a ward's computer may have the wrong time.
  const now = list && Date.parse(list.as_of) + Date.now() - receivedAt;
  show(byId("worklist-title"), "Worklist", !model.classes.length && `: risk of ${model.title}`);
  show(byId("worklist-count"), list ? tally(list, model) : !error && "Loading…");
  show(byId("worklist-stamp"), list && stamp(list, model, now));
  redraw(byId("worklist-gaps"), error && failed(error, list, model), list && gaps(list));
  redraw(byId("unscored"), list?.unscored.length > 0 && unscored(list.unscored));
  byId("print-worklist").disabled = !list;
  byId("worklist").classList.toggle("outdated", Boolean(error));
  const rows = list ? updatedRows(now) : [];
  arrange(byId("worklist"), rows.map(({ node }) => node));
  byId("worklist").hidden = !rows.length;
  show(byId("worklist-page-stamp"), list && sheetStamp(list, model, error));
}

/** The listed patients' rows, then those of any who left the list while their row was in use. */
function updatedRows(now) {
  const { rows, list, model } = ward;
  const listed = list.patients.map((patient) => {
    if (!rows.has(patient.patient_id)) rows.set(patient.patient_id, new Row(renew));
    return rows.get(patient.patient_id).update(patient, model, now);
  });
  const current = new Set(listed);
  for (const [id, row] of rows) if (!current.has(row) && !row.isInUse) rows.delete(id);
  const left = [...rows.values()].filter((row) => !current.has(row));
  return [...listed, ...left.map((row) => row.markLeft())];
}

/** A node loses the focus when it is moved, so the others are moved around the one that has it. */
function arrange(table, nodes) {
  const kept = new Set(nodes);
  for (const node of [...table.tBodies]) if (!kept.has(node)) node.remove();
  if (nodes.every((node, index) => node === table.tBodies[index])) return;
  const held = nodes.findIndex((node) => node.contains(document.activeElement));
  if (held < 0) return table.append(...nodes);
  nodes[held].before(...nodes.slice(0, held));
  nodes[held].after(...nodes.slice(held + 1));
}

function tally({ patients, total, unscored }, { threshold, classes }) {
  const flagged = patients.filter((patient) => patient.flagged).length;
  const listed = counted(total, "patient");
  return [
    html(
      "strong",
      {},
      `${count(flagged)} flagged, of `,
      patients.length < total ? `the first ${count(patients.length)} of ${listed}` : listed,
      unscored.length > 0 && `, and ${count(unscored.length)} not scored`,
      ".",
    ),
    threshold !== null &&
      ` A risk of ${percent(threshold)} or more is flagged. A lower risk does not rule it out.`,
    classes.length > 0 &&
      " This model flags nobody. Its figure is the chance of the likeliest diagnosis, not how ill a patient is.",
  ];
}

const source = (list, { name, version }) => `${name}@${version}, as of ${when(list.as_of)}.`;

const sheetStamp = (list, model, error) => [
  error && "Out of date. ",
  (model.demo || model.silent) && "Not for clinical use. ",
  source(list, model),
];

function stamp(list, model, now) {
  const last = list.last_run_at;
  return [source(list, model), last && ` Last run: ${when(last)} (${ago(last, now)}).`];
}

const gap = (kind, title, ...rest) => notice(kind, html("strong", {}, title), " ", rest);

/** A button that goes away once it has worked, so it hands the focus on. */
function renewing(words, limit) {
  const click = () => {
    ward.limit = limit ?? ward.limit;
    byId("worklist-title").focus();
    renew();
  };
  return html("button", { click }, words);
}

function failed(error, list, { silent }) {
  if (silent && error.problem?.status === 403) {
    return gap(
      "warning",
      "There is no worklist for clinicians.",
      "This model is in a silent trial, so its list needs the scope read.",
    );
  }
  return gap(
    "error",
    list ? "This list is out of date." : "The list could not be loaded.",
    `${error.message} `,
    list ? `It shows the ward as it was on ${when(list.as_of)}. ` : "Patients may be at risk. ",
    renewing("Try again"),
  );
}

function gaps(list) {
  const { patients, total, problem, refusals, last_run_at: last, as_of: time } = list;
  const stale = patients.filter((patient) => patient.stale).length;
  const missing = "New patients may be missing, and risks may have changed.";
  return [
    problem && gap("error", "The last run failed.", html("q", {}, problem), " ", missing),
    refusals.length > 0 && [
      gap("error", "Some requests for a risk were refused.", missing),
      html("details", {}, html("summary", {}, "Why, for whoever runs the service"), refusals.map((each) => fine(each))),
    ],
    !last &&
      gap(
        "warning",
        "No run has finished for this model.",
        "Only patients whom another system has sent are listed.",
      ),
    last &&
      Date.parse(time) - Date.parse(last) > 1000 * list.run_overdue_seconds &&
      gap("error", "The run may have stopped.", `It last finished on ${when(last)}. `, missing),
    stale > 0 &&
      gap(
        "warning",
        `${counted(stale, "patient")} with a stale risk.`,
        "A newer prediction is overdue, so the risk may be higher now.",
      ),
    patients.length < total && cut(patients, total),
    !total &&
      gap("warning", "No patient has a current prediction.", "That does not mean that all are well."),
  ];
}

function cut(patients, total) {
  return gap(
    "warning",
    `${counted(total - patients.length, "more patient")} not shown.`,
    patients.at(-1)?.flagged
      ? "Some may be flagged or stale. "
      : "Their risks are no higher, but may be stale. ",
    ward.limit < MOST_LISTED && renewing("Show more", MOST_LISTED),
  );
}

function unscored(patients) {
  const reasons = new Map();
  for (const { patient_id: id, reason } of patients) {
    reasons.set(reason, [...(reasons.get(reason) ?? []), id]);
  }
  return html(
    "div",
    { class: "notice warning" },
    html("strong", {}, `${counted(patients.length, "patient")} not scored.`),
    " Their risk is unknown.",
    html(
      "ul",
      {},
      [...reasons].map(([why, ids]) => html("li", {}, html("b", {}, ids.join(", ")), `: ${why}`)),
    ),
  );
}

byId("renew-worklist").addEventListener("click", renew);
byId("print-worklist").addEventListener("click", () => print());
// A phone stops its timers while it sleeps.
document.addEventListener("visibilitychange", () => document.hidden || renew());
addEventListener("beforeunload", (event) => {
  const rows = [...wards.values()].flatMap((each) => [...each.rows.values()]);
  if (rows.some((row) => row.hasDraft)) event.preventDefault();
});
