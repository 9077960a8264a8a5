// From an entry to the findings or events of a request, with what has to be left out.

import { instantOf, when } from "./clock.js";
import { UNFINISHED } from "./inputs.js";

const DAY_MS = 86_400_000;
const BIRTH_DATE = /^\d{4}-\d\d(-\d\d)?$/;

export const AS_OF = "As of";

/**
 * `findings` are as `/predict` takes them, or null while there is nothing to score. Each of
 * `omitted` has its `subject` (a field's name, or a result), its `text` and `why`. It `isOutside`
 * if it is complete, and only not of the period that the model reads.
 */
export function requestOf(entry) {
  if (entry.catalogue.history) return new History(entry).request();
  const values = entry.filledValues();
  const findings = {
    symptoms: entry.named("present"),
    absent: entry.named("absent"),
    values: Object.fromEntries(values),
    skip: [...entry.skipped],
  };
  return { findings: entry.symptoms.size || values.length ? findings : null, omitted: [] };
}

class History {
  #events = [];
  #values = {};
  #omitted = [];
  #implied = []; // Answered, in a way that the model reads from the lack of an event.

  constructor(entry) {
    this.entry = entry;
    this.catalogue = entry.catalogue;
    this.asOf = instantOf(entry.asOf) || Date.now();
  }

  request() {
    const { entry, catalogue } = this;
    if (entry.asOf === UNFINISHED) this.#omit(AS_OF, "The as-of time", "Its time is unfinished");
    for (const [name, text] of entry.filledValues()) this.#addField(name, text);
    for (const [name, results] of entry.results) {
      if (!entry.symptoms.has(name)) this.#addResults(name, results);
    }
    const present = entry.named("present");
    for (const name of present.filter((each) => catalogue.find(each))) this.#addOccurrences(name);
    // The service says what an unknown name may mean. A denial is no event, and ends its question.
    const symptoms = present.filter((name) => !catalogue.find(name));
    const findingOf = (name) => catalogue.find(name)?.findings[0] ?? name;
    const findings = {
      events: this.#events,
      as_of: new Date(this.asOf).toISOString(),
      symptoms,
      absent: entry.named("absent").map(findingOf),
      values: this.#values,
      skip: [...entry.skipped, ...this.#implied].map(findingOf),
    };
    // A record lists only what happened, so denials alone are the same as no entry.
    const size = this.#events.length + symptoms.length + Object.keys(this.#values).length;
    return { findings: size ? findings : null, omitted: this.#omitted };
  }

  #addField(name, text) {
    const item = this.catalogue.find(name);
    if (item?.name !== name || item.isRepeated) {
      this.#omit(name, `${name} ${text}`, "Enter the results or the time, and clear this");
    } else if (item.role === "sex") {
      const concept = item.bySex.get(text);
      if (concept) this.#events.push({ code: concept.name });
      else this.#implied.push(name);
    } else if (item.role === "stay") {
      this.#addTimed(name, name, { code: item.codes[0] }, text, true);
    } else if (item.role !== "birth") {
      this.#events.push({ code: name, value: text });
    } else if (!BIRTH_DATE.test(text)) {
      this.#values[name] = text;
    } else if (Date.parse(text) > this.asOf) {
      this.#omit(name, `Born ${text}`, "It is after the as-of time");
    } else {
      this.#events.push({ code: "MEDS_BIRTH", time: text });
    }
  }

  #addResults(name, results) {
    const lasts = this.catalogue.find(name)?.lasts;
    let later = results.filter(({ value, time }) => value.trim() && !time).length;
    for (const result of results) {
      const event = { code: name, value: result.value.trim() };
      if (event.value && result.time) {
        this.#addTimed(result, `${name} ${event.value}`, event, result.time, lasts);
      } else if (event.value) {
        // A millisecond apart: of results at one time, the service takes the highest as the last.
        later -= 1;
        this.#events.push({ ...event, time: new Date(this.asOf - later).toISOString() });
      } else if (result.time) {
        this.#omit(result, name, "It has a time and no value");
      }
    }
  }

  /** A diagnosis or a drug with no time is true throughout. */
  #addOccurrences(name) {
    const timed = (this.entry.results.get(name) ?? []).filter(({ time }) => time);
    const { lasts } = this.catalogue.find(name);
    for (const each of timed) this.#addTimed(each, name, { code: name }, each.time, lasts);
    if (!timed.length) this.#events.push({ code: name });
  }

  #addTimed(subject, text, event, typedTime, lasts) {
    const time = instantOf(typedTime);
    if (Number.isNaN(time)) return this.#omit(subject, text, "Its time is unfinished");
    const days = lasts ? null : this.catalogue.history.look_back_days;
    const isOld = days !== null && time < this.asOf - Math.round(days * DAY_MS);
    if (isOld || time > this.asOf) {
      const where = isOld ? "before the look-back" : "after the as-of time";
      return this.#omit(subject, `${text}, ${where} (${when(time)})`, `It is ${where}`, true);
    }
    this.#events.push({ ...event, time: new Date(time).toISOString() });
  }

  #omit(subject, text, why, isOutside = false) {
    this.#omitted.push({ subject, text, why, isOutside });
  }
}
