// The consultation. Every change to the entry is kept and scored.

import { showAbout } from "./about.js";
import { call, modelPath, turns } from "./api.js";
import { Catalogue } from "./catalogue.js";
import { byId, html, show } from "./dom.js";
import { Entry } from "./entry.js";
import { Form } from "./form.js";
import { Note } from "./note.js";
import { Phrases } from "./phrases.js";
import { exampleOf } from "./presets.js";
import { Questions } from "./questions.js";
import { requestOf } from "./request.js";
import { showAnswer, showEmpty, showOrphans, showPending } from "./result.js";
import { showRefusal, showUnscored } from "./result.js";
import { Search } from "./search.js";

const PAUSE_MS = 200;
const QUESTIONS = 3;
const NOTHING_SCORED = "Nothing that was entered could be scored. Check each name, value and unit.";

const search = new Search({ stateOf: (name) => entry.symptoms.get(name), leftover });
const note = new Note({ entered: redraw, reread, askValue: (name) => form.focus(name) });
const questions = new Questions(answer);
const takeTurn = turns();
let model, answering, catalogue, entry, form, phrases;
let loadedExample; // As JSON. Loading it again replaces nothing of the user's.
let leftText = ""; // In the search box, once the user has left it.
let omitted = []; // Entered, and not in the request or not used by the service.
let orphans = []; // Nothing is scored while there are any.

export function startPatient(chosen, vocabulary) {
  model = answering = chosen;
  catalogue = new Catalogue(vocabulary);
  entry = new Entry(model.name, catalogue);
  form = new Form(entry, changed);
  showAbout(model);
  replace(entry.snapshot());
}

function replace(snapshot) {
  entry.restore(snapshot);
  phrases?.close();
  phrases = new Phrases(model.name, entry.waiting, { pick, toNote, waited: keep });
  questions.forgetTyped();
  note.open(model.name, entry);
  search.offer(model.name, catalogue, phrases);
  search.fill(entry.typed);
  redraw();
}

const say = (...words) => show(byId("said"), words);

/** Saves the entry, and tells the result what it lacks. */
function keep() {
  entry.save();
  const [open, aside] = note.unscored();
  const texts = (isOutside) =>
    omitted.filter((each) => each.isOutside === isOutside).map(({ text }) => text);
  const held = [leftText, ...entry.waiting, ...texts(false), ...open].filter(Boolean);
  showUnscored([...new Set(held)], [...new Set([...aside, ...texts(true)])]);
}

/** A change to the note alone needs no new score, unless it makes or ends an orphan. */
function reread() {
  if (orphans.length || note.orphans().length) changed();
  else keep();
}

function leftover(text, isLeft) {
  entry.typed = text;
  leftText = isLeft ? text.trim() : "";
  const flag = leftText && `“${leftText}” is not added, so it is not scored.`;
  byId("search").setAttribute("aria-invalid", Boolean(flag));
  keep();
  if (flag || byId("said").querySelector(".fault"))
    say(flag && html("b", { class: "fault" }, flag));
}

function toNote(text) {
  const isAdded = Boolean(entry.note.trim());
  note.append(text);
  const caution = "It joins the earlier text, as one patient's. For another, press Clear first.";
  say("The text is in the note below. Confirm what it found. ", isAdded && html("b", {}, caution));
}

/** Enters a suggestion of the service's, or a name that was typed. */
function pick(suggestion) {
  const statement = catalogue.statement(suggestion);
  if (!statement) return say(`${suggestion.name} takes a value, and cannot be absent.`);
  const { name, state, value } = statement;
  if (state !== "value" && entry.has(statement)) return say(`${name} is already marked ${state}.`);
  const before = entry.rival(statement);
  entry.enter(statement);
  if (value === "") {
    redraw(`Enter the value of ${name}.`);
    return form.focus(name);
  }
  const now = value ?? state;
  redraw(
    before
      ? `${name} changed from ${before.value ?? before.state} to ${now}.`
      : `${name} added as ${now}.`,
  );
}

function redraw(...words) {
  form.draw();
  changed();
  if (words.length) say(words);
}

function answer({ name, kind }, given) {
  if (given === null) entry.skipped.add(name);
  else if (kind === "symptom") entry.enter({ name, state: given });
  else entry.enter({ name, state: "value", value: given });
  redraw(`Answered ${name}: ${given ?? "not known"}.`);
}

