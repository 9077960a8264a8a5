// Text from the search box that is no finding's name. The service says how much it holds.

import { readText } from "./note.js";

export class Phrases {
  #queue = Promise.resolve();
  #isClosed = false;

  /**
   * `waiting` is the entry's list of texts that are not yet placed, and `waited` is called as it
   * changes. `pick` gets a suggestion and `toNote` a text.
   */
  constructor(model, waiting, { pick, toNote, waited }) {
    Object.assign(this, { model, waiting, pick, toNote, waited });
  }

  /** The entry has been replaced, and nothing that is under way may reach the new one. */
  close() {
    this.#isClosed = true;
  }

  /** Whether it says more than one thing, or cannot be shown not to. */
  async isNote(text) {
    return isSeveral(await this.#read(text));
  }

  /** One sure finding is added. A doubtful name goes in as typed, to be corrected. */
  enter(text) {
    this.#place(text, (reading) => {
      const [mention] = reading?.mentions ?? [];
      const isExplained = reading?.unread.some(({ reason }) => reason && reason !== "denied");
      const isGuessedValue = mention?.is_guess && mention.suggestions[0].state === "value";
      if (!reading || (mention && isSeveral(reading)) || isExplained || isGuessedValue)
        this.toNote(text);
      else this.pick(mention && !mention.is_guess ? mention.suggestions[0] : { name: text });
    });
  }

  /** The rest of the text goes to the note, and a number that came with the name is kept. */
  choose(text, chosen) {
    this.#place(text, (reading) => {
      const suggestions = reading?.mentions.flatMap((each) => each.suggestions) ?? [];
      const valued = suggestions.filter(({ state }) => state === "value");
      const own = valued.find(({ name }) => name === chosen.name);
      this.pick(own ?? chosen);
      if (isSeveral(reading) || (valued.length && !own)) this.toNote(text);
    });
  }

  #read(text) {
    return readText(this.model, text).catch(() => null);
  }

  /** In the order typed, so that "no fever" and then "fever" end as present. */
  #place(text, settle, reading = this.#read(text)) {
    this.waiting.push(text);
    this.waited();
    this.#queue = this.#queue.then(async () => {
      const read = await reading;
      if (this.#isClosed) return;
      this.waiting.shift();
      settle(read);
      this.waited();
    });
  }

  /** A plain name needs no reading, but it must not overtake a phrase. */
  name(chosen) {
    if (!this.waiting.length) return this.pick(chosen);
    this.#place(chosen.name, () => this.pick(chosen), null);
  }
}

const isSeveral = (reading) => !reading || reading.mentions.length + reading.unread.length > 1;
