// What has been entered about a patient. Each model's is kept until the tab is closed.

export class Entry {
  symptoms = new Map(); // By name: "present" or "absent".
  values = new Map(); // By name: the text as typed.
  results = new Map(); // Of a history, by concept: each one's `value` and `time`, as typed.
  asOf = ""; // Of a history. With none, it is now.
  skipped = new Set(); // Asked about, and not known.
  typed = ""; // Left in the search box.
  waiting = []; // Out of the search box, and not yet placed.
  note = "";
  decisions = new Map(); // What the user made of each stretch of the note.
  #key;

  constructor(model, catalogue) {
    this.#key = `aminet-entry:${model}`;
    this.catalogue = catalogue;
    this.restore(JSON.parse(sessionStorage.getItem(this.#key)) ?? {});
  }

  snapshot() {
    const { symptoms, values, results, asOf, skipped, typed, waiting, note, decisions } = this;
    return structuredClone({
      symptoms: [...symptoms],
      values: [...values],
      results: [...results],
      asOf,
      skipped: [...skipped],
      typed,
      waiting,
      note,
      decisions: [...decisions],
    });
  }

  restore(snapshot) {
    const { symptoms, values, results, asOf, skipped, typed, waiting, note, decisions } =
      structuredClone(snapshot);
    this.symptoms = new Map(symptoms);
    this.values = new Map(values);
    this.results = new Map(results);
    this.asOf = asOf ?? "";
    this.skipped = new Set(skipped);
    this.typed = typed ?? "";
    // What was still waiting for the service joins the note, where it is read again.
    this.waiting = [];
    this.note = [note, ...(waiting ?? [])].filter(Boolean).join("\n\n");
    this.decisions = new Map(decisions);
  }

  save() {
    sessionStorage.setItem(this.#key, JSON.stringify(this.snapshot()));
  }

  setSymptom(name, state) {
    this.skipped.delete(name);
    this.symptoms.set(name, state);
  }

  setValue(name, text) {
    this.skipped.delete(name);
    this.values.set(name, text);
  }

  setResults(name, results) {
    this.skipped.delete(name);
    this.results.set(name, results);
  }

  remove(name) {
    for (const part of [this.symptoms, this.values, this.results, this.skipped]) part.delete(name);
  }

  /** Takes a catalogue's statement. A history's result joins those that are there. */
  enter({ name, state, value }) {
    if (state !== "value") return this.setSymptom(name, state);
    if (!this.isRepeated(name)) return this.setValue(name, value || (this.values.get(name) ?? ""));
    const others = (this.results.get(name) ?? []).filter((each) => each.value.trim() || each.time);
    this.setResults(name, [...others, { value, time: null }]);
  }

  /** Takes back a statement, if it still stands. */
  withdraw(statement) {
    const { name, value } = statement;
    if (!this.has(statement)) return;
    if (!this.isRepeated(name)) return this.remove(name);
    const results = this.results.get(name);
    const index = results.findLastIndex((each) => each.value.trim() === value);
    results.splice(index, 1);
  }

  /**
   * The next note may be another patient's. No decision passes to it, and all that is entered
   * counts as confirmed from words that are gone.
   */
  endNote() {
    if (!this.note.trim()) return;
    const results = [...this.results].flatMap(([name, all]) => all.map((each) => [name, each.value]));
    const values = [...this.filledValues().filter(([name]) => !this.isRepeated(name)), ...results];
    const statements = [
      ...[...this.symptoms].map(([name, state]) => ({ name, state })),
      ...values.map(([name, text]) => ({ name, state: "value", value: text.trim() })),
    ];
    this.decisions = new Map(
      statements.map((statement, index) => [`earlier ${index}`, { statement, isNew: true }]),
    );
  }

  has(statement) {
    return this.timesEntered(statement) > 0;
  }

  timesEntered({ name, state, value }) {
    if (state !== "value") return Number(this.symptoms.get(name) === state);
    return this.#texts(name).filter((text) => value && text?.trim() === value).length;
  }

  hasValue(name) {
    return this.#texts(name).some((text) => text?.trim());
  }

  #texts(name) {
    return this.results.get(name)?.map((each) => each.value) ?? [this.values.get(name)];
  }

  /** The statement that this one would replace, if there is one. */
  rival(statement) {
    const { name, state } = statement;
    if (this.has(statement) || this.isRepeated(name)) return undefined;
    const [marked, value] = [this.symptoms.get(name), this.values.get(name)?.trim()];
    if (state !== "value") return marked && { name, state: marked };
    return value && statement.value ? { name, state, value } : undefined;
  }

  isRepeated(name) {
    return Boolean(this.catalogue.find(name)?.isRepeated);
  }

  named(state) {
    return [...this.symptoms].filter(([, each]) => each === state).map(([name]) => name);
  }

  /** Names with their texts, less the fields that are blank. */
  filledValues() {
    return [...this.values].map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
  }

  get isEmpty() {
    const results = [...this.results.values()].flat();
    const { typed, waiting, note, asOf } = this;
    const texts = [typed, ...waiting, note, asOf, ...results.flatMap(Object.values)];
    const size = this.symptoms.size + this.skipped.size + this.filledValues().length;
    return !size && !texts.some((text) => text?.trim());
  }
}
