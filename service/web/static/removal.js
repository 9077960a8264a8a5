// Taking off the list a patient whom the hospital's records no longer show.

import { may } from "./access.js";
import { call, modelPath } from "./api.js";
import { byId, html, notice, show } from "./dom.js";
import { calledBy } from "./words.js";

const dialog = byId("take-off-dialog");

export function takeOffButton(patient, model, onDone) {
  const label = `Take ${calledBy(patient)} off the list`;
  const click = () => ask(label, patient, model, onDone);
  const button = html("button", { click }, label);
  return patient.may_take_off && may("worklist") && [" ", button];
}

function ask(title, { patient_id }, model, onDone) {
  const [note, refused] = [byId("take-off-note"), show(byId("take-off-refused"))];
  show(byId("take-off-title"), `${title}?`);
  note.value = "";
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await call(modelPath(model.name, "/worklist/removals"), { patient_id, note: note.value });
      dialog.close();
      byId("worklist-title").focus();
      onDone();
    } catch (error) {
      show(refused, notice("error", html("strong", {}, "Not saved. "), error.message));
    }
  };
  dialog.showModal();
}

byId("keep-on").addEventListener("click", () => dialog.close());
