// Numbers and names as the page writes and compares them.

/** A probability is never shown as 0% or 100%, which would read as certainty. */
export function percent(probability) {
  if (probability < 0.001) return "<0.1%";
  return probability > 0.999 ? ">99.9%" : `${(100 * probability).toFixed(1)}%`;
}

export const share = (part) => `${(100 * part).toFixed(0)}%`;

export const tenths = (number) => number.toFixed(1);

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function signed(number) {
  const digits = Math.abs(number).toFixed(2);
  return digits === "0.00" ? digits : (number < 0 ? "−" : "+") + digits;
}

/** For searching only: the service decides what a name means. */
export const folded = (text) =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_]+/g, " ")
    .trim();

/** A number without its rounding noise. Text stays as it is. */
export const plain = (value) => (typeof value === "number" ? +value.toPrecision(6) : value);

/** How long before `now`, which is in milliseconds, a time was. */
export function ago(time, now, ending = "ago") {
  const minutes = Math.floor((now - Date.parse(time)) / 60_000);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `under 1 min ${ending}`;
  if (hours >= 48) return `${count(Math.floor(hours / 24))} days ${ending}`;
  const parts = [hours && `${hours} h`, minutes % 60 && `${minutes % 60} min`, ending];
  return parts.filter(Boolean).join(" ");
}

export const calledBy = (patient) => patient.name ?? patient.patient_id;

/** The ward and bed between two marks, or nothing if neither is known. */
export function placeOf({ ward, bed }, before = "", after = "") {
  const place = [ward, bed && `bed ${bed}`].filter(Boolean).join(", ");
  return place && before + place + after;
}

/** Whether a row has become news since it was `seen`: newly flagged, or with twice the odds. */
export function isWorse(patient, seen) {
  const doubled = (2 * seen.probability) / (1 + seen.probability);
  const hasRisen = patient.probability > seen.probability && patient.probability >= doubled;
  return Boolean(patient.flagged && (!seen.flagged || hasRisen));
}
