// One concept of a history on screen: its results, each with a time if the user gives one.

import { html, show } from "./dom.js";
import { firstControl, keepingFocus } from "./focus.js";
import { labelOf, removeButton, valueInput, watch } from "./inputs.js";

let groups = 0;

export class Results {
  #id = `results-${groups++}`;
  #fault = html("p", { id: `${this.#id}-fault`, class: "fault" });
  #latest = html("p", { class: "fine" });
  #rows = new Map(); // By result.
  #results;

  /** A diagnosis or a drug has only times. */
  constructor(item, entry, changed) {
    Object.assign(this, { item, entry, changed });
    this.hasValues = item.kind !== "symptom";
    this.#results = entry.results.get(item.name) ?? [];
    this.node = html("div", { class: "results" });
    this.#draw();
  }

  /** Goes to the newest result. */
  focus() {
    firstControl([...this.#rows.values()].at(-1))?.focus();
  }

  /** `fault` is of them all, and `faultOf` gives one result's own. */
  remark(fault, faultOf) {
    const filled = this.#results.filter(({ value }) => value.trim());
    const latest = filled.length > 1 && filled.findLast(({ time }) => !time);
    show(this.#latest, latest && `${latest.value} counts as the latest. If it is not, give times.`);
    show(this.#fault, fault);
    for (const [result, row] of this.#rows) {
      const own = faultOf(result);
      show(row.lastChild, own);
      firstControl(row).setAttribute("aria-invalid", Boolean(own || fault));
    }
  }

  #draw() {
    const { name } = this.item;
    if (this.hasValues && !this.#results.length) this.#results.push({ value: "", time: null });
    this.#rows = new Map(this.#results.map((each, index) => [each, this.#row(each, index)]));
    const words = this.hasValues ? "Add another" : "Add a time";
    const attributes = { class: "more", "aria-label": `${words}: ${name}` };
    const more = html("button", { ...attributes, click: () => this.#add() }, words);
    const label = html("label", { for: `${this.#id}-0` }, labelOf(this.item));
    const rows = [...this.#rows.values()];
    const parts = this.hasValues
      ? [html("div", { class: "title" }, label, more), rows]
      : [rows, more];
    keepingFocus(() => show(this.node, parts, this.#latest, this.#fault));
  }

  #row(result, index) {
    const { name } = this.item;
    const id = `${this.#id}-${index}`;
    const what = `result ${index + 1} of ${name}`;
    const field = (part, item, attributes) => {
      const described = { "aria-describedby": `${id}-fault ${this.#fault.id}` };
      const key = { "data-key": `${part}:${what}` };
      const input = valueInput(item, { ...attributes, ...described, ...key }, result[part]);
      return watch(input, result[part], (text) => {
        result[part] = text;
        this.#keep();
      });
    };
    const askTime = () => {
      result.time = "";
      this.#redraw();
      this.#rows.get(result).querySelector(".timed input").focus();
    };
    const remove = removeButton(what, () => this.#remove(index));
    const timeLabel = { "aria-label": `Time of ${what}` };
    return html(
      "div",
      { class: "result" },
      this.hasValues && field("value", this.item, { id, "aria-label": index ? what : null }),
      result.time === null
        ? [html("button", { class: "more", ...timeLabel, click: askTime }, "Time"), remove]
        : html("span", { class: "timed" }, field("time", { kind: "time" }, timeLabel), remove),
      html("p", { id: `${id}-fault`, class: "fault" }),
    );
  }

  #add() {
    this.#results.push({ value: "", time: this.hasValues ? null : "" });
    this.#redraw();
    this.focus();
  }

  #remove(index) {
    this.#results.splice(index, 1);
    this.#redraw();
    const rows = [...this.#rows.values()];
    firstControl(rows[index] ?? rows.at(-1) ?? this.node).focus();
  }

  #redraw() {
    this.#draw();
    this.#keep();
  }

  #keep() {
    this.entry.setResults(this.item.name, this.#results);
    this.changed();
  }
}
