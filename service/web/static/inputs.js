// The controls that the form, the questions and the note share.

import { html } from "./dom.js";
import { plain } from "./words.js";

export const UNFINISHED = "unfinished"; // A time with some of its parts still blank.

export function labelOf({ name, unit, role }) {
  const label = unit ? `${name} (${unit})` : name;
  return role === "birth" ? `${label} or birth date` : label;
}

export const rangeOf = (item) => item?.range?.map(plain).join(" to ") ?? "other values";

/** Numbers go as typed: a number input would drop "4,7" or "<0.5" in silence. */
export function valueInput(item, attributes, text = "") {
  const input = blankInput(item, attributes, text);
  input.value = item.kind === "time" && text === UNFINISHED ? "" : text;
  return input;
}

function blankInput(item, attributes, text) {
  if (item.kind === "time") {
    return html("input", { ...attributes, type: "datetime-local", max: "9999-12-31T23:59" });
  }
  if (!item.categories) {
    const placeholder = item.role === "birth" ? "58 or 1968-03-21" : item.range && rangeOf(item);
    return html("input", { ...attributes, placeholder, autocomplete: "off" });
  }
  const options = [...new Set([...item.categories, text])].filter(Boolean);
  return html(
    "select",
    attributes,
    html("option", { value: "" }, "Not recorded"),
    options.map((each) => html("option", { value: each }, each)),
  );
}

export const textOf = (input) => (input.validity.badInput ? UNFINISHED : input.value);

/** Gives `take` each new text. A time field fires no `input` while it is unfinished. */
export function watch(input, text, take) {
  const check = () => input.isConnected && textOf(input) !== text && take((text = textOf(input)));
  for (const type of ["input", "keyup"]) input.addEventListener(type, check);
  return input;
}

/** Present or absent. `group` must be unique on the page. */
export function toggle(group, label, state, take) {
  const choice = (words, value) => {
    const checked = value === state ? "" : null;
    const attributes = { type: "radio", name: group, "data-key": `${group}:${value}`, checked };
    return html("label", {}, html("input", { ...attributes, change: () => take(value) }), words);
  };
  return html(
    "span",
    { class: "toggle", role: "radiogroup", "aria-label": label },
    choice("Present", "present"),
    choice("Absent", "absent"),
  );
}

export const removeButton = (what, click) =>
  html("button", { class: "quiet", "aria-label": `Remove ${what}`, click }, "✕");
