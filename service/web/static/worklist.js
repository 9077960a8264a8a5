// Who is at risk now. Whatever makes the list incomplete or old is said above it.

import { showCautions } from "./about.js";
import { call, modelPath, turns } from "./api.js";
import { when } from "./clock.js";
import { byId, html, redraw, show } from "./dom.js";
import { gap, gaps, left, unscored } from "./notices.js";
import { Row } from "./row.js";
import { ago, calledBy, count, counted, folded, percent, placeOf } from "./words.js";

const RENEW_MS = 30_000;
const FIRST_LIMIT = 100;
const MOST_LISTED = 2000;
const NEWS_NAMED = 5;
const LAST_MODEL = "aminet-worklist";

const takeTurn = turns();
const wards = new Map(); // By model, so that a note outlasts a look at another view or model.
let ward = null;
let renewal;

// A ward's computer remembers its ward and its model, which say nothing of a patient.
const chosenWard = (name) => localStorage.getItem(`aminet-ward ${name}`) ?? "";

export const chooseWard = (name, chosen) => localStorage.setItem(`aminet-ward ${name}`, chosen);

export function lastWorklist(models) {
  const only = models.length === 1 ? models[0] : null;
  return (models.find(({ name }) => name === localStorage.getItem(LAST_MODEL)) ?? only)?.name;
}

export function stopWorklist() {
  clearTimeout(renewal);
  takeTurn();
  if (ward) document.title = document.title.replace(/^\(.*?\) /, "");
  ward = null;
}

export function watchWorklist(model) {
  if (!wards.has(model.name)) wards.set(model.name, { rows: new Map(), limit: FIRST_LIMIT });
  ward = Object.assign(wards.get(model.name), { model, list: null, error: null });
  ward.place = chosenWard(model.name);
  localStorage.setItem(LAST_MODEL, model.name);
  draw();
  return renew();
}

