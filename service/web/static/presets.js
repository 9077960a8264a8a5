// Entries that the user did not type here: a model's example, and one from an earlier release.

import { localTime } from "./inputs.js";

/** The model's made-up patient, as a snapshot of an entry. */
export function exampleOf({ example, events_example: dated }, catalogue) {
  if (dated?.events.length) return historyOf(dated, catalogue);
  const { symptoms = [], absent = [], values = {} } = example;
  const named = (typed) => (catalogue.history ? typed : (catalogue.find(typed)?.name ?? typed));
  const marked = (names, state) => names.map((name) => [named(name), state]);
  return {
    symptoms: [...marked(symptoms, "present"), ...marked(absent, "absent")],
    values: Object.entries(values).map(([name, value]) => [named(name), String(value)]),
  };
}

function historyOf({ events, as_of: asOf }, catalogue) {
  const snapshot = { symptoms: [], values: [], results: [], asOf: localTime(asOf) };
  for (const { code, time, value } of events) {
    const item = catalogue.find(code);
    const { name, state, value: text } = catalogue.statement({ name: code, value });
    if (item?.role === "birth") snapshot.values.push([name, time]);
    else if (item?.role === "stay") snapshot.values.push([name, localTime(time)]);
    else if (item?.isRepeated) snapshot.results.push([name, [{ value: text, time: null }]]);
    else if (state === "value") snapshot.values.push([name, text]);
    else snapshot.symptoms.push([name, state]);
  }
  return snapshot;
}

/**
 * An earlier release kept a history's summaries. A last value is a result. A summary that says
 * more than that stays in its field, which is marked as not scored.
 */
export function convertSummaries(entry) {
  const { catalogue } = entry;
  if (!catalogue.history) return;
  for (const [name, state] of [...entry.symptoms]) {
    const item = catalogue.find(name);
    if (!item || item.kind === "symptom") continue;
    entry.remove(name);
    const statement = catalogue.statement({ name, state });
    if (statement && !entry.rival(statement)) entry.enter(statement);
  }
  const kept = new Map(entry.values);
  for (const [name, text] of kept) {
    const item = catalogue.find(name);
    if (!item || (item.name === name && !item.isRepeated)) continue;
    const isLast = item.isRepeated && [item.name, `${item.name}, last`].includes(name);
    const isImplied = /(est|mean)$/.test(name) && text === kept.get(`${item.name}, last`);
    if (isLast || isImplied || !text.trim()) entry.values.delete(name);
    if (isLast) entry.enter({ name: item.name, state: "value", value: text });
  }
  entry.skipped = new Set([...entry.skipped].map((name) => catalogue.find(name)?.name ?? name));
}
