// A model's example, as an entry.

import { localTime } from "./clock.js";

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
