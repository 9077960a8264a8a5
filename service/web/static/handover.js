// The buttons that hand a record over.

import { fine, html, notice, show } from "./dom.js";
import { recordText } from "./record.js";

/** Browsers keep `navigator.clipboard` from plain http, where the older command still works. */
async function copy(text, what, said) {
  const button = document.activeElement;
  const box = html("textarea", { readonly: "", rows: 6, "aria-label": what }, text);
  const byCommand = () => {
    show(said, box);
    box.select();
    return document.execCommand("copy");
  };
  const written = navigator.clipboard?.writeText(text).then(() => true, byCommand);
  if (await (written ?? byCommand())) {
    show(said, fine(`${what} is copied.`));
    return button.focus();
  }
  show(said, notice("warning", "This browser does not let the page copy. Copy it from here."), box);
  box.select();
}

export function handover(prediction) {
  const said = html("div", { role: "status" });
  const button = (label, click) => html("button", { click }, label);
  return html(
    "div",
    { class: "handover" },
    html(
      "p",
      { class: "actions" },
      button("Copy", () => copy(recordText(prediction), "The record", said)),
      button("Print", () => print()),
      button("Copy link", () => copy(prediction.link, "The link", said)),
    ),
    said,
  );
}
