// The search box: an ARIA combobox over a model's findings. It adds only what was named or chosen.

import { call, modelPath, turns } from "./api.js";
import { byId, html, show } from "./dom.js";
import { count, folded } from "./words.js";

const PAUSE_MS = 250;
const NO_MATCH = 4;
const LONGEST_PHRASE = 256; // As the service reads. A longer text is a note.
const LONGEST_PASTE = 80;

export class Search {
  #input = byId("search");
  #list = byId("options");
  #takeTurn = turns();
  #model;
  #catalogue;
  #phrases;
  #entries = [];
  #matches = [];
  #spelt = 0; // So many of the matches go by spelling. The rest came from the service.
  #active = -1;

  /**
   * `stateOf` says how a symptom is marked so far. `leftover` gets the text in the box, and
   * whether the user has left it there.
   */
  constructor({ stateOf, leftover }) {
    Object.assign(this, { stateOf, leftover });
    this.#input.addEventListener("input", (event) => this.#edit(event));
    this.#input.addEventListener("paste", (event) => this.#paste(event));
    this.#input.addEventListener("click", () => this.#open());
    this.#input.addEventListener("blur", () => this.fill(this.#input.value));
    this.#input.addEventListener("keydown", (event) => this.#press(event));
    byId("popup").addEventListener("mousedown", (event) => event.preventDefault());
  }