async function renew() {
  if (!ward) return;
  clearTimeout(renewal);
  const isCurrent = takeTurn();
  const query = new URLSearchParams({ limit: ward.limit, ...(ward.place && { ward: ward.place }) });
  // The model may have been promoted or silenced since the page was opened.
  const [model, list] = await Promise.allSettled([
    call(modelPath(ward.model.name)),
    call(modelPath(ward.model.name, `/worklist?${query}`)),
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
  const { model, list, error, receivedAt, place } = ward;
  // By the service's clock, since a ward's computer may have the wrong time.
  const now = list && Date.parse(list.as_of) + Date.now() - receivedAt;
  const risk = !model.classes.length && `: risk of ${model.title}`;
  show(byId("worklist-title"), place ? `Worklist for ${place}` : "Worklist", risk);
  show(byId("worklist-count"), list ? tally(list, model) : !error && "Loading…");
  show(byId("worklist-stamp"), list && stamp(list, now));
  drawWards();
  const rows = list ? updatedRows(now) : [];
  const found = rows.filter((row) => isFound(row.patient) || row.hasDraft);
  const [waiting, gone] = [list?.unscored, list?.left].map((some) => some?.filter(isFound) ?? []);
  redraw(
    byId("worklist-gaps"),
    error && failed(error, list, model),
    list && [gaps(list, now), list.patients.length < list.total && cut(list)],
    list && searched() && narrowed(found.length + waiting.length + gone.length),
  );
  drawNews(rows, list, error);
  redraw(byId("unscored"), waiting.length > 0 && unscored(waiting, model, renew));
  redraw(byId("left"), gone.length > 0 && left(gone, now));
  byId("print-worklist").disabled = !list;
  byId("worklist").classList.toggle("outdated", Boolean(error || list?.records_failing));
  arrange(byId("worklist"), found.map(({ node }) => node));
  byId("worklist").hidden = !found.length;
  show(byId("worklist-page-stamp"), list && sheetStamp(list, model, error));
}

function drawWards() {
  const names = [...new Set([...(ward.list?.wards ?? []), ward.place])].filter(Boolean);
  const options = names.map((value) => html("option", { value }, value));
  redraw(byId("ward"), html("option", { value: "" }, "All wards"), options);
  byId("ward").value = ward.place;
  byId("ward").parentNode.hidden = !names.length;
}

/** Whatever is searched for, and also while the tab is behind another. */
function drawNews(rows, list, error) {
  const news = rows.filter((row) => row.isNews).map((row) => row.patient);
  const line = (patient) =>
    html("li", {}, calledBy(patient), placeOf(patient, ", "), `: ${percent(patient.probability)}`);
  const words = `${counted(news.length, "patient")} newly ${news.length > 1 ? "need" : "needs"} review.`;
  const named = html("ul", {}, news.slice(0, NEWS_NAMED).map(line));
  redraw(
    byId("worklist-news"),
    news.length > 0 && html("div", { class: "notice" }, html("strong", {}, words), named),
  );
  const waiting = list?.patients.filter((patient) => patient.needs_review).length;
  const marks = [
    news.length && `${news.length} new`,
    waiting && `${waiting} to review`,
    (error || list?.records_failing) && "out of date",
  ].filter(Boolean);
  document.title = `${marks.length ? `(${marks.join(", ")}) ` : ""}${ward.model.name} · aminet`;
}

const plainly = (text) => folded(text.normalize("NFD").replace(/[\p{M}'’,]/gu, ""));

const searched = () => plainly(byId("find").value);

function isFound(patient) {
  const said = plainly([patient.name, patient.patient_id, placeOf(patient)].join(" "));
  return searched().split(" ").every((word) => said.includes(word));
}

const narrowed = (matches) =>
  gap(
    "info",
    matches ? "Only the patients who match the search are shown." : "Nobody matches the search.",
    ward.place && `Other wards than ${ward.place} were not searched.`,
  );

/** The listed patients' rows, then those of any who left the list while their row was in use. */
function updatedRows(now) {
  const { rows, list, model } = ward;
  const listed = list.patients.map((patient) => {
    if (!rows.has(patient.patient_id)) rows.set(patient.patient_id, new Row(renew));
    return rows.get(patient.patient_id).update(patient, model, now, ward.isKnown);
  });
  ward.isKnown = true; // From now on, a patient who appears is news.
  const current = new Set(listed);
  for (const [id, row] of rows) if (!current.has(row) && !row.isInUse) rows.delete(id);
  const gone = [...rows.values()].filter((row) => !current.has(row));
  return [...listed, ...gone.map((row) => row.markLeft())];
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
  const waiting = patients.filter((patient) => patient.needs_review).length;
  const listed = counted(total, "patient");
  return [
    html(
      "strong",
      {},
      `${count(flagged)} flagged, of `,
      patients.length < total ? `the first ${count(patients.length)} of ${listed}` : listed,
      unscored.length > 0 && `, and ${count(unscored.length)} not scored`,
      ".",
      waiting > 0 && ` ${count(waiting)} to review.`,
    ),
    threshold !== null &&
      ` A risk of ${percent(threshold)} or more is flagged. A lower risk does not rule it out.`,
    classes.length > 0 &&
      " This model flags nobody. Its figure is the chance of the likeliest diagnosis, not how ill a patient is.",
  ];
}

const source = (list, { name, version }) => `${name}@${version}, as of ${when(list.as_of)}.`;

const sheetStamp = (list, model, error) => [
  (error || list.records_failing) && "Out of date. ",
  ward.place && `${ward.place}. `,
  (model.demo || model.silent) && "Not for clinical use. ",
  source(list, model),
];

function stamp({ last_run_at: last, records_until: sources, as_of: time }, now) {
  const newest = Math.max(...Object.values(sources).map(Date.parse));
  return [
    `As of ${when(time)}.`,
    newest > 0 && ` Newest record: ${ago(new Date(newest).toISOString(), now)}.`,
    last && ` Last full update: ${ago(last, now)}.`,
  ];
}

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

function cut({ patients, total }) {
  return gap(
    "warning",
    `${counted(total - patients.length, "more patient")} not shown.`,
    patients.at(-1)?.flagged
      ? "Some may be flagged or stale. "
      : "Their risks are no higher, but may be stale. ",
    ward.limit < MOST_LISTED && renewing("Show more", MOST_LISTED),
  );
}

byId("find").addEventListener("input", () => {
  if (!ward) return;
  draw();
  if (!(ward.list?.patients.length < ward.list?.total) || ward.limit === MOST_LISTED) return;
  ward.limit = MOST_LISTED; // The search is made here, so that no name is in an address.
  renew();
});
byId("ward").addEventListener("change", ({ target }) => {
  chooseWard(ward.model.name, target.value);
  ward.isKnown = false;
  watchWorklist(ward.model);
});
addEventListener("emptied", () => {
  stopWorklist();
  wards.clear();
});
byId("renew-worklist").addEventListener("click", renew);
byId("print-worklist").addEventListener("click", () => print());
// A phone stops its timers while it sleeps.
document.addEventListener("visibilitychange", () => document.hidden || renew());
addEventListener("beforeunload", (event) => {
  const rows = [...wards.values()].flatMap((each) => [...each.rows.values()]);
  if (rows.some((row) => row.hasDraft)) event.preventDefault();
});
