// A reading on screen: the marked text, the mentions to confirm, and what was not read.

import { html, notice } from "./dom.js";
import { toggle } from "./inputs.js";
import { count } from "./words.js";

const STATUSES = { confirmed: "confirmed", entered: "already entered", aside: "rejected" };

/** The focus moves from one "confirm" to the next, so a run of Enters never lands on a guess. */
const kindOf = ({ isGuess }) => (isGuess ? "decide" : "confirm");

export class Mentions {
  /** `decide` gets a change to make, and the stretch that it settles or reopens, if it is one. */
  constructor(reading, decide) {
    Object.assign(this, { reading, decide });
    this.disagreements = reading.disagreements();
    this.rows = new Map(); // By stretch.
  }

  draw() {
    const { mentions, unread } = this.reading;
    const section = (title, action, stretches, row) => {
      if (!stretches.length) return null;
      for (const each of stretches) this.rows.set(each, row(each));
      const rows = stretches.map((each) => this.rows.get(each));
      return [html("h3", {}, title), action, html("ul", { "aria-label": title }, rows)];
    };
    const orphans = this.reading.orphans();
    return [
      this.#marked(),
      orphans.length > 1 && [
        this.#forAll(`Take all ${count(orphans.length)} out`, orphans, "undo"),
        this.#forAll(`Keep all ${count(orphans.length)}`, orphans, "keep"),
      ],
      orphans.map((each) => this.#orphan(each)),
      section("Found in the note", this.#confirmAll(), mentions, (each) => this.#mention(each)),
      section("Not read", this.#setAllAside(), unread, (each) => this.#unread(each)),
    ];
  }

  #words({ name, state, value }) {
    if (state !== "value") return `${name}: ${state}`;
    const { unit } = this.reading.entry.catalogue.find(name) ?? {};
    return value ? `${name}: ${value} ${unit ?? ""}`.trim() : `${name}: no value`;
  }

  #marked() {
    const { characters, stretches } = this.reading;
    const between = (from, to) => characters.slice(from, to).join("");
    const parts = stretches.map((each, index) => [
      between(stretches[index - 1]?.end ?? 0, each.start),
      this.#mark(each, between(each.start, each.end)),
    ]);
    const attributes = { id: "marked", role: "region", "aria-label": "The note as it was read" };
    return html("div", { ...attributes, tabindex: 0 }, parts, between(stretches.at(-1)?.end ?? 0));
  }

  #mark(stretch, text) {
    const status = this.reading.statusOf(stretch);
    const mark = (kind, tag) => html("mark", { class: kind }, text, html("small", {}, ` [${tag}]`));
    if (status === "aside") return mark("aside", stretch.options.length ? "rejected" : "set aside");
    if (!stretch.options.length) return mark(status === "open" ? "unread" : "aside", "not read");
    const words = this.#words(this.reading.statementOf(stretch));
    if (status !== "open") return mark("", `✓ ${words}`);
    return stretch.isGuess ? mark("guess", `guess: ${words}`) : mark("", words);
  }

  #button(words, stretch, change, kind = null) {
    const click = () => this.decide(() => this.reading[change](stretch), stretch);
    const label = `${words}: ${stretch.text}`;
    return html("button", { class: kind, "aria-label": label, click }, words);
  }

  #forAll(words, stretches, change) {
    const click = () =>
      this.decide(() => stretches.forEach((each) => this.reading[change](each)), {});
    return (
      stretches.length > 0 && html("p", { class: "actions" }, html("button", { click }, words))
    );
  }

  #confirmAll() {
    const ready = this.reading.undisputed();
    const hasGuesses = this.reading.withStatus("open", this.reading.mentions).some((m) => m.isGuess);
    const words = [
      `Confirm all ${count(ready.length)}`,
      hasGuesses ? " that are sure" : this.disagreements.size > 0 && " that agree",
    ];
    return this.#forAll(words, ready, "confirm");
  }

  #setAllAside() {
    const open = this.reading.withStatus("open", this.reading.unread).filter((u) => !u.isGuess);
    return open.length > 1 && this.#forAll(`Set all ${count(open.length)} aside`, open, "setAside");
  }

  #mention(mention) {
    const { reading } = this;
    const [status, statement] = [reading.statusOf(mention), reading.statementOf(mention)];
    const what = (remark) =>
      html(
        "span",
        { class: "what" },
        html("b", {}, this.#words(statement)),
        html("small", {}, `“${mention.text}”`, remark && `, ${remark}`),
      );
    if (status !== "open") {
      const isChanged =
        status === "confirmed" && statement.value !== "" && !reading.entry.has(statement);
      return html(
        "li",
        {},
        what(isChanged ? "confirmed, and changed since" : STATUSES[status]),
        status !== "entered" && this.#button("Undo", mention, "undo", "quiet"),
      );
    }
    const rival = this.disagreements.get(mention);
    const where = rival?.isEntered ? "what is entered" : "another part of the note";
    const verb =
      statement.value === "" ? "Enter a value" : rival?.isEntered ? "Replace" : "Confirm";
    return html(
      "li",
      { class: "open" },
      what(mention.isGuess && "a guess"),
      rival &&
        html("p", { class: "fault" }, `Disagrees with ${where} (${this.#words(rival.statement)}).`),
      this.#choices(mention, statement),
      this.#button(verb, mention, "confirm", kindOf(mention)),
      this.#button("Reject", mention, "setAside", "quiet"),
    );
  }

  #choices(mention, statement) {
    const { options, text, start } = mention;
    const choose = (chosen) => this.decide(() => this.reading.choose(mention, chosen));
    const change = ({ target }) => choose(options[target.selectedIndex]);
    const option = ({ name }) =>
      html("option", { selected: name === statement.name ? "" : null }, name);
    const attributes = {
      "aria-label": `Finding for: ${text}`,
      "data-key": `option:${start}`,
      change,
    };
    const flip = (state) => choose({ ...statement, state });
    return [
      options.length > 1 && html("select", attributes, options.map(option)),
      statement.state !== "value" &&
        toggle(`mention:${start}`, `State of: ${text}`, statement.state, flip),
    ];
  }

  #unread(stretch) {
    const status = this.reading.statusOf(stretch);
    const guess = stretch.reason ? `Perhaps ${stretch.reason}, but that is a guess. ` : "";
    const [named] = stretch.named;
    const overruling = named ? `Take as ${this.#words(named)}` : "It is a complaint";
    const why = {
      open: `${guess}It may be a complaint, so there is no verdict yet.`,
      aside: "Set aside, and not weighed.",
      explained: `Not scored: ${stretch.reason}.`,
    };
    return html(
      "li",
      {},
      html("span", { class: "what" }, `“${stretch.text}”`, html("small", {}, why[status])),
      status === "open" && this.#button("Set aside", stretch, "setAside", kindOf(stretch)),
      stretch.reason &&
        status !== "aside" &&
        this.#button(overruling, stretch, "overrule", "quiet"),
      status === "aside" && this.#button("Undo", stretch, "undo", "quiet"),
    );
  }

  #orphan(orphan) {
    const button = (words, change) =>
      html("button", { click: () => this.decide(() => this.reading[change](orphan), {}) }, words);
    return notice(
      "warning",
      `${this.#words(orphan.options[0])} is still entered, but the note does not say so. `,
      button("Take it out", "undo"),
      " ",
      button("Keep it", "keep"),
    );
  }
}
