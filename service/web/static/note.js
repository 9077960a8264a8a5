// The place for a note. Its text goes to the mentions route, and nowhere else.

import { call, modelPath, turns } from "./api.js";
import { byId, html, redraw, show } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { Mentions } from "./mentions.js";
import { Reading } from "./reading.js";
import { count } from "./words.js";

const MOST_CHARACTERS = 20_000;
const PAUSE_MS = 400;

export async function readText(model, text) {
  const answer = await call(modelPath(model, "/mentions"), { text });
  if (answer.credit) show(byId("credit"), answer.credit);
  return answer;
}

export class Note {
  #input = byId("note-text");
  #status = byId("note-status");
  #takeTurn = turns();
  #model;
  #entry;
  #reading = null; // Null unless it is of the text as it stands.
  #rows = new Map(); // By stretch.

  /**
   * `entered` is called when a decision may have changed the findings, and `reread` when only the
   * note has changed. `askValue` gets the name of a value that was mentioned without its number.
   */
  constructor({ entered, reread, askValue }) {
    Object.assign(this, { entered, reread, askValue });
    this.#input.addEventListener("beforeinput", () => {
      const { value, selectionStart, selectionEnd } = this.#input;
      const kept = value.slice(0, selectionStart) + value.slice(selectionEnd);
      if (!kept.trim()) this.#entry.endNote();
    });
    this.#input.addEventListener("input", () => {
      if (!this.#input.value.trim()) this.#entry.endNote();
      this.#entry.note = this.#input.value;
      this.#read(PAUSE_MS);
    });
  }

  open(model, entry) {
    [this.#model, this.#entry] = [model, entry];
    this.#input.value = entry.note;
    byId("note").open = Boolean(entry.note);
    show(byId("reading"));
    this.#read(0);
  }

  /** Adds text after what is there. */
  append(text) {
    this.#input.value = [this.#entry.note, text].filter(Boolean).join("\n\n");
    this.#entry.note = this.#input.value;
    byId("note").open = true;
    this.#read(0);
  }

  /** The texts that hold back the verdict, and those that the user or the reader has set aside. */
  unscored() {
    if (!this.#entry.note.trim()) return [[], []];
    if (!this.#reading) return [["The note, which is not read yet"], []];
    // Out of its sentence, the "cough" of "no cough" would read as a complaint.
    const words = ({ text, options, reason, isGuess }) => {
      const why = options[0]?.state === "absent" ? "denied" : !isGuess && reason;
      return why ? `${text} (${why})` : text;
    };
    const open = [...this.#reading.withStatus("open"), ...this.#reading.valueless()];
    const aside = ["aside", "explained"].flatMap((status) => this.#reading.withStatus(status));
    return [open.map(words), aside.map(words)];
  }

  /** The names of what was entered under earlier text, and the note does not say. */
  orphans() {
    return this.#reading?.orphans().map(({ options }) => options[0].name) ?? [];
  }

  async #read(pause) {
    const isCurrent = this.#takeTurn();
    const text = this.#entry.note;
    const size = [...text].length;
    this.#reading = null;
    byId("reading").inert = true;
    this.reread();
    if (!text.trim()) return this.#showUnread();
    if (size > MOST_CHARACTERS) {
      const limit = `Shorten it to ${count(MOST_CHARACTERS)}.`;
      return this.#showUnread(
        `The note has ${count(size)} characters, so none of it is read. ${limit}`,
      );
    }
    this.#input.setAttribute("aria-invalid", false);
    show(this.#status, "Reading…");
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!isCurrent()) return;
    try {
      const answer = await readText(this.#model, text);
      if (!isCurrent()) return;
      this.#reading = new Reading(this.#entry, text, answer);
      this.draw();
      this.reread();
    } catch (error) {
      const retry = html("button", { click: () => this.#read(0) }, "Try again");
      if (isCurrent()) this.#showUnread(`The note was not read. ${error.message} `, retry);
    }
  }

  #showUnread(why, retry) {
    show(byId("reading"));
    this.#input.setAttribute("aria-invalid", Boolean(why));
    show(this.#status, why && html("b", { class: "fault" }, why), retry);
  }

  /** A mention's standing depends on what is entered, so this follows every change. */
  draw() {
    const reading = this.#reading;
    if (!reading) return;
    const view = new Mentions(reading, (change, stretch) => this.#decide(change, stretch));
    const scrolled = byId("marked")?.scrollTop ?? 0;
    keepingFocus(() => (show(byId("reading"), view.draw()).inert = false));
    byId("marked").scrollTop = scrolled;
    this.#rows = view.rows;
    const [toConfirm, notRead] = [reading.mentions, reading.unread].map(
      (stretches) => reading.withStatus("open", stretches).length,
    );
    const [valueless, orphans] = [reading.valueless().length, reading.orphans().length];
    const left = [
      toConfirm && `${count(toConfirm)} to confirm`,
      notRead && `${count(notRead)} not read`,
      valueless && `${count(valueless)} without a value`,
      orphans && `${count(orphans)} entered but not in the note`,
    ].filter(Boolean);
    redraw(
      this.#status,
      left.length ? `${left.join(", ")}.` : "Nothing in the note is left to settle.",
    );
  }

  #decide(change, stretch) {
    change();
    this.entered();
    if (!stretch) return;
    const reading = this.#reading;
    const isConfirmed = stretch.options && reading.statusOf(stretch) === "confirmed";
    const statement = isConfirmed && reading.statementOf(stretch);
    if (statement?.value === "") return this.askValue(statement.name);
    const rows = [...this.#rows.values()];
    const from = Math.max(0, rows.indexOf(this.#rows.get(stretch)));
    const onward = [...rows.slice(from), ...rows.slice(0, from)];
    const next = onward.map((row) => row.querySelector("button.confirm")).find(Boolean);
    (next ?? this.#status).focus();
  }
}
