// Where the focus goes as the page is redrawn.

const QUIET_MS = 500;
const PRESSES = ["Enter", " "];
const CONTROLS = "input:not([type=radio]), input:checked, select, button";

let lastPress = -Infinity;
let release = Promise.resolve();

function noteKey(event) {
  if (!PRESSES.includes(event.key)) return;
  lastPress = event.timeStamp;
  // A held space bar would press, as it is let go, whichever button has the focus by then.
  if (event.repeat && event.target.matches("button")) event.preventDefault();
}

function notePointer() {
  release = new Promise((resolve) => {
    for (const type of ["mouseup", "dragend", "input", "keydown"]) {
      addEventListener(type, resolve, { once: true, capture: true });
    }
  });
}

addEventListener("keydown", noteKey, true);
addEventListener("mousedown", notePointer, true);

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Waits until Enter and the space bar have been left alone for a moment. */
export async function keysAtRest() {
  const left = () => lastPress + QUIET_MS - performance.now();
  while (left() > 0) await pause(left());
}

/** Waits until a click that has begun has landed. A redraw before then would lose it. */
export const clickLanded = () => release.then(() => pause(0));

export const firstControl = (node) => node?.querySelector(CONTROLS);

/** After `draw`, the control with the same `data-key` has the focus and the caret again. */
export function keepingFocus(draw) {
  const before = document.activeElement;
  const { key } = before?.dataset ?? {};
  draw();
  if (!key || before.isConnected) return;
  const after = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  after?.focus({ preventScroll: true });
  if (after?.type === "text") after.setSelectionRange(before.selectionStart, before.selectionEnd);
}