  /** Whatever is chosen or entered goes to `phrases`. */
  offer(model, catalogue, phrases) {
    [this.#model, this.#catalogue, this.#phrases] = [model, catalogue, phrases];
    this.#entries = catalogue.items.map((finding) => {
      const names = [finding.name, ...(finding.aliases ?? []), ...(finding.codes ?? [])];
      return { finding, names, keys: names.map(folded) };
    });
  }

  fill(text) {
    this.#input.value = text;
    this.#takeTurn();
    this.#expand(false);
    this.#activate(-1);
    this.leftover(text, true);
  }

  /** The box would lose a note's line breaks, which end its denials. */
  #paste(event) {
    const text = event.clipboardData.getData("text/plain").trim();
    const isLong = text.length > LONGEST_PASTE && !this.#catalogue.find(text);
    if (!isLong && !/[\r\n]/.test(text)) return;
    event.preventDefault();
    this.fill(this.#input.value);
    this.#phrases.toNote(text);
  }

  async #edit({ inputType }) {
    const text = this.#input.value;
    this.leftover(text, false);
    let isNote = text.length > LONGEST_PHRASE;
    if (!isNote && /^insertFrom/.test(inputType) && !this.#spellings(text).length) {
      this.#takeTurn();
      this.#expand(false);
      isNote = await this.#phrases.isNote(text);
      if (this.#input.value !== text) return;
    }
    if (isNote) {
      this.fill("");
      this.#phrases.toNote(text);
    } else if (document.activeElement === this.#input) this.#open();
  }

  /** By the letters alone. Only the service reads a denial. */
  #spellings(text) {
    const typed = folded(text);
    const rankOf = (key) =>
      [
        key === typed,
        key.startsWith(typed),
        key.includes(` ${typed}`),
        key.includes(typed),
        true,
      ].indexOf(true);
    // Part of a code's address, such as "info", is in every coded alias.
    const rankCode = (key) => (key === typed || key.endsWith(`|${typed}`) ? 0 : NO_MATCH);
    const rankAlias = (key) => (key.includes("|") ? rankCode : rankOf)(key);
    return this.#entries
      .map(({ finding, names, keys }) => {
        const ranks = keys.map((key, index) => (index ? rankAlias : rankOf)(key));
        const rank = Math.min(...ranks);
        const through = names[ranks.indexOf(rank)];
        // The alias "Sex: female" gives its field a value.
        return {
          finding,
          rank,
          through,
          suggestion: { name: finding.role === "sex" && !rank ? through : finding.name },
        };
      })
      .filter(({ rank }) => rank < NO_MATCH)
      .sort((a, b) => a.rank - b.rank);
  }

  #open() {
    const text = this.#input.value.trim();
    const found = (this.#matches = this.#spellings(text));
    this.#spelt = found.length;
    // Two systems may share a bare code, and then neither was named.
    const exact = found.filter(({ rank }) => rank === 0);
    const named = this.#catalogue.find(text) ?? (exact.length === 1 && exact[0].finding);
    this.#active = found.findIndex(({ finding }) => finding === named);
    this.#draw();
    this.#suggest(text);
  }

  /** Late suggestions go at the end, so that nothing moves under a finger or the highlight. */
  async #suggest(text) {
    const isCurrent = this.#takeTurn();
    if (text.length < 2) return;
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!isCurrent()) return;
    // Spelling still works without them.
    const answer = await call(modelPath(this.#model, "/suggestions"), { text }).catch(() => null);
    if (!answer || !isCurrent()) return;
    if (answer.credit) show(byId("credit"), answer.credit);
    for (const { name, state } of answer.suggestions) {
      const finding = this.#catalogue.find(name);
      if (!finding || this.#matches.some((match) => match.finding === finding)) continue;
      const suggestion = { name: finding.isRepeated ? finding.name : name, state };
      if (!this.#catalogue.statement(suggestion)) continue;
      this.#matches.push({ finding, suggestion, through: "suggested" });
    }
    this.#draw();
  }

  #draw() {
    const size = this.#matches.length;
    show(
      this.#list,
      this.#matches.map((match, index) => this.#option(match, index)),
    ).hidden = !size;
    const found = `${count(size)} of ${count(this.#entries.length)} findings`;
    show(byId("popup-note"), size ? found : "No finding has such a name.").className = "";
    this.#expand(true);
    this.#activate(this.#active);
  }

  #option({ finding: { name, kind, states }, suggestion, through }, index) {
    const { value, state } = this.#catalogue.statement(suggestion);
    const marked = this.stateOf(name);
    const hints = [
      through !== name && through,
      kind !== "symptom" && kind,
      states?.includes("present") === false && "weighed only when absent",
      marked && `now ${marked}`,
    ];
    const isStated = value || (kind === "symptom" && index >= this.#spelt);
    return html(
      "li",
      { id: `option-${index}`, role: "option", click: () => this.#take(index) },
      html("span", {}, name, isStated && html("b", {}, `: ${value ?? state}`)),
      html("small", {}, hints.filter(Boolean).join(", ")),
    );
  }

  #expand(isOpen) {
    byId("popup").hidden = !isOpen;
    this.#input.setAttribute("aria-expanded", isOpen && this.#matches.length > 0);
  }

  #activate(index) {
    this.#active = index;
    [...this.#list.children].forEach((each, at) =>
      each.setAttribute("aria-selected", at === index),
    );
    const option = this.#list.children[index];
    option?.scrollIntoView({ block: "nearest" });
    if (option) this.#input.setAttribute("aria-activedescendant", option.id);
    else this.#input.removeAttribute("aria-activedescendant");
  }

  #press(event) {
    if (event.isComposing) return; // Enter then confirms a Chinese or Japanese word.
    if (event.key === "Escape") this.fill(this.#input.value);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (!step && !this.#input.value.trim() && this.#active < 0) return;
    if (byId("popup").hidden) this.#open();
    if (!step) return this.#enter();
    const size = this.#matches.length;
    const from = this.#active < 0 && step < 0 ? 0 : this.#active;
    if (size) this.#activate((from + step + size) % size);
  }

  /** With no match by spelling, the service says what the text means or denies. */
  #enter() {
    if (this.#matches[this.#active]) return this.#take(this.#active);
    if (!this.#spelt) return this.#phrases.enter(this.#emptied());
    const why = "Nothing was added. Choose a finding from the list, or type its whole name.";
    show(byId("popup-note"), why).className = "fault";
  }

  /** A match by spelling holds all of the text. A suggestion may stand for only a part. */
  #take(index) {
    const { suggestion } = this.#matches[index];
    const text = this.#emptied();
    if (index < this.#spelt) this.#phrases.name(suggestion);
    else this.#phrases.choose(text, suggestion);
  }

  #emptied() {
    const text = this.#input.value.trim();
    this.fill("");
    return text;
  }
}
