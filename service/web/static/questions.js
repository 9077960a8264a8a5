// What to ask next, with where each answer would lead.

import { byId, empty, fine, html, show } from "./dom.js";
import { clickLanded, firstControl, keysAtRest } from "./focus.js";
import { labelOf, textOf, valueInput } from "./inputs.js";
import { percent, plain } from "./words.js";

const MOST_BUTTONS = 6; // More categories than this go in a list.
const SAID = { present: "Yes", absent: "No" };

export class Questions {
  #panel = byId("questions");
  #title = byId("questions-title");
  #fields = new Map(); // By item: the input for its typed answer.

  /** `take` gets an item and its state, its value or, where it is not known, null. */
  constructor(take) {
    this.take = take;
    // Leaving records what was typed, so that nothing stays typed and unscored.
    this.#panel.addEventListener("focusout", async () => {
      await clickLanded();
      if (document.hasFocus() && !this.#panel.contains(document.activeElement)) this.#takeTyped();
    });
  }

  showNone(why) {
    this.forgetTyped();
    show(this.#panel, empty(why)).inert = false;
  }

  /** They are about to be replaced, and a click meant for one must not land on its successor. */
  hold() {
    this.#panel.inert = true;
  }

  forgetTyped() {
    this.#fields.clear();
  }

  show({ questions, probabilities }, catalogue) {
    if (!questions) return this.showNone("This version of the model suggests no questions.");
    if (!questions.length) return this.showNone("The model has nothing more to ask.");
    const lead = ({ target, probability }) =>
      probabilities ? `${target} ${percent(probability)}` : `risk ${percent(probability)}`;
    this.forgetTyped();
    let hasLeads = false;
    const groups = questions.map(({ name, kind, answers }, index) => {
      const item = catalogue.find(name) ?? { name, kind };
      // The service's figures are for one finding, and a result may give several.
      const isWhole = item.role !== "stay" && (item.findings ?? [name]).length === 1;
      const led = answers.filter(({ probability }) => isWhole && probability !== null);
      const leads = led.map((each) => [each.answer, lead(each)]);
      hasLeads ||= leads.length > 0;
      return this.#question(item, new Map(leads), `question-${index}`);
    });
    const note = fine(
      "The most telling question is first.",
      hasLeads && " A figure shows where its answer would lead.",
    );
    show(this.#panel, groups, note).inert = false;
    this.#resume();
  }

  /** The heading holds the focus meanwhile, so that a repeated key answers nothing unseen. */
  async #resume() {
    await keysAtRest();
    const control = firstControl(this.#panel);
    if (!control || document.activeElement !== this.#title) return;
    // A field would raise a phone's keyboard over the result.
    if (!(control.matches("input") && matchMedia("(pointer: coarse)").matches)) control.focus();
  }

  #question(item, leads, id) {
    const button = (label, answer) => {
      const click = () => this.#answer(item, answer);
      return html("button", { click }, label, " ", html("small", {}, leads.get(answer)));
    };
    const isSymptom = item.kind === "symptom";
    const choices = isSymptom ? Object.keys(SAID) : item.categories;
    const isTyped = !choices || choices.length > MOST_BUTTONS;
    const ifs = [...leads].map(([answer, lead]) => `If ${plain(answer)}: ${lead}.`);
    return html(
      "div",
      { class: "question", role: "group", "aria-labelledby": id },
      html("h3", { id }, labelOf(item)),
      isTyped && [this.#typedAnswer(item, id), ifs.length > 0 && fine(ifs.join(" "))],
      html(
        "div",
        { class: "answers" },
        !isTyped && choices.map((each) => button(isSymptom ? SAID[each] : each, each)),
        button("Not known", null),
      ),
    );
  }

  #typedAnswer(item, id) {
    const input = valueInput(item, { "aria-labelledby": id });
    this.#fields.set(item, input);
    const submit = (event) => {
      event.preventDefault();
      if (input.value.trim()) this.#answer(item, input.value.trim());
    };
    return html("form", { submit }, input, html("button", {}, "Add"));
  }

  /** It outranks what is typed for the same question. What is typed for another counts too. */
  #answer(item, answer) {
    this.#fields.delete(item);
    this.#title.focus({ preventScroll: true });
    this.#takeTyped();
    this.take(item, answer);
  }

  #takeTyped() {
    const typed = [...this.#fields].filter(([, input]) => textOf(input).trim());
    for (const [item, input] of typed) {
      this.#fields.delete(item);
      this.take(item, textOf(input).trim());
    }
  }
}
