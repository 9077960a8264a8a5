// What can be entered for a model: a table's findings, or a history's concepts.

import { folded } from "./words.js";

const SEXES = ["female", "male"];

export class Catalogue {
  #byKey = new Map();

  /** `vocabulary` is as the service gives it. */
  constructor({ findings, concepts, history }) {
    this.history = history;
    this.items = history ? itemsOf(concepts) : findings;
    // A name outranks another item's alias or code.
    for (const part of ["codes", "aliases", "findings"]) {
      for (const item of this.items) {
        for (const name of item[part] ?? []) this.#byKey.set(folded(name), item);
      }
    }
    for (const item of this.items) this.#byKey.set(folded(item.name), item);
  }

  /** The item with this name, alias or code, or the concept of this summary. */
  find(name) {
    return this.#byKey.get(folded(name));
  }

  /**
   * What the service suggests, in the terms of an item: `{ name, state, value }`. The state is
   * "present", "absent" or "value", whose value is "" while it is still to be entered.
   * It is null for the denial of what is no symptom.
   */
  statement({ name, state = "present", value }) {
    const item = this.find(name);
    if (!item || item.kind === "symptom") return { name: item?.name ?? name, state };
    if (state === "absent") return null;
    const given = item.role === "sex" ? sexNamed(item, name) : item.role === "stay" ? "" : value;
    return { name: item.name, state: "value", value: String(given ?? "") };
  }
}

/** An item that `isRepeated` takes several results. Any other value has one field. */
function itemsOf(concepts) {
  const stay = concepts.find(({ role }) => role === "stay");
  const sexes = concepts.filter(({ role }) => role === "sex");
  // The event that starts a stay may be a finding too. The stay's field gives both.
  const starts = concepts.filter(
    ({ role, codes, name, findings }) =>
      !role && stay?.codes.includes(codes[0]) && findings.every((each) => each === name),
  );
  const rest = concepts
    .filter((each) => ![stay, ...sexes, ...starts].includes(each))
    .map((each) => ({ ...each, isRepeated: each.kind !== "symptom" && !isConstant(each) }));
  return [
    ...rest.filter(isConstant),
    sexes.length > 0 && sexItem(sexes),
    stay && stayItem(stay, starts),
    ...rest.filter((each) => !isConstant(each)),
  ].filter(Boolean);
}

const isConstant = ({ role, lasts, name, findings }) =>
  role === "birth" || (lasts && findings.every((each) => each === name));

function sexItem(concepts) {
  const bySex = new Map(concepts.map((each) => [each.codes[0].split("|").at(-1), each]));
  return {
    name: "Sex",
    kind: "category",
    role: "sex",
    categories: [...new Set([...SEXES, ...bySex.keys()])],
    findings: concepts.flatMap(({ findings }) => findings),
    aliases: concepts.flatMap(({ name, aliases }) => [name, ...aliases]),
    codes: concepts.flatMap(({ codes }) => codes),
    bySex,
  };
}

function sexNamed({ bySex }, named) {
  const isNamed = ({ name, aliases, codes }) =>
    [name, ...aliases, ...codes].some((each) => folded(each) === folded(named));
  return [...bySex].find(([, concept]) => isNamed(concept))?.[0];
}

const stayItem = (clock, starts) => ({
  name: "Start of the stay",
  kind: "time",
  role: "stay",
  findings: [clock, ...starts].flatMap(({ findings }) => findings),
  aliases: [clock, ...starts].flatMap(({ name, aliases }) => [name, ...aliases]),
  // A code that ends in * stands for all that begin so.
  codes: [(clock.codes.find((code) => !code.endsWith("*")) ?? clock.codes[0]).replace(/\*$/, "")],
});
