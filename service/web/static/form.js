// The entry on screen: a row for each symptom, a field for each value, and a history's results.

import { byId, html, show } from "./dom.js";
import { firstControl, keepingFocus } from "./focus.js";
import { labelOf, rangeOf, removeButton, toggle, valueInput, watch } from "./inputs.js";
import { AS_OF } from "./request.js";
import { Results } from "./results.js";

const FIELDS_ALWAYS_SHOWN = 12; // A model with more values offers them through the search box.

export class Form {
  #rows = new Map(); // By name, as are the next two.
  #inputs = new Map();
  #results = new Map();

  constructor(entry, changed) {
    this.entry = entry;
    this.catalogue = entry.catalogue;
    // A question that was set aside has its answer once a value is typed.
    this.changed = () => {
      for (const [name, row] of this.#rows) {
        if (!entry.symptoms.has(name) && !entry.skipped.has(name)) row.remove();
      }
      changed();
    };
  }

  draw() {
    const { symptoms, values, results, skipped } = this.entry;
    const valued = this.catalogue.items.filter(({ kind }) => kind !== "symptom");
    const single = valued.filter(({ isRepeated }) => !isRepeated);
    const repeated = valued.filter(({ isRepeated }) => isRepeated);
    const shown = (items, entered) => {
      const always = items.filter(({ role }) => role || items.length <= FIELDS_ALWAYS_SHOWN);
      return [...new Set([...always.map(({ name }) => name), ...entered.keys()])];
    };
    for (const part of [this.#rows, this.#inputs, this.#results]) part.clear();
    keepingFocus(() => {
      show(
        byId("symptoms"),
        [...symptoms].map(([name, state]) => this.#symptom(name, state)),
        [...skipped].map((name) => this.#row(name, html("small", {}, "Not known"))),
      );
      show(
        byId("values"),
        shown(single, values).map((name) => this.#value(name)),
        this.catalogue.history && this.#asOf(),
      );
      const concepts = shown(repeated, results).filter((name) => !symptoms.has(name));
      show(
        byId("results"),
        concepts.map((name) => this.#resultsOf(name)),
      );
    });
  }

  focus(name) {
    (this.#inputs.get(name) ?? this.#results.get(name))?.focus();
  }

  /** Puts what an answer or a refusal says of a finding beside it, and why any was `omitted`. */
  remark({ unknown = [], warnings = [], detail = "" }, omitted) {
    const isAbout = (name, said) => said && [said, this.catalogue.find(said)?.name].includes(name);
    const isUnknown = (name) => unknown.some((each) => isAbout(name, each.name));
    const warned = (name, code) =>
      warnings.find((each) => isAbout(name, each.finding) && (!code || each.code === code));
    const omission = (subject) => {
      const found = omitted.find((each) => each.subject === subject);
      return found && `Not scored. ${found.why}.`;
    };
    const faultOf = (name) =>
      omission(name) ||
      warned(name, "unusable_event")?.message ||
      (warned(name, "value_out_of_range") && this.#rangeFault(name, warnings)) ||
      ((detail.includes(`'${name}'`) || detail.includes(`"${name}"`)) && detail) ||
      (isUnknown(name) && "Not scored.");
    for (const [name, row] of this.#rows) {
      const isWarned = this.entry.symptoms.has(name) && warned(name);
      const doubt = isUnknown(name) ? "Not scored" : isWarned && "See the warning";
      row.classList.toggle("doubtful", Boolean(doubt));
      show(row.querySelector(".name small"), doubt || this.#denialRemark(name));
    }
    for (const [name, input] of this.#inputs) {
      input.setAttribute("aria-invalid", Boolean(faultOf(name)));
      show(input.nextElementSibling, faultOf(name));
    }
    for (const [name, group] of this.#results) {
      group.remark(group.hasValues && faultOf(name), omission);
    }
  }

  /** A change or a time in the stay may be out of range though no one result is. */
  #rangeFault(name, warnings) {
    const item = this.catalogue.find(name);
    if (!item?.isRepeated && item?.range) {
      return `Check this value. The model has seen only ${rangeOf(item)}.`;
    }
    const isOwn = ({ code, finding }) =>
      code === "value_out_of_range" && item?.findings?.includes(finding);
    return warnings.find(isOwn)?.message ?? "Check this value.";
  }

  #denialRemark(name) {
    const item = this.catalogue.find(name);
    if (!item || this.entry.symptoms.get(name) !== "absent") return "";
    if (this.catalogue.history) return "Counts as not in the record";
    return item.states?.includes("absent") === false && "Counts as if not listed";
  }

  #symptom(name, state) {
    const hasTimes = this.catalogue.history && this.catalogue.find(name);
    const take = (chosen) => {
      this.entry.setSymptom(name, chosen);
      if (hasTimes) this.draw();
      this.changed();
    };
    const row = this.#row(name, toggle(`symptom:${name}`, name, state, take));
    if (hasTimes && state === "present") row.append(this.#resultsOf(name));
    return row;
  }

  #row(name, state) {
    const remove = () => {
      const index = [...byId("symptoms").children].indexOf(row);
      this.entry.remove(name);
      this.draw();
      (firstControl(byId("symptoms").children[index]) ?? byId("search")).focus();
      this.changed();
    };
    const title = html("span", { class: "name" }, name, html("small"));
    const row = html("li", {}, title, state, removeButton(name, remove));
    this.#rows.set(name, row);
    return row;
  }

  /** A kept entry may hold a name that a later version does not know. It is shown all the same. */
  #itemOf(name) {
    const item = this.catalogue.find(name);
    return item?.name === name ? item : { name };
  }

  #resultsOf(name) {
    const group = new Results(this.#itemOf(name), this.entry, this.changed);
    this.#results.set(name, group);
    return group.node;
  }

  #value(name) {
    const take = (text) => this.entry.setValue(name, text);
    const item = this.#itemOf(name);
    return this.#field(item, labelOf(item), this.entry.values.get(name) ?? "", take);
  }

  #asOf() {
    const take = (text) => (this.entry.asOf = text);
    const item = { name: AS_OF, kind: "time" };
    return this.#field(item, `${AS_OF} (now, if left blank)`, this.entry.asOf, take);
  }

  #field(item, label, text, take) {
    const id = `value-${this.#inputs.size}`;
    const attributes = { id, "aria-describedby": `${id}-fault`, "data-key": `value:${item.name}` };
    const input = watch(valueInput(item, attributes, text), text, (typed) => {
      take(typed);
      this.changed();
    });
    this.#inputs.set(item.name, input);
    return html(
      "div",
      { class: item.kind === "time" ? "time-field" : null },
      html("label", { for: id }, label),
      input,
      html("p", { id: `${id}-fault`, class: "fault" }),
    );
  }
}
