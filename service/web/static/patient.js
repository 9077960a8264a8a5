// The consultation. Every change to the entry is kept and scored.

import { showAbout } from "./about.js";
import { call, modelPath, turns } from "./api.js";
import { byId, html, show } from "./dom.js";
import { Entry } from "./entry.js";
import { Form } from "./form.js";
import { holdQuestions, showNoQuestions, showQuestions } from "./questions.js";
import { showAnswer, showEmpty, showPending, showRefusal, showUnscored } from "./result.js";
import { Search } from "./search.js";

const PAUSE_MS = 200;
const QUESTIONS = 3;

const search = new Search({ pick, stateOf: (name) => entry.symptoms.get(name), leftover });
const takeTurn = turns();
let model, answering, entry, form;

export function startPatient(chosen, findings) {
  model = answering = chosen;
  entry = new Entry(model.name);
  form = new Form(entry, findings, changed);
  search.offer(model.name, findings);
  showAbout(model);
  replace(entry.snapshot());
}

function replace(snapshot) {
  entry.restore(snapshot);
  search.fill(entry.typed);
  form.draw();
  changed();
}

const say = (...words) => show(byId("said"), words);

function leftover(text, isLeft) {
  entry.typed = text;
  entry.save();
  const flag = isLeft && text.trim() && `“${text.trim()}” is not added, so it is not scored.`;
  byId("search").setAttribute("aria-invalid", Boolean(flag));
  showUnscored(flag ? [text.trim()] : []);
  if (flag || byId("said").querySelector(".fault")) say(flag && html("b", { class: "fault" }, flag));
}

function pick(typed, state) {
  const finding = search.find(typed);
  const name = finding?.name ?? typed;
  if (finding && finding.kind !== "symptom") {
    entry.setValue(name, entry.values.get(name) ?? "");
    redraw(`Enter the value of ${name}.`);
    return form.focus(name);
  }
  const before = entry.symptoms.get(name);
  entry.setSymptom(name, state);
  if (before === state) return say(`${name} is already marked ${state}.`);
  redraw(before ? `${name} changed from ${before} to ${state}.` : `${name} added as ${state}.`);
}

function redraw(...words) {
  form.draw();
  changed();
  say(words);
}

function answer({ name, kind }, given) {
  if (given === null) entry.skipped.add(name);
  else if (kind === "symptom") entry.setSymptom(name, given);
  else entry.setValue(name, given);
  redraw(`Answered ${name}: ${given ?? "not known"}.`);
}

/** The button that puts a known name in place of an unknown one. It says what it would record. */
function correction(typed, name, state = entry.symptoms.get(typed) ?? "present") {
  const click = () => {
    entry.remove(typed);
    byId("search").focus();
    form.draw();
    changed();
    pick(name, state);
  };
  const isSymptom = search.find(name)?.kind === "symptom";
  return html("button", { click }, `Use ${name}`, isSymptom && ` (${state})`);
}

/** A version promoted since the page was opened may have another target or horizon. */
async function versionOf({ model: name, version }) {
  if (name === answering.name && version === answering.version) return answering;
  const found = await call(modelPath(name, `?version=${encodeURIComponent(version)}`));
  if (name === model.name) showAbout((answering = found));
  return found;
}

async function changed() {
  const isCurrent = takeTurn();
  const findings = entry.findings();
  entry.save();
  if (!entry.typed.trim()) say();
  if (!findings) {
    form.remark({});
    showNoQuestions("Add a complaint, and questions appear here.");
    return showEmpty(answering);
  }
  showPending();
  holdQuestions();
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (!isCurrent()) return;
  try {
    const asked = { model: model.name, origin: "page", questions: QUESTIONS };
    const sent = { ...asked, ...findings, skip: [...entry.skipped] };
    const scored = await call("predict", sent);
    const version = await versionOf(scored);
    if (!isCurrent()) return;
    form.remark(scored);
    showAnswer(scored, version, model, correction, sent);
    showQuestions(scored, form.known, answer);
  } catch (error) {
    if (!isCurrent()) return;
    form.remark(error.problem ?? {});
    showRefusal(error, correction, changed);
    showNoQuestions("Questions appear once there is a prediction.");
  }
}

function exampleOf({ symptoms = [], absent = [], values = {} }) {
  const named = (typed) => search.find(typed)?.name ?? typed;
  const marked = (names, state) => names.map((name) => [named(name), state]);
  return {
    symptoms: [...marked(symptoms, "present"), ...marked(absent, "absent")],
    values: Object.entries(values).map(([name, value]) => [named(name), String(value)]),
    skipped: [],
    typed: "",
  };
}

byId("example").addEventListener("click", () => {
  const example = exampleOf(model.example);
  const isLoaded = JSON.stringify(example) === JSON.stringify(entry.snapshot());
  if (entry.isEmpty || isLoaded || confirm("Replace what you entered with a made-up patient?")) {
    replace(example);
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