/** The button that puts a known name in place of an unknown one. It says what it would record. */
function correction(typed, name, state = entry.symptoms.get(typed) ?? "present") {
  const isSymptom = catalogue.find(name)?.kind === "symptom";
  const click = () => {
    entry.remove(typed);
    byId("search").focus();
    redraw();
    pick({ name, state: isSymptom ? state : "present" });
  };
  return html("button", { click }, `Use ${name}`, isSymptom && ` (${state})`);
}

/** A history's concept is offered once as a correction, in place of each of its summaries. */
function withConcepts({ unknown = [], ...rest }) {
  const conceptOf = (name) => (catalogue.find(name)?.isRepeated ? catalogue.find(name).name : name);
  const offered = (each) => ({
    ...each,
    suggestions: [...new Set(each.suggestions.map(conceptOf))],
  });
  return { ...rest, unknown: unknown.map(offered) };
}

/** A version promoted since the page was opened may have another target or horizon. */
async function versionOf({ model: name, version }) {
  if (name === answering.name && version === answering.version) return answering;
  const found = await call(modelPath(name, `?version=${encodeURIComponent(version)}`));
  if (name === model.name) showAbout((answering = found));
  return found;
}

/** The page withholds a doubtful verdict itself, and can then show the rest on request. */
async function score(sent) {
  try {
    return await call("predict", sent);
  } catch (error) {
    if (error.problem?.code !== "doubtful_findings") throw error;
    sent.unknown = "ignore";
    return call("predict", sent);
  }
}

/** With nothing to score, a consultation starts from the model's first questions. */
async function showNothing(isCurrent) {
  form.remark({}, omitted);
  showEmpty(answering);
  questions.hold();
  const sent = { model: model.name, origin: "page", questions: QUESTIONS, skip: [...entry.skipped] };
  const first = await call("predict", sent).catch(() => null);
  if (!isCurrent()) return;
  if (first) questions.show(first, catalogue);
  else questions.showNone("Add a finding, and questions appear here.");
}

function showFirstQuestions(first, sent) {
  const message = sent.events?.length ? NOTHING_SCORED : "The model knows none of these findings.";
  form.remark(first, omitted);
  showRefusal({ message, problem: { ...first, status: 422 } }, correction, changed);
  questions.show(first, catalogue);
}

async function changed() {
  const isCurrent = takeTurn();
  const request = requestOf(entry);
  omitted = request.omitted;
  orphans = note.orphans();
  note.draw();
  keep();
  if (!entry.typed.trim()) say();
  if (orphans.length) {
    questions.showNone("Questions appear once there is a prediction.");
    return showOrphans(orphans);
  }
  if (!request.findings) return showNothing(isCurrent);
  showPending();
  questions.hold();
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (!isCurrent()) return;
  const sent = { model: model.name, origin: "page", questions: QUESTIONS, ...request.findings };
  try {
    const scored = withConcepts(await score(sent));
    const version = await versionOf(scored);
    if (!isCurrent()) return;
    if (scored.id === null) showFirstQuestions(scored, sent);
    else showScored(scored, version, sent, isCurrent);
  } catch (error) {
    if (!isCurrent()) return;
    error.problem &&= withConcepts(error.problem);
    form.remark(error.problem ?? {}, omitted);
    showRefusal(error, correction, changed);
    questions.showNone("Questions appear once there is a prediction.");
  }
}

function showScored(scored, version, sent, isCurrent) {
  const unusable = scored.warnings.filter(({ code }) => code === "unusable_event");
  omitted.push(
    ...unusable.map(({ finding }) => ({ text: `A result of ${finding}`, isOutside: false })),
  );
  keep();
  // A field may hold only "?" or "n/a", and some models score an empty record.
  if (!(scored.findings.length || scored.unknown.length || sent.absent.length))
    showNothing(isCurrent);
  else {
    showAnswer(scored, version, model, correction, sent);
    questions.show(scored, catalogue);
  }
  form.remark(scored, omitted);
}

byId("example").addEventListener("click", () => {
  const isLoaded = loadedExample === JSON.stringify(entry.snapshot());
  if (entry.isEmpty || isLoaded || confirm("Replace what you entered with a made-up patient?")) {
    replace(exampleOf(model, catalogue));
    loadedExample = JSON.stringify(entry.snapshot());
  }
});

byId("clear").addEventListener("click", () => {
  if (entry.isEmpty) return;
  const before = entry.snapshot();
  const undo = () => {
    replace(before);
    byId("search").focus();
  };
  replace({});
  say("Cleared. ", html("button", { click: undo }, "Undo"));
});
