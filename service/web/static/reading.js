// A note as the service read it, with what the user has made of each stretch.

const REASONS = {
  denied: "denied, and unknown to the model",
  relative: "about a relative",
  possible: "only a possibility",
  allergy: "an allergy",
  time: "a time",
};

/**
 * Each stretch has `start`, `end`, `text` and `options`, which are a catalogue's statements. One
 * with no options was not read. It may have a `reason`, and `named` statements for when the user
 * overrules that.
 */
export class Reading {
  #read;

  constructor(entry, text, { mentions, unread }) {
    this.entry = entry;
    this.characters = [...text]; // The service's offsets count code points.
    const seen = new Map();
    this.#read = [...mentions, ...unread]
      .sort((a, b) => a.start - b.start)
      .map(({ start, end, text, suggestions = [], is_guess: isGuess, reason }) => {
        const named = suggestions.map((each) => entry.catalogue.statement(each)).filter(Boolean);
        const options = reason ? [] : named;
        // A decision outlives an edit elsewhere, but not a change in how its stretch is read.
        const likeness = JSON.stringify([text, options, reason]);
        seen.set(likeness, (seen.get(likeness) ?? 0) + 1);
        const key = `${seen.get(likeness)}${likeness}`;
        return { start, end, text, options, named, isGuess, key, reason: REASONS[reason] ?? reason };
      });
    this.#arrange();
  }

  #arrange() {
    this.stretches = this.#read.map((each) =>
      this.entry.decisions.has(`overruled ${each.key}`)
        ? { ...each, options: each.named, reason: undefined, isGuess: false }
        : each,
    );
    this.mentions = this.stretches.filter(({ options }) => options.length);
    this.unread = this.stretches.filter(({ options }) => !options.length);
  }

  #decision({ key }) {
    return this.entry.decisions.get(key) ?? {};
  }

  /** The statement that confirming would enter. */
  statementOf(mention) {
    return this.#decision(mention).statement ?? mention.options[0];
  }

  /** "open" until it is "confirmed", set "aside", found "entered" already, or "explained". */
  statusOf(stretch) {
    const { status } = this.#decision(stretch);
    if (status) return status;
    if (!stretch.options.length) return stretch.reason && !stretch.isGuess ? "explained" : "open";
    const isPlain = !stretch.isGuess && !this.entry.decisions.has(stretch.key);
    return isPlain && this.#isEntered(stretch) ? "entered" : "open";
  }

  /** In "120, 100, 120" the third is a result of its own, though the first has entered its value. */
  #isEntered(mention) {
    const statement = this.statementOf(mention);
    const times = this.entry.timesEntered(statement);
    if (!times || !this.entry.isRepeated(statement.name)) return times > 0;
    const hasClaim = (each) => this.#decision(each).isNew || each.start < mention.start;
    return times > this.#saying(statement).filter(hasClaim).length;
  }

  /** The mentions that make this statement, and are not rejected. */
  #saying({ name, state, value }) {
    return this.mentions.filter((each) => {
      const own = this.statementOf(each);
      const isSame = own.name === name && own.state === state && own.value === value;
      return isSame && this.#decision(each).status !== "aside";
    });
  }

  withStatus(status, stretches = this.stretches) {
    return stretches.filter((each) => this.statusOf(each) === status);
  }

  /** By open mention, what it disagrees with: a `statement`, and whether that `isEntered`. */
  disagreements() {
    const found = new Map();
    const open = this.withStatus("open", this.mentions);
    const said = new Map(); // By name, then by state or value.
    for (const statement of open.map((each) => this.statementOf(each))) {
      const { name, state, value = state } = statement;
      if (!value || this.entry.isRepeated(name)) continue;
      said.set(name, (said.get(name) ?? new Map()).set(value, statement));
    }
    for (const mention of open) {
      const own = this.statementOf(mention);
      const entered = this.entry.rival(own);
      const other = [...(said.get(own.name)?.values() ?? [])].find(
        ({ state, value }) => own.value !== "" && (state !== own.state || value !== own.value),
      );
      if (entered || other)
        found.set(mention, { statement: entered || other, isEntered: !!entered });
    }
    return found;
  }

  /** The open mentions that need no choice of their own. A guess always does. */
  undisputed() {
    const disputed = this.disagreements();
    return this.withStatus("open", this.mentions).filter(
      (each) => !each.isGuess && !disputed.has(each) && this.statementOf(each).value !== "",
    );
  }

  /** The mentions that were confirmed without their value, and still lack it. */
  valueless() {
    return this.withStatus("confirmed", this.mentions).filter((each) => {
      const { name, value } = this.statementOf(each);
      return value === "" && !this.entry.hasValue(name);
    });
  }

  /** What was confirmed and is still entered, though its words have been edited away. */
  orphans() {
    const keys = new Set(this.stretches.map(({ key }) => key));
    const claimed = new Set(); // A mention of a history accounts for one result.
    const isStillSaid = (statement) => {
      const saying = this.#saying(statement);
      if (!this.entry.isRepeated(statement.name)) return saying.length > 0;
      const spare = saying.find((each) => !this.#decision(each).isNew && !claimed.has(each));
      claimed.add(spare);
      return Boolean(spare) || saying.length >= this.entry.timesEntered(statement);
    };
    return [...this.entry.decisions]
      .filter(([key, { isNew }]) => isNew && !keys.has(key))
      .filter(([, { statement }]) => this.entry.has(statement) && !isStillSaid(statement))
      .map(([key, { statement }]) => ({ key, options: [statement] }));
  }

  /** It stays entered, as if the user had typed it. */
  keep({ key }) {
    this.entry.decisions.delete(key);
  }

  choose({ key }, statement) {
    this.entry.decisions.set(key, { statement });
  }

  confirm(mention) {
    const statement = this.statementOf(mention);
    const [replaced, isNew] = [this.entry.rival(statement), !this.#isEntered(mention)];
    if (isNew) this.entry.enter(statement);
    this.entry.decisions.set(mention.key, { status: "confirmed", statement, replaced, isNew });
  }

  /** Its reason is wrong: it is the patient's, and there now. */
  overrule({ key }) {
    this.entry.decisions.set(`overruled ${key}`, {});
    this.#arrange();
    const own = this.mentions.find((each) => each.key === key);
    if (own && !this.entry.rival(own.options[0])) this.confirm(own);
  }

  setAside({ key }) {
    this.entry.decisions.set(key, { status: "aside" });
  }

  undo(stretch) {
    const { statement, replaced, isNew } = this.#decision(stretch);
    if (isNew && this.entry.has(statement)) {
      this.entry.withdraw(statement);
      if (replaced) this.entry.enter(replaced);
    }
    this.entry.decisions.delete(stretch.key);
    if (this.entry.decisions.delete(`overruled ${stretch.key}`)) this.#arrange();
  }
}
